"""A matrix with everything that it names looked up."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pipeline.model.catalog import (
    Archive,
    Base,
    DriverPackages,
    DriverTables,
    Repository,
    Source,
    Toolsets,
)
from pipeline.model.features import Feature
from pipeline.model.matrix import DriverRow, Matrix, OsRow
from pipeline.model.patches import Patch
from pipeline.model.versions import branch_of
from pipeline.node.gpus import ModuleType


@dataclass(frozen=True)
class Project:
    path: Path
    matrix: Matrix
    archives: Mapping[str, Archive]
    bases: Mapping[str, Base]
    sources: Mapping[str, Source]
    toolsets: Toolsets
    tables: DriverTables
    flavors: Mapping[str, tuple[Feature, ...]]
    patches: tuple[Patch, ...]

    def toolkit(self, row: OsRow) -> str:
        version = row.toolkit or self.matrix.toolkit
        assert version, "checked when the project is loaded"
        return version

    def driver_packages(self, row: DriverRow) -> DriverPackages:
        return self.sources[row.source].branches[branch_of(row.version)]

    def driver_repositories(self, row: DriverRow) -> tuple[Repository, ...]:
        return self.sources[row.source].repositories or self.installer_base(row).repositories

    def installer_base(self, row: DriverRow) -> Base:
        return self.bases[self.sources[row.source].base]

    def module_types(self, row: DriverRow) -> tuple[ModuleType, ...]:
        return tuple(sorted(set(row.modules or self.driver_packages(row).modules)))

    def patches_for(
        self, row: DriverRow, driver: str, kernel: str, module_type: ModuleType
    ) -> list[Patch]:
        return [
            patch
            for patch in self.patches
            if patch.rule.file not in row.skip_patches
            and patch.applies(driver, kernel, module_type)
        ]
