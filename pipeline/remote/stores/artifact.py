"""A store that `mirror` has put into a registry, with each file a layer of one artifact."""

from collections.abc import Iterator
from functools import cached_property

from pipeline.model import layout, oci_store
from pipeline.model.digests import Blob
from pipeline.model.repository import Repository
from pipeline.remote.registry import Registry
from pipeline.remote.stores.base import Store


class ArtifactStore(Store):
    def __init__(self, repository: Repository) -> None:
        super().__init__(f"oci://{repository}")
        self._registry = Registry(repository)

    def chunks(self, path: str) -> Iterator[bytes]:
        if path not in self._files:
            raise self.absent(path)
        return self._registry.chunks(layout.blob_file(self._files[path]).file)

    @cached_property
    def _files(self) -> dict[str, Blob]:
        return oci_store.files_in(self._registry.manifest(oci_store.STORE_TAG) or b"")
