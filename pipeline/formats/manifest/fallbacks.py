"""The fallback installers, which a manifest lists apart from its pairs."""

from pipeline.formats.manifest.artifacts import Driver, Installer
from pipeline.formats.manifest.channels import Channel, Withdrawal
from pipeline.formats.manifest.entry import ManifestEntry, Tag
from pipeline.formats.naming import fallback_version
from pipeline.formats.user_file.fields import omit_if_empty


class Fallback(Installer):
    """An installer that compiles its modules on the node, for any kernel of one OS family.

    It is in no pair and in no channel, since what it compiles has never been tested.
    """

    kernel: str = omit_if_empty("")
    # Its own entry, because a driver may have no other installer.
    driver_entry: Driver
    # The names of the static checks that it passed. One that fails a check is never listed.
    checks: tuple[str, ...]
    # The names of the archives from which nodes fetch headers. Empty if that was not recorded.
    archives: tuple[str, ...] = omit_if_empty(())
    withdrawal: Withdrawal | None = omit_if_empty()

    @property
    def operator_version(self) -> str:
        return fallback_version(self.driver, self.revision, self.arch)

    def __str__(self) -> str:
        return f"fallback installer {self.tag}"

    @property
    def ids(self) -> tuple[str, str]:
        """As a pair's `ids`, with no name for what the nodes run."""
        return "", self.id

    def goes_with(self, channel: Channel) -> bool:
        """Whether it is copied, verified and scanned along with the pairs of this channel."""
        return not self.withdrawal or channel == "deprecated"

    def is_named_by(self, name: str) -> bool:
        return name.lower() == self.tag or self.has_driver(name)


class WithdrawnFallback(ManifestEntry):
    """What is remembered of a withdrawn fallback installer once it has been pruned."""

    tag: Tag
    installer_version: str
    withdrawal: Withdrawal
