"""The flags with which tasks read a manifest."""

import sys
from collections.abc import Sequence

from pipeline.model.errors import InputError, suggest
from pipeline.model.manifest import Channel
from pipeline.model.targets import CHANNELS
from pipeline.project.reading import read_key
from pipeline.remote.manifests import Found, find_manifest
from pipeline.remote.signing import PublicKey


def public_keys(files: Sequence[str] | None) -> list[PublicKey]:
    return [PublicKey.parse(*read_key(file)) for file in files or ()]


def read_manifest(location: str, key_files: Sequence[str] | None) -> Found:
    found = find_manifest(location, public_keys(key_files))
    if found.envelope and not found.is_verified:
        print("warning: the manifest is not verified; pass --public-key", file=sys.stderr)
    return found


def channel_from(text: str) -> Channel:
    for channel in CHANNELS:
        if channel == text.strip().lower():
            return channel
    raise InputError(f"--channel {text!r} is not a channel", suggest(text.lower(), CHANNELS))
