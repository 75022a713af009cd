"""A user's feature that takes things from elsewhere, in a real build and a real guest."""

import json

import pytest

from tests.support.archive import Archive, deb
from tests.support.builds import build
from tests.support.feature_inputs import push_image, sha256, symlink, tar_of, write_feature
from tests.support.files import write
from tests.support.locking import signers  # noqa: F401

CHECK = """\
    #!/bin/sh
    set -eu
    /usr/lib/agent/run
    acme-tool
    acme-daemon
    acme-exporter
    cat /etc/agent-version
    tree --version >/dev/null
    ctr --namespace k8s.io images list | grep pinned=pinned | grep -o 'team/agent[:@][^ ]*'
"""


def program(word):
    return f"#!/bin/sh\necho {word}\n".encode()


def serve_downloads(server):
    release = {"v1/bin/agent": {"content": program("archive"), "mode": 0o755}}
    control = "Package: acme-daemon\nVersion: 1.4.2-1\nArchitecture: all\nDepends: tree\n"
    files = {
        "agent": ("agent.tar.gz", tar_of(release | {"v1/run": symlink("bin/agent")}, "w:gz")),
        "tool": ("tool", program("file")),
        "daemon": ("daemon.deb", deb(control, {"usr/bin/acme-daemon": program("package")})),
    }
    places = {"agent": {"to": "/usr/lib/agent", "strip": 1}, "tool": {"to": "/usr/bin/acme-tool"}}
    for name, (file, content) in files.items():
        server.put(file, content)
        origin = {"url": f"{server.url}/{file}", "sha256": sha256(content)}
        yield {"name": name, "version": "1.4.2", **origin, **places.get(name, {})}


@pytest.mark.full
@pytest.mark.vm
def test_all_of_it_reaches_a_node_and_the_features_checks_judge_it(
    quickstart, shared_cache, tmp_path, server, registry, request
):
    vendor = Archive(server, request.getfixturevalue("signers")[0], "vendor")
    vendor.add("acme-exporter", files={"usr/bin/acme-exporter": program("repository")})
    vendor.add("bash", "99")
    vendor.publish()
    digest = push_image(f"{registry.host}/team/agent", tmp_path)["index"]
    write_feature(
        tmp_path,
        files={
            "pkg.include": "acme-exporter\n",
            "exec.config": "echo $GPUBAKE_AGENT_VERSION >/etc/agent-version",
            "exec.check": CHECK,
        },
        downloads=list(serve_downloads(server)),
        preload=f"{registry.host}/team/agent:1@{digest}",
        repositories=[{"name": "apt", "suite": "stable", **vendor.definition}],
    )
    write_feature(tmp_path, "broken", {"exec.check": "echo no licence server; exit 3"})
    files = quickstart.inputs()
    files["matrix.yaml"] = files["matrix.yaml"].replace("aws-gardener", "kvm-acme-broken")
    write(tmp_path, files)
    for task in ("lock", "build"):
        done = build(tmp_path, shared_cache, task=task)
        assert done.code == 0, done.output

    (image,) = done.manifest["images"]
    of_quickstart = quickstart.manifest["images"][0]["components"]
    of_feature = dict.fromkeys(("agent", "tool", "daemon"), "1.4.2")
    assert image["components"] == of_quickstart | of_feature
    assert image["feature_checks"] == ["acme", "broken"]
    listed = json.loads((done.dist / image["sbom"]["file"]).read_text())["components"]
    versions = {entry["name"]: entry["version"] for entry in listed}
    assert (versions["acme-daemon"], versions["acme-exporter"]) == ("1.4.2-1", "1")
    assert versions["bash"] != "99"

    smoked = build(tmp_path, shared_cache, task="smoke")
    run = smoked.manifest["pairs"][0]["evidence"][-1]
    assert smoked.code == 1, smoked.output
    assert run["reason"] == "feature-broken: no licence server (it exited with status 3)"
    details = {check["name"]: check["detail"] for check in run["checks"]}
    assert details["feature-acme"] == (
        f"archive file package repository 1.4.2 team/agent:1 team/agent@{digest}"
    )
