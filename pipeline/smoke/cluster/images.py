"""Pushes container images to the test cluster's registry, with the client that `publish` uses."""

from collections.abc import Mapping
from pathlib import Path

from pipeline.formats.digests import Blob
from pipeline.formats.manifest import Installer
from pipeline.formats.oci_repository import OciRepository
from pipeline.project.output_dir import OutputDir
from pipeline.smoke.cluster.control_plane import ControlPlane
from pipeline.smoke.payload import installer_files, workload_of
from pipeline.stores import layout
from pipeline.stores.oci.registry import Registry


def push_installer(cluster: ControlPlane, output_dir: OutputDir, installer: Installer) -> str:
    """Push an installer under the tag that it is published with, and return its full name."""
    (_, manifest), *blobs = installer_files(output_dir, installer).items()
    return push_image(cluster, "driver", installer.tag, manifest.read_bytes(), dict(blobs))


def push_workload(cluster: ControlPlane, output_dir: OutputDir, installer: Installer) -> str:
    """Push an image with a shell and no driver, and return its full name."""
    files = installer_files(output_dir, installer)
    workload = workload_of(installer, files)
    config = cluster.folder / "workload-config.json"
    config.write_bytes(workload.config)
    blobs = {Blob.of(workload.config): config, workload.layer: files[workload.layer]}
    return push_image(cluster, "workload", "1", workload.manifest, blobs)


def push_image(
    cluster: ControlPlane, repository: str, tag: str, manifest: bytes, blobs: Mapping[Blob, Path]
) -> str:
    """Push an OCI manifest with its config and layers, and return the image's full name."""
    name = f"{cluster.registry}/{repository}"
    registry = Registry(OciRepository.parse(name), "pull,push")
    for blob, path in blobs.items():
        file = layout.blob_file(blob)
        if not registry.has_blob(file):
            registry.put_blob(file, path, lambda count: None)
    registry.put_manifest(tag, manifest)
    return f"{name}:{tag}"
