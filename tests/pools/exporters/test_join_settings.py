"""What a pools file must say for its nodes to join, and the files that it names."""

import base64

import pytest

from pipeline.errors import InputError
from pipeline.formats.oci_repository import OciRepository
from tests.support.clusters import (
    EKS,
    KUBEADM,
    T4_POOL,
    TOKEN,
    Output,
    certificate,
    joining,
    source_of,
)
from tests.support.files import write
from tests.support.joining import AUTODRIVER, CA_HASH

KEY = b"-----BEGIN PRIVATE KEY-----\nc2VjcmV0\n-----END PRIVATE KEY-----\n"


@pytest.mark.parametrize(
    "form",
    [
        lambda pem: b"\xef\xbb\xbf" + pem.replace(b"\n", b"\r\n"),
        lambda pem: base64.b64encode(pem) + b"\n",
        lambda pem: base64.encodebytes(pem),
        lambda pem: KEY + pem,
    ],
)
def test_a_ca_file_in_another_form_gives_the_same_output(written, tmp_path, form):
    clean = written("eks", eks=EKS).files
    (tmp_path / "ca.crt").write_bytes(form((tmp_path / "ca.crt").read_bytes()))
    assert written("eks", eks=EKS).files == clean


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no readable certificate"),
        (b"None\n", "holds no readable certificate"),
        (KEY, "holds no readable certificate"),
        (certificate()[:200], "holds no readable certificate"),
        (certificate().decode().encode("utf-16"), "not UTF-8"),
        (certificate(is_ca=False), "CN=kubernetes, which is no CA"),
    ],
    ids=["empty", "None", "key", "cut", "UTF-16", "leaf"],
)
def test_a_bad_ca_file_is_told(written, tmp_path, content, message):
    (tmp_path / "ca.crt").write_bytes(content)
    for consumer, settings in (("eks", EKS), ("kubeadm", KUBEADM)):
        with pytest.raises(InputError, match=rf"pools\.yaml:\d+: .*{message}"):
            written(consumer, **{consumer: settings})


@pytest.mark.parametrize(
    ("consumer", "settings", "message"),
    [
        ("eks", {}, "need the cluster's endpoint"),
        ("eks", {"eks": EKS | {"endpoint": None}}, "endpoint"),
        ("eks", {"eks": EKS | {"endpoint": "abc.eks.example"}}, "not the https address"),
        ("eks", {"eks": EKS | {"service_cidr": "10.100.0.1/16"}}, "not a range"),
        ("eks", {"eks": EKS | {"service_cidr": "10.100.0.0"}}, "not a range"),
        ("eks", {"eks": EKS | {"certificate_authority": "gone"}}, "cannot find the file"),
        ("eks", {"eks": EKS | {"certificate_authority": "LS0tLS1CRUdJTiBD"}}, "a file's content"),
        ("eks", {"eks": EKS, "cluster": None}, "Set `cluster`"),
        ("eks", {"eks": EKS, "cluster": "gpu.example.com"}, "not the name of an EKS cluster"),
        ("karpenter", {"flavor": "aws-kubeadm"}, "need the cluster's endpoint"),
        ("kubeadm", {}, "need the cluster's endpoint"),
        ("kubeadm", {"kubeadm": KUBEADM | {"endpoint": None}}, "endpoint"),
        ("kubeadm", {"kubeadm": KUBEADM | {"endpoint": "api.example"}}, "a host and a port"),
        ("kubeadm", {"kubeadm": KUBEADM | {"endpoint": "a:65536"}}, "a host and a port"),
        ("kubeadm", {"kubeadm": KUBEADM | {"endpoint": "$(id):1"}}, "a host and a port"),
        ("kubeadm", {"kubeadm": KUBEADM | {"ca_hash": CA_HASH}}, "either `certificate_authority`"),
        ("kubeadm", {"kubeadm": KUBEADM | {"token_file": None}}, "either `token_file`"),
        ("kubeadm", {"kubeadm": KUBEADM | {"token_file": "login"}}, "not hold a bootstrap token"),
        ("kubeadm", {"kubeadm": KUBEADM | {"token_file": TOKEN}}, "a file's content"),
        ("cluster-api", {"cluster": None}, "Set `cluster`"),
        ("cluster-api", {"cluster": "My_Cluster"}, "not the name of a Cluster"),
        ("cluster-api", {"cluster": "c" * 50}, "more than 63 characters"),
        ("cluster-api", {"flavor": "kvm-kubeadm", "zones": "eu-north-1a"}, "not built for AWS"),
    ],
)
def test_bad_settings_are_told_with_their_line(written, consumer, settings, message):
    with pytest.raises(InputError, match=rf"(?s)pools\.yaml:\d+: .*{message}") as caught:
        written(consumer, **settings)
    assert TOKEN not in str(caught.value)


def test_self_picking_nodes_with_no_lasting_login_to_ecr_are_told(tmp_path):
    write(tmp_path, {"login": "AWS:short-lived"})
    ecr = OciRepository.parse("111122223333.dkr.ecr.us-east-1.amazonaws.com/driver")

    def warnings(flavor, **settings):
        source = source_of(joining(), repository=ecr)
        settings |= {"flavor": flavor, "folder": tmp_path}
        return Output("device-plugin", T4_POOL, source=source, **settings).warnings

    assert "ECR" not in warnings("aws-eks-autodriver")
    assert "passwords expire" in warnings("aws-eks-autodriver", **AUTODRIVER)
    assert "cannot log in to ECR by role" in warnings("aws-kubeadm-autodriver")


@pytest.mark.parametrize(
    ("consumer", "flavor"), [("karpenter", "aws-eks"), ("cluster-api", "aws-kubeadm")]
)
def test_settings_must_leave_room_for_the_managers_own_user_data(
    written, tmp_path, consumer, flavor
):
    write(tmp_path, {"login": "ci:" + "x" * 14_000})
    settings = AUTODRIVER | {"flavor": f"{flavor}-autodriver", "karpenter": {"role": "NodeRole"}}
    with pytest.raises(InputError, match=r"about \d+ bytes, and EC2 takes 16384"):
        written(f"{consumer} device-plugin", T4_POOL, **settings)
