"""Makes the files that follow from a signed manifest, such as the report and the unsigned copy."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from pipeline.formats.digests import Blob
from pipeline.formats.manifest import File, Manifest, json_schema
from pipeline.signing.envelopes import ReleaseSigner, sign_envelope
from pipeline.stores import layout
from pipeline.stores.derived import render_derived_list
from pipeline.stores.manifests import LoadedManifest
from pipeline.stores.signatures import detached_signatures, envelope_signatures


def derived_files(
    loaded: LoadedManifest, keys: Sequence[ReleaseSigner], render_report: Callable[[Manifest], str]
) -> Iterator[tuple[str, bytes]]:
    """Yield each derived file's path and content, in the order of writing.

    The revision is first, so that the store soon has a second copy of the manifest. The signed
    list of the public files is last.
    """
    assert loaded.envelope, "it is signed"
    yield layout.revision(loaded.manifest.serial or 0), loaded.envelope

    files = []
    for path, content in _public_files(loaded, keys[0], render_report):
        files.append(File.of(path, Blob.of(content)))
        yield path, content

    listing = render_derived_list(loaded.manifest, files)
    earlier = partial(envelope_signatures, loaded.store, layout.DERIVED)
    yield layout.DERIVED, sign_envelope(layout.DERIVED_TYPE, listing, keys, earlier)


def _public_files(
    loaded: LoadedManifest, key: ReleaseSigner, render_report: Callable[[Manifest], str]
) -> Iterator[tuple[str, bytes]]:
    """Yield the files for people, and for tools that cannot open an envelope."""
    yield layout.UNSIGNED_MANIFEST, loaded.payload
    signature = key.sign(loaded.payload, partial(detached_signatures, loaded.store))
    yield layout.DETACHED_SIGNATURE, signature.encode()
    yield layout.SCHEMA, json.dumps(json_schema(), indent=2).encode() + b"\n"
    yield layout.REPORT, render_report(loaded.manifest).encode()
