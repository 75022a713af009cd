"""Hands objects to a shoot's resource manager, which applies them and reports on them."""

import base64
from collections.abc import Mapping

from pipeline.extension.contract import NotYetError
from pipeline.extension.gpus.operator_bundle import NO_CLEANUP
from pipeline.extension.gpus.problem import Reason, ShootProblem
from pipeline.extension.runtime.client import MANAGED_RESOURCE, SECRET, Address, SeedClient
from pipeline.extension.shoot import entry_with, field_of
from pipeline.pools.exporters.files import kubernetes_object

# The resource manager stops at the first object that it cannot apply. So other vendors' objects,
# whose CRDs a shoot may lack, are kept apart.
OPERATOR = "gpubake-gpu-operator"
OTHER_VENDORS = "gpubake-other-vendors"


class ManagedResource:
    """A ManagedResource, and the Secret of the same name that holds its objects."""

    def __init__(self, client: SeedClient, namespace: str, name: str) -> None:
        self._client = client
        self._namespace = namespace
        self._name = name
        self._address = Address(MANAGED_RESOURCE, namespace, name)

    def require_writable(self) -> None:
        """Raises `NotYetError` while an earlier one of this name is being deleted."""
        if field_of(self._client.get(self._address), "metadata", "deletionTimestamp"):
            raise NotYetError(f"Waiting for the earlier {self._name} to be deleted")

    def apply(self, files: Mapping[str, bytes]) -> None:
        """Replace the objects. They are in one Secret, so the shoot never gets a part of them."""
        data = {name: base64.b64encode(content).decode() for name, content in files.items()}
        place = {"name": self._name, "namespace": self._namespace}
        self._client.apply(SECRET, kubernetes_object("v1", "Secret", **place, labels={}, data=data))
        spec = {
            "secretRefs": [{"name": self._name}],
            "keepObjects": False,
            "injectLabels": NO_CLEANUP,
        }
        head = ("resources.gardener.cloud/v1alpha1", "ManagedResource")
        content = kubernetes_object(*head, **place, labels={}, spec=spec)
        self._client.apply(MANAGED_RESOURCE, content)

    def empty(self) -> None:
        """Take all objects away, but stay."""
        present = self._client.get(self._address)
        if present and "deletionTimestamp" not in present["metadata"]:
            self.apply({})

    def delete(self, *, keeps_objects: bool = False) -> bool:
        """Ask for the deletion, and return whether it is done."""
        present = self._client.get(self._address)
        if present:
            if keeps_objects and not present["spec"].get("keepObjects"):
                self._client.merge(self._address, {"spec": {"keepObjects": True}})
            self._client.delete(self._address)
            present = self._client.get(self._address)
        # The resource manager deletes by its own list, and needs no Secret for that.
        self._client.delete(Address(SECRET, self._namespace, self._name))
        return not present

    def problems(self) -> list[ShootProblem]:
        """Return what the resource manager reports. Silence is not taken for health."""
        content = self._client.get(self._address)
        if not content:
            text = f"The ManagedResource {self._name} is gone. Reconcile the Shoot."
            return [ShootProblem(Reason.NOT_APPLIED, text)]
        status = content.get("status", {})
        is_current = status.get("observedGeneration") == field_of(content, "metadata", "generation")
        reasons = {"ResourcesApplied": Reason.NOT_APPLIED, "ResourcesHealthy": Reason.UNHEALTHY}
        for name, reason in reasons.items():
            condition = entry_with(status.get("conditions"), "type", name)
            if condition.get("status") == "False":
                return [ShootProblem(reason, f"{self._name}: {condition.get('message')}")]
            if condition.get("status") != "True" or not is_current:
                text = f"The shoot's resource manager has not reported on {self._name} yet."
                return [ShootProblem(Reason.PROGRESSING, text)]
        return []
