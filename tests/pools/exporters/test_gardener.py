"""Gardener has no schema to judge with, so `faults_of` restates the rules of its validation."""

import re
from collections import Counter
from datetime import date, datetime

import pytest
import yaml

from pipeline.errors import GpubakeError
from pipeline.host import shipped
from tests.support.clusters import A100_POOL, MIDDLE, T4_POOL, Output, ami, manifest_of, source_of
from tests.support.fleets import NEW, OLD, Release, withdrawn

CORE, AWS = "core.gardener.cloud/v1beta1", "aws.provider.extensions.gardener.cloud/v1alpha1"
STOCK_TYPES = ("gardenlinux", "gardenlinux-fips", "memoryone-gardenlinux")
VERSION_KEYS = {"version", "classification", "expirationDate", "cri", "kubeletVersionConstraint"}
WORKER_KEYS = {"name", "machine", "minimum", "maximum", "cri", "labels", "taints", "zones"}
WORKER_KEYS |= {"volume", "providerConfig", "systemComponents"}


def faults_of(output, has_capabilities=False):
    whole, namespaced = map(output.one, ("cloudprofile.part.yaml", "namespacedcloudprofile.yaml"))
    shoot, profile = output.one("shoot.part.yaml"), whole["spec"]
    config = profile["providerConfig"]
    (image,), (mapped,) = profile["machineImages"], config["machineImages"]
    versions = [entry["version"] for entry in image["versions"]]
    mappings = {entry["version"]: entry for entry in mapped["versions"]}
    supported = [e["version"] for e in image["versions"] if e["classification"] == "supported"]
    workers = shoot["spec"]["provider"]["workers"]
    registered = list(STOCK_TYPES)
    if "controllerregistration.yaml" in output.files:
        resources = output.one("controllerregistration.yaml")["spec"]["resources"]
        registered += [r["type"] for r in resources if r["kind"] == "OperatingSystemConfig"]

    rules = [
        ("api", {o["apiVersion"] for o in (whole, namespaced, shoot)} == {CORE}),
        ("provider", (config["apiVersion"], config["kind"]) == (AWS, "CloudProfileConfig")),
        ("parent", namespaced["spec"].pop("parent")["kind"] == "CloudProfile"),
        ("same blocks", namespaced["spec"] == profile),
        ("name", re.fullmatch(r"[a-z0-9][-a-z0-9]*", image["name"])),
        ("mapped name", mapped["name"] == image["name"]),
        ("extension", registered.count(image["name"]) == 1),
        ("strategy", image.get("updateStrategy", "major") in ("patch", "minor", "major")),
        ("unique", len(set(versions)) == len(versions)),
        ("mapping", set(versions) == set(mappings)),
        ("one supported", max(Counter(map(_minor, supported)).values(), default=1) == 1),
        ("auto-update", shoot["spec"]["maintenance"]["autoUpdate"]["machineImageVersion"] is False),
    ]
    own_key = "capabilityFlavors" if has_capabilities else "architectures"
    region_keys = {"name", "ami"} if has_capabilities else {"name", "ami", "architecture"}
    for entry in image["versions"]:
        mapping = mappings[entry["version"]]
        rules += [
            ("fields", {own_key} == set(entry) - VERSION_KEYS),
            ("semver", re.fullmatch(r"\d+(\.\d+){0,2}(-[\w.]+)?", entry["version"])),
            ("class", entry["classification"] in ("preview", "supported", "deprecated")),
            ("cri", entry["cri"] == [{"name": "containerd"}]),
            ("expiry", datetime.fromisoformat(entry.get("expirationDate", "20000101T00Z")).tzinfo),
            ("either", set(mapping) == {"version", own_key if has_capabilities else "regions"}),
            ("regions", all(set(region) == region_keys for region in _regions(mapping))),
        ]
    for worker in workers:
        wanted = worker["machine"]["image"]
        regions = [region["name"] for region in _regions(mappings[wanted["version"]])]
        rules += [
            ("worker fields", set(worker) <= WORKER_KEYS),
            ("worker name", len(worker["name"]) <= 15),
            ("worker image", wanted["name"] == image["name"]),
            ("zones", worker["zones"] and all(zone[:-1] in regions for zone in worker["zones"])),
            ("accelerator", "gardener.cloud/accelerator" in worker["labels"]),
            ("taint", [taint["key"] for taint in worker["taints"]] == ["nvidia.com/gpu"]),
        ]
    return {name for name, holds in rules if not holds}


def _minor(version):
    return tuple(version.split(".")[:2])


def _regions(mapping):
    flavors = mapping.get("capabilityFlavors", [mapping])
    return [region for flavor in flavors for region in flavor["regions"]]


def versions_in(output):
    (image,) = output.one("cloudprofile.part.yaml")["spec"]["machineImages"]
    return {entry["version"]: entry for entry in image["versions"]}


def written(release, *pools, **settings):
    source = source_of(manifest_of(release), channel="deprecated")
    return Output("gardener", *pools, source=source, **settings)


@pytest.mark.parametrize("capabilities", [False, True])
@pytest.mark.parametrize("naming", [{}, {"image_name": "gpu-node"}])
def test_the_objects_keep_gardeners_rules(naming, capabilities):
    pools = (T4_POOL | {"os": ["13.1.0", "13.2.0"]}, A100_POOL | {"mig": "all-1g.5gb"})
    settings = naming | {"capabilities": capabilities}
    output = Output("gardener", *pools, gardener=settings)
    assert faults_of(output, capabilities) == set()
    assert faults_of(output, not capabilities) == {"fields", "either", "regions"}
    assert list(versions_in(output)) == ["13.3.0", "13.2.0", "13.1.0"]

    (mapped,) = output.one("cloudprofile.part.yaml")["spec"]["providerConfig"]["machineImages"]
    assert [region["ami"] for region in _regions(mapped["versions"][2])] == [
        ami("13.1.0", region=region) for region in ("eu-west-1", "us-east-1")
    ]
    whole, split = output.one("shoot.part.yaml")["spec"]["provider"]["workers"]
    assert whole["machine"]["image"]["version"] == "13.2.0"
    assert "providerConfig" not in whole
    assert split["providerConfig"]["nodeTemplate"] == {"capacity": {"gpu": 56}}


def test_the_class_is_the_lowest_among_the_pairs_in_use():
    release = Release().built("13.3.0", NEW).built("13.3.0", MIDDLE, channel="preview")
    release.built("13.3.0", OLD, **withdrawn()).image("13.3.0", expires=date(2031, 5, 6))
    for drivers, lowest in (([550], "supported"), ([550, 535], "preview"), ([470], "deprecated")):
        pools = (T4_POOL | {"name": f"p{driver}", "driver": driver} for driver in drivers)
        output = written(release, *pools)
        entry = versions_in(output)["13.3.0"]
        assert entry["classification"] == lowest
        assert faults_of(output) == set()
        assert entry["expirationDate"] == "2031-05-06T00:00:00Z"


def test_a_minor_has_one_supported_version():
    release = Release().built("1877.9.1", NEW).built("1877.9.10", NEW).built("1877.10", NEW)
    output = written(release, T4_POOL | {"os": ["1877.9.1", "1877.9.10", "1877.10"]})
    classes = {version: entry["classification"] for version, entry in versions_in(output).items()}
    assert classes == {"1877.10": "supported", "1877.9.10": "supported", "1877.9.1": "deprecated"}
    assert faults_of(output) == set()
    assert "1877.9.1 is written as" in output.warnings


def test_what_gardener_would_refuse_is_told_first():
    release = Release().built("13.3.0", NEW)
    with pytest.raises(GpubakeError, match="up to 15 characters"):
        written(release, T4_POOL | {"name": "a" * 16})
    with pytest.raises(GpubakeError, match="up to three numbers"):
        written(Release().built("13.3.0.1", NEW), T4_POOL)
    output = written(release, T4_POOL, zones=None)
    assert faults_of(output) == {"zones"}
    assert "set `zones`" in output.warnings
    release.image("13.3.0", amis={})
    with pytest.raises(GpubakeError, match="Publish it with --ami-region us-east-1"):
        written(release, T4_POOL)


def test_new_nodes_get_a_further_image_though_gardener_ranks_it_lower():
    release = Release().built("1877.23", NEW).built("1877.23-r2", NEW)
    pool = T4_POOL | {"os": ["1877.23", "1877.23-r2"]}
    output = Output("gardener", pool, source=source_of(manifest_of(release)))
    (worker,) = output.one("shoot.part.yaml")["spec"]["provider"]["workers"]
    assert worker["machine"]["image"]["version"] == "1877.23-r2"
    assert "to Gardener 1877.23-r2 comes before 1877.23" in output.warnings


def test_system_pods_stay_off_the_gpu_nodes_unless_asked_for():
    for settings, allowed in (({}, False), ({"system_components": True}, True)):
        output = Output("gardener", T4_POOL, gardener=settings)
        (worker,) = output.one("shoot.part.yaml")["spec"]["provider"]["workers"]
        assert worker["systemComponents"] == {"allow": allowed}
        assert ("needs another worker pool" in output.files["shoot.part.yaml"]) is not allowed


def test_the_example_needs_no_extension_but_the_stock_one():
    settings = yaml.safe_load((shipped.MATRICES / "pools.yaml").read_text())["gardener"]
    output = Output("gardener", T4_POOL, gardener=settings)
    assert "controllerregistration.yaml" not in output.files
    assert faults_of(output) == set()


def test_each_version_gets_the_constraint_of_its_own_containerd():
    release = Release().built("13.2.0", NEW).built("13.3.0", NEW)
    release.image("13.2.0", kubernetes=">=1.26,<1.34")
    release.image("13.3.0", containerd="2.3.4", kubernetes=">=1.33,<1.37")
    output = written(release, T4_POOL | {"os": ["13.2.0", "13.3.0"]})
    assert {v: entry["kubeletVersionConstraint"] for v, entry in versions_in(output).items()} == {
        "13.2.0": ">= 1.26, < 1.34",
        "13.3.0": ">= 1.33, < 1.37",
    }
    assert "outside Kubernetes >= 1.26, < 1.34; set `kubernetes`" in output.warnings
    assert faults_of(output) == set()


def test_an_image_of_an_older_manifest_gets_a_constraint_once_the_cluster_is_known():
    release = Release().built("13.3.0", NEW)
    unknown = written(release, T4_POOL)
    assert "kubeletVersionConstraint" not in versions_in(unknown)["13.3.0"]
    assert "nothing keeps Gardener from" in unknown.warnings
    known = written(release, T4_POOL, kubernetes="1.33")
    assert versions_in(known)["13.3.0"]["kubeletVersionConstraint"] == ">= 1.26, < 1.34"
    assert "set `kubernetes`" not in known.warnings


def test_an_image_on_garden_linux_may_not_pass_for_the_stock_one():
    def on_garden_linux(version):
        release = Release().built(version, NEW)
        release.installer(version, NEW, os_tag="gardenlinux0")
        return release

    with pytest.raises(GpubakeError, match=r"from the stock image gardenlinux 1877\.23\.0"):
        written(on_garden_linux("1877.23"), T4_POOL)
    own_name = written(on_garden_linux("1877.23"), T4_POOL, gardener={"image_name": "gpu-node"})
    assert list(versions_in(own_name)) == ["1877.23"]
    labelled = written(on_garden_linux("1877.23-gpu"), T4_POOL)
    assert list(versions_in(labelled)) == ["1877.23-gpu"]
    assert "to Gardener 1877.23-gpu comes before 1877.23" in labelled.warnings
