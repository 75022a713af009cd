"""What the tests of the outputs for EKS, kubeadm and Cluster API share."""

import json

import pytest

from tests.support.clusters import T4_POOL, Output, cluster_files, joining, source_of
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


def login_in(file):
    return json.loads(file["content"])["registry_auth"]


def as_flag(labels):
    return ",".join(f"{key}={value}" for key, value in labels.items())


def flags_of(registration):
    return {flag["name"]: flag["value"] for flag in registration["kubeletExtraArgs"]}
