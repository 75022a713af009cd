"""Leader election among the extension's processes, and the heartbeat that gardenlet reads."""

import time
from datetime import UTC, datetime

from pipeline.extension.runtime.client import LEASE, Address, Object, SeedClient, SeedError

LEADER_LEASE = "gpubake-extension-leader"
# Without it, gardenlet takes the extension's conditions for outdated.
HEARTBEAT_LEASE = "gardener-extension-heartbeat"
HEARTBEAT_SECONDS = 30

# The next three are the defaults of Kubernetes' own controllers. A leader stops work well before
# another may begin.
RETRY_SECONDS = 2
_RENEW_SECONDS = 10
_LEASE_SECONDS = 15


class Election:
    """One process's part in the election. It trusts no clock but its own."""

    def __init__(self, client: SeedClient, namespace: str, identity: str) -> None:
        self._client = client
        self._address = Address(LEASE, namespace, LEADER_LEASE)
        self._identity = identity
        self._seen_version: str | None = None
        self._seen_at = 0.0
        self._renewed_at: float | None = None

    @property
    def has_lost(self) -> bool:
        """Whether this process was the leader, and can no longer be sure of that."""
        if self._renewed_at is None:
            return False
        return time.monotonic() - self._renewed_at > _RENEW_SECONDS

    def try_to_lead(self) -> bool:
        """Take the lease or renew it, unless another process holds it."""
        began = time.monotonic()
        lease = self._client.get(self._address)
        spec = _lease_spec(self._identity, _LEASE_SECONDS)
        try:
            if lease is None:
                self._client.create(LEASE, _lease(self._address, spec))
            elif self._is_free(lease):
                self._change(lease, spec)
            else:
                return False
        except SeedError as error:
            if error.is_conflict:
                return False
            raise
        self._renewed_at = began
        return True

    def resign(self) -> None:
        """Let another process take over at once."""
        lease = self._client.get(self._address)
        if lease and lease["spec"].get("holderIdentity") == self._identity:
            self._change(lease, {"holderIdentity": None})

    def _is_free(self, lease: Object) -> bool:
        if lease["metadata"]["resourceVersion"] != self._seen_version:
            self._seen_version = lease["metadata"]["resourceVersion"]
            self._seen_at = time.monotonic()
        if lease["spec"].get("holderIdentity") in (None, "", self._identity):
            return True
        return time.monotonic() - self._seen_at > _LEASE_SECONDS

    def _change(self, lease: Object, spec: Object) -> None:
        """Change the lease only if nobody else has since it was read."""
        unchanged = {"resourceVersion": lease["metadata"]["resourceVersion"]}
        self._client.merge(self._address, {"metadata": unchanged, "spec": spec})


def send_heartbeat(client: SeedClient, namespace: str) -> None:
    address = Address(LEASE, namespace, HEARTBEAT_LEASE)
    client.apply(LEASE, _lease(address, _lease_spec("gpubake", HEARTBEAT_SECONDS)))


def _lease_spec(holder: str, seconds: int) -> Object:
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
    return {"holderIdentity": holder, "leaseDurationSeconds": seconds, "renewTime": now}


def _lease(address: Address, spec: Object) -> Object:
    metadata = {"name": address.name, "namespace": address.namespace}
    head = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
    return {**head, "metadata": metadata, "spec": spec}
