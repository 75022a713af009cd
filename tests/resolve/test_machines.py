"""What a machine asks of a pair beyond its GPU: daemons for its NVSwitches, and a way to boot."""

import pytest
from moto.ec2.models.instance_types import INSTANCE_TYPES

from pipeline import api
from pipeline.report.filter import filter_of
from pipeline.report.grid import grids_of
from pipeline.resolve.hardware import Hardware
from tests.support.clusters import A100_POOL, T4_POOL, Output, source_of
from tests.support.fleets import NEW, Release, audited, node, on_t4, run

OS, BLACKWELL, NEWEST = "13.2.0", "580.95.05", "595.91.07"
KEY = {"signed_by": "a" * 64}


def with_fabric(*runs):
    release = Release().built(OS, "570.211.01", *runs).built(OS, BLACKWELL, *runs).built(OS, NEWEST)
    release.installer(OS, "570.211.01", fabric=["fabricmanager", "nvlsm"])
    release.installer(OS, BLACKWELL, fabric=["fabricmanager"])
    return release.manifest()


def signed(release, os_version=OS):
    release.image(os_version, certificate="a certificate", **KEY)
    for installer in release.installers.values():
        installer["fabric"] = ["fabricmanager"]
    release.installer(os_version, NEW, **KEY)
    return release


def shown(manifest, machine):
    """The report's summary, and the grade of each pair."""
    tiles = [tile for grid in grids_of(manifest) for tile in grid.tiles]
    table, profiles = filter_of(manifest, tiles)
    kind = table["kinds"][next(kind for name, kind, _ in table["names"] if name == machine)]
    verdicts = (table["verdicts"][kind["verdicts"][profiles[tile.anchor]]] for tile in tiles)
    return kind["summary"], [verdict["grade"] for verdict in verdicts]


@pytest.mark.parametrize(
    ("machine", "driver", "serving"),
    [
        ("p5.4xlarge", NEWEST, 3),
        ("p5.48xlarge", BLACKWELL, 2),
        ("p6-b200.48xlarge", "570.211.01", 1),
    ],
)
def test_an_installer_that_can_start_the_switches_comes_before_a_newer_one(
    machine, driver, serving
):
    answer = api.resolve(with_fabric(), instance_types=machine)
    assert answer.driver == driver
    assert "802" not in "".join(answer.warnings)
    assert shown(with_fabric(), machine)[0].startswith(f"{serving} of 3 ")


def test_each_machine_takes_the_efas_that_ec2_lists():
    for machine in Hardware.shipped().machines.values():
        if machine.arch == "amd64" and (listed := INSTANCE_TYPES.get(machine.name)):
            network = listed["NetworkInfo"]
            count = network.get("EfaInfo", {}).get("MaximumEfaInterfaces", 0)
            assert len(machine.efa_cards) == count, machine.name
            assert all(card < network["MaximumNetworkCards"] for card in machine.efa_cards)


def test_a_pin_to_one_that_cannot_does_not_fit():
    with pytest.raises(api.NothingFits, match=f"{NEWEST} has no fabric manager"):
        api.resolve(with_fabric(), instance_types="p6-b200.48xlarge", driver=NEWEST)
    with pytest.raises(api.NothingFits, match=f"{BLACKWELL} has no nvlsm"):
        api.resolve(with_fabric(), instance_types="p6-b200.48xlarge", driver=BLACKWELL)


@pytest.mark.parametrize(
    ("tested", "status"),
    [
        ("g4dn.xlarge", "untested"),
        ("p5.4xlarge", "untested"),
        ("p4d.24xlarge", "untested"),
        ("p5en.48xlarge", "covered"),
    ],
)
def test_only_a_pass_on_such_switches_qualifies_a_pool_that_has_them(tested, status):
    manifest = with_fabric(*(run("gpu", k, instance_type=tested) for k in ("open", "proprietary")))
    (pool,) = audited(manifest, node("a", machine="p5.48xlarge", driver=BLACKWELL)).pools
    warnings = "".join(api.resolve(manifest, instance_types="p5.48xlarge").warnings)
    assert pool.status == status
    assert ("never passed on NVSwitches" in warnings) == (status != "covered")
    assert ("gpu" in shown(manifest, "p5.48xlarge")[1]) == (status == "covered")


def test_a_move_from_another_image_is_safe_with_a_fabric_manager():
    foreign = node("a", machine="p4d.24xlarge", os_version=None, driver=None)
    assert audited(with_fabric(), foreign, upgrade_to=OS).ok
    assert not audited(Release().built(OS, NEW).manifest(), foreign, upgrade_to=OS).ok


@pytest.mark.parametrize(("machine", "branch"), [("p6-b300.48xlarge", 580), ("g7.2xlarge", 615)])
def test_blackwell_is_sent_to_nvidia_s_longest_supported_branch(machine, branch):
    with pytest.raises(api.NothingFits) as refused:
        api.resolve(Release().built(OS, NEW).manifest(), instance_types=machine)
    assert f"{{version: {branch}, source: nvidia}}" in refused.value.hint


def test_the_table_has_the_boot_modes_that_ec2_reports():
    known = [m for m in Hardware().machines.values() if m.name in INSTANCE_TYPES]
    with_uefi = {m.name for m in known if "uefi" in INSTANCE_TYPES[m.name]["SupportedBootModes"]}
    assert with_uefi == {machine.name for machine in known if not machine.is_bios_only}
    assert {"p6-b200.48xlarge", "p6-b300.48xlarge", "g7e.2xlarge"} <= with_uefi


@pytest.mark.parametrize("machine", ["p4d.24xlarge", "g4dn.metal", "p3.2xlarge"])
def test_a_secure_boot_image_is_refused_for_a_bios(machine):
    data = signed(Release().built(OS, NEW)).manifest().model_dump()
    data["drivers"][0]["gpus"] += ({"pci_id": "10de:1db1", "name": "V", "module_types": ["open"]},)
    with pytest.raises(api.NothingFits) as refused:
        api.resolve(api.Manifest.model_validate(data), instance_types=machine)
    assert refused.value.reasons[NEW].endswith(f"{machine} has only a BIOS")
    assert "has UEFI" in refused.value.hint


def test_a_bios_pool_stays_on_the_unsigned_image():
    manifest = signed(Release().built("13.1.0", NEW).built(OS, NEW)).manifest()
    nodes = Output("gpu-operator", T4_POOL, A100_POOL, source=source_of(manifest)).nodes
    assert nodes["infer"]["os_version"] == OS
    assert nodes["train"]["os_version"] == "13.1.0"
    assert shown(manifest, "g4dn.metal")[1] == ["misfit", "vm"]
    assert shown(manifest, "g4dn.xlarge")[1] == ["vm", "vm"]
    running = node("a", machine="g4dn.metal", os_version="13.1.0")
    assert not audited(manifest, running, upgrade_to=OS).ok


@pytest.mark.parametrize("signer", [None, "b" * 64])
def test_a_signed_image_takes_only_installers_of_its_key(signer):
    release = signed(Release().built(OS, NEW).built(OS, NEW, on_t4(), revision=2))
    release.installer(OS, NEW, 2, signed_by=signer)
    output = Output("gpu-operator", T4_POOL, source=source_of(release.manifest()))
    assert output.nodes["infer"]["driver"] == NEW
    release.installer(OS, NEW, signed_by=signer)
    with pytest.raises(api.NothingFits, match="not signed with the Secure Boot key"):
        api.resolve(release.manifest(), gpus="T4")
