"""Takes pairs out of service, and sets the last day of the images that have no driver left."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from pipeline.errors import HostError, InputError
from pipeline.formats.built_pairs import BuiltPair, images_of
from pipeline.formats.manifest import Fallback, Manifest, Subject
from pipeline.publish import channels
from pipeline.publish.amis.publishing import AmiPublisher
from pipeline.publish.clock import now
from pipeline.publish.fallbacks.entries import withdraw_fallbacks
from pipeline.publish.manifest_writer import ManifestWriter


@dataclass(frozen=True)
class WithdrawRequest:
    """The arguments of a withdrawal. `covers` is empty if it names single pairs."""

    covers: Sequence[Subject]
    reason: str
    successor: str | None
    expires: date | None

    def apply(
        self,
        writer: ManifestWriter,
        manifest: Manifest,
        chosen: Sequence[BuiltPair],
        fallbacks: Sequence[Fallback] = (),
    ) -> Manifest:
        """Return the manifest with these pairs and fallbacks withdrawn. Nothing is written here."""
        if "driver" in self.covers and any(built.is_in_tree for built in chosen):
            raise InputError(
                "the driver is in each image's kernel, and cannot be withdrawn apart from it",
                "Name the images with --os.",
            )
        manifest = withdraw_fallbacks(manifest, fallbacks, self.reason, self.successor, now())
        after = channels.withdraw(manifest, chosen, self.covers, self.reason, self.successor, now())
        ended = channels.nodes_out_of_service(after) & {built.pair.node for built in chosen}
        if self.expires and not images_of(chosen):
            raise no_image_to_expire()
        if self.expires and not ended:
            raise InputError(
                "--expires is for an image, and each of these keeps a driver in service",
                "Withdraw the whole OS version, or leave the flag out.",
            )
        if "os" not in self.covers:
            for name in sorted(ended):
                writer.uploader.progress.note(f"warning: {name} is left with no driver in service")
        if not self.expires:
            return after
        images = tuple(
            image.model_copy(update={"expires": self.expires}) if image.id in ended else image
            for image in after.images
        )
        return after.model_copy(update={"images": images})

    def deprecate_amis(
        self, writer: ManifestWriter, after: Manifest, chosen: Sequence[BuiltPair]
    ) -> None:
        """Tell AWS the images' last day. This follows the write, which must not wait for AWS."""
        if not self.expires:
            return
        amis = AmiPublisher(writer.uploader, writer.store)
        try:
            for image in images_of(chosen):
                amis.deprecate(image)
        except HostError as error:
            raise HostError(
                f"serial {after.serial} is published, and the AMIs may lack their last day: "
                f"{error.message}",
                f"{error.hint} Then run this again.".strip(),
            ) from None


def no_image_to_expire() -> InputError:
    """Return the error for `--expires` on pairs for stock nodes."""
    return InputError("--expires is for an image, and these pairs have none", "Leave the flag out.")
