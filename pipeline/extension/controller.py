"""Watches the seed for objects that need work, and has worker threads do it."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from http import HTTPStatus

from pipeline.extension import contract
from pipeline.extension.contract import Actuator, OperationRun, Result
from pipeline.extension.runtime import metrics
from pipeline.extension.runtime.client import Address, Kind, Object, SeedClient, SeedError
from pipeline.extension.runtime.queue import WorkQueue
from pipeline.extension.shoot import field_of

_FIRST_RETRY_SECONDS = 1
_LONGEST_RETRY_SECONDS = 120
# Well below the three minutes for which gardenlet waits.
_LONGEST_WAIT_SECONDS = 30
# A review notices what no watch reports: a new CloudProfile, a date that nears, a finished roll.
_REVIEW_SECONDS = 30 * 60
_UNHEALTHY_REVIEW_SECONDS = 2 * 60
_WATCH_RETRY_SECONDS = 2

_log = logging.getLogger(__name__)


class Controller:
    """Serves the objects of all its actuators from one queue. It keeps no object in memory."""

    def __init__(self, client: SeedClient, actuators: Sequence[Actuator]) -> None:
        self.queue = WorkQueue[Address]()
        self._client = client
        self._actuators = {actuator.kind: actuator for actuator in actuators}
        self._lock = threading.Lock()
        # For each object that is served, what its metadata last asked for.
        self._requests: dict[Address, tuple[object, ...]] = {}
        self._attempts: dict[Address, int] = {}
        # Why each watch is down. One that runs has no entry.
        self.watch_faults: dict[str, str] = {}
        metrics.BACKLOG.set_function(self.queue.backlog)

    def watch(self, actuator: Actuator) -> None:
        """Queue the actuator's objects whenever Gardener asks for something. Never returns."""

        def notice(event: str, content: Object) -> None:
            address = Address.of(actuator.kind, content)
            if event == "DELETED" or not contract.is_served(actuator, content):
                self._wake_if_served(address)
            elif self._is_new_request(address, content) or event == "LISTED":
                self.queue.add(address, is_urgent=bool(contract.operation_due(content)))

        self._follow(actuator.kind, {}, notice)

    def watch_owned(self, kind: Kind, labels: Mapping[str, str], owner_kind: Kind) -> None:
        """Queue the owners in a namespace when one of these objects changes. Never returns."""

        def notice(event: str, content: Object) -> None:
            for address in self._served(owner_kind):
                if address.namespace == content["metadata"]["namespace"]:
                    self.queue.add(address, after=0 if event == "DELETED" else 1)

        self._follow(kind, labels, notice)

    def review_all(self, kind: Kind) -> None:
        for address in self._served(kind):
            self.queue.add(address)

    def work(self) -> None:
        """Serve one object after another, until the queue is closed."""
        while address := self.queue.take():
            try:
                with metrics.SECONDS.labels(address.kind.__name__).time():
                    self.serve(address)
            except SeedError as error:
                _log.warning("%s: %s", address, error)
                self._try_again(address, "failed")
            except Exception:
                _log.exception("%s: unexpected error", address)
                self._try_again(address, "failed")
            finally:
                self.queue.done(address)

    def serve(self, address: Address) -> None:
        """Take one turn at an object, and queue its next one."""
        actuator = self._actuators[address.kind]
        content = self._client.get(address)
        if not content or not contract.is_served(actuator, content):
            self._forget(address)
            return
        operation = contract.operation_due(content)
        if not operation and not actuator.has_reviews:
            return
        shoot = contract.read_shoot(self._client, content["metadata"]["namespace"])
        result: Result = "ignored"
        if operation and not (shoot and shoot.has_failed):
            run = OperationRun(self._client, actuator, content, operation)
            result = run.run(shoot)
            content = run.content
        # Also after a failure, so that a mistake in the settings hides no withdrawal.
        is_in_service = "deletionTimestamp" not in content["metadata"] and operation != "Migrate"
        if actuator.has_reviews and shoot and is_in_service and not contract.is_at_rest(content):
            if changes := actuator.review(content, shoot):
                content = self._client.set_status(address, content, changes)
            is_healthy = all(
                condition["status"] == "True"
                for condition in field_of(content, "status", "conditions") or ()
            )
            self.queue.add(
                address, after=_REVIEW_SECONDS if is_healthy else _UNHEALTHY_REVIEW_SECONDS
            )
        else:
            actuator.forget(address)
        if operation and result != "succeeded":
            self._try_again(address, result)
        else:
            self._attempts.pop(address, None)

    def _try_again(self, address: Address, result: Result) -> None:
        attempts = self._attempts[address] = self._attempts.get(address, 0) + 1
        pause = _FIRST_RETRY_SECONDS * 2 ** min(attempts - 1, 10)
        if result == "waiting":
            pause = min(pause, _LONGEST_WAIT_SECONDS)
        elif result != "failed":
            # Only a new request is likely to mend these, and that is served at once.
            pause = _LONGEST_RETRY_SECONDS
        self.queue.add(address, after=min(pause, _LONGEST_RETRY_SECONDS))

    def _is_new_request(self, address: Address, content: Object) -> bool:
        """Whether an event brings a request. Most are echoes of the controller's own writes."""
        asked = contract.annotation_of(content)
        stamp = contract.annotation_of(content, contract.TIMESTAMP)
        metadata = content["metadata"]
        request = (metadata["uid"], metadata.get("deletionTimestamp"), stamp)
        with self._lock:
            before = self._requests.get(address)
            self._requests[address] = (request, asked)
        if before is None or before[0] != request:
            return True
        return asked is not None and asked != before[1]

    def _served(self, kind: Kind) -> list[Address]:
        with self._lock:
            return [address for address in self._requests if address.kind is kind]

    def _wake_if_served(self, address: Address) -> None:
        """Let a worker find that an object is gone, or is no longer ours."""
        with self._lock:
            was_served = self._requests.pop(address, None)
        if was_served:
            self.queue.add(address)

    def _forget(self, address: Address) -> None:
        self._attempts.pop(address, None)
        self._actuators[address.kind].forget(address)

    def _follow(
        self, kind: Kind, labels: Mapping[str, str], notice: Callable[[str, Object], None]
    ) -> None:
        name = kind.__name__
        while True:
            try:
                self.watch_faults.pop(name, None)
                for event, content in self._client.follow(kind, labels):
                    notice(event, content)
            except SeedError as error:
                # The server has forgotten where the watch was, as it does from time to time.
                if error.status != HTTPStatus.GONE:
                    _log.warning("%s", error)
                    self.watch_faults[name] = error.message
            time.sleep(_WATCH_RETRY_SECONDS)
