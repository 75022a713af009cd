"""The manifest as a whole, with the entries that are about the store and not about one pair."""

from typing import Any, Literal

from pydantic import AwareDatetime, Field, model_validator

from pipeline.formats.digests import Sha256
from pipeline.formats.manifest.artifacts import Driver, Guest, Image, Installer
from pipeline.formats.manifest.channels import Gate, Withdrawal
from pipeline.formats.manifest.cloud_images import CloudImage, Region
from pipeline.formats.manifest.entry import Digest, File, ManifestEntry, Subject, Tag
from pipeline.formats.manifest.fallbacks import Fallback, WithdrawnFallback
from pipeline.formats.manifest.pairs import Pair, WithdrawnPair
from pipeline.formats.user_file.fields import omit_if_empty
from pipeline.formats.vendors import NVIDIA, KnownVendor


class Pruned(ManifestEntry):
    """A name that was published and then pruned. It can never stand for other bytes."""

    id: Tag
    digest: Digest


class Pruning(ManifestEntry):
    """Marks a store while `prune` deletes from it.

    It keeps publishers out, and lists what is left to delete if `prune` is interrupted.
    """

    until: AwareDatetime
    installers: tuple[Digest, ...]
    amis: tuple[tuple[Region, str], ...]
    cloud_images: tuple[CloudImage, ...] = omit_if_empty(())


class RecordedScan(File):
    """The compressed result of the last `scan --to`."""

    time: AwareDatetime


class ReleaseNotes(ManifestEntry):
    """What an OS version or a driver changed against the version before it."""

    subject: Subject
    # A driver's version has its revision, as in 550.163.01-r2.
    version: str
    previous: str
    # Whether they say which vulnerabilities were fixed and gained.
    has_vulnerabilities: bool
    data: File
    markdown: File


class Manifest(ManifestEntry):
    """What gpubake built, what each pair was seen to do, and what is published."""

    # Schema 2 marks a store with pairs that have no image. A release that knows only schema 1
    # would skip those pairs, or drop them. Schema 3 marks a vendor other than NVIDIA, whose
    # images an earlier release would take for NVIDIA's.
    format: Literal[1, 2, 3] = Field(alias="schema")
    name: str
    # Whose GPUs all its images are for.
    vendor: KnownVendor = Field(NVIDIA, exclude_if=lambda vendor: vendor == NVIDIA)
    serial: int | None = omit_if_empty()
    previous: Sha256 | None = omit_if_empty()
    time: AwareDatetime | None = omit_if_empty()
    # Readers refuse the manifest after this. Each write sets it `valid_days` ahead.
    valid_until: AwareDatetime | None = omit_if_empty()
    valid_days: int | None = omit_if_empty()
    # The oldest serial that the store still holds, if not 1.
    first_revision: int | None = omit_if_empty()
    # What a gpubake must know of before it may change the store.
    writer_needs: tuple[str, ...] = omit_if_empty(())
    keys: tuple[Sha256, ...] = omit_if_empty(())
    registry: str | None = omit_if_empty()
    images: tuple[Image, ...] = ()
    guests: tuple[Guest, ...] = omit_if_empty(())
    installers: tuple[Installer, ...] = ()
    # Apart from `installers`, so that no earlier reader takes one for a precompiled installer.
    fallbacks: tuple[Fallback, ...] = omit_if_empty(())
    drivers: tuple[Driver, ...] = ()
    pairs: tuple[Pair, ...] = ()
    pruned: tuple[Pruned, ...] = omit_if_empty(())
    pruned_pairs: tuple[WithdrawnPair, ...] = omit_if_empty(())
    pruned_fallbacks: tuple[WithdrawnFallback, ...] = omit_if_empty(())
    pruning: Pruning | None = omit_if_empty()
    scan: RecordedScan | None = omit_if_empty()
    notes: tuple[ReleaseNotes, ...] = omit_if_empty(())
    gate: Gate | None = omit_if_empty()
    # The rows that the matrix adds to gpubake's tables. `pipeline.formats.tables` reads them.
    tables: dict[str, list[dict[str, Any]]] = omit_if_empty({})
    # What a node that picks its own driver needs of all tables, since it has none itself.
    for_nodes: dict[str, list[dict[str, Any]]] = omit_if_empty({})

    @classmethod
    def empty(cls, name: str, vendor: KnownVendor = NVIDIA) -> "Manifest":
        """Return a manifest with no pair, in the lowest schema that suits the vendor."""
        return cls(schema=cls.schema_for(vendor), name=name, vendor=vendor)

    @staticmethod
    def schema_for(vendor: KnownVendor) -> Literal[1, 3]:
        return 1 if vendor == NVIDIA else 3

    @model_validator(mode="after")
    def _check_schema_suits_vendor(self) -> "Manifest":
        if self.vendor != NVIDIA and self.format != 3:
            raise ValueError(f"vendor {self.vendor} needs schema 3")
        return self

    @model_validator(mode="after")
    def _check_pairs_name_listed_entries(self) -> "Manifest":
        known = {None, *(artifact.id for artifact in (*self.disks, *self.installers))}
        for pair in self.pairs:
            unlisted = pair.artifacts - known
            if unlisted:
                raise ValueError(f"a pair names {unlisted.pop()}, which the manifest does not list")
        known_drivers = {driver.version for driver in self.drivers}
        for pair in self.pairs:
            if pair.status == "built" and pair.driver not in known_drivers:
                raise ValueError(
                    f"a pair names driver {pair.driver}, which the manifest does not list"
                )
        return self

    @property
    def disks(self) -> tuple[Image, ...]:
        return *self.images, *self.guests

    @property
    def all_installers(self) -> tuple[Installer, ...]:
        """The precompiled installers, and then the fallback installers."""
        return *self.installers, *self.fallbacks

    @property
    def fallback_tags(self) -> set[str]:
        """The tags of the fallback installers that the manifest lists, or has pruned."""
        return {each.tag for each in self.fallbacks} | {each.tag for each in self.pruned_fallbacks}

    @property
    def withdrawn_drivers(self) -> dict[str, Withdrawal]:
        """The drivers that are withdrawn as a whole, pruned or not, by version and revision."""
        versions = {installer.id: installer.version for installer in self.installers}
        entries = [
            *((versions.get(pair.installer or ""), pair.withdrawal) for pair in self.pairs),
            *((each.installer_version, each.withdrawal) for each in self.pruned_pairs),
            *((each.version, each.withdrawal) for each in self.fallbacks),
            *((each.installer_version, each.withdrawal) for each in self.pruned_fallbacks),
        ]
        return {
            version: withdrawal
            for version, withdrawal in entries
            if version and withdrawal and "driver" in withdrawal.covers
        }

    @property
    def retired_os_versions(self) -> set[str]:
        """The OS versions that `retention` took out of service. Nothing more is built for them."""
        pairs: list[Pair | WithdrawnPair] = [*self.pairs, *self.pruned_pairs]
        retired = {
            pair.os_version
            for pair in pairs
            if pair.withdrawal and any(ground.retired for ground in pair.withdrawal.grounds)
        }
        in_service = {
            pair.os_version for pair in self.pairs if pair.channel not in (None, "deprecated")
        }
        return retired - in_service

    def render(self) -> str:
        return self.model_dump_json(indent=2) + "\n"


def json_schema() -> dict[str, Any]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | Manifest.model_json_schema()
