"""The format of images/drivers.yaml, and of the rows that a user adds to its tables."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from pipeline.formats.user_file.fields import (
    Branch,
    Many,
    ModuleTypeName,
    Name,
    NotEmpty,
    Range,
    TextOrNumber,
    UserFileModel,
    to_lower_case,
)
from pipeline.formats.user_file.table_fields import CudaLevel, Day, Line, PciId
from pipeline.formats.versions import VersionRange, branch_of, numbers_of


class BranchFacts(UserFileModel):
    """What is known about a driver branch."""

    never_blank = ("max_cuda", "end_of_life")

    max_cuda: CudaLevel | None = Field(
        None, description="The branch's CUDA level, as `nvidia-smi` reports it, such as `12.4`."
    )
    end_of_life: Day | None = Field(
        None,
        description="The day on which NVIDIA's support for the branch ends, such as `2028-08-04`.",
    )


class ExtraGpu(UserFileModel):
    """A GPU that a driver supports although its supported-gpus.json omits it."""

    never_blank = ("modules",)

    driver: Range = Field(
        description="The drivers that support the GPU: a branch, a version or a range."
    )
    pci_id: PciId = Field(description="The GPU's PCI id, such as `10de:1eb8`.")
    name: Line = Field(description="The GPU's name, as `nvidia-smi` prints it.")
    modules: Annotated[Many[ModuleTypeName], NotEmpty] | None = Field(
        None, description="The module types that run the GPU. Default: those of its architecture."
    )
    source: Line | None = Field(None, description="A note on how you know that the GPU works.")


class GpuOverride(ExtraGpu):
    """An `ExtraGpu` whose module types are filled in."""

    modules: Annotated[Many[ModuleTypeName], NotEmpty]
    # If set, only the installers of this architecture get the row, and others keep their bytes.
    arch: str | None = None

    def has_version(self, driver: str) -> bool:
        return VersionRange.parse(self.driver).contains(driver)


class BadDriverCondition(UserFileModel):
    """The nodes on which a fault occurs. A node must match every key that is given."""

    never_blank = ("gpus", "machines", "modules", "kernel", "mig", "nvswitch")

    gpus: Many[Line] = Field(
        (), description="The node has one of these GPUs. Give names, PCI ids or architectures."
    )
    machines: Many[Line] = Field((), description="The node has one of these instance types.")
    modules: ModuleTypeName | None = Field(None, description="The node loads this module type.")
    kernel: Range | None = Field(
        None, description="The node's kernel has this version, or is in this range."
    )
    mig: Annotated[Literal["any", "partial"], BeforeValidator(to_lower_case)] | None = Field(
        None,
        description="`any`: the node has MIG devices. `partial`: it has MIG devices beside whole "
        "GPUs.",
    )
    nvswitch: bool | None = Field(None, description="Whether the node has NVSwitches.")


class BadDriver(UserFileModel):
    """Driver versions with a known fault."""

    never_blank = ("when", "fixed_in", "avoid")

    name: Name = Field(
        description="A name for the fault. A row replaces an earlier or shipped row of that name."
    )
    driver: Annotated[Many[Range], NotEmpty] = Field(
        description="The driver versions or ranges that have the fault."
    )
    when: BadDriverCondition = Field(
        default_factory=BadDriverCondition,
        description="The nodes on which the fault occurs. Default: every node.",
    )
    problem: Line = Field(description="What goes wrong. Messages quote this text.")
    source: Line = Field(
        description="Where the fault is documented, such as a ticket. Messages quote this text too."
    )
    fixed_in: Annotated[Line, TextOrNumber] | None = Field(
        None,
        description="The fix. If it is a driver version, the row does not apply to that version "
        "or to later ones of its branch.",
    )
    avoid: bool = Field(
        True, description="`false` lets gpubake choose such a driver, with a warning."
    )

    def has_version(self, driver: str) -> bool:
        """Whether this driver version has the fault."""
        is_named = any(VersionRange.parse(text).contains(driver) for text in self.driver)
        return is_named and not self._has_the_fix(driver)

    def _has_the_fix(self, driver: str) -> bool:
        """Whether `driver` is the version in `fixed_in`, or a later one of the same branch."""
        fix = self.fixed_in
        # `fixed_in` may be a description instead of a version.
        if not fix or not re.fullmatch(r"[0-9]{3}(\.[0-9]{1,6})+", fix):
            return False
        return branch_of(driver) == branch_of(fix) and numbers_of(driver) >= numbers_of(fix)


class DriverTables(UserFileModel):
    """images/drivers.yaml: what gpubake knows about drivers beyond what they say themselves."""

    branches: dict[Branch, BranchFacts]
    gpu_overrides: tuple[GpuOverride, ...]
    bad_drivers: tuple[BadDriver, ...] = ()

    def overrides_for(self, driver: str, arch: str) -> list[GpuOverride]:
        """Return this driver's overrides, one for each GPU. A user's row wins, as it comes last."""
        of_arch = (row for row in self.gpu_overrides if row.arch in (None, arch))
        rows = (row for row in of_arch if row.has_version(driver))
        return list({row.pci_id: row for row in rows}.values())
