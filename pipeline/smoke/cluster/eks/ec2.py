"""The one call of EC2's API that a joining node makes: DescribeInstances, for its name."""

from urllib.parse import parse_qsl

from pipeline.smoke.cluster import network
from pipeline.smoke.cluster.eks import instance
from pipeline.smoke.cluster.eks.instance import RoleKeys
from pipeline.smoke.cluster.eks.server import HttpReply, Request

_XML = {"Content-Type": "text/xml"}
_DESCRIPTION = f"""\
<DescribeInstancesResponse xmlns="http://ec2.amazonaws.com/doc/2016-11-15/">
  <reservationSet><item><instancesSet><item>
    <instanceId>{instance.ID}</instanceId>
    <instanceType>{instance.TYPE}</instanceType>
    <instanceState><code>16</code><name>running</name></instanceState>
    <privateDnsName>{instance.PRIVATE_DNS_NAME}</privateDnsName>
    <privateIpAddress>{network.NODE_ADDRESS}</privateIpAddress>
  </item></instancesSet></item></reservationSet>
</DescribeInstancesResponse>
"""


def answer(keys: RoleKeys, request: Request) -> HttpReply:
    """The caller must show the role's session token. Its signature is not checked."""
    parameters = dict(parse_qsl(request.body.decode(errors="replace")))
    if request.headers.get("X-Amz-Security-Token") != keys.session_token:
        return _error(401, "AuthFailure", "the request is not from the instance's role")
    if parameters.get("Action") != "DescribeInstances":
        return _error(400, "InvalidAction", "the smoke test answers only DescribeInstances")
    if parameters.get("InstanceId.1") != instance.ID:
        return _error(400, "InvalidInstanceID.NotFound", f"the only instance is {instance.ID}")
    return HttpReply(200, _DESCRIPTION, _XML, "DescribeInstances")


def _error(status: int, code: str, message: str) -> HttpReply:
    error = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return HttpReply(status, f"<Response><Errors>{error}</Errors></Response>", _XML, message)
