"""The preload feature's script, against a real containerd."""

import hashlib
import io
import json
import os
import subprocess
import tarfile

import pytest

from pipeline.formats import oci
from pipeline.host import shipped
from tests.support import tools
from tests.support.files import write

pytestmark = [pytest.mark.slow, pytest.mark.tools]

SCRIPT = shipped.IMAGES / "features/preload/file.include/usr/lib/gpubake/import-images"
NAMES = ["localhost/kubernetes/pause:latest", "registry.example/agent:1"]
CONFIG = """
    version = 2
    disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
"""
# With a /run of its own, nothing here can find the host's containerd.
TWO_BOOTS = """
    mount -t tmpfs run /run
    containerd --config config.toml --root /run/root 2>containerd.log &
    until [ -S /run/containerd/containerd.sock ]; do kill -0 $! || exit; /bin/sleep 0.1; done
    sh "$1" good; echo $? >first-status
    sh "$1" mixed; echo $? >second-status
    ctr --namespace k8s.io images list
"""


def tar_of(files):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return stream.getvalue()


def image_archive(name):
    files = {"oci-layout": oci.LAYOUT_MARKER.encode()}

    def add(kind, content):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        digest = hashlib.sha256(content).hexdigest()
        files[f"blobs/sha256/{digest}"] = content
        media_type = f"application/vnd.oci.image.{kind}"
        return {"mediaType": media_type, "digest": f"sha256:{digest}", "size": len(content)}

    layer = add("layer.v1.tar", tar_of({"name": name.encode()}))
    root = {"type": "layers", "diff_ids": [layer["digest"]]}
    config = add("config.v1+json", {"architecture": "amd64", "os": "linux", "rootfs": root})
    manifest = add("manifest.v1+json", {"schemaVersion": 2, "config": config, "layers": [layer]})
    manifest["annotations"] = {oci.CONTAINERD_NAME: name}
    files["index.json"] = json.dumps({"schemaVersion": 2, "manifests": [manifest]}).encode()
    return tar_of(files)


@pytest.mark.parametrize("suite", ["trixie", "sid"])
def test_images_are_pinned_and_a_bad_archive_keeps_back_no_other(tmp_path, suite):
    pause, agent = map(image_archive, NAMES)
    write(tmp_path, {"config.toml": CONFIG, "good/pause.tar": pause, "bin/sleep": "#!/bin/sh\n"})
    write(tmp_path / "mixed", {"a.tar": "damaged", "b.tar": agent, "pause.tar": pause})
    (tmp_path / "bin/sleep").chmod(0o755)
    path = f"{tmp_path}/bin:{tools.containerd(suite)}:{os.environ['PATH']}"
    namespaces = ["unshare", "--map-root-user", "--mount-proc", "--net", "--pid", "--kill-child"]
    done = subprocess.run(
        [*namespaces, "sh", "-c", TWO_BOOTS, "sh", SCRIPT],
        cwd=tmp_path,
        env={"PATH": path, "CONTAINERD_SNAPSHOTTER": "native"},
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    )
    rows = [line.split() for line in done.stdout.splitlines()]
    assert [row[0] for row in rows if row[-1] == "io.cri-containerd.pinned=pinned"] == NAMES
    assert (tmp_path / "first-status").read_text() == "0\n"
    assert (tmp_path / "second-status").read_text() == "1\n"
    assert "error: containerd did not import mixed/a.tar" in done.stderr
