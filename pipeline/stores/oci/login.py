"""Credentials for a registry, and the answers to its challenges."""

import base64
import re
import threading
from dataclasses import dataclass, field

import docker.auth
import requests
from docker.errors import DockerException

from pipeline.errors import HostError
from pipeline.formats.nested import nested_value
from pipeline.formats.oci_repository import OciRepository
from pipeline.stores import http
from pipeline.stores.base import DeniedError

_ECR_HOST = re.compile(
    r"(?P<account>\d{12})\.dkr[.-]ecr(?:-fips)?\.(?P<region>[a-z0-9-]+)"
    r"\.(?:amazonaws\.com(?:\.cn)?|on\.aws)"
)
_PARAMETER = re.compile(r'(\w+)\s*=\s*(?:"([^"]*)"|([^\s,]*))')


@dataclass(frozen=True)
class Credentials:
    """A login at a registry. With no fields set, it is anonymous."""

    user: str = ""
    password: str = field(default="", repr=False)
    refresh_token: str = field(default="", repr=False)

    @property
    def basic(self) -> str | None:
        """The Authorization header for Basic authentication, or None without a user."""
        pair = base64.b64encode(f"{self.user}:{self.password}".encode()).decode()
        return f"Basic {pair}" if self.user else None


@dataclass(frozen=True)
class AuthHeader:
    """An Authorization header, or the lack of one, to pass to requests as `auth`.

    Without an `auth`, requests would put an entry of ~/.netrc in its place.
    """

    value: str | None = field(repr=False)

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self.value:
            request.headers["Authorization"] = self.value
        return request


@dataclass(frozen=True)
class Challenge:
    """A WWW-Authenticate header. It may offer several schemes, of which a token is the best."""

    wants_token: bool
    parameters: dict[str, str]

    @classmethod
    def parse(cls, header: str) -> "Challenge":
        bearer = re.search(r"(?:^|,)\s*bearer\s+(.*)", header, re.I)
        parameters: dict[str, str] = {}
        for name, quoted, bare in _PARAMETER.findall(bearer[1] if bearer else ""):
            # A name that comes again belongs to the next scheme.
            parameters.setdefault(name.lower(), quoted or bare)
        return cls(wants_token=bool(bearer), parameters=parameters)

    def actions_on(self, path: str) -> list[str]:
        """Return the actions, such as pull and push, that it asks for on this repository."""
        prefix = f"repository:{path}:"
        actions = []
        for scope in self.parameters.get("scope", "").split():
            if scope.startswith(prefix):
                actions += scope.removeprefix(prefix).split(",")
        return actions


class Login:
    """Keeps the Authorization header for one repository. `actions` is such as `pull,push`."""

    def __init__(self, repository: OciRepository, session: requests.Session, actions: str) -> None:
        self._repository = repository
        self._session = session
        self._actions = actions
        self._lock = threading.Lock()
        self._is_anonymous = False
        self.header = AuthHeader(None)

    def answer(self, challenge: Challenge, refused: AuthHeader) -> None:
        """Get a new header, since the registry has answered the `refused` one with a challenge."""
        with self._lock:
            if self.header is not refused:  # another thread has answered meanwhile
                return
            credentials = credentials_for(self._repository.host)
            self._is_anonymous = credentials == Credentials()
            if challenge.wants_token:
                self.header = AuthHeader(f"Bearer {self._fetch_token(challenge, credentials)}")
            else:
                self.header = AuthHeader(credentials.basic)

    def denied_error(self, refusal: str) -> DeniedError:
        """Return the error to raise when the registry refuses access."""
        command = f"`docker login {self._repository.host}`"
        if self._is_anonymous:
            hint = f"No login for it was found. Run {command}."
        else:
            hint = f"Check that user's rights and the registry's rules, or run {command} again."
        actions = self._actions.replace(",", " and ")
        return DeniedError(f"{self._repository} denies {actions} access: {refusal}", hint)

    def _scope(self, challenge: Challenge) -> str:
        """Return the scope to ask a token for.

        It has `delete` only if the challenge does: registries differ on what a deletion needs, and
        Quay refuses a scope with `delete`.
        """
        own = [action for action in self._actions.split(",") if action != "delete"]
        actions = dict.fromkeys([*own, *challenge.actions_on(self._repository.path)])
        return f"repository:{self._repository.path}:{','.join(actions)}"

    def _fetch_token(self, challenge: Challenge, credentials: Credentials) -> str:
        realm = challenge.parameters.get("realm", "")
        name = f"the token service of {self._repository.host}"
        if not realm.startswith(("https://", f"{self._repository.scheme}://")):
            raise HostError(f"{name} is not on HTTPS, so it is sent no password")
        request = {
            "service": challenge.parameters.get("service", ""),
            "scope": self._scope(challenge),
        }
        if token := credentials.refresh_token:
            grant = {"grant_type": "refresh_token", "refresh_token": token, "client_id": "gpubake"}
            options = {"data": request | grant, "auth": AuthHeader(None), "allow_redirects": False}
            response = http.send(self._session, name, "POST", realm, **options)
        else:
            auth = AuthHeader(credentials.basic)
            response = http.send(self._session, name, "GET", realm, params=request, auth=auth)
        with http.translate_http_errors(name), response:
            if response.status_code != 200:
                raise self.denied_error(f"its token service answers {http.refusal_in(response)}")
            answer = http.json_in(response)
        access = nested_value(answer, "token") or nested_value(answer, "access_token")
        if not (access and isinstance(access, str)):
            raise HostError(
                f"{name} answers with no token",
                "Check the address, and that no proxy's login page is in the way.",
            )
        return access


def credentials_for(host: str) -> Credentials:
    """Return the login for a registry: from AWS for ECR, else from Docker's configuration.

    A login holds with and without `:443`. The spelling that is asked for comes first.
    """
    plain = host.removesuffix(":443")
    if match := _ECR_HOST.fullmatch(plain):
        return _ecr_credentials(plain, match["region"])
    with_port = plain if ":" in plain else f"{plain}:443"
    for spelling in dict.fromkeys((host, plain, with_port)):
        if (credentials := _docker_credentials(spelling)) != Credentials():
            return credentials
    return Credentials()


def is_ecr(host: str) -> bool:
    return bool(_ECR_HOST.fullmatch(host.removesuffix(":443")))


def _ecr_credentials(host: str, region: str) -> Credentials:
    # Imported here: boto3 takes half a second to load.
    from pipeline.clouds.aws import ecr

    user, password = ecr.fetch_login(host, region)
    return Credentials(user, password)


def _docker_credentials(host: str) -> Credentials:
    try:
        entry = docker.auth.load_config().resolve_authconfig(host) or {}
        values = {key.lower(): value or "" for key, value in entry.items()}
    except (DockerException, AttributeError, LookupError, TypeError, ValueError) as error:
        # The library does not check the file's structure. Its error is not shown, since that may
        # quote what a credential helper printed.
        raise HostError(
            f"cannot get the credentials for {host} from the Docker configuration "
            f"({type(error).__name__})",
            "Check config.json, and that its credential helper is installed and works.",
        ) from None
    return Credentials(
        user=values.get("username", ""),
        password=values.get("password", ""),
        refresh_token=values.get("identitytoken", ""),
    )


def create_if_ecr(repository: OciRepository) -> None:
    """Create the repository if it is ECR's. Other registries make one at the first push."""
    if match := _ECR_HOST.fullmatch(repository.plain_host):
        # Imported here: boto3 takes half a second to load.
        from pipeline.clouds.aws import ecr

        ecr.create_repository(repository, match["account"], match["region"])
