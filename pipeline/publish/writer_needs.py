"""A manifest's `writer_needs`: what a gpubake must know before it may change the store."""

from pipeline.clouds.table import IMAGE_RULES
from pipeline.errors import InputError
from pipeline.formats.manifest import Manifest
from pipeline.publish.other_clouds.entries import all_entries
from pipeline.stores.base import Store

# An earlier gpubake would promote past the gate.
_GATE = "gate"
# It would leave a withdrawn driver's fallback installer in service, and prune its files.
_FALLBACKS = "fallbacks"
# It would prune a cloud's entry, and leave the image behind. Each cloud has a need of its own, so
# that a later cloud stops this release in turn.
_CLOUD_PREFIX = "cloud-images:"

KNOWN_NEEDS = frozenset({_GATE, _FALLBACKS, *(_CLOUD_PREFIX + name for name in IMAGE_RULES)})


def with_writer_needs(manifest: Manifest) -> Manifest:
    """Return the manifest with the needs that follow from what it holds.

    It must have passed `refuse_unknown_needs`, since any other need is dropped.
    """
    needs = {_CLOUD_PREFIX + entry.cloud for entry in all_entries(manifest)}
    if manifest.gate:
        needs.add(_GATE)
    if manifest.fallback_tags:
        needs.add(_FALLBACKS)
    return manifest.model_copy(update={"writer_needs": tuple(sorted(needs))})


def refuse_unknown_needs(store: Store, manifest: Manifest) -> None:
    """Raise if the manifest needs something of its writer that this release does not know."""
    if unknown := sorted(set(manifest.writer_needs) - KNOWN_NEEDS):
        raise InputError(
            f"nothing was changed: {store.location} needs a writer that knows "
            f"{', '.join(unknown):.200}",
            "A later gpubake has written it. Upgrade gpubake.",
        )
