"""A feature's `preload`, from a real registry to a real containerd."""

import base64
import io
import json
import os
import subprocess
import tarfile

import pytest

from pipeline.build.output.attestations import image_attestations
from pipeline.errors import HostError
from pipeline.formats.attestations.sbom import Inventory
from pipeline.host import shipped
from pipeline.host.cache import Cache
from tests.support import tools
from tests.support.feature_inputs import (
    DOCKER_TYPES,
    OCI_TYPES,
    packed_files,
    push_image,
    steps_of,
    write_feature,
)
from tests.support.files import edit, write
from tests.support.registry import PASSWORD, USER, LocalRegistry

pytestmark = [pytest.mark.slow, pytest.mark.tools]

IMPORTER = shipped.FEATURES / "preload/file.include/usr/lib/gpubake/import-images"
CONFIG = """
    version = 2
    disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
"""
# With a /run of its own, nothing here can find the host's containerd.
BOOT = """
    mount -t tmpfs run /run
    containerd --config config.toml --root /run/root 2>containerd.log &
    until [ -S /run/containerd/containerd.sock ]; do kill -0 $! || exit; sleep 0.1; done
    sh "$1" usr/lib/gpubake/preload >&2 && ctr --namespace k8s.io images list
"""


@pytest.fixture
def preload(archive, gpubake, here, tmp_path, monkeypatch):
    """The function locks a feature with these images."""
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    write(tmp_path, {"config.json": "{}"})
    edit(here, "[kvm]", "[kvm-acme]")

    def lock(*images):
        write_feature(here, preload=images)
        return gpubake("lock")

    return lock


@pytest.mark.parametrize(
    ("suite", "types"),
    [pytest.param("trixie", DOCKER_TYPES, marks=pytest.mark.full), ("sid", OCI_TYPES)],
)
def test_containerd_gets_it_under_its_digest_and_its_tag(
    preload, registry, here, cache, tmp_path, suite, types
):
    name = f"{registry.host}/team/agent"
    digests = push_image(name, tmp_path, types=types)
    run = preload(f"{name}:1.4@{digests['index']}", f"{name}@{digests['amd64']}")
    assert run.code == 0, run.err
    files = {path: content for path, (_, content) in packed_files(here, cache).items()}
    write(tmp_path / "node", files | {"config.toml": CONFIG})

    namespaces = ["unshare", "--map-root-user", "--mount-proc", "--net", "--pid", "--kill-child"]
    path = f"{tools.containerd(suite)}:{os.environ['PATH']}"
    done = subprocess.run(
        [*namespaces, "sh", "-c", BOOT, "sh", IMPORTER],
        cwd=tmp_path / "node",
        env={"PATH": path, "CONTAINERD_SNAPSHOTTER": "native"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    rows = [line.split() for line in done.stdout.splitlines()]
    assert {row[0]: row[2] for row in rows if row[-1] == "io.cri-containerd.pinned=pinned"} == {
        f"{name}:1.4": digests["index"],
        f"{name}@{digests['index']}": digests["index"],
        f"{name}@{digests['amd64']}": digests["amd64"],
    }


def test_it_comes_from_a_mirror_with_a_login_and_then_from_the_cache(
    preload, here, cache, tmp_path, monkeypatch
):
    with LocalRegistry(tmp_path / "registry").running(auth="basic") as mirror:
        login = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        logins = json.dumps({"auths": {mirror.host: {"auth": login}}})
        write(tmp_path, {"config.json": logins})
        digest = push_image(f"{mirror.host}/proxy/team/agent", tmp_path)["index"]
        # Nothing listens there.
        image = f"127.0.0.1:1/team/agent@{digest}"
        monkeypatch.setenv("GPUBAKE_MIRROR_OCI_127_0_0_1_1", f"http://{mirror.host}/proxy")
        assert preload(image).code == 0

        write(tmp_path, {"config.json": "{}"})
        with pytest.raises(HostError, match=f"docker login {mirror.host}"):
            packed_files(here, cache)
        write(tmp_path, {"config.json": logins})
        ((_, content),) = packed_files(here, cache).values()

    # As on a machine that has been given the cache's blobs alone.
    offline = Cache(tmp_path / "offline")
    offline.folder.mkdir()
    (cache.folder / "blobs").rename(offline.folder / "blobs")
    assert [again for _, again in packed_files(here, offline).values()] == [content]
    with tarfile.open(fileobj=io.BytesIO(content)) as layout:
        # The index, and for amd64 alone the manifest, the config and the layer.
        assert sum(name.startswith("blobs/") for name in layout.getnames()) == 4

    _, lock, steps = steps_of(here)
    assert mirror.host not in lock.render()
    assert "preload" in [feature.name for feature in steps.spec.features]
    sbom = image_attestations(steps, "0" * 64, Inventory(packages=[], go_modules=[])).sbom
    (listed,) = [entry for entry in json.loads(sbom)["components"] if entry["type"] == "container"]
    assert (listed["name"], listed["version"]) == ("127.0.0.1:1/team/agent", digest)


def test_what_is_not_the_image_is_refused(preload, registry, here, cache, tmp_path):
    name = f"{registry.host}/agent"
    others = push_image(name, tmp_path, architectures=["arm64"])
    for digest, cause in {
        others["index"]: "has no images for linux/amd64; it has linux/arm64",
        others["arm64"]: "is for linux/arm64, not linux/amd64",
        f"sha256:{'0' * 64}": f"{name} has no sha256:000",
    }.items():
        run = preload(f"{name}@{digest}")
        assert run.code == 2
        assert cause in run.err

    assert preload(f"{name}@{push_image(name, tmp_path)['index']}").code == 0
    (section,) = steps_of(here)[1].preload.values()
    layer = registry.blob_path(section.files[-1].sha256)
    layer.write_bytes(layer.read_bytes().replace(b"amd64", b"evil!"))
    with pytest.raises(HostError, match="cannot download image agent"):
        packed_files(here, cache)
