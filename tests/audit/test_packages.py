"""What `audit --package` reports: the pools that have a package, and where it is fixed."""

import json
from types import SimpleNamespace

import pytest

from pipeline.audit.package_query import PackageQuery
from pipeline.audit.sboms import Sboms
from pipeline.formats.attestations.sbom import (
    program_component,
)
from pipeline.formats.digests import Blob
from pipeline.formats.manifest import File
from pipeline.vendors.nvidia.sbom import driver_component, toolkit_component
from tests.support.files import write
from tests.support.fleets import NEW, OLD, Release, node, node_list, stock_node, withdrawn
from tests.support.sbom_entries import deb, go

TOOLKIT = "nvidia-container-toolkit"


@pytest.fixture
def ask(gpubake, here):
    def sbom(name, *components):
        content = json.dumps({"bomFormat": "CycloneDX", "components": components}).encode()
        write(here / "dist", {f"sboms/{name}": content})
        return File.of(f"sboms/{name}", Blob.of(content))

    release = Release()
    kubelet = program_component("/usr/bin/kubelet", "0" * 64)
    for version, toolkit in (("13.2.0", "1.19.1"), ("13.3.0", "1.20.2")):
        contents = (
            toolkit_component(toolkit),
            go("golang.org/x/sys", "v0.30.0"),
            deb("runc", "1.1.15-2"),
            *([kubelet] if version == "13.3.0" else []),
            deb("libssl3t64", "3.5.1-1", "&upstream=openssl"),
            deb("linux-image-6.12.117-cloud-amd64", "6.12.117-1", "&upstream=linux-signed-amd64"),
        )
        release.built(version, NEW).image(version, toolkit=toolkit, sbom=sbom(version, *contents))
        release.installer(version, NEW, sbom=sbom(f"i{version}", deb("kmod", "34-1")))
    release.built("13.3.0", OLD).installer("13.3.0", OLD, sbom=sbom("old", driver_component(OLD)))
    release.built("13.3.0", NEW, flavor="kvm").image("13.3.0", "kvm", sbom=sbom("kvm", *contents))
    release.save(here / "dist")
    nodes = [
        node("old", "mixed"),
        node("new", "mixed", os_version="13.3.0"),
        node("fresh", "fresh", os_version="13.3.0"),
        node("cpu", "cpu", "m5.large", driver=None),
    ]

    def run(query, *more, flags=("--json",)):
        (here / "nodes.json").write_text(node_list(*nodes, *more))
        done = gpubake("audit", "--nodes", "nodes.json", "--package", query, *flags)
        if not flags:
            return done.out
        (report,) = json.loads(done.out)["packages"]
        return done.code, {pool["name"]: pool["status"] for pool in report["pools"]}, report

    return run


def test_a_toolkit_advisory_names_pools_nodes_and_the_fix(ask):
    code, pools, report = ask(f"{TOOLKIT}<1.20")
    assert code == 1
    assert pools == {"cpu": "affected", "fresh": "not-affected", "mixed": "affected"}
    assert report["pools"][2]["nodes"] == ["old"]
    assert report["fixed_in"] == ["gpu-node-aws-gardener-amd64-13.3.0"]
    assert "mixed: affected, 1 node (old)" in ask(f"{TOOLKIT}<1.20", flags=())
    assert ask(f"{TOOLKIT}<1.19")[0] == 0
    assert ask(f"github.com/NVIDIA/{TOOLKIT}<v1.20")[1] == pools


def test_only_a_package_of_the_image_means_new_nodes(ask):
    assert "a fix replaces the nodes" in ask(f"{TOOLKIT}<1.20", flags=())
    assert "replaces the nodes" not in ask("kmod", flags=())


def test_a_node_that_names_no_driver_may_run_any_that_fits(ask):
    t4, h100 = (node(m, m, m, "13.3.0", None) for m in ("g4dn.xlarge", "p5.4xlarge"))
    _, pools, _ = ask("nvidia-driver<535", t4, h100)
    assert pools["g4dn.xlarge"] == "affected"
    assert pools["p5.4xlarge"] == "not-affected"


def test_source_packages_and_installers_count(ask):
    assert set(ask("openssl<3.5.2")[1].values()) == {"affected"}
    assert set(ask("linux<6.12.120-1")[1].values()) == {"affected"}
    assert ask("kmod")[1] == {"cpu": "not-installed", "fresh": "affected", "mixed": "affected"}
    assert "Did you mean libssl3t64" in ask("libssl3", flags=())
    assert "Did you mean golang.org/x/sys" in ask("x/sys", flags=())
    assert "No SBOM of these nodes has that name.\n" in ask("xz", flags=())


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_text("{}")])
def test_without_the_sbom_nothing_is_called_unaffected(ask, here, damage):
    damage(here / "dist/sboms/13.2.0")
    code, pools, report = ask("openssl<3")
    assert code == 1
    assert pools == {"cpu": "unknown", "fresh": "not-affected", "mixed": "unknown"}
    assert "sboms/13.2.0" in report["pools"][0]["reasons"][0]
    assert ask(f"{TOOLKIT}=1.19")[1]["cpu"] == "affected"
    assert ask(f"{TOOLKIT}=1.18")[1]["cpu"] == "unknown"


def test_what_is_not_from_the_manifest_is_unknown(ask):
    stock = node("s", "stock", os_version=None, driver=None)
    foreign = node("f", "foreign", driver="580.95.05")
    code, pools, _ = ask("openssl<3", stock, foreign)
    assert code == 1
    assert pools["stock"] == "unknown"
    assert pools["foreign"] == "unknown"


def test_a_driver_from_elsewhere_is_judged_by_the_version_that_is_loaded(ask):
    loaded = {"nvidia.com/cuda.driver-version.full": "580.65.06"}
    stock = node("s", "stock", os_version=None, driver=None, labels=loaded)
    assert ask("nvidia-driver>=580,<580.95.05", stock)[1]["stock"] == "affected"
    assert ask("nvidia-driver<580", stock)[1]["stock"] == "not-affected"


def test_the_manifest_names_a_toolkit_that_the_sbom_has_under_other_names():
    content = json.dumps({"components": [deb("nvidia-container-toolkit-base", "1.20.2-1")]})
    store = SimpleNamespace(document=lambda _: content)
    release = Release().built("13.3.0", NEW)
    release.image("13.3.0", sbom=File.of("sbom", Blob.of(content.encode())))
    seen = Sboms(store).look_for(PackageQuery.parse(f"{TOOLKIT}<2"), release.manifest().images[0])
    assert seen.status == "affected"


@pytest.mark.parametrize("query", ["acme-agent", "kernel<6.12.123", "runc-1.1.15", "nvlsm"])
def test_a_name_in_no_sbom_is_unknown(ask, query):
    code, pools, report = ask(query)
    assert code == 1
    assert set(pools.values()) == {"unknown"}
    assert report["status"] == "unknown"
    assert report["is_in_no_sbom"] is True
    assert report["fixed_in"] == []


def test_the_kernel_is_suggested_by_its_source(ask):
    assert ask("Kernel<6.12.123")[2]["similar_names"] == ["linux"]


def test_a_features_program_is_found_and_has_no_version(ask):
    assert ask("kubelet")[1] == {"cpu": "unknown", "fresh": "affected", "mixed": "affected"}
    assert set(ask("kubelet<1.33")[1].values()) == {"unknown"}


def test_a_go_module_is_never_cleared_beside_a_program_that_lists_none(ask):
    assert set(ask("golang.org/x/sys<0.45")[1].values()) == {"affected"}
    code, pools, report = ask("golang.org/x/sys<0.20")
    assert code == 1
    assert set(pools.values()) == {"unknown"}
    assert "has runc, whose Go modules no SBOM lists" in report["pools"][0]["reasons"][0]


def test_the_driver_is_found_by_debians_name_for_it(ask):
    expected = {"cpu": "not-installed", "fresh": "affected", "mixed": "affected"}
    assert ask("NVIDIA-Graphics-Drivers<999")[1] == expected


def test_a_version_that_only_the_manifest_states_is_not_called_missing(gpubake, here):
    content = json.dumps({"components": [deb("nvidia-container-toolkit-base", "1.20.2-1")]})
    write(here / "dist", {"sboms/image": content.encode()})
    sbom = File.of("sboms/image", Blob.of(content.encode()))
    release = Release().built("13.3.0", NEW)
    release.image("13.3.0", toolkit="1.20.2", sbom=sbom)
    release.save(here / "dist")
    (here / "nodes.json").write_text(node_list(node("a", "gpu", os_version="13.3.0")))
    command = ("audit", "--nodes", "nodes.json", "--package", f"{TOOLKIT}<2")

    text = gpubake(*command).out
    assert f"has {TOOLKIT} 1.20.2" in text
    assert "No SBOM of these nodes has that name" not in text

    (report,) = json.loads(gpubake(*command, "--json").out)["packages"]
    assert report["status"] == "affected"
    assert report["is_in_no_sbom"] is False
    assert report["similar_names"] == []


FIXED = "580.95.05"


@pytest.mark.parametrize(
    ("fallback", "pair", "fixed_in"),
    [
        ({}, None, [f"{FIXED}-debian13"]),
        ({}, {}, [f"{FIXED}-debian13"]),
        ({}, {"channel": "preview"}, []),
        ({}, withdrawn(), []),
        ({"withdrawal": withdrawn()["withdrawal"]}, None, []),
        ({"os_tag": "debian14"}, None, []),
    ],
)
def test_a_node_that_compiles_is_offered_the_fallback_installers_that_its_pool_could_get(
    gpubake, here, fallback, pair, fixed_in
):
    content = json.dumps({"components": [deb("kmod", "34-1")]}).encode()
    write(here / "dist", {"sboms/one": content})
    sbom = File.of("sboms/one", Blob.of(content))
    release = Release().stock("13.2.0", NEW, os_tag="debian13")
    release.stock("14.0.0", NEW, like="13.3.0", os_tag="debian14")
    if pair is not None:
        release.stock("13.2.0", FIXED, os_tag="debian13", **pair)
        release.installer("13.2.0", FIXED, sbom=sbom)
    release.fallback(NEW, sbom=sbom).fallback(FIXED, sbom=sbom, **fallback).save(here / "dist")
    labels = {"gpubake/pool": "train", "gpubake/driver": f"{NEW}_fallback"}
    one = stock_node("a", "Debian GNU/Linux 13 (trixie)", "13.2.0", labels)
    (here / "nodes.json").write_text(node_list(one))

    query = ("--package", "nvidia-driver<580", "--channel", "supported")
    done = gpubake("audit", "--nodes", "nodes.json", *query, "--json")
    (report,) = json.loads(done.out)["packages"]
    assert (report["status"], report["fixed_in"]) == ("affected", fixed_in)
