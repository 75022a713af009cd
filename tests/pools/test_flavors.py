"""No pool gets an image that cannot join its cluster, or one of several by chance."""

import json

import pytest

from pipeline import api
from pipeline.errors import InputError
from pipeline.pools.cluster import UnservedError
from tests.support.clusters import (
    EKS,
    KUBEADM,
    REGISTRY,
    T4_POOL,
    Output,
    cluster_files,
    manifest_with,
    signed_store,
    source_of,
)
from tests.support.files import write
from tests.support.fleets import NEW, Release

NO_SCRIPT = {"karpenter": {"role": "NodeRole"}}
SHIPPED = "aws aws-gardener aws-kops aws-eks-k8s134 aws-kubeadm-k8s134 kvm-kubeadm-k8s134"


@pytest.fixture
def written(tmp_path):
    """Run `pools` against a manifest with these flavors."""
    cluster_files(tmp_path)

    def run(consumers, flavors, **settings):
        manifest = manifest_with(*flavors.split()) if isinstance(flavors, str) else flavors
        settings = {"cluster": "gpu", "folder": tmp_path} | settings
        return Output(consumers, T4_POOL, source=source_of(manifest), **settings)

    return run


def flavor_in(output):
    return output.nodes["infer"]["image"].removeprefix("gpu-node-").partition("-amd64")[0]


@pytest.mark.parametrize(
    ("consumers", "settings", "flavor"),
    [
        ("gardener", {}, "aws-gardener"),
        ("eks", {"eks": EKS}, "aws-eks-k8s134"),
        ("cluster-api", {}, "aws-kubeadm-k8s134"),
        ("kubeadm", {"kubeadm": KUBEADM}, "aws-kubeadm-k8s134"),
        ("kubeadm", {"kubeadm": KUBEADM, "flavor": "KVM-kubeadm"}, "kvm-kubeadm-k8s134"),
        ("karpenter", NO_SCRIPT | {"eks": EKS}, "aws-eks-k8s134"),
        ("karpenter", NO_SCRIPT | {"kubeadm": KUBEADM}, "aws-kubeadm-k8s134"),
        ("karpenter", NO_SCRIPT | {"flavor": "aws-eks"}, "aws-eks-k8s134"),
        ("karpenter", {"flavor": "aws-kubeadm-k8s134"}, "aws-kubeadm-k8s134"),
    ],
)
def test_each_consumer_takes_the_flavor_that_joins_it(written, consumers, settings, flavor):
    assert flavor_in(written(consumers, SHIPPED, **settings)) == flavor


@pytest.mark.parametrize(
    ("consumers", "settings", "flavor", "cause"),
    [
        ("karpenter", NO_SCRIPT, "aws", "has no kubelet"),
        ("karpenter", NO_SCRIPT | {"kubeadm": KUBEADM}, "aws-eks", "has no kubeadm"),
        ("eks", {"eks": EKS}, "aws-kubeadm", "has no nodeadm"),
        ("cluster-api", {}, "aws-eks", "has no kubeadm"),
        ("kubeadm", {"kubeadm": KUBEADM}, "aws-kops", "has no kubelet"),
        ("gardener", {}, "aws-eks", "lacks the gardener feature"),
        ("kops", {}, "aws-gardener", "lacks the kops feature"),
        ("eks device-plugin", {"eks": EKS}, "aws-eks", "lacks the autodriver feature"),
    ],
)
def test_a_named_flavor_that_cannot_work_is_refused(written, consumers, settings, flavor, cause):
    with pytest.raises(InputError, match=rf"pools\.yaml:\d+: flavor {flavor} {cause}"):
        written(consumers, SHIPPED, flavor=flavor, **settings)


@pytest.mark.parametrize(
    ("consumer", "settings", "advice"),
    [
        ("karpenter", {}, "aws-kubelet"),
        ("karpenter", NO_SCRIPT, "aws-eks or aws-kubeadm"),
        ("eks", {"eks": EKS}, "aws-eks"),
        ("cluster-api", {}, "aws-kubeadm"),
    ],
)
def test_a_manifest_without_a_kubelet_serves_no_pool(written, consumer, settings, advice):
    with pytest.raises(UnservedError, match=f"aws-gardener has no kubelet.* such as {advice},"):
        written(consumer, "aws aws-gardener", **settings)


# The last three were free for users to take before gpubake had features of these names.
@pytest.mark.parametrize("feature", ["site", "kubelet", "kubeadm", "eks"])
def test_a_kubelet_from_the_users_own_feature_still_joins_by_script(written, feature):
    output = written("karpenter", f"aws-gardener aws-{feature}")
    assert flavor_in(output) == f"aws-{feature}"
    assert f"joins only if your feature {feature} brings kubelet" in output.warnings
    assert output.one("nodeclasses.yaml")["spec"]["amiFamily"] == "Custom"


@pytest.mark.parametrize("flavor", ["aws-gardener", "aws-nvidia"])
def test_a_join_script_is_trusted_with_any_flavor_that_is_named(written, flavor):
    """The script may install a kubelet, or the user's own `nvidia` feature may have one."""
    with pytest.raises(UnservedError, match="If you do bring a kubelet, set `flavor`"):
        written("karpenter", flavor)
    output = written("karpenter", f"{flavor} aws-eks-k8s134", flavor=flavor)
    assert flavor_in(output) == flavor
    assert "join only if you bring one" in output.warnings


def test_other_consumers_trust_such_a_feature_only_if_it_is_named(written):
    with pytest.raises(UnservedError, match="To use a feature of your own, set `flavor`"):
        written("eks", "aws-site", eks=EKS)
    assert "site brings nodeadm" in written("eks", "aws-site", eks=EKS, flavor="aws-site").warnings
    assert (
        "must include the kops feature" in written("kops", "aws-site", flavor="aws-site").warnings
    )
    with pytest.raises(InputError, match="does not say how its nodes join"):
        written("karpenter", "aws-site", flavor="aws-site", **NO_SCRIPT)
    with pytest.raises(InputError, match="Set `kubernetes`"):
        written("cluster-api", "aws-site", flavor="aws-site")


@pytest.mark.parametrize(
    ("consumer", "settings", "flavors", "choices"),
    [
        ("karpenter", NO_SCRIPT, SHIPPED, "aws-eks, aws-kubeadm"),
        ("karpenter", {}, "aws-one aws-other kvm-one", "aws-one, aws-other"),
        ("eks", {"eks": EKS}, "aws-eks-k8s134 aws-eks-site-k8s134", "aws-eks, aws-eks-site"),
        ("gardener", {}, "aws-gardener aws-gardener_prod", "aws-gardener, aws-gardener_prod"),
        ("kops", {}, "aws-kops aws-kops-site", "aws-kops, aws-kops-site"),
    ],
)
def test_several_flavors_that_could_join_need_a_choice(
    written, consumer, settings, flavors, choices
):
    with pytest.raises(InputError, match=f"could serve the pools: {choices}\n  Set `flavor`"):
        written(consumer, flavors, **settings)
    assert "drivers.yaml" in written("gpu-operator", flavors, **settings).files


def test_pools_cannot_join_in_different_ways(tmp_path):
    release = Release().built("13.1.0", NEW, flavor="aws-eks-k8s134")
    release.built("13.3.0", NEW, flavor="aws-kubeadm-k8s134")
    pools = (T4_POOL | {"name": "old", "os": "13.1.0"}, T4_POOL | {"os": "13.3.0"})
    with pytest.raises(InputError, match="aws-eks, aws-kubeadm"):
        Output("karpenter", *pools, source=source_of(manifest_with(release=release)), **NO_SCRIPT)


@pytest.mark.parametrize(
    ("kubernetes", "kubelet"),
    [("1.33", "133"), ("v1.34.2-eks-1", "134"), ("1.35", "134"), ("1.37", "134")],
)
@pytest.mark.parametrize("order", [sorted, reversed])
def test_the_newest_kubelet_that_serves_the_cluster_is_taken(written, order, kubernetes, kubelet):
    flavors = " ".join(order(["aws-eks-k8s133", "aws-eks-k8s134"]))
    output = written("eks", flavors, eks=EKS, kubernetes=kubernetes)
    assert flavor_in(output) == f"aws-eks-k8s{kubelet}"
    assert "serves Kubernetes" not in output.warnings


def test_without_the_clusters_version(written):
    with pytest.raises(InputError, match="aws-eks-k8s133, aws-eks-k8s134\n  Set `kubernetes`"):
        written("eks", "aws-eks-k8s133 aws-eks-k8s134", eks=EKS, flavor="aws-eks")
    assert "set `kubernetes` to have it" in written("eks", "aws-eks-k8s134", eks=EKS).warnings
    assert "has containerd 1.7.24: set `kubernetes`" in written("karpenter", "aws-site").warnings


@pytest.mark.parametrize(
    ("consumer", "kubernetes", "cause"),
    [
        ("eks", "1.33", "kubelet 1.34 is newer.*\n  Add 1.33 to the matrix's `kubernetes`"),
        ("eks", "1.38", "more than 3 versions behind"),
        ("cluster-api", "1.35", "kubeadm 1.34 joins only"),
        ("gardener", "1.36", "containerd 1.7.24 does not support.*\n.*with a `containerd` that"),
    ],
)
def test_a_version_that_no_image_serves_is_bad_input(written, consumer, kubernetes, cause):
    with pytest.raises(InputError, match=f"does not serve Kubernetes {kubernetes}: .*{cause}"):
        written(consumer, SHIPPED, eks=EKS, kubernetes=kubernetes)


def test_an_unknown_version_is_a_warning(written):
    output = written("gpu-operator", "aws-gardener", kubernetes="1.60")
    assert "serves Kubernetes 1.60 is unknown" in output.warnings


@pytest.mark.parametrize("minor", ["1.33", "1.34", "1.35", "1.36"])
@pytest.mark.parametrize("flavor", ["aws-gardener", "aws-eks-k8s1{}"])
def test_support_that_is_only_inferred_is_a_warning(written, flavor, minor):
    flavor = flavor.format(minor[2:])
    release = Release(registry=REGISTRY).built("13.3.0", NEW, flavor=flavor)
    release.image("13.3.0", flavor, containerd="2.3.0")
    manifest = manifest_with(release=release)
    warnings = written("gpu-operator", manifest, kubernetes=minor).warnings
    assert (f"2.3.0 is taken to support Kubernetes {minor}" in warnings) == (minor != "1.36")

    row = {"kubernetes": minor, "containerd": "2.3.0"}
    vouched = written("gpu-operator", manifest, kubernetes=minor, extra_kubernetes=[row])
    assert "is taken to" not in vouched.warnings


@pytest.mark.parametrize(("day", "has_ended"), [("2020-01-01", True), ("2999-01-01", False)])
def test_a_containerd_past_its_end_is_a_warning_unless_kops_replaces_it(written, day, has_ended):
    rows = {"extra_containerd": [{"series": "1.7", "end_of_life": day}]}
    warning = "containerd 1.7 reached its end of life"
    assert (warning in written("gardener", "aws-gardener", **rows).warnings) == has_ended
    assert warning not in written("kops", "aws-kops", **rows).warnings


def test_an_upgrade_may_leave_a_kubelet_that_the_cluster_has_outgrown(written):
    release = Release().built("13.1.0", NEW, flavor="aws-kubeadm-k8s133")
    release.built("13.3.0", NEW, flavor="aws-kubeadm-k8s134")
    manifest = manifest_with(release=release)
    output = written("cluster-api", manifest, kubernetes="1.34", os=["13.1.0", "13.3.0"])
    assert flavor_in(output) == "aws-kubeadm-k8s134"
    assert list(output.nodes["infer"]["earlier_installers"]) == ["13.1.0"]
    assert "do not go back to gpu-node-aws-kubeadm-k8s133-amd64-13.1.0" in output.warnings


def test_resolve_takes_a_kubernetes_version(gpubake, here):
    manifest = manifest_with("aws-eks-k8s133", "aws-eks-k8s134")
    answer = api.resolve(manifest, gpus="T4", flavor="aws-eks", kubernetes="1.33")
    assert answer.flavor == "aws-eks-k8s133"

    key = signed_store(here / "store", manifest)
    command = ("resolve", "--gpu=T4", "--manifest=store", f"--public-key={key}", "--json")
    assert json.loads(gpubake(*command, "--kubernetes=1.35").out)["flavor"] == "aws-eks-k8s134"
    refused = gpubake(*command, "--kubernetes=1.30")
    assert refused.code == 1
    assert "Add 1.30 to the matrix" in json.loads(refused.out)["advice"]
    assert gpubake(*command, "--kubernetes=latest").code == 2


def test_an_unquoted_version_keeps_its_zero_and_a_refusal_writes_nothing(gpubake, here):
    key = signed_store(here / "store", manifest_with("aws-eks-k8s134"))
    text = f"schema: 1\nkubernetes: 1.30\npools: [{json.dumps(T4_POOL)}]\n"
    write(here, {"pools.yaml": text})
    done = gpubake("pools", "--for=gpu-operator", "--manifest=store", f"--public-key={key}")
    assert done.code == 2
    assert "pools.yaml:2: " in done.err
    assert "does not serve Kubernetes 1.30" in done.err
    assert not (here / "dist").exists()


@pytest.mark.parametrize("consumers", ["gardener", "eks", "gardener gpu-operator"])
def test_a_manager_that_relabels_running_nodes_warns_also_by_itself(written, consumers):
    warning = "stops their installers at once"
    assert written(consumers, SHIPPED, eks=EKS, gpu_operator=None).warnings.count(warning) == 1
    assert warning not in written(consumers, SHIPPED, eks=EKS).warnings


@pytest.mark.parametrize("manager", ["gardener", "kops"])
def test_an_image_with_a_kubelet_is_in_doubt_where_the_manager_brings_one(written, manager):
    warning = f"has a kubelet, and {manager} installs another"
    assert warning in written(manager, f"aws-{manager}-kubeadm-k8s134").warnings
    assert warning not in written(manager, f"aws-{manager}").warnings
