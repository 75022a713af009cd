"""Which GPUs an image supports. The aliases are those of Debian's 6.12 modules."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.build.checks.facts import ImageFacts, Linkage
from pipeline.build.checks.rules import Expected, check_in_tree_pair
from pipeline.host.tree import Tree
from pipeline.vendors.in_tree.support import ImageKernel, ModuleInfo, judge_gpus
from pipeline.vendors.table import VENDORS
from tests.support.files import write

MI300X, MI350X, B50, B60, FLEX = "1002:74a1", "1002:75a0", "8086:e212", "8086:e211", "8086:56c0"
AMD, INTEL = VENDORS["amd"].in_tree, VENDORS["intel"].in_tree
ALIASES = {
    "amdgpu": ("pci:v00001002d*sv*sd*bc12sc00i00*",),
    "xe": ("pci:v00008086d0000E212sv*sd*bc03sc*i*", "pci:v00008086d000056C0sv*sd*bc03sc*i*"),
    "i915": ("pci:v00008086d000056C0sv*sd*bc03sc*i*",),
}


def kernel_in(folder):
    """Return a kernel whose image has all firmware, and whose modules ask for all but MI350's."""
    names = [name for chip in (*AMD.chips, *INTEL.chips) for name in chip.firmware]
    write(folder, {f"usr/lib/firmware/{name}": "" for name in names})
    asked = tuple(name for name in names if "9_5_0" not in name)
    modules = {name: ModuleInfo(aliases, asked) for name, aliases in ALIASES.items()}
    return ImageKernel(Tree(folder), "6.12.122", "CONFIG_HSA_AMD=y\n", "ro quiet", modules)


@pytest.fixture
def kernel(tmp_path):
    return kernel_in(tmp_path)


def verdict(kernel, pci_id):
    driver = AMD if pci_id.startswith("1002") else INTEL
    return next(gpu for gpu in judge_gpus(driver, kernel) if gpu.pci_id == pci_id)


def test_a_module_that_claims_a_gpu_by_its_class_must_also_ask_for_its_firmware(kernel):
    assert verdict(kernel, MI300X).obstacle is None
    assert verdict(kernel, MI350X).obstacle == (
        "amdgpu of kernel 6.12.122 does not know this GPU: it never asks for "
        "amdgpu/gc_9_5_0_mec.bin"
    )


@pytest.mark.parametrize(
    ("change", "pci_id", "obstacle"),
    [
        ({"modules": {}}, MI300X, "has no module amdgpu"),
        ({"config": "# CONFIG_HSA_AMD is not set\n"}, MI300X, "built without CONFIG_HSA_AMD"),
        ({"config": "CONFIG_HSA_AMD_SVM=y\n"}, MI300X, "built without CONFIG_HSA_AMD"),
        ({"command_line": "ro module_blacklist=a,amdgpu"}, MI300X, "blocks the module amdgpu"),
        ({}, B60, "does not know 8086:e211"),
        ({}, FLEX, "only with i915.force_probe=56c0"),
        ({"release": "6.11.5"}, B50, "only with xe.force_probe=e212"),
        ({"command_line": "xe.force_probe=!E212"}, B50, "xe.force_probe blocks e212"),
        ({"config": 'CONFIG_DRM_XE_FORCE_PROBE="!*"'}, B50, "xe.force_probe blocks e212"),
    ],
)
def test_what_keeps_a_kernel_from_a_gpu(kernel, change, pci_id, obstacle):
    assert obstacle in verdict(replace(kernel, **change), pci_id).obstacle


def test_firmware_counts_if_the_kernel_can_read_it(kernel, tmp_path):
    file = tmp_path / "usr/lib/firmware/amdgpu/smu_13_0_6.bin"
    file.rename(f"{file}.zst")
    file.symlink_to("gone.bin")
    assert verdict(kernel, MI300X).obstacle == "the image lacks the firmware amdgpu/smu_13_0_6.bin"
    with_zstd = replace(kernel, config=kernel.config + "CONFIG_FW_LOADER_COMPRESS_ZSTD=y\n")
    assert verdict(with_zstd, MI300X).obstacle is None


def test_modprobes_files_force_or_block_a_module_and_the_command_line_comes_last(kernel, tmp_path):
    write(tmp_path, {"etc/modprobe.d/gpu.conf": "options xe force_probe=56c0\nblacklist amdgpu\n"})
    assert (verdict(kernel, FLEX).module, verdict(kernel, FLEX).obstacle) == ("xe", None)
    assert verdict(kernel, MI300X).obstacle == "the image blocks the module amdgpu"
    assert verdict(replace(kernel, command_line="xe.force_probe=56c1"), FLEX).obstacle


@pytest.mark.parametrize(
    ("line", "is_blocked"),
    [
        ("  blacklist amdgpu", True),
        ("install amdgpu /bin/false", True),
        ("install\tamdgpu /usr/bin/true\r", True),
        ("# blacklist amdgpu", False),
        ("install amdgpu /bin/true && modprobe --ignore-install amdgpu", False),
    ],
)
@pytest.mark.parametrize("folder", ["etc", "usr/local/lib", "usr/lib"])
def test_the_ways_to_block_a_module(kernel, tmp_path, folder, line, is_blocked):
    write(tmp_path, {f"{folder}/modprobe.d/gpu.conf": f"# GPUs\n{line}\n"})
    assert bool(verdict(kernel, MI300X).obstacle) == is_blocked


def test_nomodeset_keeps_a_module_from_display_controllers(kernel):
    mi210 = "1002:740f"
    amdgpu = replace(kernel.modules["amdgpu"], aliases=("pci:v00001002d*",))
    kernel = replace(kernel, modules={**kernel.modules, "amdgpu": amdgpu})
    assert verdict(kernel, mi210).obstacle is None

    kernel = replace(kernel, command_line="ro nomodeset quiet")
    assert "`nomodeset`" in verdict(kernel, mi210).obstacle
    assert "`nomodeset`" in verdict(kernel, B50).obstacle
    assert verdict(kernel, MI300X).obstacle is None

    overridden = replace(kernel, command_line="nomodeset amdgpu.modeset=1")
    assert verdict(overridden, mi210).obstacle is None


@pytest.fixture(scope="module")
def shared_kernel(tmp_path_factory):
    return kernel_in(tmp_path_factory.mktemp("image"))


@given(st.lists(st.sampled_from(["56c0", "!56c0", "56c1", "!56c1", "156c0", ""]), max_size=4))
def test_a_gpu_is_forced_only_by_its_own_id_and_a_block_wins(shared_kernel, entries):
    kernel = replace(shared_kernel, command_line=f"i915.force_probe={','.join(entries)}")
    is_forced = "56c0" in entries and "!56c0" not in entries
    assert (verdict(kernel, FLEX).obstacle is None) == is_forced


def test_an_image_that_runs_no_gpu_fails_its_static_check(kernel):
    def gpus_check(kernel):
        facts = ImageFacts(
            **dict.fromkeys(("vermagic", "containerd", "toolkit"), ""),
            kernel="6.12.122",
            os_tag="debian13",
            exports={},
            linkage=Linkage(files=1, unresolved=[]),
            runtime_problems=[],
            content_problems=[],
            gpus=judge_gpus(AMD, kernel),
        )
        checks = check_in_tree_pair(facts, Expected("in-tree", "6.12.122", "debian13", ""))
        return [check.detail for check in checks if check.result == "failed"]

    assert gpus_check(kernel) == []
    assert gpus_check(replace(kernel, config="")) == [
        "no known GPU can run, kernel 6.12.122 is built without CONFIG_HSA_AMD"
    ]


def test_a_handler_whose_program_is_missing_is_a_fault(tmp_path):
    config = """\
        version = 3
        [plugins."io.containerd.cri.v1.runtime".containerd.runtimes.nvidia.options]
        BinaryName = "/usr/bin/nvidia-container-runtime"
        """
    write(tmp_path, {"etc/containerd/config.toml": config})
    (problem,) = VENDORS["amd"].image_checks.runtime_problems(Tree(tmp_path), "0")
    assert "runs /usr/bin/nvidia-container-runtime, which the image lacks" in problem
