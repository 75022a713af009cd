"""The name under which EKS lets a node register. An old nodeadm does not give it to the kubelet."""

import re
import subprocess
import time

from pipeline.node.eks import metadata
from pipeline.node.eks.errors import JoinError

_BY_INSTANCE_ID = re.compile(r"""^[^#\n]*\bInstanceIdNodeName["']?\s*:\s*true\b""", re.M)
_NAME = re.compile(r"[a-z0-9-]+(\.[a-z0-9-]+)+")
# EC2 may not know a new instance at once. A current nodeadm waits as long.
PATIENCE_SECONDS = 600
PAUSE_SECONDS = 5


def node_name(user_data: str) -> str:
    instance = metadata.read("instance-id")
    if _BY_INSTANCE_ID.search(user_data):
        return instance
    return _private_dns_name(instance, metadata.read("placement/region"))


def _private_dns_name(instance: str, region: str) -> str:
    """Ask EC2, since the host name differs where the VPC's DHCP options name a domain."""
    command = ["aws", "ec2", "describe-instances", "--region", region, "--instance-ids", instance]
    command += ["--query", "Reservations[0].Instances[0].PrivateDnsName", "--output", "text"]
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode == 0 and _NAME.fullmatch(name := done.stdout.strip()):
            return name
        reason = " ".join(done.stderr.split()) or "it has none yet"
        problem = (
            f"cannot get the private DNS name of {instance}: {reason}; "
            "the node's role needs ec2:DescribeInstances, and its subnet a way to EC2's API"
        )
        if time.monotonic() > deadline:
            raise JoinError(problem)
        print(f"warning: {problem}. Trying again", flush=True)
        time.sleep(PAUSE_SECONDS)
