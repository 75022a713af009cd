"""The EC2 instance that the guest takes itself for."""

import secrets
from dataclasses import dataclass, field

from pipeline.smoke.cluster import network

ACCOUNT = "123456789012"
REGION = "us-east-1"
ZONE = f"{REGION}a"
ID = "i-0123456789abcdef0"
IMAGE_ID = "ami-0123456789abcdef0"
# nodeadm has this type's limits built in, and would ask EC2 for those of a newer one.
TYPE = "g4dn.xlarge"
ROLE = "gpubake-smoke-node"
# QEMU's default.
MAC = "52:54:00:12:34:56"
# cloud-init knows EC2 by the first three characters.
UUID = "ec2a1b2c-3d4e-5f60-7182-93a4b5c6d7e8"
PROVIDER_ID = f"aws:///{ZONE}/{ID}"

_SHORT_NAME = f"ip-{network.NODE_ADDRESS.replace('.', '-')}"
PRIVATE_DNS_NAME = f"{_SHORT_NAME}.ec2.internal"
# As in a VPC whose DHCP options name a domain. A node that goes by this name must not get in.
HOST_NAME = f"{_SHORT_NAME}.vpc.invalid"


@dataclass(frozen=True)
class RoleKeys:
    """The made-up keys of the instance's role. Only this run's servers know them."""

    access_key: str = "ASIAGPUBAKESMOKE0000"
    secret_key: str = field(default_factory=lambda: secrets.token_hex(20), repr=False)
    session_token: str = field(default_factory=lambda: secrets.token_hex(32), repr=False)
