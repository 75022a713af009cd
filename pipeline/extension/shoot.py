"""What the extension reads of a Shoot and its CloudProfile, from the seed's Cluster object."""

from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import BaseModel, ConfigDict

from pipeline.extension.runtime.client import Object
from pipeline.formats.versions import numbers_of

_FORCE_DELETION = "confirmation.gardener.cloud/force-deletion"
# What Go's strconv.ParseBool takes for true.
_TRUE = ("1", "t", "T", "TRUE", "true", "True")
_DAY = timedelta(days=1)


class MachineImage(BaseModel):
    """A machine image as a worker pool names it."""

    model_config = ConfigDict(frozen=True)

    name: str
    version: str
    # What the CloudProfile maps it to in the Shoot's region, on AWS.
    amis: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


class WorkerPool(BaseModel):
    """One of a Shoot's worker pools."""

    model_config = ConfigDict(frozen=True)

    name: str
    machine: str
    image: MachineImage
    # The kubelet's minor version.
    kubernetes: str
    # Whether the CloudProfile says that the machine type has GPUs, of any vendor.
    has_gpus: bool = False
    # Those of its node labels that the GPU Operator reads.
    labels: dict[str, str] = {}
    picks_driver: bool = False


def field_of(content: Any, *path: str) -> Any:
    """Return a nested field of an object, or None if it or a field above it is absent."""
    for key in path:
        content = content.get(key) if isinstance(content, dict) else None
    return content


def entry_with(entries: Any, key: str, value: object) -> Object:
    """Return the entry of a list that has this value, or an empty one."""
    return next((entry for entry in entries or () if entry.get(key) == value), {})


class Shoot:
    """A Shoot as it was when gardenlet last looked at it."""

    def __init__(self, cluster: Object) -> None:
        self.content: Object = field_of(cluster, "spec", "shoot") or {}
        self.profile: Object = field_of(cluster, "spec", "cloudProfile", "spec") or {}
        self.spec: Object = self.content.get("spec", {})

    @property
    def name(self) -> str:
        return str(field_of(self.content, "metadata", "name"))

    @property
    def provider(self) -> str:
        return str(field_of(self.spec, "provider", "type"))

    @property
    def has_failed(self) -> bool:
        """Whether Gardener has given up, until the owner asks it to try again."""
        return bool(field_of(self.content, "status", "lastOperation", "state") == "Failed")

    @property
    def is_force_deleted(self) -> bool:
        return field_of(self.content, "metadata", "annotations", _FORCE_DELETION) in _TRUE

    @property
    def is_hibernated(self) -> bool:
        """Whether the shoot sleeps, or is on its way to or from sleep."""
        is_asked = field_of(self.spec, "hibernation", "enabled")
        return bool(is_asked or field_of(self.content, "status", "hibernated"))

    @property
    def workers(self) -> list[Object]:
        """The worker pools, as the Shoot has them."""
        return list(field_of(self.spec, "provider", "workers") or ())

    def is_in_maintenance(self, now: datetime) -> bool:
        """Whether it is the time of day for disruptions. With no window, any time is."""
        if not (window := field_of(self.spec, "maintenance", "timeWindow")):
            return True
        begin, end = (datetime.strptime(window[key], "%H%M%S%z") for key in ("begin", "end"))
        return (now.astimezone(UTC) - begin) % _DAY <= (end - begin) % _DAY

    def awaits_manual_update(self, pool: str) -> bool:
        """Whether the pool's nodes keep their OS version until the owner updates each one."""
        path = ("status", "inPlaceUpdates", "pendingWorkerUpdates", "manualInPlaceUpdate")
        return pool in (field_of(self.content, *path) or ())

    def kubelet_version(self, worker: Object) -> str:
        own = field_of(worker, "kubernetes", "version")
        return str(own or field_of(self.spec, "kubernetes", "version"))

    def machine_image(self, name: str, version: str) -> MachineImage:
        images = field_of(self.profile, "providerConfig", "machineImages")
        mapping = entry_with(entry_with(images, "name", name).get("versions"), "version", version)
        amis = (
            entry_with(holder.get("regions"), "name", self.spec.get("region")).get("ami")
            for holder in (mapping, *mapping.get("capabilityFlavors", ()))
        )
        return MachineImage(name=name, version=version, amis=tuple(filter(None, amis)))

    def pool_of(self, worker: Object, *, picks_driver: bool) -> WorkerPool:
        machine = worker["machine"]
        machine_type = entry_with(self.profile.get("machineTypes"), "name", machine["type"])
        labels = worker.get("labels") or {}
        return WorkerPool(
            name=worker["name"],
            machine=machine["type"],
            image=self.machine_image(machine["image"]["name"], machine["image"]["version"]),
            kubernetes=".".join(map(str, numbers_of(self.kubelet_version(worker))[:2])),
            has_gpus=str(machine_type.get("gpu", "0")) != "0",
            labels={key: value for key, value in labels.items() if key.startswith("nvidia.com/")},
            picks_driver=picks_driver,
        )
