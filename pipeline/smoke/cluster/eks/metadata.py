"""EC2's instance metadata service, in version 2 only, as the pools' launch templates ask.

It has the entries that cloud-init's Ec2 data source, nodeadm and AWS's SDKs read.
"""

import json
import re
import secrets
from datetime import UTC, datetime, timedelta

from pipeline.smoke.cluster import network
from pipeline.smoke.cluster.eks import instance
from pipeline.smoke.cluster.eks.instance import RoleKeys
from pipeline.smoke.cluster.eks.server import HttpReply, Request

ADDRESS = ("169.254.169.254", 80)

_TOKEN = "X-aws-ec2-metadata-token"
_LIFETIME = f"{_TOKEN}-ttl-seconds"
_PATH = re.compile(r"/(?:latest|[0-9]{4}-[0-9]{2}-[0-9]{2})/(.+?)/?")
_TIME = "%Y-%m-%dT%H:%M:%SZ"


class MetadataService:
    def __init__(self, keys: RoleKeys) -> None:
        self.user_data: str | None = None
        self._keys = keys
        self._token = secrets.token_urlsafe()

    def answer(self, request: Request) -> HttpReply:
        if (request.method, request.path) == ("PUT", "/latest/api/token"):
            if not (lifetime := request.headers.get(_LIFETIME)):
                return HttpReply(400, remark=f"no {_LIFETIME}")
            return HttpReply(200, self._token, {_LIFETIME: lifetime})
        if request.headers.get(_TOKEN) != self._token:
            return HttpReply(401, remark="no token")
        if request.method != "GET" or not (match := _PATH.fullmatch(request.path)):
            return HttpReply(404)
        entries, name = self._entries(), match[1]
        if name in entries:
            return HttpReply(200, entries[name])
        below = (each.removeprefix(f"{name}/") for each in entries if each.startswith(f"{name}/"))
        # A folder's name ends in a slash.
        listing = sorted({"".join(each.partition("/")[:2]) for each in below})
        return HttpReply(200, "\n".join(listing)) if listing else HttpReply(404)

    def _entries(self) -> dict[str, str]:
        card = f"network/interfaces/macs/{instance.MAC}"
        metadata = {
            "ami-id": instance.IMAGE_ID,
            "hostname": instance.HOST_NAME,
            f"iam/security-credentials/{instance.ROLE}": self._credentials(),
            "instance-id": instance.ID,
            "instance-type": instance.TYPE,
            "local-hostname": instance.HOST_NAME,
            "local-ipv4": network.NODE_ADDRESS,
            "mac": instance.MAC,
            f"{card}/device-number": "0",
            f"{card}/local-ipv4s": network.NODE_ADDRESS,
            # Without it, cloud-init takes the instance for one of EC2-Classic.
            f"{card}/vpc-id": "vpc-0123456789abcdef0",
            "placement/availability-zone": instance.ZONE,
            "placement/region": instance.REGION,
            "services/domain": "amazonaws.com",
            "services/partition": "aws",
        }
        identity = {
            "accountId": instance.ACCOUNT,
            "availabilityZone": instance.ZONE,
            "imageId": instance.IMAGE_ID,
            "instanceId": instance.ID,
            "instanceType": instance.TYPE,
            "privateIp": network.NODE_ADDRESS,
            "region": instance.REGION,
            "version": "2017-09-30",
        }
        entries = {f"meta-data/{name}": value for name, value in metadata.items()}
        entries["dynamic/instance-identity/document"] = json.dumps(identity)
        if self.user_data is not None:
            entries["user-data"] = self.user_data
        return entries

    def _credentials(self) -> str:
        now = datetime.now(UTC)
        return json.dumps(
            {
                "Code": "Success",
                "Type": "AWS-HMAC",
                "AccessKeyId": self._keys.access_key,
                "SecretAccessKey": self._keys.secret_key,
                "Token": self._keys.session_token,
                "LastUpdated": now.strftime(_TIME),
                "Expiration": (now + timedelta(hours=6)).strftime(_TIME),
            }
        )
