"""NVIDIA's runfile and toolkit packages and Garden Linux's repository, served from loopback.

The runfile is NVIDIA's own. The Garden Linux suite holds Debian's packages, and the toolkit's
packages hold the programs of the Go build with a stand-in for nvidia-container-cli.
"""

import json
import subprocess
import tarfile
from datetime import UTC, datetime

import pytest

from pipeline.archives.apt import Apt
from pipeline.formats.catalog import AptRepository
from pipeline.host.cache import Cache
from pipeline.host.files import plain_alias
from pipeline.host.mirrors import Mirrors
from pipeline.host.workspace import open_workspace
from pipeline.project.load import load_project
from pipeline.project.lockfile import read_lock
from tests.conftest import Notes
from tests.support.archive import Archive, Signer
from tests.support.builds import build, outputs_of
from tests.support.nvidia import REAL_VERSION, Nvidia, fabric_manager, nvlsm, real_runfile
from tests.support.server import Server

pytestmark = pytest.mark.full

SUITE = "1877.10"
# Garden Linux's cloud kernel lacks some disk drivers.
SITE = {
    "features/site/info.yaml": "type: element",
    "features/site/file.include/etc/kernel/initrd-modules.d/site.conf": "-no_such_module",
}


@pytest.fixture(scope="module")
def upstream(quickstart, shared_cache, tmp_path_factory):
    """The part of a matrix that points to the servers."""
    folder = tmp_path_factory.mktemp("upstream")
    cache = Cache(shared_cache)
    project = load_project(quickstart.folder / "matrix.yaml")
    signer = Signer(folder / "gpg")
    with (
        Server(folder / "served") as server,
        open_workspace(cache, Mirrors(project.archives, {}), 2, Notes()) as workspace,
    ):
        nvidia = Nvidia(server)
        real_runfile(workspace, nvidia.path_of(REAL_VERSION))
        nvidia.release(REAL_VERSION)
        manager = (REAL_VERSION, fabric_manager(REAL_VERSION))
        nvidia.offer(REAL_VERSION, fabricmanager=manager, nvlsm=("2025.06.5", nvlsm("2025.06.5")))
        archives = {
            "gardenlinux": garden_linux(
                quickstart, workspace, Archive(server, signer, "gl"), folder
            ),
            "nvidia-toolkit": toolkit(quickstart, cache, Archive(server, signer, "toolkit")),
        }
        signer.close()
        yield f"mirrors: {json.dumps(nvidia.mirrors)}\narchives: {json.dumps(archives)}\n"


def garden_linux(quickstart, workspace, archive, folder):
    matrix = quickstart.inputs()["matrix.yaml"].replace("aws-gardener", "aws-gardener, metal")
    matrix = matrix.replace("containerd: 2.3", "containerd: base")
    files = quickstart.inputs() | {"matrix.yaml": matrix}
    assert build(folder / "metal", workspace.cache.folder, files, task="lock").code == 0
    lock = read_lock(folder / "metal/matrix.lock")
    # Garden Linux has containerd 2.
    with workspace.folder() as state, plain_alias(state) as plain:
        unstable = AptRepository(archive="debian", suite="sid", check_valid_until=False)
        index = Apt(workspace, plain, datetime.now(UTC)).index([unstable], "amd64")
        (newer,) = index.pin_exactly(["containerd"])
    for section in (*lock.images.values(), *lock.kernels.values()):
        pins = [p for p in section.pins() if p.name not in ("busybox", "linux-sysctl-defaults")]
        pins = [newer if pin.name == "containerd" else pin for pin in pins]
        workspace.downloader.fetch(
            pins, lambda pin, at=section.locked_at: workspace.mirrors.for_download(pin.archive, at)
        )
        for pin in pins:
            archive.add_real(pin, workspace.cache.blob_path(pin.sha256))
    archive.publish(suite=SUITE)
    return archive.definition


def toolkit(quickstart, cache, archive):
    (built,) = outputs_of(quickstart, cache, "toolkit")
    with tarfile.open(built["toolkit.tar"]) as tree:
        files = {e.name: tree.extractfile(e).read() for e in tree if not e.name.endswith(".cdi")}
    version = f"{quickstart.manifest['images'][0]['toolkit']}-1"
    cli = {"usr/bin/nvidia-container-cli": b"#!/bin/sh\necho cli-version: 1.20.2\n"}
    library = {"usr/lib/x86_64-linux-gnu/libnvidia-container.so.1": b"a stand-in"}
    archive.add("nvidia-container-toolkit-base", version, files)
    archive.add("nvidia-container-toolkit", version)
    archive.add("libnvidia-container-tools", version, cli)
    archive.add("libnvidia-container1", version, library)
    archive.publish(suite=None)
    return archive.definition


@pytest.fixture(scope="module")
def garden(upstream, shared_cache, tmp_path_factory):
    matrix = f"""\
schema: 1
toolkit: 1.20.2
toolkit_source: packages
flavors: aws-gardener-site
os: [{{version: {SUITE}, base: gardenlinux}}]
drivers: [{{version: 550, source: nvidia, modules: open}}]
{upstream}"""
    built = build(tmp_path_factory.mktemp("garden"), shared_cache, {"matrix.yaml": matrix, **SITE})
    assert built.code == 0, built.output
    return built


def test_a_runfile_and_a_garden_linux_suite_give_a_pair(garden, tmp_path):
    (image,) = garden.manifest["images"]
    (installer,) = garden.manifest["installers"]
    assert image["os_version"] == SUITE
    assert installer["fabric"] == ["fabricmanager", "nvlsm"]
    assert image["containerd"].startswith("2.")
    assert installer["tag"].startswith(f"{REAL_VERSION}-")
    assert installer["tag"].endswith("-cloud-amd64-gardenlinux0")

    def components(artifact):
        sbom = json.loads((garden.dist / artifact["sbom"]["file"]).read_text())
        return {entry["name"]: entry["version"] for entry in sbom["components"]}

    assert components(image)["gardenlinux"] == SUITE
    assert {"busybox", "libnvidia-container1"} <= components(image).keys()
    assert components(installer)["fabricmanager"] == REAL_VERSION

    garden.unpack_installer(installer, tmp_path)
    assert (tmp_path / "usr/share/nvidia/nvswitch/dgxa100_hgxa100_topology").exists()
    assert not list(tmp_path.glob("usr/bin/nvidia-installer"))


def test_its_files_are_those_that_debian_packages(garden, quickstart, tmp_path):
    trees = []
    for name, built in (("runfile", garden), ("debian", quickstart)):
        (tmp_path / name).mkdir()
        built.unpack_installer(built.manifest["installers"][0], tmp_path / name)
        files = (tmp_path / name).glob(f"**/*{REAL_VERSION}*")
        files = [*files, *(tmp_path / name).glob("opt/nvidia/firmware/**/*")]
        trees.append({p.relative_to(tmp_path / name): p for p in files if p.is_file()})
    ours, debians = trees
    assert len(debians) > 10
    assert debians.keys() <= ours.keys()
    assert [n for n in debians if subprocess.call(["cmp", "-s", ours[n], debians[n]])] == []


@pytest.mark.vm
def test_that_pair_passes_in_a_vm(garden, shared_cache):
    smoked = build(garden.folder, shared_cache, task="smoke")
    assert smoked.code == 0, smoked.output
    assert [(e["level"], e["result"]) for e in smoked.manifest["pairs"][0]["evidence"]] == [
        ("static", "passed"),
        ("vm", "passed"),
    ]


def test_a_fabric_manager_that_reports_another_version_fails_the_pair(
    garden, shared_cache, tmp_path
):
    with Server(tmp_path / "served") as server:
        nvidia = Nvidia(server)
        lying = fabric_manager("590.48.01", folder_version=REAL_VERSION)
        nvidia.offer(REAL_VERSION, fabricmanager=(REAL_VERSION, lying))
        matrix = garden.inputs()["matrix.yaml"]
        old = json.loads(matrix.partition("mirrors: ")[2].partition("\n")[0])["nvidia-redist"]
        matrix = matrix.replace(old, nvidia.mirrors["nvidia-redist"])
        built = build(tmp_path / "project", shared_cache, {"matrix.yaml": matrix, **SITE})
    assert built.code == 1
    assert f"nv-fabricmanager is 590.48.01, not {REAL_VERSION}" in built.output


@pytest.mark.vm
def test_stock_nodes_get_an_installer_and_vm_evidence_from_a_guest(
    upstream, shared_cache, tmp_path
):
    matrix = f"""\
schema: 1
images: false
flavors: metal
os: [{{version: {SUITE}, base: gardenlinux}}]
drivers: [{{version: 550, source: nvidia, modules: proprietary, fabric_manager: false}}]
{upstream}"""
    built = build(tmp_path, shared_cache, {"matrix.yaml": matrix})
    assert built.code == 0, built.output
    smoked = build(tmp_path, shared_cache, task="smoke")
    assert smoked.code == 0, smoked.output

    (pair,) = smoked.manifest["pairs"]
    assert pair["image"] is None
    assert smoked.manifest["images"] == []
    assert "cloud" not in pair["installer"]
    assert pair["installer"].endswith("-amd64-gardenlinux0")
    assert [(e["level"], e["result"], e["image_digest"]) for e in pair["evidence"]] == [
        (level, "passed", pair["kernel_digest"]) for level in ("static", "vm")
    ]
