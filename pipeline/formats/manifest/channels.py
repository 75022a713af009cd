"""The channels, what `promote` asks of a pair, and why one was let through or withdrawn."""

from datetime import date
from typing import Literal, cast

from pydantic import AwareDatetime

from pipeline.formats.manifest.entry import LaterName, ManifestEntry, Subject
from pipeline.formats.scan import Severity
from pipeline.formats.user_file.fields import omit_if_empty
from pipeline.node.autodriver import release as node_release

# Gardener's classifications. A withdrawn pair is `deprecated`.
Channel = Literal["preview", "supported", "deprecated"]
# From the least trusted to the most. The order is the node's, so that both rank channels alike.
CHANNELS = cast(tuple[Channel, ...], node_release.CHANNELS)


class AcceptedRisk(ManifestEntry):
    """A vulnerability, or a part that is not assessed, which the gate lets pass for a while."""

    cve: str | None = omit_if_empty()
    not_assessed: str | None = omit_if_empty()
    reason: str
    # The last day on which it counts.
    until: date


class Gate(ManifestEntry):
    """What `promote` asks of the recorded scan. It is the matrix's `publish.gate`."""

    fail_on: Severity
    ignore_unfixed: bool
    max_scan_days: int
    accepted: tuple[AcceptedRisk, ...] = omit_if_empty(())


class Shortfall(ManifestEntry):
    """A test that a channel needs, and that a module type has not passed."""

    level: str
    module_type: str
    result: Literal["missing", "failed"]
    instance_type: str | None = omit_if_empty()


class Override(ManifestEntry):
    """A record that someone put a pair in a channel without its evidence, or past the gate."""

    channel: Channel | LaterName
    reason: str
    lacking: str
    time: AwareDatetime
    # What `lacking` says, as data. Earlier releases wrote only the text.
    shortfalls: tuple[Shortfall, ...] = omit_if_empty(())
    # The reason of the withdrawal that it set aside, if any.
    despite_withdrawal: str | None = omit_if_empty()


class Ground(ManifestEntry):
    """One reason for which a pair was withdrawn. A pair may have several."""

    reason: str
    successor: str | None = omit_if_empty()
    time: AwareDatetime
    covers: tuple[Subject, ...] = omit_if_empty(())
    # Withdrawn by the matrix's `retention`, for its age alone.
    retired: bool = omit_if_empty(False)


class Withdrawal(ManifestEntry):
    """Why a pair was withdrawn.

    `covers` says whether the withdrawal is of the OS version or of the driver, in any pair.
    """

    reason: str
    successor: str | None
    time: AwareDatetime
    covers: tuple[Subject, ...] = omit_if_empty(())
    # The fields above sum these up. Earlier releases wrote only the sum.
    grounds: tuple[Ground, ...] = omit_if_empty(())

    @property
    def is_retirement(self) -> bool:
        """Whether the pair was withdrawn only because of its age."""
        return bool(self.grounds) and all(ground.retired for ground in self.grounds)
