"""A matrix with everything that it names looked up."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pipeline.formats.catalog import (
    AptRepository,
    Archive,
    Base,
    DriverPackages,
    DriverSource,
    KeyringPackage,
    Runfiles,
    Toolsets,
)
from pipeline.formats.components import (
    CONTAINERD,
    CONTROL_PLANE,
    FROM_BASE,
    KUBELET,
    KUBERNETES,
    series_of,
)
from pipeline.formats.driver_tables import DriverTables
from pipeline.formats.kubernetes import minor_in
from pipeline.formats.matrix import DriverRow, Matrix, OsRow
from pipeline.formats.naming import with_kubernetes
from pipeline.formats.user_file.fields import DEFAULT_ARCH
from pipeline.formats.versions import branch_of
from pipeline.host import shipped
from pipeline.host.architectures import architecture_of
from pipeline.host.component_table import shipped_components
from pipeline.node.gpus import Gpu, ModuleType
from pipeline.project.components import (
    WantedVersion,
    components_of,
    named_versions,
    needs_kubernetes,
    origin_of,
)
from pipeline.project.features.model import Feature
from pipeline.signing.boot_certificate import Certificate
from pipeline.vendors.interface import Chip, InTreeDriver, Vendor
from pipeline.vendors.nvidia import runfile_layout
from pipeline.vendors.nvidia.patches import Patch
from pipeline.vendors.table import VENDORS

METAL = "metal"
_CONTAINERD_CONFIG = "file.include/etc/containerd/config.toml"


@dataclass(frozen=True)
class ImageFlavor:
    """What a flavor of the manifest, such as aws-eks-k8s136, comes from."""

    # As the matrix's `flavors` has it: aws-eks.
    declared: str
    # The entry of the matrix's `kubernetes`, if the flavor is built for each.
    kubernetes: str | None = None


@dataclass(frozen=True)
class Project:
    """A checked matrix, with the shipped definitions and the user's own merged."""

    path: Path
    matrix: Matrix
    archives: Mapping[str, Archive]
    bases: Mapping[str, Base]
    sources: Mapping[str, DriverSource]
    toolsets: Toolsets
    tables: DriverTables
    # The features of each flavor that the matrix names. Without images, the only flavor is that of
    # the guests.
    flavors: Mapping[str, tuple[Feature, ...]]
    patches: tuple[Patch, ...]
    certificate: Certificate | None = None
    # Sentences about files and settings in the user's folders that have no effect.
    notes: tuple[str, ...] = ()
    # The features that `containerd` adds, if any row has that key.
    containerd_features: tuple[Feature, ...] = ()

    @cached_property
    def vendor(self) -> Vendor:
        """The matrix's vendor, with the matrix's `extra_chips` among its own."""
        vendor = VENDORS[self.matrix.vendor]
        if not vendor.in_tree:
            return vendor
        return replace(vendor, in_tree=_with_extra_chips(vendor.in_tree, self.matrix))

    @cached_property
    def image_flavors(self) -> dict[str, ImageFlavor]:
        """The flavors of the pairs. One with a kubelet is there for each version of Kubernetes."""
        flavors = {}
        for declared in self.matrix.flavors:
            features = self.flavors.get(declared, ())
            if self.matrix.kubernetes and needs_kubernetes(self.matrix, features):
                for version in self.matrix.kubernetes:
                    flavors[with_kubernetes(declared, version)] = ImageFlavor(declared, version)
            else:
                flavors[declared] = ImageFlavor(declared)
        return flavors

    def containerd(self, row: OsRow) -> str | None:
        """Return the series or version of the row's containerd, or None for the base's package."""
        version = row.containerd or self.matrix.containerd
        return version if self.matrix.images and version != FROM_BASE else None

    def features(self, row: OsRow, flavor: str) -> tuple[Feature, ...]:
        """Return the features of the disk for one of `image_flavors`, in the order they apply."""
        if not self.matrix.images:
            return self.flavors[self.toolsets.guest.flavor]
        features = self.flavors[self.image_flavors[flavor].declared]
        if not self.containerd(row):
            return features
        return _with_pinned_containerd(features, self.containerd_features, self.vendor)

    def components(self, row: OsRow, flavor: str) -> list[str]:
        """Return the names of the components in the disk for one of `image_flavors`."""
        # A guest stands in for a stock node, which has none.
        return components_of(self.features(row, flavor)) if self.matrix.images else []

    @property
    def has_kubelet(self) -> bool:
        """Whether some image gets a kubelet, and so can be tested in a cluster."""
        return any(
            KUBELET in self.components(row, flavor)
            for row in self.matrix.os
            for flavor in self.image_flavors
        )

    def builds(self, row: OsRow, flavor: str) -> list[str]:
        """Return the builds to lock for one of `image_flavors`, each after the one it follows."""
        table = shipped_components()
        components = self.components(row, flavor)
        needed = table.builds_of(components)
        if KUBELET in components:
            needed.add(CONTROL_PLANE)
        return [name for name in table.builds if name in needed]

    def wanted_version(
        self, row: OsRow, flavor: str, name: str, chosen: Mapping[str, str]
    ) -> WantedVersion:
        """Return what an image asks of one of its `builds`. `chosen` has the earlier ones."""
        build = shipped_components().builds[name]
        named = named_versions(self.matrix, row)
        kubernetes = self.image_flavors[flavor].kubernetes
        minor = minor_in(kubernetes) if origin_of(name, named) == KUBERNETES else None
        by_key = {CONTAINERD: self.containerd(row), KUBERNETES: kubernetes}
        if version := by_key.get(name) or named.get(name) or build.version:
            return WantedVersion("within", version, minor)
        assert build.follows, "a matrix that names no version is refused when it is loaded"
        leader = build.follows.build
        if build.follows.match == "series":
            series = series_of(self.wanted_version(row, flavor, leader, chosen).version)
            return WantedVersion("near", series, minor)
        if build.follows.match == "file":
            return WantedVersion("named by", chosen[leader], minor)
        return WantedVersion("within", chosen[leader], minor)

    def repositories(self, row: OsRow) -> tuple[AptRepository, ...]:
        return self.bases[row.base].repositories_at(row.version)

    def tool_packages(self, arch: str) -> list[str]:
        """Return the packages of the root in which most build steps run."""
        return sorted([*self.toolsets.tools, *architecture_of(arch).tools])

    def kernel_flavor(self, row: OsRow, flavor: str) -> str:
        """Return which of the base's kernels a flavor runs: `metal`, or the base's usual one."""
        if self.vendor.in_tree:
            # A distribution builds its cloud kernel without the drivers of GPUs.
            return METAL
        if self.matrix.images:
            is_metal = any(feature.name == METAL for feature in self.features(row, flavor))
        else:
            is_metal = flavor == METAL
        return METAL if is_metal else self.bases[row.base].kernel_flavor

    def disk_row(self, row: OsRow) -> OsRow:
        """Return the row from which a disk gets everything but its kernel.

        For an image that is `row` itself. All guests of stock nodes share one made-up row.
        """
        if self.matrix.images:
            return row
        return OsRow(version="0", base=self.toolsets.base)

    def disk_flavor(self, flavor: str) -> str:
        """Return the flavor of the disk to build: the image's own, or that of the guests."""
        return flavor if self.matrix.images else self.toolsets.guest.flavor

    def toolkit(self, row: OsRow) -> str:
        """Return the version of the row's container toolkit, or "" if the vendor has none."""
        if self.vendor.in_tree:
            return ""
        # Only a matrix without images may name none.
        return row.toolkit or self.matrix.toolkit or self.toolsets.guest.toolkit

    def has_packaged_toolkit(self, row: OsRow) -> bool:
        return (row.toolkit_source or self.matrix.toolkit_source) == "packages"

    def toolkit_base(self, row: OsRow) -> str:
        """Return the name of the base in which the row's toolkit is compiled."""
        return self.bases[row.base].toolkit_base or row.base

    def runfiles(self, row: DriverRow) -> Runfiles | None:
        """Return where the row's source has its runfiles, or None if it has apt packages."""
        return self.sources[row.source].runfiles

    def fabric_archive(self, row: DriverRow) -> str | None:
        """Return the archive with the fabric manager, or None if the installer gets none."""
        runfiles = self.runfiles(row)
        return runfiles.redistributables if runfiles and row.fabric_manager is not False else None

    def driver_packages(self, row: DriverRow) -> DriverPackages:
        return self.sources[row.source].branches[branch_of(row.version)]

    def graphics_packages(self, row: DriverRow, arch: str) -> tuple[str, ...]:
        packages = self.driver_packages(row).on(arch)
        return packages.graphics + packages.graphics_icds

    def driver_repositories(self, row: DriverRow) -> tuple[AptRepository, ...]:
        return self.sources[row.source].repositories or self.installer_base(row).repositories

    def installer_base(self, row: DriverRow) -> Base:
        return self.bases[self.sources[row.source].base]

    def installer_packages(self, row: DriverRow) -> tuple[str, ...]:
        """Return the packages of the installer's base layer."""
        libraries = self.toolsets.fabric_libraries if self.fabric_archive(row) else ()
        if row.graphics:
            libraries += self.toolsets.graphics_libraries
        return self.toolsets.installer_base + libraries

    def offered_module_types(self, row: DriverRow) -> tuple[ModuleType, ...]:
        """Return the module types that the row's source has, whether or not they are built."""
        if self.runfiles(row):
            return runfile_layout.module_types(row.version)
        return tuple(self.driver_packages(row).modules)

    def module_types(self, row: DriverRow) -> tuple[ModuleType, ...]:
        """Return the module types to build."""
        return tuple(sorted(set(row.modules or self.offered_module_types(row))))

    def fallback_module_types(self, row: DriverRow) -> tuple[ModuleType, ...]:
        """Return the module types that the row's fallback installers can compile."""
        return tuple(sorted(set(row.fallback_modules or self.module_types(row))))

    def fallback_families(self, row: DriverRow) -> list[str]:
        """Return the OS families, such as debian13, for which the row has a fallback installer."""
        if not row.fallback:
            return []
        return sorted({self.bases[os.base].os_tag for os in self.matrix.os})

    def family_repositories(self, os_tag: str) -> tuple[AptRepository, ...]:
        """Return where an OS family's kernels come from. The node fills in a suite's `$version`."""
        bases = (self.bases[name] for name in sorted({row.base for row in self.matrix.os}))
        own = (each for base in bases if base.os_tag == os_tag for each in base.repositories)
        return tuple(dict.fromkeys(own))

    def keyring_packages(self, os_tag: str) -> list[KeyringPackage]:
        """Return the packages that hold the keys of `family_repositories`."""
        all_keys = (self.archives[each.archive].keys for each in self.family_repositories(os_tag))
        return list(dict.fromkeys(keys.package for keys in all_keys if keys and keys.package))

    def gpu_overrides(self, driver: str, arch: str = DEFAULT_ARCH) -> tuple[Gpu, ...]:
        """Return the GPUs that this driver version supports although its own list omits them."""
        return tuple(
            Gpu(override.pci_id, override.name, override.modules)
            for override in self.tables.overrides_for(driver, arch)
        )

    def patches_for(
        self, row: DriverRow, driver: str, kernel: str, module_type: ModuleType
    ) -> list[Patch]:
        """Return the patches for one compile, in the order in which they apply."""
        return [
            patch
            for patch in self.patches
            if patch.rule.file not in row.skip_patches
            and patch.applies(driver, kernel, module_type)
        ]


def _with_pinned_containerd(
    features: tuple[Feature, ...], pinned: tuple[Feature, ...], vendor: Vendor
) -> tuple[Feature, ...]:
    """Put `pinned` where its config.toml replaces that of the vendor's feature, and no user's."""
    others = [feature for feature in features if feature.name not in {p.name for p in pinned}]
    place = [feature.name.lower() for feature in others].index(vendor.features[0])
    of_vendor = others[place]
    if of_vendor.folder.is_relative_to(shipped.IMAGES) or _CONTAINERD_CONFIG not in of_vendor.files:
        place += 1
    return (*others[:place], *pinned, *others[place:])


def _with_extra_chips(driver: InTreeDriver, matrix: Matrix) -> InTreeDriver:
    extra = [Chip(**row.model_dump()) for row in matrix.extra_chips]
    replaced = {pci_id for chip in extra for pci_id in chip.pci_ids}
    kept = [
        replace(chip, pci_ids=tuple(each for each in chip.pci_ids if each not in replaced))
        for chip in driver.chips
    ]
    return replace(driver, chips=(*extra, *kept))
