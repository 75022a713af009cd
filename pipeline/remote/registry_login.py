"""Credentials for a registry, and the answers to its challenges."""

import base64
import re
import threading
from dataclasses import dataclass, field

import docker.auth
import requests
from docker.errors import DockerException

from pipeline.model.errors import HostError
from pipeline.model.repository import Repository
from pipeline.remote import http
from pipeline.remote.stores.base import DeniedError

_ECR = re.compile(
    r"(\d{12})\.dkr[.-]ecr(?:-fips)?\.([a-z0-9-]+)\.(?:amazonaws\.com(?:\.cn)?|on\.aws)"
)


@dataclass(frozen=True)
class Credentials:
    user: str = ""
    password: str = field(default="", repr=False)
    refresh_token: str = field(default="", repr=False)

    @property
    def basic(self) -> str | None:
        pair = base64.b64encode(f"{self.user}:{self.password}".encode()).decode()
        return f"Basic {pair}" if self.user else None


@dataclass(frozen=True)
class Header:
    """As `auth`, which keeps requests from putting an entry of ~/.netrc in its place."""

    value: str | None = field(repr=False)

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self.value:
            request.headers["Authorization"] = self.value
        return request


class Login:
    def __init__(self, repository: Repository, session: requests.Session, actions: str) -> None:
        self._repository, self._session, self._actions = repository, session, actions
        self._lock = threading.Lock()
        self.header = Header(None)

    def answer(self, challenge: str, refused: Header) -> None:
        with self._lock:
            if self.header is not refused:  # another thread has answered meanwhile
                return
            credentials = credentials_for(self._repository.host)
            if challenge.lower().startswith("bearer"):
                terms = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
                self.header = Header(f"Bearer {self._token(terms, credentials)}")
            else:
                self.header = Header(credentials.basic)

    def denied(self) -> DeniedError:
        return DeniedError(
            f"{self._repository} denies {self._actions.replace(',', ' and ')} access",
            f"Run `docker login {self._repository.host}`, or check that user's rights.",
        )

    def _token(self, terms: dict[str, str], credentials: Credentials) -> str:
        realm, name = terms.get("realm", ""), f"the token service of {self._repository.host}"
        if not realm.startswith(("https://", f"{self._repository.scheme}://")):
            raise HostError(f"{name} is not on HTTPS, so it is sent no password")
        wish = {
            "service": terms.get("service", ""),
            "scope": f"repository:{self._repository.path}:{self._actions}",
        }
        if token := credentials.refresh_token:
            grant = {"grant_type": "refresh_token", "refresh_token": token, "client_id": "gpubake"}
            options = {"data": wish | grant, "auth": Header(None), "allow_redirects": False}
            response = http.send(self._session, name, "POST", realm, **options)
        else:
            auth = Header(credentials.basic)
            response = http.send(self._session, name, "GET", realm, params=wish, auth=auth)
        with http.reaching(name), response:
            granted = response.json() if response.status_code == 200 else {}
        if not (access := granted.get("token") or granted.get("access_token")):
            raise self.denied()
        return str(access)


def credentials_for(host: str) -> Credentials:
    if ecr := _ECR.fullmatch(host):
        from pipeline.remote.aws import calling, ecr_client

        with calling(host):
            (data, *_) = ecr_client(ecr[2]).get_authorization_token()["authorizationData"]
        user, _, password = base64.b64decode(data["authorizationToken"]).decode().partition(":")
        return Credentials(user, password)
    try:
        entry = docker.auth.load_config().resolve_authconfig(host) or {}
    except (DockerException, ValueError) as error:
        # Its text may quote what a helper printed.
        raise HostError(
            f"cannot get the credentials for {host} from the Docker configuration "
            f"({type(error).__name__})",
            "Check config.json, and that its credential helper is installed and works.",
        ) from None
    values = {key.lower(): value or "" for key, value in entry.items()}
    return Credentials(*(values.get(key, "") for key in ("username", "password", "identitytoken")))


def create_if_ecr(repository: Repository) -> None:
    """Other registries make a repository at the first push."""
    if ecr := _ECR.fullmatch(repository.host):
        from pipeline.remote.aws import AwsError, calling, ecr_client

        client, account, name = ecr_client(ecr[2]), ecr[1], repository.path
        try:
            with calling(str(repository)):
                try:
                    client.describe_repositories(registryId=account, repositoryNames=[name])
                except client.exceptions.RepositoryNotFoundException:
                    client.create_repository(registryId=account, repositoryName=name)
        except AwsError as error:
            if error.code != "RepositoryAlreadyExistsException":
                raise
