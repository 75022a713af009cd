"""matrices/arm64.yaml, built and booted on this host. On amd64 that takes emulation."""

import subprocess
from uuid import UUID

import pytest

from pipeline.build.checks.facts import ImageFacts
from pipeline.formats.lock import Lock
from pipeline.host.architectures import architecture_of
from pipeline.host.cache import Cache
from pipeline.smoke.vm.qemu import VirtualMachine
from tests.support.builds import build, outputs_of, signed_build

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def arm64(build_matrix):
    return build_matrix("arm64")


@pytest.fixture(scope="module")
def signed(arm64, shared_cache, tmp_path_factory):
    return signed_build(arm64, shared_cache, tmp_path_factory.mktemp("arm64-signed"))


def details_by_module_type(built, level):
    (pair,) = built.manifest["pairs"]
    runs = [run for run in pair["evidence"] if run["level"] == level]
    assert [(run["module_type"], run["result"]) for run in runs] == [
        ("open", "passed"),
        ("proprietary", "passed"),
    ]
    return [{check["name"]: check["detail"] for check in run["checks"]} for run in runs]


def test_the_static_checks_read_arm64_files(arm64):
    for details in details_by_module_type(arm64, "static"):
        assert details["vermagic"].endswith("aarch64")
        for name in ("symbols", "installer-elf", "image-elf"):
            assert int(details[name].split()[0]) > 100, name
        assert "toolkit 1.20.2" in details["image-runtime"]


def test_the_symbols_found_in_the_kernel_are_those_of_its_headers(arm64, shared_cache):
    cache = Cache(shared_cache)
    (inspected,) = outputs_of(arm64, cache, "inspect-image")
    facts = ImageFacts.model_validate_json(inspected["facts.json"].read_bytes())
    (kernel,) = Lock.model_validate_json(arm64.inputs()["matrix.lock"]).kernels.values()
    (headers,) = (pin for pin in kernel.build if pin.name == f"linux-headers-{kernel.release}")
    script = 'dpkg-deb --fsys-tarfile "$0" | tar -xO --wildcards "*/Module.symvers"'
    table = subprocess.check_output(
        ["sh", "-c", script, cache.blob_path(headers.sha256)], text=True
    )
    rows = [line.split("\t") for line in table.splitlines()]
    assert {name: (each.crc, each.gpl_only) for name, each in facts.exports.items()} == {
        name: (int(crc, 16), kind == "EXPORT_SYMBOL_GPL")
        for crc, name, owner, kind, *_ in rows
        if owner == "vmlinux"
    }


def test_the_disk_has_arm64s_partitions_and_nothing_for_a_bios(arm64):
    (image,) = arm64.manifest["images"]
    with (arm64.dist / image["file"]).open("rb") as disk:
        start = disk.read(34 * 512)
    assert start[:440] == bytes(440)
    # The type of a BIOS boot partition spells this.
    assert b"Hah!IdontNeedEFI" not in start
    assert UUID(architecture_of("arm64").usr_verity_type).bytes_le in start


@pytest.mark.vm
def test_smoke_boots_it_and_links_both_kinds_of_nvidia_ko(arm64, shared_cache):
    smoked = build(arm64.folder, shared_cache, task="smoke")
    assert smoked.code == 0, smoked.output
    for details in details_by_module_type(smoked, "vm"):
        assert "arm64 booted under UEFI" in details["system"]
        assert "No NVIDIA GPU found" in details["module"]


def guest_of(built, certificate, folder):
    (image,) = built.manifest["images"]
    guest = VirtualMachine(folder, "tcg", certificate=certificate, arch="arm64")
    guest.prepare(built.dist / image["file"], "")
    return guest


@pytest.mark.vm
def test_a_signed_disk_boots_with_secure_boot_and_verity(signed, tmp_path):
    guest = guest_of(signed, signed.manifest["images"][0]["certificate"], tmp_path)
    guest._start("uefi", until=lambda: "systemd[1]" in guest.console() or guest.fatal_output())
    for line in ("Secure boot enabled", "Kernel is locked down", "verity: sha256", "systemd[1]"):
        assert line in guest.console()


@pytest.mark.vm
def test_the_firmware_refuses_an_unsigned_disk(signed, arm64, tmp_path):
    guest = guest_of(arm64, signed.manifest["images"][0]["certificate"], tmp_path)
    assert "BdsDxe: failed to load" in guest.run("uefi")
