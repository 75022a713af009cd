"""Talks to the API server of the user's cluster. Objects go in and come out as their JSON."""

import os
from http import HTTPStatus
from typing import Any

import httpx2
import yaml
from lightkube import ConfigError, KubeConfig
from lightkube.config import client_adapter

from pipeline.errors import HostError, InputError
from pipeline.host.retries import TransientError, retry

Object = dict[str, Any]

_TIMEOUT_SECONDS = 60
_LOGIN_HINT = (
    "Check that `kubectl` works with this kubeconfig. If its login plug-in gives a certificate, "
    "use a kubeconfig with a token: see docs/how-to/test/on-a-node.md."
)
# lightkube refuses the first of these by its name, although a plug-in answers both alike.
_PLUGIN_API = "client.authentication.k8s.io/v1"
_BETA_PLUGIN_API = "client.authentication.k8s.io/v1beta1"


class UserCluster:
    """The current context of a kubeconfig. Each method raises `HostError`."""

    def __init__(self, kubeconfig: str) -> None:
        """Without a `kubeconfig`, use $KUBECONFIG, a pod's service account, or ~/.kube/config."""
        path = kubeconfig or os.environ.get("KUBECONFIG", "").strip(os.pathsep)
        if not kubeconfig and os.pathsep in path:
            raise InputError("$KUBECONFIG lists several files", "Name one with --kubeconfig.")
        try:
            config: Any = (KubeConfig.from_file(path) if path else KubeConfig.from_env()).get()
            if not config.user:
                raise ConfigError("its current context names no user")
            if config.user.exec and config.user.exec.apiVersion == _PLUGIN_API:
                config.user.exec.apiVersion = _BETA_PLUGIN_API
            limits = client_adapter.ConnectionParams(timeout=httpx2.Timeout(_TIMEOUT_SECONDS))
            self._http = client_adapter.Client(config, limits)
        except (ConfigError, OSError, yaml.YAMLError, LookupError, TypeError, ValueError) as error:
            raise _unusable(str(error)) from None
        except AttributeError:
            raise _unusable("it is empty, or is no YAML mapping") from None
        self.context: str = config.context_name

    def close(self) -> None:
        self._http.close()

    def list(self, path: str, **selectors: str) -> list[Object]:
        answer = retry(lambda: self._send("GET", path, params=selectors))
        return list(answer.json()["items"])

    def text(self, path: str, **parameters: str) -> str:
        return retry(lambda: self._send("GET", path, params=parameters)).text

    def create(self, path: str, content: Object, *, dry_run: bool = False) -> None:
        """Create an object. It is tried once, since a request with no answer may have worked."""
        parameters = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
        self._send("POST", path, params=parameters, json=content)

    def delete(self, path: str) -> None:
        """Delete an object, if there is one, and all that it owns."""
        owned_too = {"propagationPolicy": "Background"}
        retry(lambda: self._send("DELETE", path, allow=HTTPStatus.NOT_FOUND, params=owned_too))

    def _send(self, method: str, path: str, allow: int = 0, **more: Any) -> httpx2.Response:
        try:
            answer = self._http.request(method, path, **more)
        except httpx2.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise TransientError(f"the cluster {self.context} does not answer: {cause}") from None
        except (ConfigError, OSError, LookupError, ValueError) as error:
            raise HostError(f"the kubeconfig's login failed: {error}", _LOGIN_HINT) from None
        if answer.is_success or answer.status_code == allow:
            return answer
        try:
            reason = answer.json()["message"]
        except (ValueError, LookupError, TypeError):
            reason = answer.text[:300]
        message = f"the cluster {self.context} refused {method} {path}: {reason}"
        if answer.is_server_error or answer.status_code == HTTPStatus.TOO_MANY_REQUESTS:
            raise TransientError(message)
        if answer.status_code == HTTPStatus.UNAUTHORIZED:
            raise HostError(message, _LOGIN_HINT)
        raise HostError(message, "docs/how-to/test/on-a-node.md lists what the test needs.")


def _unusable(cause: str) -> InputError:
    # Only the first line: a YAML error goes on to quote the file, which holds secrets.
    return InputError(
        f"cannot use the kubeconfig: {cause.partition(chr(10))[0]}",
        "Name one with --kubeconfig, in which `kubectl` finds a current context.",
    )
