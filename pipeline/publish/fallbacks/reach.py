"""Which pools may take a fallback installer. It follows the channel of its driver's pairs."""

from pipeline.formats.built_pairs import BuiltPair, built_pairs
from pipeline.formats.manifest import Fallback, Manifest


def follows(fallback: Fallback, built: BuiltPair) -> bool:
    return (built.driver_version, built.pair.arch) == (fallback.version, fallback.arch)


def followed_pairs(fallback: Fallback, manifest: Manifest) -> list[BuiltPair]:
    return [built for built in built_pairs(manifest) if follows(fallback, built)]


def serves_supported(fallback: Fallback, manifest: Manifest) -> bool:
    """Whether pools in `supported` may take it. With no pair to wait for, they may at once."""
    if fallback.withdrawal:
        return False
    pairs = followed_pairs(fallback, manifest)
    return not pairs or any(built.is_in("supported") for built in pairs)
