"""Pins what the features of an image take from elsewhere."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pipeline.components.downloads import pin_download
from pipeline.components.preload import pin_image
from pipeline.formats.feature_inputs import ContainerImage, Download, feature_archive
from pipeline.formats.lock import Pin
from pipeline.host.workspace import Workspace
from pipeline.lock.components import AddSection, Fields
from pipeline.lock.feature_packages import pin_as_package
from pipeline.project import lock_requests
from pipeline.project.feature_inputs import info_path
from pipeline.project.features.model import Feature


class FeatureInputResolver:
    """Adds the sections of the groups `downloads` and `preload` to a lock."""

    def __init__(self, workspace: Workspace, add_section: AddSection) -> None:
        self._workspace = workspace
        self._add_section = add_section

    def add_features(self, features: Sequence[Feature], arch: str) -> None:
        for feature in features:
            for download in feature.inputs.downloads:
                self._add_download(feature, download, arch)
            for image in feature.inputs.preload:
                request = lock_requests.preload_request(image, arch)
                self._add_section(request, partial(self._resolve_image, feature, image, arch))

    def debs(self, features: Sequence[Feature], arch: str) -> dict[Pin, Path]:
        """Return the file of each package that the features download, by its pin as a package."""
        workspace = self._workspace
        files = {}
        for feature in features:
            for download in feature.inputs.debs:
                pin = self._add_download(feature, download, arch)
                # If its section was kept from the earlier lock, the cache may lack the file.
                workspace.downloader.fetch([pin], self._locate)
                file = workspace.cache.blob_path(pin.sha256)
                files[pin_as_package(pin, file, arch, info_path(feature))] = file
        return files

    def _locate(self, pin: Pin) -> list[str]:
        url = self._workspace.mirrors.live(pin.archive)
        return [url] if url else []

    def _add_download(self, feature: Feature, download: Download, arch: str) -> Pin:
        def resolve() -> Fields:
            archive = feature_archive(feature.name, download.name)
            return {
                "file": pin_download(self._workspace, download, archive, arch, info_path(feature))
            }

        request = lock_requests.download_request(feature, download, arch)
        return Pin.model_validate(self._add_section(request, resolve)["file"])

    def _resolve_image(self, feature: Feature, image: ContainerImage, arch: str) -> Fields:
        return {"files": pin_image(self._workspace, image, arch, info_path(feature))}
