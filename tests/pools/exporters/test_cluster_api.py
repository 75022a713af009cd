"""The MachineDeployments and templates for Cluster API."""

import base64
import random

import pytest
from jinja2 import Template

from pipeline.errors import InputError
from tests.support.clusters import A100_POOL, T4_POOL, ami
from tests.support.joining import AUTODRIVER, ODD_LOGIN, TAINT, as_flag, flags_of, login_in


def by_kind(output):
    found = {}
    for each in output.all("machinedeployments.yaml"):
        found.setdefault(each["kind"], []).append(each)
    return found


def test_a_machine_deployment_and_its_templates(written):
    output = written("cluster-api", A100_POOL, cluster_api={"namespace": "fleet"})
    (machine,), (bootstrap,), (deployment,) = by_kind(output).values()
    spec = deployment["spec"]["template"]["spec"]
    assert spec["infrastructureRef"]["name"] == machine["metadata"]["name"]
    assert spec["bootstrap"]["configRef"]["name"] == bootstrap["metadata"]["name"]
    assert (spec["version"], spec["failureDomain"]) == ("v1.34.3", "us-east-1a")
    assert {each["metadata"]["namespace"] for each in (machine, bootstrap, deployment)} == {"fleet"}
    assert machine["spec"]["template"]["spec"]["ami"]["id"] == ami("13.3.0", "aws-kubeadm-k8s134")

    labels = output.nodes["train"]["labels"]
    registration = bootstrap["spec"]["template"]["spec"]["joinConfiguration"]["nodeRegistration"]
    assert labels["cluster-api/accelerator"] == "nvidia-tesla-a100"
    assert flags_of(registration) == {"cloud-provider": "external", "node-labels": as_flag(labels)}
    assert registration["taints"] == [TAINT]
    metadata = {"meta_data": {"local_hostname": "ip-1"}}
    assert Template(registration["name"]).render(ds=metadata) == "ip-1"
    tags = written("cluster-autoscaler cluster-api", A100_POOL).one("tags.yaml")
    assert deployment["metadata"]["annotations"] == tags["train"]["annotations"]


def test_only_a_changed_template_gets_a_new_name(written):
    def names(pool=T4_POOL, **settings):
        objects = written("cluster-api", pool, **settings).all("machinedeployments.yaml")
        return [each["metadata"]["name"] for each in objects]

    def changed(*arguments, **settings):
        return [new != old for new, old in zip(names(*arguments, **settings), names(), strict=True)]

    assert changed(T4_POOL | {"max": 9}) == [False, False, False]
    assert changed(volume_gib=200) == [True, False, False]
    assert changed(T4_POOL | {"time_slices": 2}) == [False, True, False]


def test_zones_share_a_pools_sizes(written):
    generator = random.Random(1)
    pools = []
    for number in range(30):
        least, most = sorted(generator.choices(range(12), k=2))
        zones = [f"us-east-1{letter}" for letter in "abcd"[: generator.randint(1, 4)]]
        pools.append(T4_POOL | {"name": f"p{number}", "min": least, "max": most, "zones": zones})
    deployments = by_kind(written("cluster-api", *pools))["MachineDeployment"]
    prefix = "cluster.x-k8s.io/cluster-api-autoscaler-node-group"
    for pool in pools:
        own = [d for d in deployments if d["metadata"]["labels"]["gpubake/pool"] == pool["name"]]
        least, most = (
            [int(each["metadata"]["annotations"][f"{prefix}-{end}-size"]) for each in own]
            for end in ("min", "max")
        )
        assert [d["spec"]["template"]["spec"]["failureDomain"] for d in own] == pool["zones"]
        assert (sum(least), sum(most)) == (pool["min"], pool["max"])
        assert all(low <= high for low, high in zip(least, most, strict=True))


def test_two_deployments_never_share_a_name(written):
    pools = (T4_POOL | {"zones": "us-east-1a"}, T4_POOL | {"name": "infer-us-east-1a"})
    with pytest.raises(InputError, match="would be named gpu-infer-us-east-1a"):
        written("cluster-api", *pools, zones=None)


def test_a_password_survives_the_jinja_of_cluster_api(written):
    output = written("cluster-api device-plugin", **AUTODRIVER)
    (bootstrap,) = by_kind(output)["KubeadmConfigTemplate"]
    (file,) = bootstrap["spec"]["template"]["spec"]["files"]
    assert file["encoding"] == "base64"
    assert login_in({"content": base64.b64decode(Template(file["content"]).render())}) == ODD_LOGIN
    assert output.exports["cluster-api"].is_secret
