"""A login to Amazon ECR by the instance's role, from the kubelet's credential provider."""

import json
import re
import subprocess
from pathlib import Path

from pipeline.node.autodriver.addresses import Login, Repository
from pipeline.node.autodriver.errors import PickError

PROVIDER = "usr/lib/kubernetes/credential-providers/ecr-credential-provider"
# The provider's own list. The password must go to no other host.
_PRIVATE_ECR = re.compile(
    r"[0-9]{12}\.dkr[.-]ecr(-fips)?\.[a-z0-9-]+\."
    r"(amazonaws\.(com|com\.cn|eu)|on\.aws|on\.amazonwebservices\.com\.cn"
    r"|sc2s\.sgov\.gov|c2s\.ic\.gov|cloud\.adc-e\.uk|csp\.hci\.ic\.gov)"
)
_SECONDS = 120


def role_login(root: Path, repository: Repository) -> Login | None:
    """Return None for another registry, and on an image without the provider."""
    host = repository.reference.partition("/")[0]
    provider = root / PROVIDER
    if repository.is_plain_http or not _PRIVATE_ECR.fullmatch(host) or not provider.exists():
        return None
    request = {
        "apiVersion": "credentialprovider.kubelet.k8s.io/v1",
        "kind": "CredentialProviderRequest",
        "image": repository.reference,
    }
    try:
        done = subprocess.run(
            [provider],
            input=json.dumps(request),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise _no_login(host, f"no answer in {_SECONDS} s") from None
    if done.returncode:
        raise _no_login(host, "".join(done.stderr.strip().splitlines()[-1:])[-500:])
    try:
        login = json.loads(done.stdout)["auth"][host]
        return Login(login["username"], login["password"])
    except (ValueError, LookupError, TypeError):
        # The answer is not quoted, as it may hold the password.
        raise _no_login(host, f"{provider.name} gave none") from None


def _no_login(host: str, reason: str) -> PickError:
    return PickError(
        f"cannot log in to {host} with the instance's role: {reason}; the role needs "
        "ecr:GetAuthorizationToken, and the subnet a way to ECR's API"
    )
