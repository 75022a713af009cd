"""The login by instance role. The provider here is a script that speaks its protocol."""

import json
import sys
from contextlib import ExitStack

import pytest

from pipeline.node.autodriver import ecr, service
from pipeline.node.autodriver.addresses import Login, Repository
from pipeline.node.autodriver.errors import PickError
from pipeline.node.driver.machine import Machine
from tests.support.files import write
from tests.support.fleets import NEW
from tests.support.pickers import offering

ECR = "123456789012.dkr.ecr.eu-west-1.amazonaws.com"
# As cmd/ecr-credential-provider of k8s.io/cloud-provider-aws answers.
ANSWERS = """
request = json.load(sys.stdin)
assert request["kind"] == "CredentialProviderRequest"
assert request["apiVersion"] == "credentialprovider.kubelet.k8s.io/v1"
host = request["image"].split("/")[0]
print(json.dumps({"auth": {host: {"username": "AWS", "password": "of the role"}}}))
"""


def install_provider(root, body):
    write(root, {ecr.PROVIDER: f"#!{sys.executable} -S\nimport json, sys\n{body}"})
    (root / ecr.PROVIDER).chmod(0o755)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, Login("AWS", "of the role")), ({"registry_auth": "me:mine"}, Login("me", "mine"))],
)
def test_the_pull_logs_in_by_role_unless_the_settings_have_a_login(
    node, monkeypatch, settings, expected
):
    install_provider(node.root, ANSWERS)
    node.publish(offering(NEW))
    node.set(registry=f"{ECR}/nvidia-driver", **settings)
    monkeypatch.delenv("NOTIFY_SOCKET", raising=False)
    monkeypatch.setattr(service.containerd, "local_image", lambda _: None)
    monkeypatch.setattr(service.containerd, "pull", lambda _, __, login: sys.exit(login))
    with pytest.raises(SystemExit) as pulled:
        service._bring_up(Machine(node.root), ExitStack())
    assert pulled.value.code == expected


@pytest.mark.parametrize(
    "host",
    ["123456789012.dkr.ecr.cn-north-1.amazonaws.com.cn", "123456789012.dkr-ecr.us-east-1.on.aws"],
)
def test_it_knows_the_other_names_of_ecr(tmp_path, host):
    install_provider(tmp_path, ANSWERS)
    assert ecr.role_login(tmp_path, Repository.parse(host)) == Login("AWS", "of the role")


@pytest.mark.parametrize(
    "registry",
    ["registry.example.com", f"{ECR}.example.com", f"example.com/{ECR}", f"http://{ECR}"],
)
def test_the_password_goes_to_no_other_registry(tmp_path, registry):
    install_provider(tmp_path, ANSWERS)
    assert ecr.role_login(tmp_path, Repository.parse(registry)) is None


def test_an_image_without_the_provider_pulls_without_a_login(tmp_path):
    assert ecr.role_login(tmp_path, Repository.parse(ECR)) is None


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("sys.exit('Getting creds\\nAccessDeniedException')", "role: AccessDeniedException;"),
        (f"print({json.dumps({'auth': {ECR: {'password': 'secret'}}})!r})", "gave none"),
        ("print('secret')", "gave none"),
    ],
)
def test_a_refusal_names_the_permission_and_no_password(tmp_path, body, reason):
    install_provider(tmp_path, body)
    with pytest.raises(PickError, match="ecr:GetAuthorizationToken") as refused:
        ecr.role_login(tmp_path, Repository.parse(ECR))
    assert reason in str(refused.value)
    assert "secret" not in str(refused.value)
