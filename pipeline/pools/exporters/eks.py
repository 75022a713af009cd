"""A CloudFormation template for each pool: an EKS managed node group and its launch template."""

from collections.abc import Iterator

from pipeline.clouds.aws.constants import ROOT_DEVICE
from pipeline.errors import raise_all
from pipeline.pools import labels
from pipeline.pools.cluster import Cluster, ResolvedPool
from pipeline.pools.exporters import (
    amis,
    autodriver,
    autoscaler,
    control_plane,
    gpu_operator,
    user_data,
)
from pipeline.pools.exporters.files import ConsumerFiles, Object, yaml_file

# The EKS API has its own spelling of a taint's effect.
_EFFECTS = {"NoSchedule": "NO_SCHEDULE"}
# Kubernetes allows this for the part after the slash, and EKS for the whole key.
_MAX_LABEL_KEY = 63


def export(cluster: Cluster) -> ConsumerFiles:
    """Make one template for each pool, so that each pool rolls, and rolls back, by itself."""
    amis.require_aws(cluster)
    eks = control_plane.eks_cluster(cluster.pools_file)
    raise_all(
        cluster.pools_file.pool_error(pool.pool, "max", "EKS needs a `max` of at least 1")
        for pool in cluster.pools
        if not pool.pool.max
    )
    if len(cluster.file.accelerator_label or "") > _MAX_LABEL_KEY:
        message = f"EKS takes a label's key of up to {_MAX_LABEL_KEY} characters, with its domain"
        raise cluster.pools_file.error(("accelerator_label",), message, "Shorten it.")
    region = amis.region_of(cluster)
    files = {
        f"nodegroup-{pool.name}.yaml": yaml_file(
            "For `aws cloudformation deploy`.", _template(cluster, pool, region, eks)
        )
        for pool in cluster.pools
    }
    return ConsumerFiles(files, list(_warnings(cluster)), is_secret=autodriver.has_secret(cluster))


def _template(
    cluster: Cluster, pool: ResolvedPool, region: str | None, eks: user_data.EksCluster
) -> Object:
    zones = f", in {' and '.join(pool.zones)}" if pool.zones else ""
    return {
        "AWSTemplateFormatVersion": "2010-09-09",
        "Description": f"The GPU pool {pool.name} of the EKS cluster {eks.name}",
        "Parameters": {
            "NodeRole": {"Type": "String", "Description": "The ARN of the nodes' IAM role"},
            "Subnets": {
                "Type": "List<AWS::EC2::Subnet::Id>",
                "Description": f"The nodes' subnets{zones}",
            },
        },
        "Resources": {
            "LaunchTemplate": {
                "Type": "AWS::EC2::LaunchTemplate",
                "Properties": {"LaunchTemplateData": _launch_template(cluster, pool, region, eks)},
            },
            "NodeGroup": {
                "Type": "AWS::EKS::Nodegroup",
                "Properties": _node_group(cluster, pool, eks),
            },
        },
    }


def _launch_template(
    cluster: Cluster, pool: ResolvedPool, region: str | None, eks: user_data.EksCluster
) -> Object:
    # EKS adds no user data for a custom AMI, so ours has the whole NodeConfig.
    files = autodriver.settings_files(cluster, pool)
    text = user_data.for_eks(eks, pool.labels, [labels.TAINT], files=files)
    amis.require_fitting_user_data(cluster, text, ("eks", "certificate_authority"))
    volume = {"VolumeSize": cluster.file.volume_gib, "VolumeType": "gp3", "Encrypted": True}
    return {
        "ImageId": amis.ami_of(cluster, pool, region),
        # In the node group, a change of the type would replace the whole group at once.
        "InstanceType": pool.node_hardware.machine_type,
        "BlockDeviceMappings": [{"DeviceName": ROOT_DEVICE, "Ebs": volume}],
        # One hop keeps pods from the user data and from the node's role.
        "MetadataOptions": {"HttpTokens": "required", "HttpPutResponseHopLimit": 1},
        "UserData": {"Fn::Base64": text},
    }


def _node_group(cluster: Cluster, pool: ResolvedPool, eks: user_data.EksCluster) -> Object:
    taint = labels.TAINT
    return {
        "ClusterName": eks.name,
        "NodegroupName": pool.name,
        "NodeRole": {"Ref": "NodeRole"},
        "Subnets": {"Ref": "Subnets"},
        "CapacityType": "ON_DEMAND",
        "LaunchTemplate": {
            "Id": {"Ref": "LaunchTemplate"},
            "Version": {"Fn::GetAtt": ["LaunchTemplate", "LatestVersionNumber"]},
        },
        "ScalingConfig": {
            "MinSize": pool.pool.min,
            "DesiredSize": pool.pool.min,
            "MaxSize": pool.pool.max,
        },
        "UpdateConfig": {"MaxUnavailable": 1},
        # From these three the cluster autoscaler learns what a node of an empty group would be.
        "Labels": _group_labels(cluster, pool),
        "Taints": [
            {"Key": taint["key"], "Value": taint["value"], "Effect": _EFFECTS[taint["effect"]]}
        ],
        "Tags": autoscaler.aws_resource_tags(pool),
    }


def _group_labels(cluster: Cluster, pool: ResolvedPool) -> dict[str, str]:
    """Return the labels for the node group. Nodes get all of theirs from the user data.

    CloudFormation may refuse to change a group's labels together with its launch template, as a
    new driver would. So the driver's label stays only where an NVIDIADriver may select it: to take
    it from a group takes it from the running nodes too.
    """
    if cluster.file.gpu_operator.drivers != "per-pool":
        return dict(pool.labels)
    return {key: value for key, value in pool.labels.items() if key != labels.DRIVER}


def _warnings(cluster: Cluster) -> Iterator[tuple[str, str]]:
    for pool in cluster.pools:
        if pool.pool.zones:
            yield pool.name, "a node group runs where its subnets are: pass only those in `zones`"
    yield from gpu_operator.per_version_warnings(cluster)
