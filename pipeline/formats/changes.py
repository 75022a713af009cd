"""What differs between two OS versions or two drivers. It is also the notes of a release.

A version has one or more variants: an OS version's flavors, or a driver's installers.
What holds for several variants is one entry.
"""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from pipeline.formats.manifest import Subject
from pipeline.formats.scan import FeedState, Severity

Topic = Literal[
    "kernel", "components", "drivers", "fallbacks", "gpus", "features", "packages", "cves"
]


class ChangesModel(BaseModel):
    """The base of everything in the document. It skips fields that a later release added."""

    model_config = ConfigDict(frozen=True, serialize_by_alias=True, defer_build=True)


class ChangeEntry(ChangesModel):
    """Something that is true of the variants in `only`, or of all compared if that is empty."""

    only: tuple[str, ...] = ()


class Difference(ChangeEntry):
    """A name whose value differs. None means that this side does not have it."""

    name: str
    old: str | None
    new: str | None


class FeatureChange(ChangeEntry):
    """A feature, patch or setting that differs, and a sentence that says how."""

    name: str
    text: str


class CveChange(ChangeEntry):
    """A vulnerability that only one of the two versions has, and the packages that it is in."""

    id: str
    severity: Severity
    packages: tuple[str, ...]
    # False for one that is gained, if the old version was not assessed for it and may have it too.
    is_certain: bool = True


class NotCompared(ChangeEntry):
    """A topic of which the list of changes may lack some or all, and why."""

    topic: Topic
    reason: str


class Changes(ChangesModel):
    """The whole document. A topic is None if nothing is known of it, and empty if nothing differs.

    `unknown` says why a topic is None, or is known only in part.
    """

    format: Literal[1] = Field(1, alias="schema")
    # The matrix's name.
    name: str
    subject: Subject
    old: str
    new: str
    # The variants that both versions have, and those that only one has.
    compared: tuple[str, ...]
    old_only: tuple[str, ...]
    new_only: tuple[str, ...]
    kernel: tuple[Difference, ...] | None
    components: tuple[Difference, ...] | None
    # The drivers that an OS version is built with.
    drivers: tuple[Difference, ...] | None
    # The fallback installers, as digests by tag. None in the notes of an earlier gpubake.
    fallbacks: tuple[Difference, ...] | None = None
    # The values are the module types that run the GPU.
    gpus: tuple[Difference, ...] | None
    features: tuple[FeatureChange, ...] | None
    packages: tuple[Difference, ...] | None
    cves_fixed: tuple[CveChange, ...] | None
    cves_gained: tuple[CveChange, ...] | None
    # The feeds that judged both versions.
    feeds: tuple[FeedState, ...]
    unknown: tuple[NotCompared, ...]

    def render(self) -> str:
        return self.model_dump_json(indent=2) + "\n"
