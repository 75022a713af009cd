import json
from datetime import date
from types import SimpleNamespace

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.audit.fleet import groups_of
from pipeline.audit.kubectl import parse_node_list
from pipeline.audit.package_query import PackageQuery
from pipeline.audit.run import AuditOptions, audit
from pipeline.audit.sboms import Sboms
from pipeline.build.checks.inventory import read_inventory
from pipeline.build.graph import Graph
from pipeline.build.output.attestations import image_attestations
from pipeline.errors import InputError
from pipeline.formats.attestations.sbom import (
    SCRIPTED_FEATURES,
    compiled_component,
    program_component,
    render_sbom,
)
from pipeline.formats.attestations.sbom_entries import SbomEntry
from pipeline.formats.digests import Blob
from pipeline.formats.manifest import File
from pipeline.project.plan import make_plan
from pipeline.stores.folder import FolderStore
from pipeline.vendors.nvidia.sbom import driver_component, toolkit_component
from tests.support.files import MATRIX, project_of, stand_in_lock, write
from tests.support.fleets import NEW, OLD, Release, node, node_list
from tests.support.other_vendors import published_for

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
        ("a<=1.2-3", deb("a", "1.2-3+b1"), True),
        ("a<1.2-3+b2", deb("a", "1.2-3+b1"), True),
        ("a>1.2-3+b1", deb("a", "1.2-3+b2"), True),
        ("lvm2>=2.03", deb("a", "2:1.02-2", "&upstream=lvm2&upstream_version=2.03.31-2"), True),
        ("lvm2>=2.03", deb("a", "2:1.02-2", "&upstream=lvm2"), None),
        ("openssh<10.0p1-5", deb("a", "1:10.0p1-7", "&upstream=openssh"), False),
        ("a>=2.03", deb("a", "2:1.02-2", "&upstream=lvm2&upstream_version=2.03.31-2"), False),
        ("nvidia-graphics-drivers<550.163.01-3", driver_component("550.163.01"), None),
        ("nvidia-graphics-drivers<550.164-1", driver_component("550.163.01"), True),
    ],
)
def test_versions_compare_as_advisories_mean_them(query, component, expected):
    assert PackageQuery.parse(query).matches(SbomEntry(**component)) is expected


versions = st.lists(st.integers(0, 12), min_size=3, max_size=3)


@settings(max_examples=60)
@given(versions, versions, st.sampled_from([deb, go]))
def test_plain_versions_compare_as_numbers(held, bound, kind):
    component, text = SbomEntry(**kind("a", ".".join(map(str, held)))), ".".join(map(str, bound))
    answers = [PackageQuery.parse(f"a{sign}{text}").matches(component) for sign in "<=>"]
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
            assert query.matches(SbomEntry(**kind("a", version))) in (True, False, None)
    assert refusal.startswith("--package")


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


@pytest.mark.parametrize(
    "query",
    [
        "CVE-2026-31431",
        " cve 2026-31431",
        "CVE\u20112026\u201131431",
        "linux<CVE-2026-31431",
        "https://security-tracker.debian.org/tracker/CVE-2026-31431",
        "GHSA-xr7r-f8xq-vfvv",
        "DSA-5900-1",
        "GO-2025-3487",
        "RHSA-2025:1234",
    ],
)
def test_the_id_of_an_advisory_is_refused(query):
    with pytest.raises(InputError, match="is the id of an advisory"):
        PackageQuery.parse(query)


@settings(max_examples=100)
@given(versions, versions, st.sampled_from([">", ">=", "="]), st.sampled_from(["<", "<=", "="]))
def test_just_the_ranges_that_no_version_is_in_are_refused(low, high, above, below):
    text = f"a{above}{'.'.join(map(str, low))},{below}{'.'.join(map(str, high))}"
    is_met_at_one = low == high and "=" in above and "=" in below
    if is_met_at_one or (low < high and (above, below) != ("=", "=")):
        assert len(PackageQuery.parse(text).clauses) == 2
    else:
        with pytest.raises(InputError, match="takes in no version"):
            PackageQuery.parse(text)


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


def statuses(query, release, *nodes):
    """`release` has SBOMs that `sbom_of` made."""
    store = SimpleNamespace(document=lambda file: SBOMS[file.sha256])
    groups = groups_of(parse_node_list("nodes", node_list(*nodes).encode()))
    options = AuditOptions(packages=(PackageQuery.parse(query),))
    (report,) = audit(release.manifest(), store, groups, options, date(2026, 6, 1)).packages
    return [pool.status for pool in report.pools]


SBOMS = {}


def sbom_of(*components, **properties):
    listed = [{"bom-ref": entry["purl"]} | entry for entry in components]
    content = render_sbom("container", "a", "0" * 64, listed, properties).encode()
    file = File.of("sbom", Blob.of(content))
    SBOMS[file.sha256] = content
    return file


def release_with(sboms, flavor="aws-gardener"):
    release = Release()
    for version, sbom in sboms.items():
        release.built(version, NEW, flavor=flavor).image(version, flavor, sbom=sbom)
        release.installer(version, NEW, sbom=sbom_of(deb("kmod", "34-1")))
    return release


TWO_POOLS = node("a", "a"), node("b", "b", os_version="13.3.0")


def test_an_installers_sbom_is_found_if_another_vendors_manifest_comes_first(here):
    nvidia = release_with({"13.2.0": sbom_of(deb("kmod", "34-1"))}).manifest()
    store = SimpleNamespace(document=lambda file: SBOMS[file.sha256])
    groups = groups_of(parse_node_list("nodes", node_list(node("a")).encode()))
    options = AuditOptions(packages=(PackageQuery.parse("kmod<30"),))
    first = published_for("amd"), FolderStore(here)
    report = audit(*first, groups, options, date(2026, 6, 1), others=[(nvidia, store)])
    assert report.packages[0].status == "not-affected"


@pytest.mark.parametrize(
    ("flavor", "properties", "status"),
    [
        ("aws-gardener", {SCRIPTED_FEATURES: ""}, "not-installed"),
        ("aws-gardener", {SCRIPTED_FEATURES: "gardener"}, "unknown"),
        ("aws-site", {SCRIPTED_FEATURES: ""}, "not-installed"),
        ("aws-gardener", {}, "not-installed"),
        ("aws-site", {}, "unknown"),
    ],
)
def test_what_a_script_may_have_installed_is_unknown(flavor, properties, status):
    without = sbom_of(deb("runc", "1.1"), **properties)
    release = release_with({"13.2.0": without, "13.3.0": sbom_of(deb("jq", "1.8"))}, flavor)
    assert statuses("jq<1.7", release, *TWO_POOLS) == [status, "not-affected"]
    assert statuses("nvidia-driver<500", release, *TWO_POOLS) == ["not-affected"] * 2


def test_a_piece_of_the_driver_may_go_by_another_name():
    release = release_with(dict.fromkeys(("13.2.0", "13.3.0"), sbom_of(deb("runc", "1.1"))))
    release.installer("13.3.0", NEW, sbom=sbom_of(deb("libcuda1", f"{NEW}-2")))
    assert statuses("libcuda1<580", release, *TWO_POOLS) == ["unknown", "affected"]


@pytest.mark.parametrize(
    ("query", "flavor", "containerd", "status"),
    [
        ("kubelet<1.33.4", "aws", "1.7.24", "not-affected"),
        ("kubelet<1.33.5", "aws", "1.7.24", "affected"),
        ("containerd>=2,<2.1.5", "aws", "1.7.24~ds1", "not-affected"),
        ("containerd>=2,<2.1.5", "aws", "2.1.4", "affected"),
        ("containerd<1.7.24~ds1-5", "aws", "1.7.24~ds1", "not-affected"),
        ("containerd<1.7.24~ds1-5", "aws-kops", "1.7.24", "unknown"),
        ("runc>=1.2,<1.3.3", "aws", "1.7.24", "not-affected"),
        ("runc>=1.2,<1.3.3", "aws", "2.1.4", "unknown"),
        ("runc>=1.2,<1.3.3", "aws-kops", "", "unknown"),
    ],
)
def test_what_a_cluster_s_manager_installs_is_judged_too(query, flavor, containerd, status):
    sbom = sbom_of(deb("containerd", "1.7.24~ds1-6"), deb("runc", "1.1.15-2"))
    one = node("a")
    one["status"]["nodeInfo"] |= {
        "kubeletVersion": "v1.33.4-eks-99d6cc0",
        "containerRuntimeVersion": f"containerd://{containerd}",
    }
    assert statuses(query, release_with({"13.2.0": sbom}, flavor), one) == [status]


@pytest.mark.parametrize(
    ("query", "on_debians", "on_components"),
    [
        ("containerd<2", "affected", "not-affected"),
        ("containerd>=2.3,<2.3.5", "not-affected", "affected"),
        ("github.com/containerd/containerd/v2<2.3.5", "unknown", "affected"),
        ("runc<1.3.3", "affected", "not-affected"),
        ("github.com/opencontainers/runc=1.4", "unknown", "affected"),
        ("kubernetes<1.36.4", "unknown", "affected"),
        ("cri-tools<1.37", "unknown", "affected"),
        ("golang.org/x/sys<0.30", "unknown", "not-affected"),
    ],
)
def test_components_are_found_by_the_names_that_advisories_use(query, on_debians, on_components):
    library = go("golang.org/x/sys", "v0.30.0")
    debians = sbom_of(deb("containerd", "1.7.24~ds1-6"), deb("runc", "1.1.15-2"), library)
    # Another program holds an older runc as a library, which must not hide the program's version.
    pinned = sbom_of(library, go("github.com/opencontainers/runc", "v1.3.0"))
    release = release_with({"13.2.0": debians, "13.3.0": pinned})
    versions = {"containerd": "2.3.4", "runc": "1.4.2", "kubelet": "1.36.3", "crictl": "1.36.0"}
    release.image("13.3.0", containerd="2.3.4", components=versions)
    assert statuses(query, release, *TWO_POOLS) == [on_debians, on_components]


def test_the_tools_of_a_kubelet_that_is_not_the_image_s_are_unknown():
    crictl = compiled_component("crictl", "sigs.k8s.io/cri-tools", "1.36.0")
    release = release_with({"13.2.0": sbom_of(deb("jq", "1")), "13.3.0": sbom_of(crictl)})
    assert statuses("crictl<1.36.1", release, *TWO_POOLS) == ["unknown", "affected"]


def test_no_node_is_without_a_kubelet():
    sboms = {"13.2.0": sbom_of(deb("runc", "1.1")), "13.3.0": sbom_of(deb("kubelet", "1.33.4"))}
    assert statuses("kubelet", release_with(sboms), *TWO_POOLS) == ["unknown", "affected"]


def test_the_sbom_lists_source_versions_and_a_features_programs(here):
    files = {
        "features/site/info.yaml": "type: element",
        "features/site/file.include/usr/bin/kubelet": "no mode, as from Windows",
        "features/site/file.include/opt/agent": "a program",
        "features/site/file.include/etc/motd": "text",
        "features/site/exec.config": "tar -xf /opt/agent.tar",
    }
    write(here, files)
    (here / "features/site/file.include/opt/agent").chmod(0o755)
    status = "Package: dmsetup\nVersion: 2:1.02-2\nArchitecture: amd64\nSource: lvm2 (2.03-2)\n"
    tree = SimpleNamespace(glob=lambda *_: [], text=lambda _: status, resolve=lambda _: None)
    project = project_of(here, MATRIX + "flavors: aws-site")
    lock = stand_in_lock(project)
    plan = make_plan(project, lock)
    steps = Graph(project, lock, plan).steps_of(plan.pairs[0].cell).image
    text = image_attestations(steps, "0" * 64, read_inventory(tree)).sbom
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    components = {entry["name"]: SbomEntry(**entry) for entry in json.loads(text)["components"]}
    assert components.keys() & {"kubelet", "agent", "motd"} == {"kubelet", "agent"}
    assert PackageQuery.parse("lvm2=2.03-2").matches(components["dmsetup"])
    scripted = {"name": SCRIPTED_FEATURES, "value": "site"}
    assert json.loads(text)["metadata"]["properties"] == [scripted]


@pytest.mark.parametrize("text", ["nvidia-container-toolkit>=1,20", "runc>=1.1.0, 1.2.8"])
def test_a_comma_in_the_place_of_a_dot_clears_no_pool(text):
    with pytest.raises(InputError, match="no sign after a comma"):
        PackageQuery.parse(text)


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
