"""What survives from the previous manifest when a build writes a new one."""

from collections.abc import Sequence

from pipeline.model.manifest import Manifest, Pair


def merge(
    previous: Manifest, built: Manifest, cells: Sequence[tuple[str, str, str, str]]
) -> Manifest:
    """Add to `built` the earlier results that still hold, for the matrix's `cells`, in order.

    A pair that this run did not select stays, and so does evidence from running a pair, for as
    long as both of the digests that it speaks of stay.
    """
    images = {image.id: image for image in (*previous.images, *built.images)}
    installers = {entry.id: entry for entry in (*previous.installers, *built.installers)}
    drivers = {driver.version: driver for driver in (*previous.drivers, *built.drivers)}
    unchanged = {
        None,
        *(image.id for image in previous.images if images[image.id].sha256 == image.sha256),
        *(entry.id for entry in previous.installers if installers[entry.id].digest == entry.digest),
    }
    earlier = {
        pair.cell: pair for pair in previous.pairs if {pair.image, pair.installer} <= unchanged
    }
    pairs = earlier | {
        pair.cell: _with_evidence(pair, earlier.get(pair.cell)) for pair in built.pairs
    }
    kept = [pairs[cell] for cell in cells if cell in pairs]

    image_ids = dict.fromkeys(pair.image for pair in kept)
    installer_ids = dict.fromkeys(pair.installer for pair in kept)
    kept_installers = tuple(installers[name] for name in installer_ids if name in installers)
    versions = dict.fromkeys(installer.driver for installer in kept_installers)
    return previous.model_copy(
        update={
            "name": built.name,
            "images": tuple(images[name] for name in image_ids if name in images),
            "installers": kept_installers,
            "drivers": tuple(drivers[version] for version in versions if version in drivers),
            "pairs": tuple(kept),
        }
    )


def _with_evidence(pair: Pair, earlier: Pair | None) -> Pair:
    if earlier is None or (earlier.image, earlier.installer) != (pair.image, pair.installer):
        return pair
    from_runs = tuple(evidence for evidence in earlier.evidence if evidence.level != "static")
    return pair.model_copy(update={"evidence": pair.evidence + from_runs})
