"""What an SBOM shows of a package, and what it leaves unknown."""

import json
from datetime import date
from types import SimpleNamespace

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from pipeline.audit.fleet import groups_of
from pipeline.audit.kubectl import parse_node_list
from pipeline.audit.package_query import PackageQuery
from pipeline.audit.run import AuditOptions, audit
from pipeline.build.checks.inventory import read_inventory
from pipeline.build.graph import Graph
from pipeline.build.output.attestations import image_attestations
from pipeline.formats.attestations.sbom import (
    SCRIPTED_FEATURES,
    compiled_component,
    render_sbom,
)
from pipeline.formats.attestations.sbom_entries import SbomEntry
from pipeline.formats.digests import Blob
from pipeline.formats.manifest import File
from pipeline.project.plan import make_plan
from pipeline.stores.folder import FolderStore
from tests.support.files import MATRIX, project_of, stand_in_lock, write
from tests.support.fleets import NEW, Release, node, node_list
from tests.support.other_vendors import published_for
from tests.support.sbom_entries import deb, go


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
