"""The real fallback installer, on a real kernel that its matrix does not have.

That is the quick start's kernel. So there is a guest that has it, and there are precompiled
modules to compare with. Each group of five nodes costs one real compile.
"""

import json
import tarfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from benchmarks.fallback_nodes import FallbackNodes
from benchmarks.installing import user_data_that_runs
from pipeline.host.cache import Cache
from pipeline.host.mirrors import Mirrors
from pipeline.host.workspace import open_workspace
from pipeline.project.load import load_project
from pipeline.project.lockfile import read_lock
from pipeline.project.output_dir import OutputDir
from pipeline.smoke.payload import write_payload
from pipeline.smoke.vm.qemu import VirtualMachine
from tests.conftest import NO_REAL_AWS, Notes
from tests.support.aws import StrictAws
from tests.support.builds import signed_build
from tests.support.guests import accelerator_for
from tests.support.shared_caches import FolderPlace, S3Place

pytestmark = pytest.mark.full

COMPILING = "compiling the open modules"


@pytest.fixture(scope="module")
def nodes(fallback, quickstart, shared_cache, tmp_path_factory):
    (kernel,) = read_lock(quickstart.folder / "matrix.lock").kernels.values()
    assert kernel.release not in fallback.inputs()["matrix.lock"]
    mirrors = Mirrors(load_project(fallback.folder / "matrix.yaml").archives, {})
    folder = tmp_path_factory.mktemp("nodes")
    with open_workspace(Cache(shared_cache), mirrors, 2, Notes()) as workspace:
        return FallbackNodes.of(OutputDir(fallback.dist), kernel, workspace, folder)


@pytest.fixture(scope="module")
def signed(quickstart, shared_cache, tmp_path_factory):
    return signed_build(quickstart, shared_cache, tmp_path_factory.mktemp("signed"))


def start_five(stack, nodes, name, env, mounts):
    five = [nodes.start(f"{name}-{number}", env, mounts) for number in range(5)]
    for node in five:
        stack.enter_context(node.process)
        stack.callback(node.process.kill)
    return five


def those_that_said(words, some_nodes):
    return [node for node in some_nodes if words in node.log.read_text()]


def wait_until_all_succeed(some_nodes):
    statuses = [node.process.wait() for node in some_nodes]
    assert not any(statuses), "\n".join(node.log.read_text() for node in some_nodes)


def open_modules_in(root):
    files = (root / "opt/nvidia/modules/open").rglob("*.ko")
    return {file.name: file.read_bytes() for file in files}


def test_an_archive_that_no_pinned_key_has_signed_is_refused(nodes, tmp_path):
    name = "usr/share/gpubake/fallback/fallback.json"
    kit = json.loads((nodes.folder / "image" / name).read_text())
    # The keyring still has the keys that sign this archive, but they are no longer pinned for it.
    main, _, security = kit["repositories"]
    security["fingerprints"] = main["fingerprints"]
    (tmp_path / "kit.json").write_text(json.dumps(kit))
    node = nodes.start("misled", {}, {f"/{name}": tmp_path / "kit.json"})
    assert node.process.wait() == 1
    assert "trixie-security InRelease' is not signed" in node.log.read_text()


def test_on_s3_one_of_five_compiles_what_a_build_does(nodes, quickstart, monkeypatch, tmp_path):
    for name, value in NO_REAL_AWS.items():
        monkeypatch.setenv(name, value)
    with StrictAws() as aws, ExitStack() as stack:
        five = start_five(stack, nodes, "s3", S3Place(aws).env, {})
        wait_until_all_succeed(five)
    assert len(those_that_said(COMPILING, five)) == 1
    assert len(those_that_said("using the modules that s3-", five)) == 4

    quickstart.unpack_installer(quickstart.manifest["installers"][0], tmp_path)
    precompiled = open_modules_in(tmp_path)
    assert "nvidia.ko" in precompiled
    assert [open_modules_in(node.root) == precompiled for node in five] == [True] * 5


@pytest.fixture(scope="module")
def after_a_kill(nodes, signed, tmp_path_factory):
    """Five nodes with a folder and a key for Secure Boot. The first to compile is killed."""
    place = FolderPlace(tmp_path_factory.mktemp("host") / "shared")
    place.env |= {
        "GPUBAKE_FALLBACK_CACHE": "/var/shared",
        "GPUBAKE_MODULE_KEY": (signed.folder / "keys/secure-boot.key").read_text(),
        "GPUBAKE_MODULE_CERTIFICATE": (signed.folder / "keys/secure-boot.crt").read_text(),
    }
    with ExitStack() as stack:
        five = start_five(stack, nodes, "folder", place.env, {"/var/shared": place.folder})
        while not those_that_said(COMPILING, five):
            assert all(node.process.poll() is None for node in five), five[0].log.read_text()
            time.sleep(0.5)
        (first,) = those_that_said(COMPILING, five)
        first.process.kill()
        five.remove(first)
        wait_until_all_succeed(five)
    return place, five


def test_on_a_folder_one_takes_over_from_a_killed_node(after_a_kill):
    _, others = after_a_kill
    (second,) = those_that_said(COMPILING, others)
    assert "counts as dead" in second.log.read_text()
    assert len(those_that_said("using the modules that folder-", others)) == 3


@pytest.fixture(scope="module")
def in_a_guest(after_a_kill, fallback, signed, tmp_path_factory):
    """What each attempt of fallback_guest.py gave, by name."""
    place, _ = after_a_kill
    folder = tmp_path_factory.mktemp("guest")
    (image,) = OutputDir(signed.dist).built_manifest().images
    installers = OutputDir(fallback.dist).built_manifest().fallbacks
    write_payload(OutputDir(fallback.dist), installers, folder / "test.tar")
    with tarfile.open(folder / "test.tar", "a") as payload:
        payload.add(place.folder, "var/shared")
    no_archives = ("GPUBAKE_MIRROR_DEBIAN", "GPUBAKE_MIRROR_DEBIAN_SECURITY")
    env = place.env | dict.fromkeys(no_archives, "http://127.0.0.1:1")
    program = Path(__file__).with_name("fallback_guest.py")

    disk = signed.dist / image.file
    accelerator = accelerator_for(disk, image.certificate)
    guest = VirtualMachine(folder, accelerator, certificate=image.certificate)
    guest.prepare(
        disk, user_data_that_runs(program, image, installers, env=env), folder / "test.tar"
    )
    trouble = guest.run("uefi")
    events = [json.loads(line) for line in guest.reported().splitlines() if line.startswith("{")]
    assert len(events) == 5, trouble or guest.console()[-3000:]
    return {event["event"]: event for event in events}


@pytest.mark.vm
def test_a_guest_under_secure_boot_loads_the_stored_result(in_a_guest):
    sound = in_a_guest["sound"]
    assert sound["status"] == 0, sound["output"]
    assert "using the modules that folder-" in sound["output"]
    assert any("NVRM: No NVIDIA GPU found" in line for line in sound["kernel"])


@pytest.mark.vm
def test_a_flipped_byte_is_never_loaded(in_a_guest):
    flipped = in_a_guest["flipped"]
    assert "is not the file that was signed" in flipped["output"]
    assert "cannot read the archives" in flipped["output"]
    assert flipped["status"] == 1
    assert flipped["kernel"] == in_a_guest["booted"]["kernel"]


@pytest.mark.vm
def test_without_a_key_it_says_why_it_cannot_load(in_a_guest):
    assert "this kernel loads only signed modules" in in_a_guest["without a key"]["output"]
    assert in_a_guest["without a key"]["status"] == 1


@pytest.mark.vm
def test_the_compiles_sandbox_works_in_the_drivers_pod(in_a_guest):
    assert in_a_guest["sandbox"]["output"] == "localhost"
