"""An EC2NodeClass and a NodePool for each pool."""

from collections.abc import Iterator

from pipeline.clouds.aws.constants import MAX_USER_DATA_BYTES, ROOT_DEVICE
from pipeline.errors import InputError, raise_all
from pipeline.host.user_files import read_text
from pipeline.pools import labels
from pipeline.pools.cluster import Cluster, ResolvedPool
from pipeline.pools.exporters import amis, autodriver
from pipeline.pools.exporters.files import ConsumerFiles, Object, kubernetes_object, yaml_file
from pipeline.pools.exporters.user_data import cloud_config
from pipeline.pools.node_hardware import GPU_RESOURCE

_SCRIPT = "/etc/gpubake/join"
_SCRIPT_KEY = ("karpenter", "join_script")
_UNREGISTERED = "karpenter.sh/unregistered"
_LABELS_VARIABLE = "GPUBAKE_NODE_LABELS"
_TAINTS_VARIABLE = "GPUBAKE_NODE_TAINTS"


def export(cluster: Cluster) -> ConsumerFiles:
    """Make an EC2NodeClass and a NodePool for each pool."""
    amis.require_aws(cluster)
    raise_all(_missing_settings(cluster))
    script = _join_script(cluster)
    region = amis.region_of(cluster)
    classes = [_node_class(cluster, pool, region, script) for pool in cluster.pools]
    files = {
        "nodeclasses.yaml": yaml_file("To apply.", *classes),
        "nodepools.yaml": yaml_file("To apply.", *map(_node_pool, cluster.pools)),
    }
    return ConsumerFiles(
        files, list(_warnings(cluster, script)), is_secret=autodriver.has_secret(cluster)
    )


def _missing_settings(cluster: Cluster) -> Iterator[InputError]:
    settings = cluster.file.karpenter
    error = cluster.pools_file.error
    if not cluster.file.cluster:
        yield error((), "Karpenter finds subnets by the cluster's name", "Set `cluster`.")
    if not (settings.role or settings.instance_profile):
        hint = "Set `role` or `instance_profile` under `karpenter`."
        yield error(("karpenter",), "Karpenter needs the nodes' identity", hint)
    if not settings.join_script:
        hint = "Set `join_script` under `karpenter`."
        yield error(("karpenter",), "Karpenter needs a script that joins the cluster", hint)


def _join_script(cluster: Cluster) -> str:
    path = cluster.pools_file.path.parent / str(cluster.file.karpenter.join_script)
    try:
        script = read_text(path).replace("\r\n", "\n")
    except (InputError, ValueError) as error:
        raise cluster.pools_file.error(_SCRIPT_KEY, str(error)) from None
    if not script.startswith("#!"):
        hint = "Begin it with a line such as #!/bin/sh."
        raise cluster.pools_file.error(_SCRIPT_KEY, f"{path.name} is not a script", hint)
    return script


def _user_data(cluster: Cluster, pool: ResolvedPool, script: str) -> str:
    """Return a cloud-config that runs the join script.

    The script stays a file of its own, and gets its pool's labels and taints from the environment.
    """
    command = [
        "env",
        f"{_LABELS_VARIABLE}={labels.as_flag(pool.labels)}",
        f"{_TAINTS_VARIABLE}={labels.TAINT_TEXT},{_UNREGISTERED}:NoExecute",
        _SCRIPT,
    ]
    files = [{"path": _SCRIPT, "permissions": "0700", "content": script}]
    if cluster.requirements.picks_at_boot:
        files.append(autodriver.settings_file(cluster, pool))
    text = cloud_config({"write_files": files, "runcmd": [command]})
    size = len(text.encode())
    if size > MAX_USER_DATA_BYTES:
        raise cluster.pools_file.error(
            _SCRIPT_KEY,
            f"the user data would have {size} bytes, and EC2 takes {MAX_USER_DATA_BYTES}",
            "Put the bulk of the script into the image, with a feature.",
        )
    return text


def _node_class(cluster: Cluster, pool: ResolvedPool, region: str | None, script: str) -> Object:
    settings = cluster.file.karpenter
    discovery = [{"tags": {"karpenter.sh/discovery": cluster.file.cluster}}]
    identity = {"role": settings.role, "instanceProfile": settings.instance_profile}
    volume = {"volumeSize": f"{cluster.file.volume_gib}Gi", "volumeType": "gp3", "encrypted": True}
    spec = {
        "amiFamily": "Custom",
        "amiSelectorTerms": [{"id": amis.ami_of(cluster, pool, region)}],
        **{key: value for key, value in identity.items() if value},
        "subnetSelectorTerms": discovery,
        "securityGroupSelectorTerms": discovery,
        "blockDeviceMappings": [{"deviceName": ROOT_DEVICE, "rootVolume": True, "ebs": volume}],
        "userData": _user_data(cluster, pool, script),
    }
    return kubernetes_object("karpenter.k8s.aws/v1", "EC2NodeClass", pool.name, spec=spec)


def _node_pool(pool: ResolvedPool) -> Object:
    allowed = {
        "node.kubernetes.io/instance-type": [pool.node_hardware.machine_type],
        "karpenter.sh/capacity-type": ["on-demand"],
        "topology.kubernetes.io/zone": list(pool.zones),
    }
    node = {
        "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": pool.name},
        "requirements": [
            {"key": key, "operator": "In", "values": values}
            for key, values in allowed.items()
            if values
        ],
        "taints": [labels.TAINT],
    }
    # A limit on GPUs as well, for Karpenter releases that do not count nodes. A node counts with
    # its whole GPUs until it reports its own devices.
    gpus = max(len(pool.node_hardware.layouts), pool.resources.get(GPU_RESOURCE, 0))
    spec = {
        "template": {"metadata": {"labels": dict(pool.labels)}, "spec": node},
        "limits": {"nodes": pool.pool.max, GPU_RESOURCE: pool.pool.max * gpus},
        # Packing nodes more tightly would interrupt long jobs.
        "disruption": {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "10m"},
    }
    return kubernetes_object("karpenter.sh/v1", "NodePool", pool.name, spec=spec)


def _warnings(cluster: Cluster, script: str) -> Iterator[tuple[str, str]]:
    if _TAINTS_VARIABLE not in script and _UNREGISTERED not in script:
        yield "", f"the join script must pass ${_TAINTS_VARIABLE} to --register-with-taints"
    for pool in cluster.pools:
        if pool.pool.min:
            yield pool.name, "Karpenter keeps no least number of nodes, so `min` has no effect"
        if pool.resources != {GPU_RESOURCE: len(pool.node_hardware.layouts)}:
            yield pool.name, "Karpenter plans with whole GPUs, unless a NodeOverlay says otherwise"
