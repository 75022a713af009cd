"""Fetches the pinned manifests and layers of container images, from a registry or its mirror."""

import re
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.errors import HostError
from pipeline.formats.digests import sha256_of_bytes
from pipeline.formats.feature_inputs import REGISTRY_PREFIX
from pipeline.formats.lock import Pin
from pipeline.formats.manifest import File
from pipeline.formats.oci_repository import OciRepository
from pipeline.host.mirrors import Mirrors, variable_for, without_credentials
from pipeline.host.workspace import Workspace
from pipeline.stores.base import AbsentError, ChangedError

if TYPE_CHECKING:
    from pipeline.stores.oci.registry import Registry

# A pin's path is the one in the registry's API, after /v2/. Its name is the repository's path.
_PATH = re.compile(r".+/(manifests|blobs)/sha256:[0-9a-f]{64}")


def open_repository(mirrors: Mirrors, archive: str, path: str) -> "Registry":
    """Return a client for a repository of the registry that `archive` names, or of its mirror."""
    # Imported here: it loads Docker's library, which most builds do not need.
    from pipeline.stores.oci.registry import Registry

    return Registry(OciRepository.parse(f"{mirrors.live(archive)}/{path}"))


def registry_hosts(mirrors: Mirrors) -> set[str]:
    """Return the hosts from which a project's container images would be fetched."""
    urls = (mirrors.live(name) for name in mirrors.archives if name.startswith(REGISTRY_PREFIX))
    return {without_credentials(url).split("/")[2] for url in urls if url}


def fetch_from_registries(pins: Iterable[Pin], workspace: Workspace) -> None:
    """Make sure that the cache holds those of the pins that are parts of container images."""
    # One client for each repository, so that it logs in once.
    client_for = cache(partial(open_repository, workspace.mirrors))
    for pin in filter(_is_in_registry, pins):
        with workspace.cache.lock(pin.sha256), workspace.folder() as folder:
            if workspace.cache.obtain(pin.blob):
                continue
            try:
                _fetch(client_for(pin.archive, pin.name), pin, folder / "blob")
            except (AbsentError, ChangedError, HostError) as error:
                raise HostError(
                    f"cannot download image {pin.name}: {error.message}",
                    f"{error.hint} Or set {variable_for(pin.archive)} to a mirror that has it."
                    if error.hint
                    else f"Set {variable_for(pin.archive)} to a mirror that has it.",
                ) from None
            workspace.cache.add(folder / "blob")


def _is_in_registry(pin: Pin) -> bool:
    return pin.archive.startswith(REGISTRY_PREFIX) and bool(_PATH.fullmatch(pin.path))


def _fetch(registry: "Registry", pin: Pin, target: Path) -> None:
    digest = f"sha256:{pin.sha256}"
    if pin.path.endswith(f"/blobs/{digest}"):
        registry.fetch(File.of(pin.sha256, pin.blob), target)
    else:
        target.write_bytes(checked_manifest(registry, digest))


def checked_manifest(registry: "Registry", digest: str) -> bytes:
    """Return the manifest or index with this digest. Raises `AbsentError` or `ChangedError`."""
    content = registry.manifest(digest)
    if content is None:
        raise AbsentError(f"{registry.location} has no {digest}")
    if f"sha256:{sha256_of_bytes(content)}" != digest:
        raise ChangedError(f"{registry.location} gives other bytes for {digest}")
    return content
