"""The imitation of AWS, judged by AWS's own library and by a real API server."""

import base64
import json

import boto3
import pytest
import requests
from botocore.exceptions import ClientError
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given
from hypothesis import strategies as st

from pipeline.smoke.cluster.eks import authenticator, instance
from pipeline.smoke.cluster.eks.instance import RoleKeys
from pipeline.smoke.cluster.eks.manager import CLUSTER_NAME, eks_manager
from pipeline.smoke.cluster.manager import TestPool
from tests.support.control_plane import control_plane

NODE = f"/api/v1/nodes/{instance.PRIVATE_DNS_NAME}"
CSRS = "/apis/certificates.k8s.io/v1/certificatesigningrequests"


@pytest.fixture
def eks(here):
    with eks_manager(here, here / "logs") as manager:
        yield manager


def ask(manager, path, with_token=True):
    url = f"http://127.0.0.1:{manager.metadata_port}"
    lifetime = {"X-aws-ec2-metadata-token-ttl-seconds": "60"}
    token = requests.put(f"{url}/latest/api/token", headers=lifetime, timeout=60).text
    headers = {"X-aws-ec2-metadata-token": token} if with_token else {}
    return requests.get(url + path, headers=headers, timeout=60)


def keys_of(manager):
    found = ask(manager, f"/latest/meta-data/iam/security-credentials/{instance.ROLE}").json()
    return RoleKeys(found["AccessKeyId"], found["SecretAccessKey"], found["Token"])


def client(service, keys, url):
    login = (keys.access_key, keys.secret_key, keys.session_token)
    return boto3.Session(*login, instance.REGION).client(service, endpoint_url=url)


def token(keys, cluster=CLUSTER_NAME, url="https://sts.us-east-1.amazonaws.com"):
    """As `aws eks get-token` makes it. The request is signed, and never sent."""
    sts = client("sts", keys, url)
    if cluster:
        sts.meta.events.register(
            "before-sign.sts.GetCallerIdentity",
            lambda request, **_: request.headers.add_header("x-k8s-aws-id", cluster),
        )
    signed = sts.generate_presigned_url("get_caller_identity", ExpiresIn=60, HttpMethod="GET")
    return "k8s-aws-v1." + base64.urlsafe_b64encode(signed.encode()).decode().rstrip("=")


def test_metadata_needs_a_token_and_lists_its_folders(eks):
    assert ask(eks, "/latest/meta-data/instance-id", with_token=False).status_code == 401
    assert {"instance-id", "placement/"} < set(ask(eks, "/2021-03-23/meta-data/").text.split())
    assert ask(eks, "/latest/meta-data/iam/security-credentials/").text == instance.ROLE
    assert ask(eks, "/latest/meta-data/place").status_code == 404
    assert ask(eks, "/latest/user-data").status_code == 404


def test_ec2_describes_the_instance_to_its_role_alone(eks):
    url = f"http://127.0.0.1:{eks.ec2_port}"
    ec2 = client("ec2", keys_of(eks), url)
    (reservation,) = ec2.describe_instances(InstanceIds=[instance.ID])["Reservations"]
    assert reservation["Instances"][0]["PrivateDnsName"] == instance.PRIVATE_DNS_NAME
    with pytest.raises(ClientError, match=r"InvalidInstanceID\.NotFound"):
        ec2.describe_instances(InstanceIds=["i-1"])
    with pytest.raises(ClientError, match="AuthFailure"):
        client("ec2", RoleKeys(), url).describe_instances(InstanceIds=[instance.ID])


def test_a_token_must_be_the_roles_and_for_this_cluster(here):
    keys = RoleKeys()

    def fault(text):
        return authenticator.fault_of(text, keys, CLUSTER_NAME)

    assert fault(token(keys)) is None
    assert "for the cluster" in fault(token(keys, cluster="another"))
    assert "does not sign the header" in fault(token(keys, cluster=None))
    assert "not from the instance's role" in fault(token(RoleKeys()))
    assert "not signed by" in fault(token(RoleKeys(session_token=keys.session_token)))
    assert "does not go to STS" in fault(token(keys, url="https://sts.invalid"))


@given(st.binary())
def test_any_other_token_is_refused_with_a_reason(raw):
    for text in (raw.decode("latin-1"), base64.urlsafe_b64encode(raw).decode()):
        assert authenticator.fault_of(f"k8s-aws-v1.{text}", RoleKeys(), CLUSTER_NAME)


def serving_request():
    names = [
        x509.NameAttribute(x509.NameOID.ORGANIZATION_NAME, "system:nodes"),
        x509.NameAttribute(x509.NameOID.COMMON_NAME, authenticator.NODE_USER),
    ]
    hosts = x509.SubjectAlternativeName([x509.DNSName(instance.PRIVATE_DNS_NAME)])
    builder = x509.CertificateSigningRequestBuilder(x509.Name(names)).add_extension(hosts, False)
    signed = builder.sign(ec.generate_private_key(ec.SECP256R1()), hashes.SHA256())
    spec = {
        "request": base64.b64encode(signed.public_bytes(serialization.Encoding.PEM)).decode(),
        "signerName": "kubernetes.io/kubelet-serving",
        "usages": ["digital signature", "server auth"],
    }
    return {"metadata": {"name": "serving"}, "spec": spec}


@pytest.mark.slow
@pytest.mark.tools
def test_a_node_gets_in_under_its_private_dns_name_and_is_initialized(eks, here):
    with control_plane(here, **eks.api_server_flags()) as cluster:

        def post(path, content, bearer):
            return requests.post(
                cluster.endpoint + path,
                data=json.dumps(content),
                headers={"Authorization": f"Bearer {bearer}", "Content-Type": "application/json"},
                verify=str(cluster.folder / "ca.crt"),
                timeout=120,
            ).status_code

        def register(name, bearer):
            keys = ("node.cloudprovider.kubernetes.io/uninitialized", "ours")
            taints = [{"key": key, "effect": "NoSchedule"} for key in keys]
            spec = {"providerID": instance.PROVIDER_ID, "taints": taints}
            return post("/api/v1/nodes", {"metadata": {"name": name}, "spec": spec}, bearer)

        taint = {"key": "ours", "value": "yes", "effect": "NoSchedule"}
        setup = eks.node_setup(cluster, TestPool(None, {"a": "b"}, [taint]))
        assert cluster.node_endpoint in ask(eks, "/latest/user-data").text
        bearer = token(keys_of(eks))
        assert register(setup.name, token(RoleKeys())) == 401
        assert register(instance.HOST_NAME, bearer) == 403
        assert register(setup.name, bearer) == 201
        assert post(CSRS, serving_request(), bearer) == 201

        def taints():
            return {each["key"] for each in cluster.api.get(NODE)["spec"]["taints"]}

        def is_served():
            eks.tend(cluster)
            is_signed = cluster.api.get(f"{CSRS}/serving")["status"].get("certificate")
            return is_signed and "node.cloudprovider.kubernetes.io/uninitialized" not in taints()

        cluster.wait_until(is_served, "the node's certificate")
        assert "ours" in taints()
