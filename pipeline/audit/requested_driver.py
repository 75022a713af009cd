"""Which driver the GPU Operator is asked to run on a node.

The NVIDIADriver object that selects the node decides. The label `gpubake/driver` only says what the
pool asked for when the label was written. It decides too where the object selects nodes by it, as
those did that `pools` once wrote for each driver version.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pipeline.audit.finding import Status
from pipeline.audit.kubectl import DriverObject
from pipeline.formats.versions import starts_with
from pipeline.pools.labels import (
    DRIVER,
    FALLBACK_MARK,
    FALLBACK_OBJECT,
    object_name_for,
    version_in,
)

LIST_THE_DRIVERS = "audit the output of `kubectl get nodes,nvidiadrivers -o json`"
STALE_LABEL = f"its label {DRIVER} may be out of date; {LIST_THE_DRIVERS}"

# From release 26.7 on, the operator labels each node with the name of its NVIDIADriver.
_OWNER = "nvidia.com/gpu-operator.driver.owner"
_UPGRADE_STATE = "nvidia.com/gpu-driver-upgrade-state"
_DONE = "upgrade-done"


@dataclass(frozen=True)
class RequestedDriver:
    """The driver that a node's pool asks for, and how well that is known."""

    version: str | None
    # False if the version is inferred, so that it may be any revision.
    has_revision: bool = True
    # True if the pool may ask for another version altogether.
    is_doubtful: bool = False
    # Why the operator would not give the node an installer of gpubake's, and the status for that.
    fault: tuple[Status, str] | None = None


def without_revision(version: str) -> str:
    """Return 550.163.01 for 550.163.01-r2."""
    return version.partition("-r")[0]


def unfinished_change(labels: Mapping[str, str]) -> str | None:
    """Say so if the operator has yet to give the node the installer that its pool asks for."""
    state = labels.get(_UPGRADE_STATE, _DONE)
    if state == _DONE:
        return None
    return f"the operator has not finished changing its installer ({state})"


def asked_fallback(
    labels: Mapping[str, str], selected_by: Sequence[DriverObject] | None, loaded: str | None
) -> RequestedDriver | None:
    """Return the driver of the fallback installer that the operator may be running on the node."""
    if selected_by is not None:
        if len(selected_by) != 1 or not selected_by[0].may_be_our_fallback:
            return None
        (driver,) = selected_by
        version = driver.spec.version.lower().removesuffix(f"-{labels.get('kubernetes.io/arch')}")
        return RequestedDriver(version, is_doubtful=not driver.metadata.name.startswith("gpubake-"))
    label, owner = labels.get(DRIVER, ""), labels.get(_OWNER)
    if owner and owner.startswith(FALLBACK_OBJECT):
        # A pool's own object changes its version, and the label does not follow.
        return RequestedDriver(loaded or without_revision(version_in(label)), has_revision=False)
    if FALLBACK_MARK in label and owner in (None, object_name_for(label)):
        return RequestedDriver(version_in(label))
    return None


def by_objects(labels: Mapping[str, str], selected_by: Sequence[DriverObject]) -> RequestedDriver:
    """Go by the NVIDIADriver objects that select the node."""
    label = version_in(labels.get(DRIVER, "")) or None
    names = " and ".join(driver.metadata.name for driver in selected_by)
    if len(selected_by) > 1:
        reason = f"the NVIDIADrivers {names} select it at once, which the operator refuses"
        return RequestedDriver(label, fault=("impossible", reason))
    if selected_by and selected_by[0].may_be_ours:
        return RequestedDriver(selected_by[0].spec.version.lower())
    if not label:
        return RequestedDriver(None)
    if selected_by:
        reason = f"its NVIDIADriver {names} does not name an installer of gpubake's"
        return RequestedDriver(label, fault=("unknown", reason))
    reason = "no NVIDIADriver selects it; apply the drivers.yaml of `gpubake pools`"
    return RequestedDriver(label, fault=("impossible", reason))


def by_labels(labels: Mapping[str, str], loaded: str | None) -> RequestedDriver:
    """Go by the node alone, for a list that has no NVIDIADriver objects."""
    label = version_in(labels.get(DRIVER, "")) or None
    owner = labels.get(_OWNER)
    if not label or owner == object_name_for(labels[DRIVER]):
        return RequestedDriver(label)
    version = without_revision(label)
    if not owner:
        # An older operator does not say which object serves the node.
        return RequestedDriver(label, is_doubtful=bool(loaded and not starts_with(loaded, version)))
    is_settled = bool(loaded) and labels.get(_UPGRADE_STATE) == _DONE
    return RequestedDriver(loaded or version, has_revision=False, is_doubtful=not is_settled)
