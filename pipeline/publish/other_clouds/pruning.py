"""What `prune` does with cloud images. Each is deleted, or is left to the user with a command."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache

from pipeline.clouds.image_service import ImageService
from pipeline.errors import GpubakeError, HostError
from pipeline.formats.manifest import CloudImage, Image, Manifest
from pipeline.formats.settings.publish import ClientProfile, PublishSettings
from pipeline.host.progress import Progress
from pipeline.publish.other_clouds.entries import all_entries, delete_command
from pipeline.publish.other_clouds.services import Services, store_hash
from pipeline.stores.base import WritableStore

# An upload that no manifest names may be that of a `publish` that is still running.
_STRAY_AGE = timedelta(days=1)


@dataclass(frozen=True)
class LeftImage:
    """An image that the manifest no longer names, and that the user must delete."""

    entry: CloudImage
    # Why gpubake could not delete it. None for a stated image, which it never tries to.
    error: str | None = None

    @property
    def command(self) -> str:
        return delete_command(self.entry)

    def to_json(self) -> dict[str, object]:
        return {
            "cloud": self.entry.cloud,
            "region": self.entry.region,
            "id": self.entry.id,
            "command": self.command,
            "error": self.error,
        }


class CloudImagePruner:
    """Judges and deletes the cloud images of one store."""

    def __init__(self, store: WritableStore, settings: PublishSettings, progress: Progress) -> None:
        self._store = store
        self._progress = progress
        self._services = Services(settings)
        # An image has several pairs, and its cloud is asked once.
        self._need_of = cache(self._find_need)
        self.left: list[LeftImage] = []

    def reason_to_keep(self, image: Image) -> str | None:
        """Return why one of the image's uploads must stay. In doubt it does."""
        return next(filter(None, map(self._need_of, image.uploads)), None)

    def strays(self, manifest: Manifest, now: datetime) -> list[CloudImage]:
        """Return what a killed `publish` has left, in the named places and in the manifest's."""
        named = all_entries(manifest)
        # By id alone, since one Glance may serve several regions.
        named_ids = {entry.id for entry in named}
        sample_by_place = {entry.place: entry for entry in named if entry.origin == "uploaded"}
        places: list[ClientProfile | CloudImage] = [
            *self._services.named,
            *sample_by_place.values(),
        ]
        found = {}
        for place in places:
            try:
                for entry, changed in self._open(place).images_of(
                    store_hash(self._store, manifest)
                ):
                    if entry.id not in named_ids:
                        found[entry.id] = (entry, changed)
            except GpubakeError as error:
                self._progress.note(
                    f"warning: {place.cloud} was not searched for what a killed publish has left: "
                    f"{error.message}"
                )
        strays = []
        for entry, changed in found.values():
            reason = self._need_of(entry)
            if now - changed < _STRAY_AGE:
                reason = "it is less than a day old, so a publish may still be running"
            if reason:
                self._progress.note(f"note: no manifest names {entry}. It is kept: {reason}")
            else:
                strays.append(entry)
        return strays

    def leave(self, entry: CloudImage, error: str | None = None) -> None:
        """Leave the image to the user. The note comes at once, in case the run goes no further."""
        self.left.append(LeftImage(entry, error))
        why = error or "you imported it"
        self._progress.note(f"warning: gpubake leaves {entry} to you: {why}")

    def remove(self, entry: CloudImage) -> None:
        """Delete an uploaded image. A refusal must not keep the store marked as being pruned."""
        try:
            self._services.holding(entry).delete(entry)
        except HostError as error:
            self.leave(entry, error.message)

    def _open(self, place: ClientProfile | CloudImage) -> ImageService:
        if isinstance(place, ClientProfile):
            return self._services.open(place)
        return self._services.holding(place)

    def _find_need(self, entry: CloudImage) -> str | None:
        try:
            return self._services.holding(entry).reason_to_keep(entry)
        except HostError as error:
            reason = f"cannot ask about {entry}: {error.message}"
            self._progress.note(f"warning: {reason}. {error.hint}")
            return reason
