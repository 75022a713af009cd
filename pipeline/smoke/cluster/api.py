"""A small client for the test cluster's API server."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import requests

from pipeline.errors import HostError

# A Kubernetes object, as its JSON.
Object = dict[str, Any]

_TIMEOUT_SECONDS = 120


class ApiError(HostError):
    """The API server refused a request, or did not answer. Then `status` is 0."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class ApiClient:
    """Objects are named by their paths, such as /api/v1/nodes/NAME."""

    def __init__(self, url: str, authority: Path, identity: Path) -> None:
        """`identity` is a file with the client's certificate and its key."""
        self.url = url
        self._session = requests.Session()
        # A proxy of the user's must not get requests for loopback.
        self._session.trust_env = False
        self._session.verify = str(authority)
        self._session.cert = str(identity)

    def close(self) -> None:
        self._session.close()

    def get(self, path: str) -> Object | None:
        """Return the object, or None if there is none."""
        response = self.request("GET", path, allow=404)
        return response.json() if response.ok else None

    def list(self, path: str, **parameters: str) -> list[Object]:
        items: list[Object] = self.request("GET", path, params=parameters).json()["items"]
        return items

    def apply(self, content: Mapping[str, Any]) -> Object:
        """Create an object or bring it up to date, as `kubectl apply --server-side` does."""
        answer: Object = self.request(
            "PATCH",
            self.path_of(content),
            params={"fieldManager": "gpubake", "force": "true", "fieldValidation": "Strict"},
            headers={"Content-Type": "application/apply-patch+yaml"},
            data=json.dumps(content),
        ).json()
        return answer

    def patch(self, path: str, changes: Mapping[str, Any]) -> Object:
        """Apply a JSON merge patch: a list is replaced whole, and None removes a key."""
        headers = {"Content-Type": "application/merge-patch+json"}
        answer: Object = self.request("PATCH", path, headers=headers, json=changes).json()
        return answer

    def delete(self, path: str) -> None:
        """Ask for an object's deletion. It is no error if there is none."""
        self.request("DELETE", path, allow=404)

    def path_of(self, content: Mapping[str, Any]) -> str:
        """Return an object's path. One that needs a namespace and names none is in `default`."""
        version, kind, metadata = content["apiVersion"], content["kind"], content["metadata"]
        group = "/api/v1" if version == "v1" else f"/apis/{version}"
        for resource in self.request("GET", group).json()["resources"]:
            if resource["kind"] == kind and "/" not in resource["name"]:
                if resource["namespaced"]:
                    group += f"/namespaces/{metadata.get('namespace', 'default')}"
                return f"{group}/{resource['name']}/{metadata['name']}"
        raise ApiError(f"the test cluster knows no {kind} in {version}", 404)

    def request(self, method: str, path: str, *, allow: int = 0, **more: Any) -> requests.Response:
        """Send a request. Raises unless it succeeds or has the status `allow`."""
        try:
            response = self._session.request(
                method, self.url + path, timeout=_TIMEOUT_SECONDS, **more
            )
        except requests.RequestException as error:
            raise ApiError(f"the test cluster's API server does not answer: {error}") from None
        if response.ok or response.status_code == allow:
            return response
        try:
            reason = response.json()["message"]
        except (ValueError, KeyError):
            reason = response.text[:300]
        raise ApiError(f"the test cluster refused {method} {path}: {reason}", response.status_code)


def cluster_role_binding(name: str, role: str, group: str) -> Object:
    """Return an object that gives a ClusterRole to a group of users."""
    return {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": name},
        "roleRef": {"kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "Group", "name": group}],
    }
