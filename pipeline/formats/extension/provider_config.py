"""What a Shoot's owner may write in the `providerConfig` of the extension, or of an image."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic.alias_generators import to_camel

from pipeline.errors import InputError, raise_all
from pipeline.formats.kubernetes_names import DnsLabel, DnsName
from pipeline.formats.manifest import Channel
from pipeline.formats.matrix import Flavor
from pipeline.formats.mig import MAX_GPUS, Mig
from pipeline.formats.pools import MAX_POOLS, MAX_TIME_SLICES, DriverPin
from pipeline.formats.settings.fallback import USE_DESCRIPTION, FallbackSharing, FallbackUse
from pipeline.formats.settings.modules import ModuleParameters, turns_gsp_off
from pipeline.formats.user_file.fields import ModuleTypeName, UserFileModel, to_lower_case
from pipeline.formats.user_file.messages import faults_of
from pipeline.formats.user_file.table_fields import CudaLevel

API_VERSION = "gpubake.extensions.gardener.cloud/v1alpha1"
# Of a shoot's namespaces, Gardener's resource manager may write to this one.
SHOOT_NAMESPACE = "kube-system"
MAX_BYTES = 128 << 10
MAX_DEPTH = 20

# The API groups of other vendors' GPU operators, each with whether its objects have a namespace.
_VENDOR_GROUPS = {"amd.com": True, "deviceplugin.intel.com": False}

Config = TypeVar("Config", bound=BaseModel)
ChannelName = Annotated[Channel, BeforeValidator(to_lower_case)]


def _driver_as_text(value: Any) -> Any:
    # The API server has parsed the YAML already, and has made 550.9 of 550.90.
    if isinstance(value, float):
        raise ValueError(f"YAML has read it as the number {value}; put it in quotes")
    return _number_as_text(value)


def _number_as_text(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


def _without_empty_entries(value: Any) -> Any:
    return [entry for entry in value if entry] if isinstance(value, list) else value


Driver = Annotated[DriverPin, BeforeValidator(_driver_as_text)]


class _ConfigModel(UserFileModel):
    """Keys are in camel case, as is usual in Kubernetes. A pools file's spelling works too."""

    model_config = ConfigDict(alias_generator=to_camel)

    @model_validator(mode="before")
    @classmethod
    def _respell_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = {to_camel(name).lower(): to_camel(name) for name in cls.model_fields}
        respelled = {}
        for given, value in data.items():
            key = known.get(re.sub("[-_]", "", given.lower()), given)
            if key in respelled:
                raise ValueError(f"`{key}` is given twice")
            respelled[key] = value
        return respelled


class PoolConfig(_ConfigModel):
    """The settings of one worker pool. A pool that needs none has no entry."""

    never_blank = ("driver", "cuda", "mig", "timeSlices", "modules", "managed", "fallback")

    name: Annotated[DnsLabel, BeforeValidator(_number_as_text)] = Field(
        description="The worker pool's name in the Shoot."
    )
    managed: bool = Field(
        True, description="Set it to `false` for a pool whose GPUs you serve yourself."
    )
    channel: ChannelName | None = Field(
        None, description="The channel for this pool. Default: the top-level `channel`."
    )
    driver: Driver | None = Field(
        None,
        description="A branch (`550`), a full version (`550.163.01`) or a revision "
        "(`550.163.01-r2`). Default: the best that fits.",
    )
    cuda: Annotated[CudaLevel, BeforeValidator(_number_as_text)] | None = Field(
        None, description="The lowest CUDA level that the driver must offer, such as `12.2`."
    )
    modules: ModuleTypeName | None = Field(
        None, description="The module type. Default: the installer's own choice for the GPUs."
    )
    module_parameters: ModuleParameters = Field(
        {}, description="Parameters by module, such as `{nvidia-uvm: [uvm_disable_hmm=1]}`."
    )
    fallback: FallbackUse = Field("never", description=USE_DESCRIPTION)
    mig: Mig = Field(
        (), description="How to split the GPUs, as in a pools file. Default: whole GPUs."
    )
    time_slices: int = Field(
        1,
        ge=1,
        le=MAX_TIME_SLICES,
        description="How many pods may take turns on each GPU or MIG device, with no isolation.",
    )
    resource: Annotated[str, AfterValidator(str.lower)] | None = Field(
        None, description="The resource that the pool's pods ask for, as in a pools file."
    )
    flavor: Flavor | None = Field(
        None,
        description="The flavor of the pool's image, or `cloud` or `metal` for a stock one. "
        "Default: found from the CloudProfile.",
    )
    gpu: str | None = Field(
        None, description="The GPU's name or PCI id, for a machine type that gpubake does not know."
    )
    gpus: int | None = Field(
        None, ge=1, le=MAX_GPUS, description="How many of that GPU each node has. Default: 1."
    )
    nvswitch: bool | None = Field(
        None, description="Whether the nodes have NVSwitches. Default: judged by the GPUs."
    )

    @model_validator(mode="after")
    def _check_consistency(self) -> "PoolConfig":
        if self.gpus and not self.gpu:
            raise ValueError("`gpus` counts a `gpu`; name it too")
        if turns_gsp_off(self.module_parameters) and self.modules != "proprietary":
            raise ValueError("only `modules: proprietary` can run with the GSP off; set that too")
        return self


def _check_vendor_object(content: dict[str, Any]) -> dict[str, Any]:
    group = str(content.get("apiVersion")).partition("/")[0]
    if group not in _VENDOR_GROUPS:
        raise ValueError(f"its `apiVersion` is not of {' or '.join(_VENDOR_GROUPS)}")
    metadata = content.get("metadata")
    if not content.get("kind") or not isinstance(metadata, dict) or not metadata.get("name"):
        raise ValueError("it needs a `kind` and a `metadata.name`")
    if _VENDOR_GROUPS[group] and metadata.get("namespace") != SHOOT_NAMESPACE:
        raise ValueError(f"its `metadata.namespace` must be {SHOOT_NAMESPACE}")
    return content


class GpuConfig(_ConfigModel):
    """The `providerConfig` of the extension in a Shoot."""

    api_version: Literal["gpubake.extensions.gardener.cloud/v1alpha1"] = Field(
        description="The version of this format."
    )
    kind: Literal["GPUConfig"] = Field(description="The name of this format.")
    channel: ChannelName | None = Field(
        None,
        description="The least trusted channel to take drivers from. Default: the landscape's.",
    )
    mig_strategy: Annotated[Literal["single", "mixed"], BeforeValidator(to_lower_case)] | None = (
        Field(
            None,
            description="How the shoot offers MIG devices: as `nvidia.com/gpu` (`single`), or by "
            "profile (`mixed`). Set it once pods depend on it. Default: `single`, unless a layout "
            "needs `mixed`.",
        )
    )
    pull_secret: DnsName | None = Field(
        None, description="A Secret in the shoot's `kube-system`, for pulling the installers."
    )
    fallback: FallbackSharing = Field(
        default_factory=FallbackSharing,
        description="Settings for the pools that have `fallback`. The Secret is in `kube-system`.",
    )
    pools: Annotated[tuple[PoolConfig, ...], BeforeValidator(_without_empty_entries)] = Field(
        (), max_length=MAX_POOLS, description="The settings of the pools that need any."
    )
    objects: Annotated[
        tuple[Annotated[dict[str, Any], AfterValidator(_check_vendor_object)], ...],
        BeforeValidator(_without_empty_entries),
    ] = Field(
        (),
        description="Objects for AMD's or Intel's operator, such as a DeviceConfig or a "
        "GpuDevicePlugin. They are applied as given.",
    )

    @model_validator(mode="after")
    def _check_cache_has_a_key(self) -> "GpuConfig":
        if self.fallback.cache and not self.fallback.secret:
            raise ValueError("`fallback.cache` needs a key to sign with; name its `secret`")
        return self

    def pool(self, name: str) -> PoolConfig:
        """Return a worker pool's settings, or the defaults if it has no entry."""
        given = (pool for pool in self.pools if pool.name == name)
        return next(given, None) or PoolConfig.model_construct(name=name)


class NodeConfig(_ConfigModel):
    """The `providerConfig` of a worker pool's machine image."""

    never_blank = ("driver", "pickDriver")

    api_version: Literal["gpubake.extensions.gardener.cloud/v1alpha1"] = Field(
        description="The version of this format."
    )
    kind: Literal["NodeConfig"] = Field(description="The name of this format.")
    pick_driver: bool = Field(
        False,
        description="Whether each node picks and runs its driver itself, with no GPU Operator. "
        "The image needs the `autodriver` feature.",
    )
    channel: ChannelName | None = Field(
        None, description="The least trusted channel to pick from. Default: the landscape's."
    )
    driver: Driver | None = Field(
        None, description="Pick only this branch, version or revision. Default: the best that fits."
    )
    fallback: bool = Field(
        False,
        description="Whether a node compiles its driver where no pair fits. That is never tested.",
    )

    @model_validator(mode="after")
    def _check_consistency(self) -> "NodeConfig":
        if self.fallback and not self.pick_driver:
            raise ValueError("`fallback` needs `pickDriver: true`")
        if (self.channel or self.driver) and not self.pick_driver:
            raise ValueError("`channel` and `driver` need `pickDriver: true`")
        return self


def parse_gpu_config(data: object) -> GpuConfig:
    """Parse the extension's settings. None, as for a Shoot that has none, gives the defaults."""
    if not data:
        data = {"apiVersion": API_VERSION, "kind": "GPUConfig"}
    config = _parse(GpuConfig, data, "providerConfig")
    raise_all(_repeated_pools(config.pools))
    return config


def parse_node_config(data: object) -> NodeConfig:
    """Parse an image's settings. None gives the defaults."""
    if not data:
        data = {"apiVersion": API_VERSION, "kind": "NodeConfig"}
    return _parse(NodeConfig, data, "machine.image.providerConfig")


def field_error(
    place: Iterable[str | int], message: str, hint: str = "", *, root: str = "providerConfig"
) -> InputError:
    """Return an error that starts with a field's path, such as providerConfig.pools[0].mig."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{step:.60}" for step in place)
    return InputError(f"{root}{''.join(steps)}: {message}", hint)


def _parse(model: type[Config], data: object, root: str) -> Config:
    if _is_too_deep(data):
        raise InputError(f"{root}: nested deeper than the limit of {MAX_DEPTH} levels")
    if len(json.dumps(data)) > MAX_BYTES:
        raise InputError(f"{root}: larger than the limit of {MAX_BYTES >> 10} KiB")
    try:
        return model.model_validate(data)
    except ValidationError as invalid:
        raise_all(field_error(*fault, root=root) for fault in faults_of(invalid))
        raise


def _is_too_deep(data: object, depth: int = 0) -> bool:
    if depth > MAX_DEPTH:
        return True
    if isinstance(data, dict):
        data = list(data.values())
    return isinstance(data, list) and any(_is_too_deep(item, depth + 1) for item in data)


def _repeated_pools(pools: Sequence[PoolConfig]) -> Iterable[InputError]:
    names = [pool.name for pool in pools]
    for index, name in enumerate(names):
        if name in names[:index]:
            yield field_error(("pools", index, "name"), f"{name} has two entries", "Merge them.")
