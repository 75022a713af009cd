"""The pairs of a manifest. Each names its artifacts, and holds its evidence and its channel."""

from typing import Literal

from pipeline.formats.manifest.channels import CHANNELS, Channel, Override, Withdrawal
from pipeline.formats.manifest.entry import Digest, File, LaterName, ManifestEntry, Tag
from pipeline.formats.manifest.evidence import LEVELS, Evidence
from pipeline.formats.user_file.fields import omit_if_empty
from pipeline.formats.vendors import IN_TREE


class Pair(ManifestEntry):
    """One node image, or one stock node, with one driver."""

    os_version: str
    flavor: str
    arch: str
    kernel: str
    image: str | None = None
    # In place of an image, where the nodes run a stock one.
    kernel_digest: Digest | None = omit_if_empty()
    # What that kernel can do, in the words of an image's `capabilities`.
    kernel_capabilities: tuple[str, ...] = omit_if_empty(())
    guest: str | None = omit_if_empty()
    # Of a pair whose driver has only a fallback installer, since no `installer` tells it then.
    os_tag: str | None = omit_if_empty()
    # A version, or `in-tree` for a driver that is in the image's kernel and has no installer.
    driver: str
    installer: str | None = None
    status: Literal["built", "failed", "excluded"]
    reason: str | None = None
    log: str | None = None
    evidence: tuple[Evidence, ...] = ()
    evidence_file: File | None = omit_if_empty()
    # The runs of `smoke --on cluster`. They are kept apart, as they say nothing of the driver.
    cluster_evidence: tuple[Evidence, ...] = omit_if_empty(())
    channel: Channel | LaterName | None = omit_if_empty()
    overrides: tuple[Override, ...] = omit_if_empty(())
    withdrawal: Withdrawal | None = omit_if_empty()

    @property
    def known_evidence(self) -> tuple[Evidence, ...]:
        """The runs at levels that this release knows. Others count neither for nor against it."""
        return tuple(run for run in self.evidence if run.level in LEVELS)

    @property
    def known_channel(self) -> Channel | None:
        """The pair's channel, or None if it is not published or is in a later release's channel."""
        for channel in CHANNELS:
            if channel == self.channel:
                return channel
        return None

    @property
    def has_unknown_channel(self) -> bool:
        """Whether the pair is in a channel that a later release added.

        Such a pair is never served, and is left alone unless someone withdraws it.
        """
        return self.channel is not None and self.channel not in CHANNELS

    @property
    def cell(self) -> tuple[str, str, str, str]:
        """The pair's place in the matrix."""
        return (self.os_version, self.flavor, self.arch, self.driver)

    @property
    def is_stock(self) -> bool:
        """Whether the pair is for stock nodes.

        An excluded pair has no `kernel_digest`, so its flavor decides: no image has the bare flavor
        `cloud`.
        """
        return bool(self.kernel_digest) or (self.flavor == "cloud" and not self.image)

    @property
    def node(self) -> str:
        """A name for what its nodes run, unique in the manifest: the image's id, if it has one."""
        return self.image or _stock_node_name(self.os_version, self.flavor, self.arch)

    @property
    def ids(self) -> tuple[str, str | None]:
        return self.node, IN_TREE if self.driver == IN_TREE else self.installer

    @property
    def artifacts(self) -> set[str | None]:
        """The ids of its image, guest and installer, with None for those that it lacks."""
        return {self.image, self.guest, self.installer}


class WithdrawnPair(ManifestEntry):
    """What is remembered of a withdrawn pair once it has been pruned."""

    os_version: str
    image: Tag | None
    # In place of an image.
    flavor: str | None = omit_if_empty()
    arch: str | None = omit_if_empty()
    installer: Tag
    installer_version: str
    withdrawal: Withdrawal

    @property
    def ids(self) -> tuple[str, str]:
        return self.image or _stock_node_name(
            self.os_version, self.flavor, self.arch
        ), self.installer


def _stock_node_name(os_version: str, flavor: str | None, arch: str | None) -> str:
    return f"stock {os_version} ({flavor}, {arch})"
