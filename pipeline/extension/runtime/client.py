"""Talks to the seed's API server. Objects go in and come out as their JSON."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

import httpx2
import yaml
from lightkube import ALL_NS, ApiError, Client, ConfigError, KubeConfig
from lightkube.generic_resource import create_global_resource, create_namespaced_resource
from lightkube.resources.coordination_v1 import Lease
from lightkube.resources.core_v1 import Secret
from lightkube.types import PatchType

from pipeline.errors import HostError, InputError

Object = dict[str, Any]
# One of lightkube's classes for a kind of object. Those of custom resources are made at run time.
Kind = Any

_GARDENER = "extensions.gardener.cloud"
CLUSTER: Kind = create_global_resource(_GARDENER, "v1alpha1", "Cluster", "clusters")
EXTENSION: Kind = create_namespaced_resource(_GARDENER, "v1alpha1", "Extension", "extensions")
OS_CONFIG: Kind = create_namespaced_resource(
    _GARDENER, "v1alpha1", "OperatingSystemConfig", "operatingsystemconfigs"
)
WORKER: Kind = create_namespaced_resource(_GARDENER, "v1alpha1", "Worker", "workers")
MANAGED_RESOURCE: Kind = create_namespaced_resource(
    "resources.gardener.cloud", "v1alpha1", "ManagedResource", "managedresources"
)
LEASE: Kind = Lease
SECRET: Kind = Secret

_TIMEOUT_SECONDS = 30
# The server ends a watch after this long. One that is silent for twice as long has lost it.
_WATCH_SECONDS = 45
# A seed has thousands of OperatingSystemConfigs, and each may have 100 KB.
_PAGE_SIZE = 50


class SeedError(HostError):
    """The API server refused a request, or did not answer. Then `status` is 0."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_conflict(self) -> bool:
        """Whether someone else has changed or made the object meanwhile."""
        return self.status == HTTPStatus.CONFLICT


@dataclass(frozen=True)
class Address:
    """Where an object is. One that has no namespace has None."""

    kind: Kind
    namespace: str | None
    name: str

    @classmethod
    def of(cls, kind: Kind, content: Object) -> "Address":
        return cls(kind, content["metadata"].get("namespace"), content["metadata"]["name"])

    def __str__(self) -> str:
        return f"{self.kind.__name__} {'/'.join(filter(None, (self.namespace, self.name)))}"


class SeedClient:
    """Each method raises `SeedError`. Several threads may share one client."""

    def __init__(self, kubeconfig: str) -> None:
        """Without a `kubeconfig`, use the pod's service account, and else kubectl's settings."""
        try:
            config = KubeConfig.from_file(kubeconfig) if kubeconfig else KubeConfig.from_env()
            timeout = httpx2.Timeout(_TIMEOUT_SECONDS)
            self._client: Any = Client(config, timeout=timeout, field_manager="gpubake")
        except (ConfigError, OSError, yaml.YAMLError, KeyError, TypeError) as error:
            raise InputError(
                f"cannot use the kubeconfig: {str(error).partition(chr(10))[0]}",
                "Name one with --kubeconfig, in which `kubectl` finds a current context.",
            ) from None
        # lightkube would wait for ever on a connection that has died, and has no setting for this.
        self._client._client._watch_timeout.read = 2 * _WATCH_SECONDS

    @property
    def namespace(self) -> str:
        """The pod's namespace, or that of the kubeconfig's context."""
        return str(self._client.namespace)

    def get(self, address: Address) -> Object | None:
        """Return the object, or None if there is none."""
        with _translated(f"read {address}", ignore=HTTPStatus.NOT_FOUND):
            found = self._client.get(address.kind, address.name, namespace=address.namespace)
            return dict(found.to_dict())
        return None

    def create(self, kind: Kind, content: Object) -> None:
        with _translated(f"create {Address.of(kind, content)}"):
            self._client.create(kind.from_dict(content))

    def apply(self, kind: Kind, content: Object) -> Object:
        """Create an object or bring it up to date, as `kubectl apply --server-side` does."""
        return self._patch(Address.of(kind, content), content, PatchType.APPLY)

    def merge(self, address: Address, changes: Object) -> Object:
        """Apply a JSON merge patch: a list is replaced whole, and None removes a key."""
        return self._patch(address, changes, PatchType.MERGE)

    def set_status(self, address: Address, old: Object, fields: Mapping[str, object]) -> Object:
        """Replace these fields in the status of the object that was `old`. None removes one."""
        patch: list[Object] = [
            # An object that has been made anew under the same name must not get this status.
            {"op": "test", "path": "/metadata/uid", "value": old["metadata"]["uid"]}
        ]
        if "status" not in old:
            patch.append({"op": "add", "path": "/status", "value": {}})
        for name, value in fields.items():
            patch.append({"op": "add", "path": f"/status/{name}", "value": value})
            if value is None:
                patch.append({"op": "remove", "path": f"/status/{name}"})
        return self._patch(address, patch, PatchType.JSON, of_status=True)

    def delete(self, address: Address) -> None:
        """Ask for an object's deletion. It is no error if there is none."""
        with _translated(f"delete {address}", ignore=HTTPStatus.NOT_FOUND):
            self._client.delete(address.kind, address.name, namespace=address.namespace)

    def follow(self, kind: Kind, labels: Mapping[str, str]) -> Iterator[tuple[str, Object]]:
        """Yield each object with the event LISTED, and then each change, until a request fails."""
        scope = {"namespace": ALL_NS, "labels": dict(labels) or None}
        with _translated(f"watch the {kind.__name__} objects"):
            listing = self._client.list(kind, chunk_size=_PAGE_SIZE, **scope)
            for found in listing:
                yield "LISTED", found.to_dict()
            since = listing.resourceVersion
            for event, found in self._client.watch(
                kind, resource_version=since, server_timeout=_WATCH_SECONDS, **scope
            ):
                yield event, found.to_dict()

    def _patch(
        self, address: Address, patch: object, patch_type: PatchType, *, of_status: bool = False
    ) -> Object:
        with _translated(f"change {address}"):
            changed = self._client.patch(
                address.kind.Status if of_status else address.kind,
                address.name,
                patch,
                namespace=address.namespace,
                patch_type=patch_type,
                force=patch_type == PatchType.APPLY,
            )
        return dict(changed.to_dict())


@contextmanager
def _translated(action: str, ignore: int | None = None) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status.code != ignore:
            message = f"cannot {action}: {error.status.message}"
            raise SeedError(message, error.status.code or 0) from None
    except httpx2.HTTPError as error:
        raise SeedError(f"cannot {action}: {error or type(error).__name__}") from None


def time_text(time: datetime | None = None) -> str:
    """Return a time, by default now, as Kubernetes writes it."""
    return f"{(time or datetime.now(UTC)).astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
