"""The matrix keys `containerd`, `kubernetes` and `components`, and a feature's `components`."""

import pytest

from pipeline.errors import InputError
from pipeline.formats.lock import Lock
from pipeline.formats.naming import flavor_covers
from pipeline.project.features.model import packages_of
from pipeline.project.plan import make_plan
from tests.support.files import MATRIX, project_of, stand_in_lock

NODES = MATRIX + "containerd: 2.3\nflavors: [aws-gardener, kvm-node]\n"
FILES = {"features/node/info.yaml": "type: element\ncomponents: [Kubelet, crictl]"}
CONFIG = "file.include/etc/containerd/config.toml"


def error_of(here, matrix, files=FILES):
    with pytest.raises(InputError) as raised:
        project_of(here, matrix, files)
    return f"{raised.value.message}\n{raised.value.hint}"


def last_with_config(project):
    features = project.features(project.matrix.os[0], project.matrix.flavors[0])
    return [feature.name for feature in features if CONFIG in feature.files][-1]


@pytest.mark.parametrize(
    ("typed", "suffixes"),
    [
        ("[1.30, 1.36]", ["k8s130", "k8s136"]),
        ("1.30", ["k8s130"]),
        ("V1.36.8", ["k8s136"]),
        ("1.35, 1.36", ["k8s135", "k8s136"]),
        ("\n  - '1.36'\n  -", ["k8s136"]),
    ],
)
def test_only_a_flavor_with_a_kubelet_is_built_for_each_kubernetes(here, typed, suffixes):
    project = project_of(here, f"{NODES}kubernetes: {typed}\n", FILES)
    flavors = {pair.cell.flavor for pair in make_plan(project, Lock()).pairs}
    assert flavors == {"aws-gardener", *(f"kvm-node-{suffix}" for suffix in suffixes)}


@pytest.mark.parametrize(
    ("rule", "excluded"),
    [
        ("kvm-node", {"kvm-node-k8s135", "kvm-node-k8s136"}),
        ("kvm-node-k8s135", {"kvm-node-k8s135"}),
    ],
)
def test_an_exclusion_names_a_flavor_or_one_of_its_expansions(here, rule, excluded):
    matrix = f"{NODES}kubernetes: [1.35, 1.36]\nexclude: [{{flavor: {rule}, reason: why}}]\n"
    pairs = make_plan(project_of(here, matrix, FILES), Lock()).pairs
    assert {pair.cell.flavor for pair in pairs if pair.excluded_because} == excluded


def test_a_users_feature_that_is_named_like_an_expansion_is_none(here):
    matrix = MATRIX + "flavors: [aws, aws-k8s136]\nexclude: [{flavor: aws, reason: why}]\n"
    project = project_of(here, matrix, {"features/k8s136/info.yaml": "type: element"})
    pairs = make_plan(project, Lock()).pairs
    assert {pair.cell.flavor for pair in pairs if pair.excluded_because} == {"aws"}


def test_a_flavor_covers_its_expansions_and_nothing_else():
    assert flavor_covers("aws-eks", "aws-eks-k8s136")
    assert flavor_covers("aws-eks-k8s136", "aws-eks-k8s136")
    assert not flavor_covers("aws-eks-k8s135", "aws-eks-k8s136")
    assert not flavor_covers("aws", "aws-eks-k8s136")


def test_a_row_may_keep_the_bases_containerd(here):
    plain = project_of(here)
    project = project_of(here, MATRIX.replace("107}", "107, containerd: base}") + "containerd: 2.3")
    old, new = (project.features(row, "aws-gardener") for row in project.matrix.os)
    assert old == plain.features(plain.matrix.os[0], "aws-gardener")
    assert {"containerd", "runc"} <= set(packages_of(old, "amd64"))
    assert {"containerd", "runc"}.isdisjoint(packages_of(new, "amd64"))
    assert project.components(project.matrix.os[1], "aws-gardener") == ["containerd", "runc"]


def test_containerds_configuration_replaces_the_shipped_one_and_never_a_users(here):
    matrix = MATRIX + "containerd: 2.3\n"
    assert last_with_config(project_of(here, matrix)) == "pinnedContainerd"
    own = {"info.yaml": "type: element\nfeatures: {include: [nvidia]}", CONFIG: "version = 3"}
    files = {f"features/acme/{name}": text for name, text in own.items()}
    assert last_with_config(project_of(here, matrix + "flavors: aws-acme", files)) == "acme"
    files = {"features/nvidia/info.yaml": "type: element", f"features/nvidia/{CONFIG}": "#"}
    assert last_with_config(project_of(here, matrix, files)) == "nvidia"


def test_a_component_with_a_version_of_its_own_needs_no_kubernetes(here):
    files = {"features/node/info.yaml": "type: element\ncomponents: crictl"}
    assert "no version is named" in error_of(here, NODES, files)
    project = project_of(here, NODES + "components: {crictl: v1.37}", files)
    assert list(project.image_flavors) == ["aws-gardener", "kvm-node"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("kubernetes: 1.36", "", "flavor kvm-node has programs of Kubernetes, and no version"),
        ("containerd: 2.3", "", "needs containerd 2, and OS version 13.1.0 has none"),
        ("117}", "117, containerd: base}", "needs containerd 2, and OS version 13.2.0 has none"),
        ("2.3", "2.1", ":9: containerd 2.1 does not support Kubernetes 1.36, which needs 2.2.0+"),
        ("117}", "117, containerd: 2.0.13}", ":5: containerd 2.0.13 does not support"),
        ("2.3", "1.7", "gpubake compiles containerd 2.x, not 1.7"),
        ("2.3", "2,3", "is not a series of containerd"),
        ("2.3", "latest", "is not a series of containerd"),
        ("2.3", "", "`containerd` is empty"),
        ("1.36", "1.3", 'if you mean 1.30, write "1.30"'),
        ("1.36", "1,36", "is not a minor version of Kubernetes"),
        ("1.36", "[1.36, 1.36.3]", "Kubernetes 1.36 is listed twice"),
        ("1.36", "1.36\ncomponents: {kubelet: 1.36.3}", "Use the key `kubernetes`"),
        ("1.36", "1.36\ncomponents: {runcc: 1.5}", "Did you mean 'runc'"),
        ("1.36", "1.36\ncomponents: {runc: '1.5; id'}", "is not a series"),
        ("1.36", "1.36\nimages: false", "`kubernetes` is for node images"),
    ],
)
def test_bad_input_is_refused_when_the_matrix_is_read(here, old, new, message):
    assert message in error_of(here, (NODES + "kubernetes: 1.36\n").replace(old, new))


@pytest.mark.parametrize("task", ["plan", "lock", "build", "update"])
def test_a_kubernetes_that_containerd_does_not_serve_stops_every_task(gpubake, here, task):
    matrix = "schema: 1\nflavors: [aws-eks]\ncontainerd: 2.1\nkubernetes: [1.36]\n"
    rows = "drivers: [{version: 550, source: debian}]\nos: [{version: 13.1.0, base: debian-13}]\n"
    (here / "matrix.yaml").write_text(f"{matrix}toolkit: 1.20.2\n{rows}")
    run = gpubake(task)
    assert run.code == 2
    assert "matrix.yaml:3: containerd 2.1 does not support Kubernetes 1.36" in run.err
    assert [path.name for path in here.iterdir()] == ["matrix.yaml"]


def test_an_unknown_component_is_refused_at_its_line(here):
    files = {"features/node/info.yaml": "type: element\ncomponents:\n  - crictl\n  - kublet"}
    error = error_of(here, NODES, files)
    assert "info.yaml:4: unknown component 'kublet'" in error
    assert "Did you mean 'kubelet'" in error


def test_the_guests_of_stock_nodes_get_no_components(here):
    files = {"features/gardener/info.yaml": "type: element\ncomponents: crictl"}
    assert not stand_in_lock(project_of(here, MATRIX + "images: false", files)).builds


def test_versions_without_effect_are_noted(here):
    matrix = MATRIX + "containerd: 2.3\nkubernetes: 1.36\ncomponents: {runc: 1.5, nodeadm: 1}"
    assert make_plan(project_of(here, matrix), Lock()).notes == (
        "`kubernetes` has no effect, as no flavor has a kubelet",
        "the version under `components` for nodeadm has no effect, as no flavor has it",
    )


def test_a_kubernetes_that_the_table_does_not_reach_is_a_warning(here):
    (warning,) = make_plan(project_of(here, NODES + "kubernetes: 1.98", FILES), Lock()).warnings
    assert "does not say which containerd Kubernetes 1.98 needs" in warning
    assert not make_plan(project_of(here, NODES + "kubernetes: 1.36", FILES), Lock()).warnings
