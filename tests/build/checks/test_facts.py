"""Reading facts from file trees."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from pipeline.build.checks import image
from pipeline.build.checks.capabilities import read_capabilities
from pipeline.build.checks.image import content_problems
from pipeline.build.checks.installer import read_installer
from pipeline.build.checks.linkage import read_linkage
from pipeline.host import shipped
from pipeline.host.architectures import architecture_of
from pipeline.host.tree import Tree
from pipeline.vendors.nvidia.checks.image import runtime_problems
from pipeline.vendors.nvidia.vendor import VENDOR as NVIDIA
from tests.support.files import write

AMD64 = architecture_of("amd64")
ARM64 = architecture_of("arm64")
CONTAINERD = "etc/containerd/config.toml"
TOOLKIT = "etc/nvidia-container-runtime/config.toml"


@pytest.fixture
def linked(tmp_path):
    """One real program of this host, with its libraries."""
    listing = subprocess.run(["ldd", "/usr/bin/true"], capture_output=True, text=True).stdout
    for name in ("/usr/bin/true", *re.findall(r"/\S+", listing)):
        write(tmp_path, {name.lstrip("/"): Path(name).read_bytes()})
    (tmp_path / "lib/ld-linux-x86-64.so.2").symlink_to("/lib64/ld-linux-x86-64.so.2")
    return Tree(tmp_path)


@pytest.fixture
def node(tmp_path):
    shutil.copytree(shipped.IMAGES / "features/nvidia/file.include", tmp_path / "root")
    write(tmp_path / "root", {"etc/shadow": "root:*:1::\nsshd:!:1::\n", "etc/machine-id": ""})
    return Tree(tmp_path / "root")


def test_a_complete_tree_links(linked):
    assert read_linkage(linked, AMD64).model_dump() == {"files": 3, "unresolved": []}


def test_a_library_that_only_the_host_has_does_not_count(linked):
    (libc,) = linked.root.rglob("libc.so.6")
    libc.unlink()
    libc.symlink_to("/usr/lib/x86_64-linux-gnu/../../../../../../../../lib64/../usr/bin/ls")
    assert read_linkage(linked, AMD64).unresolved == ["/usr/bin/true needs libc.so.6"]


def test_a_libc_that_is_too_old(linked):
    program = linked.root / "usr/bin/true"
    program.write_bytes(program.read_bytes().replace(b"GLIBC_2.34", b"GLIBC_9.99"))
    assert read_linkage(linked, AMD64).unresolved == ["/usr/bin/true needs GLIBC_9.99 of libc.so.6"]


def write_arm64_program(tree, name):
    program = bytearray((tree.root / "usr/bin/true").read_bytes())
    program[18:20] = (183).to_bytes(2, "little")
    write(tree.root, {name: bytes(program)})


@pytest.mark.parametrize("name", ["usr/local/bin/agent", "usr/lib/x86_64-linux-gnu/libagent.so"])
def test_a_program_for_another_processor_is_a_fault(linked, name):
    write_arm64_program(linked, name)
    problem = f"/{name} is for another processor (ELF machine 183)"
    assert read_linkage(linked, AMD64).unresolved == [problem]


@pytest.mark.parametrize(
    "name",
    ["usr/lib/firmware/nic.bin", "opt/nvidia/firmware/nvidia/550/gsp.bin", "opt/agent/arm64/agent"],
)
def test_firmware_and_other_data_may_be_for_another_processor(linked, name):
    write_arm64_program(linked, name)
    assert read_linkage(linked, AMD64).model_dump() == {"files": 3, "unresolved": []}


def test_a_kernel_module_for_another_processor_is_a_fault_anywhere(linked):
    write_arm64_program(linked, "opt/nvidia/modules/nvidia.ko")
    (problem,) = read_linkage(linked, AMD64).unresolved
    assert problem.startswith("/opt/nvidia/modules/nvidia.ko is for another processor")


def test_the_files_of_an_arm64_tree_are_really_read(linked):
    write_arm64_program(linked, "usr/bin/agent")
    linkage = read_linkage(linked, ARM64)
    assert linkage.files == 1
    assert "/usr/bin/agent needs libc.so.6" in linkage.unresolved


def test_an_amd64_program_is_a_fault_in_an_arm64_tree_unless_it_is_firmware(tmp_path):
    program = Path("/usr/bin/true").read_bytes()
    write(tmp_path, {"opt/cni/bin/bridge": program, "usr/lib/firmware/card.bin": program})
    problem = "/opt/cni/bin/bridge is for another processor (ELF machine 62)"
    assert read_linkage(Tree(tmp_path), ARM64).model_dump() == {"files": 0, "unresolved": [problem]}


def test_a_link_loop_resolves_to_nothing(tmp_path):
    (tmp_path / "a").symlink_to("/a")
    assert Tree(tmp_path).resolve("/a") is None


def test_the_shipped_configuration_passes(node):
    assert [*runtime_problems(node, "1.20.2"), *content_problems(node, "6.12", NVIDIA)] == []


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("etc/shadow", "root:$y$hash:1::", "user root has a password"),
        ("etc/shadow", "root:!$y$hash:1::", "user root has a password"),
        ("etc/shadow", "root::1::", "needs none"),
        ("etc/passwd", "root::0:0::/root:/bin/sh\nsshd:x:1:1::/:", "user root has a password"),
        ("etc/passwd", "root:x:0:0::/root:\nme:$y$hash:1:1::/:", "user me has a password"),
        ("etc/ssh/ssh_host_rsa_key", "", "ssh_host_rsa_key is baked in"),
        ("etc/machine-id", "a" * 32, "machine-id"),
        ("usr/local/bin/nvidia-smi", "", "nvidia-smi"),
        ("usr/bin/x86_64-linux-gnu-gcc-14", "", "is a compiler"),
        (
            "etc/modprobe.d/block-in-tree-nvidia.conf",
            "blacklist nouveau",
            "nova_core is not blocked",
        ),
        ("usr/lib/modules/6.12/modules.alias", "alias pci:v000010DEd*sv*sd*bc03sc*i* next", "next"),
    ],
)
def test_what_must_not_be_baked_in(node, name, content, problem):
    write(node.root, {name: content})
    (found,) = content_problems(node, "6.12", NVIDIA)
    assert problem in found


@pytest.mark.parametrize(
    ("name", "old", "new", "problem"),
    [
        (CONTAINERD, "runtimes.nvidia", "runtimes.other", "no `nvidia` handler"),
        (CONTAINERD, "enable_cdi = true", "", "CDI off"),
        (CONTAINERD, "version = 2", "version =", "not valid TOML"),
        (CONTAINERD, "version = 2", 'version = 2\ndisabled_plugins = ["cri"]', "turns CRI off"),
        (
            CONTAINERD,
            "version = 2",
            'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]',
            "turns CRI off",
        ),
        (TOOLKIT, '"auto"', '"legacy"', "libnvidia-container"),
        (TOOLKIT, "/run/nvidia/driver", "/", "driver root"),
    ],
)
def test_a_broken_runtime_configuration(node, name, old, new, problem):
    write(node.root, {name: node.text(name).replace(old, new)})
    (found,) = runtime_problems(node, "1.20.2")
    assert problem in found


@pytest.mark.parametrize(
    ("feature", "containerd", "fits"),
    [
        ("nvidia", "1.7.24", True),
        ("nvidia", "2.3.8", True),
        ("pinnedContainerd", "2.3.8", True),
        ("pinnedContainerd", "1.7.24", False),
    ],
)
def test_containerd_must_be_able_to_read_its_file(node, monkeypatch, feature, containerd, fits):
    shutil.copy(shipped.FEATURES / feature / "file.include" / CONTAINERD, node.root / CONTAINERD)
    versions = {"nvidia-ctk": "1.20.2", "containerd": containerd}
    monkeypatch.setattr(image, "read_kernel", lambda *_: ("6.12", "6.12 SMP", {}))
    monkeypatch.setattr(image, "_ask_for_versions", lambda *_: (versions, []))

    problems = image.read_image(node, b"", AMD64, None, NVIDIA).runtime_problems

    assert problems == ([] if fits else [f"containerd 1.7.24 needs `version = 2` in /{CONTAINERD}"])


def test_a_current_libcuda_has_its_version_only_in_other_names(tmp_path):
    content = b"\x00590.44.01\x00libnvidia-gpucomp.so.595.45.04\x001.999.10\x00"
    write(tmp_path, {"usr/lib/x86_64-linux-gnu/libcuda.so.1": content})
    assert list(read_installer(Tree(tmp_path), AMD64).versions.values()) == ["595.45.04"]


def test_an_installers_library_is_asked_for_its_own_version(tmp_path):
    libraries = tmp_path / "usr/lib/x86_64-linux-gnu"
    write(libraries, {"libcuda.so.550.163.01": b"\x00470.57.01\x00535.274.02\x00"})
    (libraries / "libcuda.so.1").symlink_to("/usr/lib/x86_64-linux-gnu/libcuda.so.550.163.01")
    facts = read_installer(Tree(tmp_path), AMD64)
    assert sorted(facts.versions.values()) == ["535.274.02", "550.163.01"]
    problems = "\n".join(facts.content_problems)
    assert all(text in problems for text in ("absolute link", "nvidia-smi is missing", "licence"))


CAPABLE = {
    "usr/lib/modules/6.1/modules.dep": "updates/features/efa.ko: kernel/ib_uverbs.ko.xz\n"
    "kernel/ib_uverbs.ko.xz:\nkernel/raid0.ko.xz:\nkernel/xfs.ko.xz:\n",
    "usr/lib/modules/6.1/modules.builtin": "kernel/drivers/nvme.ko\n",
    "usr/bin/setup-local-disks": "",
    "usr/sbin/mdadm": "",
    "usr/sbin/mkfs.xfs": "",
}


@pytest.mark.parametrize(
    ("missing", "left"),
    [
        (None, ["efa", "local-disks"]),
        ("usr/sbin/mdadm", ["efa"]),
        ("usr/lib/modules/6.1/modules.builtin", ["efa"]),
        ("usr/lib/modules/6.1/modules.dep", []),
    ],
)
def test_a_capability_needs_all_its_modules_and_programs(tmp_path, missing, left):
    write(tmp_path, {name: text for name, text in CAPABLE.items() if name != missing})
    assert read_capabilities(Tree(tmp_path), "6.1") == left
