"""Which of a build's fallback installers may be published."""

from collections.abc import Callable, Sequence

from pipeline.formats.built_pairs import BuiltPair
from pipeline.formats.manifest import Fallback, Manifest
from pipeline.publish.fallbacks.reach import followed_pairs

# Says what the store's gate holds against a driver's version, if anything.
DriverObjector = Callable[[str, Manifest], str | None]


def reason_to_hold_back(
    fallback: Fallback, store: Manifest, rejected: Sequence[BuiltPair], gate: DriverObjector | None
) -> str | None:
    """Return why a new fallback installer must not be published, or None if it may.

    `store` has this run's accepted pairs, and `rejected` are the others. No test runs a fallback
    installer, so the pairs with its driver are all that speaks for or against it.
    """
    if any(each.tag == fallback.tag for each in store.fallbacks):
        return None
    if withdrawal := store.withdrawn_drivers.get(fallback.version):
        return f"driver {fallback.version} was withdrawn: {withdrawal.reason}"
    driver = (fallback.version, fallback.arch)
    is_published = any((each.version, each.arch) == driver for each in store.installers)
    is_rejected = any((each.driver_version, each.pair.arch) == driver for each in rejected)
    if is_rejected and not is_published:
        return f"every pair with driver {fallback.version} was held back"
    # With no pair to follow, it would meet the gate at no `promote`.
    if gate and not followed_pairs(fallback, store) and (objection := gate(fallback.driver, store)):
        return f"{objection}; take another driver, or accept that under `publish.gate.accepted`"
    return None
