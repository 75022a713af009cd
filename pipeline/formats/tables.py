"""The rows that a matrix or a pools file adds to the tables that gpubake ships."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, get_args

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, model_validator

from pipeline.errors import InputError
from pipeline.formats.driver_tables import BadDriver, BranchFacts, ExtraGpu
from pipeline.formats.hardware import Cloud, GpuEntry, Processor
from pipeline.formats.kubernetes import ContainerdRow, KubernetesRow
from pipeline.formats.mig import MAX_GPUS
from pipeline.formats.user_file.fields import Branch, UserFileModel, matching, to_lower_case
from pipeline.formats.user_file.table_fields import Line

MAX_ROWS = 500

# The tables as a manifest carries them, which is plain JSON.
Rows = Mapping[str, Sequence[Mapping[str, Any]]]

MachineName = Annotated[
    str,
    matching(
        r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", "an instance type, such as xe9680", tidy=str
    ),
]

# By table, the fields that make two rows the same row.
_KEYS = {
    "extra_gpus": ("driver", "pci_id"),
    "extra_gpu_models": ("pci_id",),
    "extra_machines": ("name",),
    "extra_branches": ("branch",),
    "extra_bad_drivers": ("name",),
    "extra_kubernetes": ("kubernetes",),
    "extra_containerd": ("series",),
}


class ExtraMachine(UserFileModel):
    """A machine type. A row for a shipped type keeps the facts that it does not state."""

    never_blank = ("nvswitch", "cloud", "arch", "efa", "bios_only", "needs_grid")

    name: MachineName = Field(
        description="The machine type, as the instance-type label of its nodes spells it."
    )
    gpu: Line = Field(
        description="The machine's GPU: a PCI id, or the name of one variant, such as `H100 SXM`."
    )
    gpus: int = Field(ge=1, le=MAX_GPUS, description="How many GPUs the machine has.")
    nvswitch: bool | None = Field(
        None,
        description="Whether the machine has NVSwitches, which need a fabric manager. Default: "
        "judged by its GPUs and their number.",
    )
    cloud: Annotated[Cloud, BeforeValidator(to_lower_case)] | None = Field(
        None, description="The cloud that offers the machine."
    )
    arch: Processor | None = Field(
        None,
        description="The machine's processor. Default: the one that its GPU comes with, else "
        "`amd64`.",
    )
    efa: bool | None = Field(
        None, description="Whether the nodes reach each other over Amazon's Elastic Fabric Adapter."
    )
    bios_only: bool | None = Field(
        None, description="Whether the machine lacks UEFI, which a Secure Boot image needs."
    )
    needs_grid: bool | None = Field(
        None, description="Whether the machine's GPUs are vGPUs, which need NVIDIA's GRID driver."
    )


class ExtraBranch(BranchFacts):
    """Facts about a driver branch. Give `max_cuda`, `end_of_life` or both."""

    branch: Branch = Field(description="The branch's number, such as `550`.")

    @model_validator(mode="after")
    def _check_has_a_fact(self) -> "ExtraBranch":
        if not (self.max_cuda or self.end_of_life):
            raise ValueError(f"give branch {self.branch} a `max_cuda`, an `end_of_life` or both")
        return self


class ExtraTables(UserFileModel):
    """Each row adds to a shipped table, or replaces the row there with the same key."""

    extra_gpus: tuple[ExtraGpu, ...] = Field(
        (), description="GPUs that a driver supports although its own list omits them."
    )
    extra_gpu_models: tuple[GpuEntry, ...] = Field(
        (), description="GPU models to add to gpubake's table, or to correct there."
    )
    extra_machines: tuple[ExtraMachine, ...] = Field(
        (), description="Machine types to add to gpubake's table, or to correct there."
    )
    extra_branches: tuple[ExtraBranch, ...] = Field(
        (), description="CUDA levels and end-of-life dates of driver branches."
    )
    extra_bad_drivers: tuple[BadDriver, ...] = Field(
        (), description="Driver versions with known faults, which gpubake then avoids."
    )
    extra_kubernetes: tuple[KubernetesRow, ...] = Field(
        (), description="Kubernetes versions, each with the releases of containerd that support it."
    )
    extra_containerd: tuple[ContainerdRow, ...] = Field(
        (), description="End-of-life dates of containerd's series."
    )

    def rows(self) -> Rows:
        """Return the tables as a manifest carries them. Empty tables are left out."""
        return self.model_dump(mode="json", include=set(_KEYS), exclude_defaults=True)


def key_of(table: str, row: Mapping[str, Any]) -> str:
    """Return what identifies a row in its table. Two rows with the same key are the same row."""
    return " ".join(str(row.get(field)).lower() for field in _KEYS[table])


def join_tables(earlier: Rows, later: Rows) -> Rows:
    """Return the rows of both. A later row replaces an earlier one with the same key."""
    tables = {**earlier, **later}
    for table in _KEYS.keys() & tables.keys():
        rows = (*earlier.get(table, ()), *later.get(table, ()))
        tables[table] = list({key_of(table, row): row for row in rows}.values())
    return tables


def parse_tables(rows: Rows) -> ExtraTables:
    """Read a manifest's tables, skipping the keys that only a later release knows."""
    try:
        return ExtraTables.model_validate(_without_unknown_keys(ExtraTables, rows))
    except ValidationError as invalid:
        fault = invalid.errors()[0]
        place = "".join(f"{part}: " for part in fault["loc"])
        raise InputError(
            f"the manifest's `tables` cannot be read: {place}{fault['msg']}",
            "Upgrade gpubake, or correct that row in the matrix and publish again.",
        ) from None


def _without_unknown_keys(model: type[BaseModel], value: Any) -> Any:
    """Return a copy of `value` with only the keys that `model` has, at every depth."""
    if isinstance(value, list | tuple):
        return [_without_unknown_keys(model, entry) for entry in value]
    if not isinstance(value, Mapping):
        return value
    known = {}
    for name, field in model.model_fields.items():
        if name in value:
            inner = _model_in(field.annotation)
            known[name] = _without_unknown_keys(inner, value[name]) if inner else value[name]
    return known


def _model_in(annotation: Any) -> type[BaseModel] | None:
    """Return the model in a field's type, which may be optional or a list. None if it has none."""
    for kind in (annotation, *get_args(annotation)):
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            return kind
    return None
