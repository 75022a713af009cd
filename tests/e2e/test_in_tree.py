"""Images for AMD and Intel, built from the real archive and booted."""

import json

import pytest

from pipeline.build.checks.facts import ImageFacts
from pipeline.host.cache import Cache
from tests.support.builds import build, gpubake, outputs_of

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def amd(build_matrix):
    return build_matrix("amd")


@pytest.fixture(scope="module")
def intel(build_matrix):
    """It has the base's own containerd, and the kernel and the firmware of its backports."""
    return build_matrix("intel")


def obstacles_in(built):
    (image,) = built.manifest["images"]
    return {gpu["pci_id"]: gpu.get("obstacle") for gpu in image["gpus"]}


def details_of_smoke(built, cache):
    smoked = build(built.folder, cache, task="smoke")
    assert smoked.code == 0, smoked.output
    (pair,) = smoked.manifest["pairs"]
    (run,) = (run for run in pair["evidence"] if run["level"] == "vm")
    assert run["result"] == "passed"
    return {check["name"]: check["detail"] for check in run["checks"]}


def test_the_amd_pair_is_one_image_with_nothing_of_nvidias(amd):
    manifest = amd.manifest
    (image,) = manifest["images"]
    assert (manifest["schema"], manifest["vendor"], manifest["installers"]) == (3, "amd", [])
    assert "cloud" not in image["kernel"]
    sbom = json.loads((amd.dist / image["sbom"]["file"]).read_text())
    names = [component["name"] for component in sbom["components"]]
    assert "firmware-amd-graphics" in names
    assert not [name for name in names if "nvidia" in name.lower()]


def test_the_stable_kernel_runs_every_known_amd_gpu_but_the_mi350s(amd):
    refused = {pci_id: text for pci_id, text in obstacles_in(amd).items() if text}
    assert set(refused) == {"1002:75a0", "1002:75b0", "1002:75a3", "1002:75b3"}
    assert "never asks for amdgpu/gc_9_5_0_mec.bin" in refused["1002:75a0"]


@pytest.mark.vm
def test_smoke_loads_amdgpu_and_runs_rocminfo(amd, shared_cache):
    details = details_of_smoke(amd, shared_cache)
    assert "loaded amdgpu" in details["module"]
    assert "/dev/kfd" in details["container"]
    assert "lists 0 GPUs" in details["user-space"]


def test_resolve_answers_for_an_mi300x_and_refuses_an_mi350x(amd):
    answer = gpubake(amd.folder, "resolve", "--gpu", "MI300X")
    assert answer.code == 0, answer.output
    assert amd.manifest["images"][0]["id"] in answer.output
    refusal = gpubake(amd.folder, "resolve", "--gpu", "MI350X")
    assert refusal.code == 1
    assert "gc_9_5_0" in refusal.output


def test_the_backports_know_the_later_battlemage_cards(intel):
    (image,) = intel.manifest["images"]
    assert "~bpo" in image["firmware"]
    obstacles = obstacles_in(intel)
    assert obstacles["8086:e211"] is None
    assert "only with i915.force_probe=56c0" in obstacles["8086:56c0"]
    assert "does not know 8086:0bd5" in obstacles["8086:0bd5"]


def test_the_gpl_only_symbols_of_a_later_kernel_are_told_from_the_others(intel, shared_cache):
    (inspected,) = outputs_of(intel, Cache(shared_cache), "inspect-image")
    exports = ImageFacts.model_validate_json(inspected["facts.json"].read_bytes()).exports
    assert (exports["kfree"].gpl_only, exports["device_create"].gpl_only) == (False, True)


@pytest.mark.vm
def test_an_intel_image_loads_xe(intel, shared_cache):
    assert "loaded xe and i915" in details_of_smoke(intel, shared_cache)["module"]
