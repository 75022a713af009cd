"""What a cluster needs before it can launch an encrypted AMI of another account.

Without it EC2 ends each new instance at once, and the cluster shows only that no node comes.
"""

import json
from collections.abc import Sequence

from pipeline.formats.built_pairs import images_of
from pipeline.pools.cluster import Cluster
from pipeline.pools.exporters import amis
from pipeline.pools.exporters.files import ConsumerFiles

POLICY_FILE = "ami-key-policy.json"
GRANTS_FILE = "ami-key-grants.sh"

# The consumers that launch instances themselves, and whose rights they do it with.
_LAUNCHERS = {
    "karpenter": "the role of Karpenter's controller",
    "cluster-api": "the role of Cluster API's AWS controller",
    "gardener": "the AWS credentials of the Shoot",
    "kubeadm": "whoever launches the instances",
}
# The others leave that to Auto Scaling groups.
_WITH_GROUPS = ("eks", "kops", "terraform")
_OPERATIONS = (
    "CreateGrant",
    "Decrypt",
    "DescribeKey",
    "Encrypt",
    "GenerateDataKey",
    "GenerateDataKeyWithoutPlaintext",
    "ReEncryptFrom",
    "ReEncryptTo",
)


def key_files(cluster: Cluster, consumer: str) -> ConsumerFiles:
    """Return the file that gives the consumer the use of the AMIs' keys, and a word on it."""
    keys = _keys_of(cluster) if consumer in (*_LAUNCHERS, *_WITH_GROUPS) else []
    if not keys:
        return ConsumerFiles({})
    if consumer in _LAUNCHERS:
        files = {POLICY_FILE: _policy(keys)}
        step = f"add {POLICY_FILE} to {_LAUNCHERS[consumer]}"
    else:
        files = {GRANTS_FILE: _grants(keys)}
        step = f"run {GRANTS_FILE} once in the cluster's account, for Auto Scaling"
    warning = f"the AMIs are encrypted, and no node starts without the use of their key: {step}"
    return ConsumerFiles(files, [("", warning)])


def _keys_of(cluster: Cluster) -> list[str]:
    """Return the keys in the cluster's region, also of the versions that it may go back to."""
    keys = {entry for image in images_of(cluster.built_pairs) for entry in image.ami_keys.items()}
    if not keys:
        return []
    own_region = amis.region_of(cluster)
    return sorted(key for region, key in keys if own_region in (None, region))


def _policy(keys: Sequence[str]) -> str:
    use = [f"kms:{operation}" for operation in _OPERATIONS if operation != "CreateGrant"]
    statements = [
        {"Effect": "Allow", "Action": use, "Resource": keys},
        {
            "Effect": "Allow",
            "Action": ["kms:CreateGrant"],
            "Resource": keys,
            "Condition": {"Bool": {"kms:GrantIsForAWSResource": "true"}},
        },
    ]
    return json.dumps({"Version": "2012-10-17", "Statement": statements}, indent=2) + "\n"


def _grants(keys: Sequence[str]) -> str:
    lines = [
        "#!/bin/sh",
        "# Lets Auto Scaling in the account of your AWS credentials use the keys of the AMIs.",
        "# Written by `gpubake pools`, which replaces it.",
        "set -eu",
        "account=$(aws sts get-caller-identity --query Account --output text)",
        "role=role/aws-service-role/autoscaling.amazonaws.com/AWSServiceRoleForAutoScaling",
    ]
    for key in keys:
        # The manifest's type lets no character into a key's ARN that a shell would read.
        _, partition, _, region, *_ = key.split(":")
        lines += [
            f"aws kms create-grant --name gpubake-auto-scaling --region {region} \\",
            f"  --key-id {key} \\",
            f'  --grantee-principal "arn:{partition}:iam::$account:$role" \\',
            f"  --operations {' '.join(_OPERATIONS)}",
        ]
    return "\n".join(lines) + "\n"
