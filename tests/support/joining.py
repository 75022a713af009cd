"""What the tests of the outputs for EKS, kubeadm and Cluster API share."""

import json
from functools import partial

import pytest

from tests.support.clusters import (
    EKS,
    KUBEADM,
    T4_POOL,
    Output,
    cluster_files,
    joining,
    source_of,
    training,
)
from tests.support.files import write

TAINT = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}
# What Jinja, a shell, YAML or MIME might take for their own.
ODD_LOGIN = "ci:{{ a }} {% b $(c) `d` \\ 'é\" --gpubake"
AUTODRIVER = {"autodriver": {"registry_auth_file": "login"}}
CA_HASH = f"sha256:{'ab' * 32}"


@pytest.fixture
def written(tmp_path):
    cluster_files(tmp_path)
    write(tmp_path, {"login": ODD_LOGIN})

    def run(consumers, *pools, **settings):
        usual = {"cluster": "gpu", "kubernetes": "1.34", "karpenter": {"role": "NodeRole"}}
        pools = pools or (T4_POOL,)
        source = source_of(joining())
        return Output(consumers, *pools, source=source, folder=tmp_path, **usual | settings)

    return run


def for_training(folder, consumers, *pools, **settings):
    """Run `pools` on images with EFA, which join in the way that the first consumer has."""
    cluster_files(folder)
    own = {
        "gardener": {"flavor": "aws-gardener-efa", "kubernetes": "1.33"},
        "kops": {"flavor": "aws-kops-efa"},
        "kubeadm": {"flavor": "aws-kubeadm-efa", "kubeadm": KUBEADM},
        "cluster-api": {"flavor": "aws-kubeadm-efa"},
    }.get(consumers.split()[0], {"flavor": "aws-eks-efa", "eks": EKS})
    usual = {"cluster": "gpu", "kubernetes": "1.34", "karpenter": {"role": "NodeRole"}}
    how = usual | {"source": source_of(training())} | own | settings
    return Output(consumers, *pools, folder=folder, **how)


@pytest.fixture
def trained(tmp_path):
    return partial(for_training, tmp_path)


def login_in(file):
    return json.loads(file["content"])["registry_auth"]


def as_flag(labels):
    return ",".join(f"{key}={value}" for key, value in labels.items())


def flags_of(registration):
    return {flag["name"]: flag["value"] for flag in registration["kubeletExtraArgs"]}
