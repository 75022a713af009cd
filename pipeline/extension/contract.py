"""Gardener's rules for an extension's controller: when to act on an object, and what to report.

They are in docs/extensions/reconcile-trigger.md and migration.md of Gardener's repository. All
that an operation needs is in the object itself, so a process may be killed between any two
requests.
"""

import logging
from collections.abc import Collection, Mapping
from typing import Literal, Protocol

from pipeline.errors import GpubakeError, InputError
from pipeline.extension.runtime import metrics
from pipeline.extension.runtime.client import (
    CLUSTER,
    Address,
    Kind,
    Object,
    SeedClient,
    SeedError,
    time_text,
)
from pipeline.extension.shoot import Shoot, field_of

OPERATION = "gardener.cloud/operation"
TIMESTAMP = "gardener.cloud/timestamp"
FINALIZER = "extensions.gardener.cloud/gpubake"
# Tells Gardener that it is for the Shoot's owner to mend, and not for the landscape's operator.
CONFIGURATION_PROBLEM = "ERR_CONFIGURATION_PROBLEM"
MAX_MESSAGE_LENGTH = 4000

Operation = Literal["Create", "Reconcile", "Restore", "Migrate", "Delete"]
# What became of an operation. `waiting` is for someone else, and `refused` for better settings.
Result = Literal["succeeded", "waiting", "refused", "failed", "ignored"]

_log = logging.getLogger(__name__)


class NotYetError(Exception):
    """An operation can go on only when another controller has done its part."""


class Actuator(Protocol):
    """The part of a controller that is particular to its kind of object."""

    @property
    def kind(self) -> Kind: ...

    @property
    def types(self) -> Collection[str]:
        """The values of `spec.type` that it serves."""

    @property
    def has_reviews(self) -> bool:
        """Whether it looks at its objects between two operations."""

    def reconcile(self, content: Object, shoot: Shoot) -> Mapping[str, object]:
        """Bring about what the object asks for. Return the fields for its status."""

    def remove(self, content: Object, *, keeps_objects: bool) -> bool:
        """Remove what `reconcile` made in the seed, and return whether it is gone.

        With `keeps_objects`, what it made in the shoot stays.
        """

    def review(self, content: Object, shoot: Shoot) -> Mapping[str, object]:
        """Look at an object between two operations. Return the status fields that have changed."""

    def forget(self, address: Address) -> None:
        """Drop what is in memory about an object that is no longer reviewed."""


def is_served(actuator: Actuator, content: Object) -> bool:
    """Whether the object has one of the actuator's types, and is a Shoot's and not a seed's."""
    spec = content["spec"]
    return spec["type"] in actuator.types and spec.get("class", "shoot") == "shoot"


def annotation_of(content: Object, key: str = OPERATION) -> str | None:
    value: str | None = field_of(content, "metadata", "annotations", key)
    return value


def is_at_rest(content: Object) -> bool:
    """Whether the object has moved to another seed, or waits for its state from one."""
    last = field_of(content, "status", "lastOperation") or {}
    has_moved = (last.get("type"), last.get("state")) == ("Migrate", "Succeeded")
    return has_moved or annotation_of(content) == "wait-for-state"


def operation_due(content: Object) -> Operation | None:
    """Return the operation that Gardener has asked for, and that has not succeeded yet."""
    asked = annotation_of(content)
    last = field_of(content, "status", "lastOperation")
    is_deleted = "deletionTimestamp" in content["metadata"]
    if asked == "migrate":
        return "Migrate"
    if asked == "restore" and not is_deleted:
        return "Restore"
    if is_at_rest(content):
        return None
    if is_deleted:
        return "Delete" if FINALIZER in content["metadata"].get("finalizers", ()) else None
    if not last:
        return "Create"
    if last["state"] != "Succeeded" and last["type"] in ("Create", "Migrate", "Restore"):
        unfinished: Operation = last["type"]
        return unfinished
    if asked == "reconcile" or last["state"] != "Succeeded":
        return "Reconcile"
    return None


def read_shoot(client: SeedClient, namespace: str) -> Shoot | None:
    cluster = client.get(Address(CLUSTER, None, namespace))
    return Shoot(cluster) if cluster else None


class OperationRun:
    """One attempt at an operation. `content` is the object as the API server last gave it."""

    def __init__(
        self, client: SeedClient, actuator: Actuator, content: Object, operation: Operation
    ) -> None:
        self.content = content
        self._client = client
        self._actuator = actuator
        self._operation = operation
        self._address = Address.of(actuator.kind, content)
        self._generation = content["metadata"]["generation"]

    def run(self, shoot: Shoot | None) -> Result:
        """Do the operation and report on it. Raises `SeedError` if that cannot be reported."""
        result = self._attempt(shoot)
        metrics.OPERATIONS.labels(self._actuator.kind.__name__, self._operation, result).inc()
        return result

    def _attempt(self, shoot: Shoot | None) -> Result:
        try:
            if self._operation == "Delete":
                self._delete(is_forced=not shoot or shoot.is_force_deleted)
            elif self._operation == "Migrate":
                self._migrate()
            else:
                self._reconcile(shoot)
        except NotYetError as reason:
            self._report("Processing", str(reason))
            return "waiting"
        except InputError as error:
            self._report_error(" ".join(str(error).split()), [CONFIGURATION_PROBLEM])
            return "refused"
        except GpubakeError as error:
            if isinstance(error, SeedError) and error.is_conflict:
                return "waiting"
            self._report_error(" ".join(str(error).split()))
            return "failed"
        except Exception as error:
            # A Shoot of a shape that we did not foresee must fail alone, and must say so.
            _log.exception("%s: unexpected error", self._address)
            self._report_error(f"unexpected {error!r:.300}; the extension's log has more")
            return "failed"
        _log.info("%s: %s succeeded", self._address, self._operation)
        return "succeeded"

    def _reconcile(self, shoot: Shoot | None) -> None:
        # Before the annotation goes, so that one of the two always shows that work is due.
        self._report("Processing", "Reconciling")
        finalizers = self.content["metadata"].get("finalizers", [])
        changes: Object = (
            {} if FINALIZER in finalizers else {"finalizers": [*finalizers, FINALIZER]}
        )
        # Before the work, so that a request which comes meanwhile is not lost.
        if annotation_of(self.content) == "reconcile":
            changes["annotations"] = {OPERATION: None}
        if changes:
            self._change_metadata(changes)
        self._generation = self.content["metadata"]["generation"]
        if not shoot:
            raise SeedError(f"the seed has no Cluster {self._address.namespace}")
        fields = self._actuator.reconcile(self.content, shoot)
        self._report("Succeeded", "Reconciled", fields)
        if self._operation == "Restore" and annotation_of(self.content) == "restore":
            self._change_metadata({"annotations": {OPERATION: None}})

    def _delete(self, *, is_forced: bool) -> None:
        is_gone = self._actuator.remove(self.content, keeps_objects=is_forced)
        if not is_gone and not is_forced:
            raise NotYetError("Waiting for the shoot's resource manager to delete the objects")
        self._report("Succeeded", "Deleted")
        others = [name for name in self.content["metadata"]["finalizers"] if name != FINALIZER]
        self._change_metadata({"finalizers": others})

    def _migrate(self) -> None:
        if not self._actuator.remove(self.content, keeps_objects=True):
            raise NotYetError("Waiting for the shoot's resource manager to let go of the objects")
        self._report("Succeeded", "Ready to move to another seed")
        self._change_metadata({"finalizers": None, "annotations": {OPERATION: None}})

    def _change_metadata(self, changes: Object) -> None:
        """Change the metadata only if nobody else has changed the object since it was read."""
        unchanged = {"resourceVersion": self.content["metadata"]["resourceVersion"]}
        self.content = self._client.merge(self._address, {"metadata": changes | unchanged})

    def _report_error(self, description: str, codes: list[str] | None = None) -> None:
        description = description[:MAX_MESSAGE_LENGTH]
        _log.warning("%s: %s failed: %s", self._address, self._operation, description)
        error: Object = {"description": description, "lastUpdateTime": time_text()}
        if codes:
            error["codes"] = codes
        self._report("Error", description, {"lastError": error})

    def _report(
        self, state: str, description: str, more: Mapping[str, object] | None = None
    ) -> None:
        operation = {
            "type": self._operation,
            "state": state,
            "description": description,
            "progress": 100 if state == "Succeeded" else 1,
            "lastUpdateTime": time_text(),
        }
        fields: dict[str, object] = {"lastOperation": operation}
        if state != "Processing":
            fields |= {"observedGeneration": self._generation, "lastError": None}
        fields.update(more or {})
        self.content = self._client.set_status(self._address, self.content, fields)
