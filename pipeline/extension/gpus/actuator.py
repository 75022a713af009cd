"""Serves the Extension objects of gpubake's type."""

import threading
from collections.abc import Mapping
from datetime import UTC, datetime

from pipeline.errors import InputError
from pipeline.extension.gpus.condition import CONDITION, condition_for
from pipeline.extension.gpus.managed_resources import OPERATOR, OTHER_VENDORS, ManagedResource
from pipeline.extension.gpus.objects import shoot_objects
from pipeline.extension.gpus.operator_bundle import OperatorBundle, as_documents
from pipeline.extension.gpus.plan import Changes, Plan, make_plan, problems_of
from pipeline.extension.gpus.problem import Problem, Reason, in_sentences
from pipeline.extension.gpus.request import asked_state
from pipeline.extension.gpus.state import ShootState
from pipeline.extension.release import ReleaseKeeper, StoreView
from pipeline.extension.runtime import metrics
from pipeline.extension.runtime.client import (
    EXTENSION,
    WORKER,
    Address,
    Object,
    SeedClient,
    time_text,
)
from pipeline.extension.shoot import Shoot, entry_with, field_of
from pipeline.formats.extension.provider_config import API_VERSION
from pipeline.formats.extension.settings import ExtensionSettings
from pipeline.formats.naming import EXTENSION_TYPE


class GpuActuator:
    kind = EXTENSION
    types = (EXTENSION_TYPE,)
    has_reviews = True

    def __init__(
        self,
        client: SeedClient,
        keeper: ReleaseKeeper,
        landscape: ExtensionSettings,
        bundle: OperatorBundle,
    ) -> None:
        self._client = client
        self._keeper = keeper
        self._landscape = landscape
        self._bundle = bundle
        self._lock = threading.Lock()
        self._reasons: dict[Address, str] = {}

    def reconcile(self, content: Object, shoot: Shoot) -> Mapping[str, object]:
        namespace = content["metadata"]["namespace"]
        config = content["spec"].get("providerConfig")
        state = asked_state(ShootState.of(content), config, shoot, self._machines(namespace, shoot))
        if not (release := self._keeper.view.release):
            # An error would block the whole Shoot. A review goes on when there is a manifest.
            return {"state": state.model_copy(update={"operator": None}).to_json()}
        is_quiet_time = shoot.is_in_maintenance(datetime.now(UTC))
        changes: Changes = "if-better" if is_quiet_time else "if-needed"
        plan = make_plan(state, shoot, release, self._landscape, changes)
        return {"state": self._deploy(namespace, plan).to_json()}

    def remove(self, content: Object, *, keeps_objects: bool) -> bool:
        namespace = content["metadata"]["namespace"]
        are_gone = [
            ManagedResource(self._client, namespace, name).delete(keeps_objects=keeps_objects)
            for name in (OPERATOR, OTHER_VENDORS)
        ]
        return all(are_gone)

    def review(self, content: Object, shoot: Shoot) -> Mapping[str, object]:
        """Bring the condition up to date, and give a driver to a pool that has none."""
        status = content.get("status", {})
        if "state" not in status:
            return {}
        state = ShootState.of(content)
        view = self._keeper.view
        now = datetime.now(UTC)
        problems = _store_problems(view, now)
        fields: Object = {}
        if view.release:
            try:
                plan = make_plan(state, shoot, view.release, self._landscape, "never")
            except InputError as error:
                # The manifest's tables have changed since these settings were accepted.
                problems.append(Problem(Reason.UNSUPPORTED, in_sentences(error)))
            else:
                state, more = self._follow_up(content, shoot, plan, now)
                problems += more
                fields = {"state": state.to_json(), "providerStatus": _provider_status(plan, state)}

        conditions = status.get("conditions", [])
        before = entry_with(conditions, "type", CONDITION)
        condition = condition_for(problems, state.drivers, before)
        if condition is not before:
            fields["conditions"] = [*(each for each in conditions if each is not before), condition]
        self._count(Address.of(EXTENSION, content), condition["reason"])
        return {name: value for name, value in fields.items() if value != status.get(name)}

    def forget(self, address: Address) -> None:
        self._count(address, None)

    def _follow_up(
        self, content: Object, shoot: Shoot, plan: Plan, now: datetime
    ) -> tuple[ShootState, list[Problem]]:
        """Deploy what had to wait for a manifest. Return the state and the problems."""
        namespace = content["metadata"]["namespace"]
        state = ShootState.of(content)
        waiting = sorted(set(plan.state.drivers) - set(state.drivers))
        has_succeeded = field_of(content, "status", "lastOperation", "state") == "Succeeded"
        # A new chart restarts pods on every GPU node, so it must not come in by this way.
        has_same_chart = state.operator == self._bundle.digest or not state.drivers
        is_allowed = has_succeeded and not shoot.has_failed
        if is_allowed and (state.operator is None or (waiting and has_same_chart)):
            state, waiting = self._deploy(namespace, plan), []

        machines = self._machines(namespace, shoot) if state.earlier_images else None
        problems = problems_of(plan, shoot, machines, now)
        for pool in waiting:
            text = f"Pool {pool}: it has no driver, and one fits by now. Reconcile the Shoot."
            problems.append(Problem(Reason.NO_DRIVER, text))
        # Its resource manager sleeps too.
        if not shoot.is_hibernated:
            is_in_use = {OPERATOR: state.drivers, OTHER_VENDORS: plan.config.objects}
            for name in (name for name, objects in is_in_use.items() if objects):
                problems += ManagedResource(self._client, namespace, name).problems()
        return state, problems

    def _deploy(self, namespace: str, plan: Plan) -> ShootState:
        operator = ManagedResource(self._client, namespace, OPERATOR)
        if plan.state.drivers:
            files = {
                "gpu-operator.yaml.br": self._bundle.compressed_objects,
                "pools.yaml": as_documents(shoot_objects(plan, self._bundle)),
            }
            operator.apply(files)
        else:
            operator.delete()
        vendors = ManagedResource(self._client, namespace, OTHER_VENDORS)
        if plan.config.objects:
            vendors.apply({"objects.yaml": as_documents(list(plan.config.objects))})
        else:
            vendors.delete()
        return plan.state.model_copy(update={"operator": self._bundle.digest})

    def _machines(self, namespace: str, shoot: Shoot) -> Object | None:
        return self._client.get(Address(WORKER, namespace, shoot.name))

    def _count(self, address: Address, reason: str | None) -> None:
        with self._lock:
            if before := self._reasons.pop(address, None):
                metrics.SHOOTS.labels(before).dec()
            if reason:
                self._reasons[address] = reason
                metrics.SHOOTS.labels(reason).inc()


def _store_problems(view: StoreView, now: datetime) -> list[Problem]:
    # The fault itself may name the landscape's insides, so it is for the log alone.
    advice = "The landscape's operator finds the cause in the extension's log."
    if not view.release:
        text = "The extension has no verified manifest, so it changes nothing in the shoot."
        return [Problem(Reason.NO_MANIFEST, f"{text} {advice}")]
    if view.is_stale(now):
        text = (
            f"The store was last read at {time_text(view.confirmed)}, so a withdrawal is not seen."
        )
        return [Problem(Reason.STALE_MANIFEST, f"{text} {advice}")]
    return []


def _provider_status(plan: Plan, state: ShootState) -> Object:
    pools = [
        resolver.describe(state.drivers[name])
        for name, resolver in plan.resolvers.items()
        if name in state.drivers
    ]
    return {"apiVersion": API_VERSION, "kind": "GPUStatus", "pools": pools}
