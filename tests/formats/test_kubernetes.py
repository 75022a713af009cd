"""Which Kubernetes versions an image serves."""

import random
from datetime import date

import pytest

from pipeline.errors import InputError
from pipeline.formats.kubernetes import judge_skew, minor_in, parse_minor
from pipeline.formats.manifest import Image
from pipeline.formats.tables import ExtraTables, parse_tables
from pipeline.formats.versions import VersionRange
from pipeline.host import shipped
from pipeline.project.load import load_project
from pipeline.project.tables import kubernetes_table
from tests.support.files import write

TABLE = kubernetes_table(ExtraTables())
EKS = {"kubelet": "1.34.2", "nodeadm": "0.1"}
KUBEADM = {"kubelet": "1.34.2", "kubeadm": "1.34.2"}


def image(containerd, components=None, flavor="aws-gardener", kubernetes=None):
    return Image.model_construct(
        containerd=containerd, components=components or {}, flavor=flavor, kubernetes=kubernetes
    )


def table_from(tmp_path, rows):
    write(tmp_path, {"matrix.yaml": shipped.QUICKSTART.read_text() + rows})
    # The rows go through a manifest's `tables`, as they do on their way to a store's readers.
    return kubernetes_table(parse_tables(load_project(tmp_path / "matrix.yaml").matrix.rows()))


@pytest.mark.parametrize(
    "text",
    ["1.30", "v1.30", " V1.30.2\r", "v1.30.2-eks-abc", "v1.30.2+k3s1", "1.30+", "1.30.x"],
)
def test_a_minor_is_read_as_people_and_clusters_write_it(text):
    assert parse_minor(text) == "1.30"


@pytest.mark.parametrize("text", ["", "1", "130", "1,30", "2.1", "1.030", "1.300", "latest", "1.3"])
def test_other_text_is_not_a_minor(text):
    assert minor_in(text) is None


def test_a_minor_that_lost_its_zero_is_named():
    with pytest.raises(ValueError, match=r'write "1\.30"'):
        parse_minor("1.3")


@pytest.mark.parametrize(
    ("containerd", "minor", "answer"),
    [
        ("1.7.24", "1.33", "yes"),
        ("1:1.7.24~ds1-6+deb13u2", "1.33", "yes"),
        ("1.7.24", "1.34", "no"),
        ("1.7.28", "1.35", "yes"),
        ("1.7.33", "1.36", "no"),
        ("2.0.10", "1.35", "no"),
        ("v2.3.4", "1.36", "yes"),
        ("2.3.4", "1.33", "yes"),
        ("2.3", "1.36", "yes"),
        ("2.1", "1.35", "unknown"),
        ("2.1", "1.36", "no"),
        ("2.3.4", "1.32", "unknown"),
        ("2.2.0", "1.32", "yes"),
        ("2.3.4", "1.29", "unknown"),
        ("2.3.4", "1.37", "unknown"),
        ("1.7.24", "1.37", "unknown"),
        ("2.4.0", "1.36", "unknown"),
        ("3.0.0", "1.36", "unknown"),
        ("1.7.24", "1.25", "unknown"),
        ("", "1.33", "unknown"),
    ],
)
def test_an_image_without_a_kubelet_serves_what_its_containerd_supports(containerd, minor, answer):
    assert TABLE.judge(image(containerd), minor).answer == answer


def test_a_yes_that_upstream_does_not_list_has_a_caveat():
    assert TABLE.judge(image("2.3.4"), "1.36").caveat is None
    assert "lists 2.3 for Kubernetes 1.36, not 1.35" in TABLE.judge(image("2.3.4"), "1.35").caveat
    assert "not 1.34" in TABLE.judge(image("2.3.4", EKS), "1.36").caveat


def test_a_refusal_names_the_containerd_that_would_do():
    assert TABLE.judge(image("1.7.24"), "1.36").reason == (
        "containerd 1.7.24 does not support Kubernetes 1.36, which needs 2.2.0+ or 2.3.0+"
    )


@pytest.mark.parametrize(
    ("containerd", "components", "flavor", "text"),
    [
        ("1.7.24", {}, "aws-gardener", ">=1.26,<1.34"),
        ("2.3.4", {}, "aws-gardener", ">=1.33,<1.37"),
        ("2.3.4", EKS, "aws-eks-k8s134", ">=1.34,<1.38"),
        ("2.3.4", KUBEADM, "kvm-kubeadm-k8s134", ">=1.34,<1.35"),
        ("1.7.24", EKS, "aws-eks-k8s134", None),
        ("2.4.0", EKS, "aws-eks-k8s134", None),
        ("2.3.4", {}, "aws-kops_prod", None),
    ],
)
def test_the_range_has_the_versions_that_are_known_to_be_served(
    containerd, components, flavor, text
):
    assert TABLE.served_range(containerd, components, flavor) == text


def test_a_kubelet_newer_than_the_table_is_still_held_to_the_skew_policy():
    new = image("2.3.4", {"kubelet": "1.37.0"})
    answers = [TABLE.judge(new, minor).answer for minor in ("1.36", "1.37", "1.40", "1.41")]
    assert answers == ["no", "unknown", "unknown", "no"]
    assert judge_skew("1.24", "1.27").answer == "no"


def test_stock_nodes_and_those_of_kops_are_unknown():
    assert TABLE.judge(None, "1.34").answer == "unknown"
    assert TABLE.judge(image("1.7.24", flavor="aws-kops"), "1.36").answer == "unknown"


def test_the_manifest_s_range_fills_only_what_the_table_does_not_know():
    assert TABLE.judge(image("2.4.0", kubernetes=">=1.36,<1.39"), "1.38").answer == "yes"
    assert TABLE.judge(image("2.4.0", kubernetes=">=1.36,<1.39"), "1.39").answer == "unknown"
    assert TABLE.judge(image("2.4.0", kubernetes="~1.38"), "1.38").answer == "unknown"
    assert TABLE.judge(image("1.7.24", kubernetes=">=1.30,<1.39"), "1.36").answer == "no"


def test_gardener_s_constraint_admits_what_is_known_and_the_cluster_s_own_version():
    old, new = image("1.7.24"), image("2.3.4")
    assert TABLE.kubelet_constraint([old], "1.34") == ">= 1.26, < 1.34"
    assert TABLE.kubelet_constraint([old, new]) == ">= 1.33, < 1.34"
    assert TABLE.kubelet_constraint([new], "1.37") == ">= 1.33, < 1.38"
    assert TABLE.kubelet_constraint([new], "1.38") == ">= 1.33, < 1.37 || >= 1.38, < 1.39"
    assert TABLE.kubelet_constraint([image("2.4.0")], "1.36") is None


def test_a_user_s_rows_extend_and_correct_the_table(tmp_path):
    rows = """
extra_kubernetes:
  - {kubernetes: v1.37, containerd: [2.3.2+, 2.4]}
  - {kubernetes: 1.30, containerd: 2.3.0}
extra_containerd: [{series: 2.10, end_of_life: 2030-01-01}, {series: 1.7, end_of_life: 2028-01-01}]
"""
    table = table_from(tmp_path, rows)
    assert table.served_range("2.4.0", {}, "kvm") == ">=1.34,<1.38"
    assert table.served_range("1.7.24", {}, "kvm") == ">=1.26,<1.30 or >=1.31,<1.34"
    assert table.end_of_life("2.10.1") == date(2030, 1, 1)
    assert table.end_of_life("1.7.24~ds1") == date(2028, 1, 1)
    assert table.end_of_life("2.4.0") is None


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        ("{kubernetes: 1.37, containerd: []}", "the list is empty"),
        ("{kubernetes: 1.37, containerd: [2.3.0, 2.3.2]}", "a series is listed twice"),
        ("{kubernetes: 1.37, containerd: new}", "not a release of containerd"),
        (
            "{kubernetes: 1.37, containerd: 2.3}, {kubernetes: 1.37.1, containerd: 2.4}",
            "second row",
        ),
    ],
)
def test_a_bad_row_is_refused(tmp_path, rows, problem):
    with pytest.raises(InputError, match=problem):
        table_from(tmp_path, f"extra_kubernetes: [{rows}]\n")


def test_the_range_and_the_judgement_agree():
    chance = random.Random(15)
    for _ in range(60):
        containerd = f"{chance.choice(['1.6', '1.7', '2.0', '2.1', '2.3', '2.5'])}."
        containerd += str(chance.randrange(40))
        names = chance.choice([(), ("kubelet",), ("kubelet", "kubeadm")])
        components = dict.fromkeys(names, f"1.{chance.randrange(24, 40)}.1")
        text = TABLE.served_range(containerd, components, "kvm")
        for minor in (f"1.{number}" for number in range(20, 45)):
            is_served = TABLE.judge(image(containerd, components), minor).answer == "yes"
            assert is_served == bool(text and VersionRange.parse(text).contains(minor))
