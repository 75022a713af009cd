"""Reads and edits the `cloud_images` of a manifest."""

from collections.abc import Iterable

from pipeline.clouds.table import IMAGE_RULES
from pipeline.formats.manifest import CloudImage, Image, Manifest
from pipeline.host.progress import Progress
from pipeline.project.features.model import names_in


def entries_of(images: Iterable[Image]) -> list[CloudImage]:
    return [entry for image in images for entry in image.cloud_images]


def all_entries(manifest: Manifest) -> list[CloudImage]:
    """Return those of its images, and those that a `prune` has yet to delete."""
    being_pruned = manifest.pruning.cloud_images if manifest.pruning else ()
    return [*entries_of(manifest.images), *being_pruned]


def is_for(cloud: str, image: Image) -> bool:
    """Whether the image's flavor has the cloud's platform feature."""
    return cloud in names_in(image.flavor)


def entry_at(image: Image, place: str) -> CloudImage | None:
    return next((entry for entry in image.cloud_images if entry.place == place), None)


def with_entry(image: Image, new: CloudImage) -> Image:
    """Return the image with this entry, in place of any for the same cloud and region."""
    by_place = {entry.place: entry for entry in (*image.cloud_images, new)}
    entries = tuple(by_place[place] for place in sorted(by_place))
    return image.model_copy(update={"cloud_images": entries})


def delete_command(entry: CloudImage) -> str:
    return IMAGE_RULES[entry.cloud].delete_command(entry)


def warn_of_dropped(before: Manifest, after: Manifest, progress: Progress) -> None:
    """Name each cloud image that `before` has and `after` lacks, with the command to delete it."""
    kept = {entry.key for entry in entries_of(after.images)}
    pruned = {(each.id, each.digest) for each in after.pruned}
    for image in before.images:
        if (image.id, image.digest) in pruned:
            continue
        for entry in image.cloud_images:
            if entry.key not in kept and entry.cloud in IMAGE_RULES:
                progress.note(
                    f"warning: the new manifest does not name {entry} for {image.id}. "
                    f"{_when_to_delete(entry, after)}, delete it: {delete_command(entry)}"
                )


def _when_to_delete(dropped: CloudImage, manifest: Manifest) -> str:
    may_be_same = IMAGE_RULES[dropped.cloud].may_be_same
    for entry in entries_of(manifest.images):
        if entry.cloud == dropped.cloud and may_be_same(entry.id, dropped.id):
            return f"It may be the very image that is still named as {entry}. Only if it is another"
    return "If it still exists and nothing uses it"
