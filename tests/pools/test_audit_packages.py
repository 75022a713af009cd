import json
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.model.digests import Blob
from pipeline.model.errors import InputError
from pipeline.model.manifest import File
from pipeline.model.sbom import driver_component, toolkit_component
from pipeline.pools.audit.query import Component, PackageQuery
from pipeline.pools.audit.sboms import Sboms
from tests.support.files import write
from tests.support.fleets import NEW, OLD, Release, node, node_list

TOOLKIT = "nvidia-container-toolkit"


def deb(name, version, qualifiers=""):
    purl = f"pkg:deb/debian/{name}@{version}?arch=amd64{qualifiers}"
    return {"name": name, "version": version, "purl": purl}


def go(name, version):
    return {"name": name, "version": version, "purl": f"pkg:golang/{name}@{version}"}


@pytest.mark.parametrize(
    ("query", "component", "expected"),
    [
        ("a", deb("a", "1"), True),
        ("A == 1.19", go("a", "1.19.1"), True),
        ("a@1.1", go("a", "1.19.1"), False),
        ("a 1.19.1", go("a", "v1.19.1"), True),
        ("a<=1.19", go("a", "1.19.1"), True),
        ("a>=1.18,<1.20.1,", go("a", "1.20.1"), False),
        ("a<1.9", go("a", "1.10.0"), False),
        ("a<v1.20.0", go("a", "v1.20.0-rc.1"), True),
        ("a<0.1.0", go("a", "v0.0.0-20240101000000-abcdef"), True),
        ("a<1.25.3", go("a", "go1.25.2"), True),
        ("a=2.0.0", go("a", "v2.0.0+incompatible"), True),
        ("a<2.41-12+deb13u1", deb("a", "2.41-12"), True),
        ("a<=2.41-12", deb("a", "2.41-12+deb13u1"), False),
        ("a=2.41", deb("a", "2.41-12+deb13u1"), True),
        ("a<10.1p1", deb("a", "1:10.0p1-7"), True),
        ("a<<1:9", deb("a", "10-1"), True),
        ("a<=1.7.24", deb("a", "1.7.24~ds1-6"), True),
        ("a=1.7.24", deb("a", "1.7.24~ds1-6"), True),
        ("a<1.7.24", deb("a", "1.7.24~rc1-6"), True),
        ("a=1.3.1", deb("a", "1:1.3.dfsg+really1.3.1-1"), True),
        ("a<1:1.3.dfsg+really1.3.1-2", deb("a", "1:1.3.dfsg+really1.3.1-1"), True),
        ("a<1", go("a", "(devel)"), None),
    ],
)
def test_versions_compare_as_advisories_mean_them(query, component, expected):
    assert PackageQuery.parse(query).takes_in(Component(**component)) is expected


versions = st.lists(st.integers(0, 12), min_size=3, max_size=3)


@settings(max_examples=60)
@given(versions, versions, st.sampled_from([deb, go]))
def test_plain_versions_compare_as_numbers(held, bound, kind):
    component, text = Component(**kind("a", ".".join(map(str, held)))), ".".join(map(str, bound))
    answers = [PackageQuery.parse(f"a{sign}{text}").takes_in(component) for sign in "<=>"]
    assert answers == [held < bound, held == bound, held > bound]


@settings(max_examples=100)
@given(st.text("a1.:-~+<>=!@, v", max_size=10), st.text("1a.:-~+", max_size=6))
def test_any_query_is_refused_or_answered(text, version):
    try:
        query = PackageQuery.parse(f"a{text}")
    except InputError as error:
        refusal = error.message
    else:
        refusal = "--package"
        assert PackageQuery.parse(str(query)) == query
        for kind in (deb, go):
            assert query.takes_in(Component(**kind("a", version))) in (True, False, None)
    assert refusal.startswith("--package")


@pytest.fixture
def ask(gpubake, here):
    def sbom(name, *components):
        content = json.dumps({"bomFormat": "CycloneDX", "components": components}).encode()
        write(here / "dist", {f"sboms/{name}": content})
        return File.of(f"sboms/{name}", Blob.of(content))

    release = Release()
    for version, toolkit in (("13.2.0", "1.19.1"), ("13.3.0", "1.20.2")):
        contents = (
            toolkit_component(toolkit),
            go("golang.org/x/sys", "v0.30.0"),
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
    assert (code, pools) == (1, {"cpu": "affected", "fresh": "not-affected", "mixed": "affected"})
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
    assert (pools["g4dn.xlarge"], pools["p5.4xlarge"]) == ("affected", "not-affected")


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
    assert (code, pools) == (1, {"cpu": "unknown", "fresh": "not-affected", "mixed": "unknown"})
    assert "sboms/13.2.0" in report["pools"][0]["reasons"][0]
    assert ask(f"{TOOLKIT}=1.19")[1]["cpu"] == "affected"
    assert ask(f"{TOOLKIT}=1.18")[1]["cpu"] == "unknown"


def test_what_is_not_from_the_manifest_is_unknown(ask):
    stock = node("s", "stock", os_version=None, driver=None)
    foreign = node("f", "foreign", driver="580.95.05")
    code, pools, _ = ask("openssl<3", stock, foreign)
    assert (code, pools["stock"], pools["foreign"]) == (1, "unknown", "unknown")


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
