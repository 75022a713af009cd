"""Makes what a guest is given: user data, and one tar file with the test and the installers."""

import inspect
import io
import json
import tarfile
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from pipeline.errors import BuildError
from pipeline.formats import oci
from pipeline.formats.built_pairs import BuiltPair
from pipeline.formats.digests import Blob
from pipeline.formats.manifest import Image, Installer
from pipeline.host import shipped
from pipeline.host.files import sha256_of_file
from pipeline.host.process import SYSTEM_PATH
from pipeline.node.gpus import ModuleType
from pipeline.node.smoke import bootstrap
from pipeline.node.smoke.in_tree import DriverSettings
from pipeline.node.smoke.installer import image_name
from pipeline.node.smoke.system import WORKLOAD
from pipeline.project.output_dir import OutputDir, oci_blob_path
from pipeline.vendors.table import VENDORS

# The size of a guest's boot volume.
VOLUME_GIB = 16


@dataclass(frozen=True)
class Workload:
    """An OCI image with one layer, for containers that must not bring a driver of their own."""

    manifest: bytes
    config: bytes
    layer: Blob


def verify_file(path: Path, sha256: str) -> Path:
    """Return the path, or raise if the file is missing or has another hash."""
    if not path.is_file() or sha256_of_file(path) != sha256:
        raise BuildError(
            f"{path} is not what the manifest says", "Run `gpubake build` to restore it."
        )
    return path


def user_data(
    image: Image, installers: Sequence[tuple[Installer, Sequence[ModuleType]]], **more: object
) -> str:
    """Return the Python script that a guest runs at boot. `more` is added to its request."""
    request = {
        "kernel": image.kernel,
        "os_version": image.os_version,
        "secure_boot": bool(image.certificate),
        "volume_gib": VOLUME_GIB,
        "feature_checks": image.feature_checks,
        "installers": [
            {
                "tag": entry.tag,
                "digest": entry.digest,
                "driver": entry.driver,
                "module_types": kinds,
            }
            for entry, kinds in installers
        ],
        **more,
    }
    # The request holds signed links, so it has a line of its own, which no traceback prints.
    return f"{inspect.getsource(bootstrap)}\n\nREQUEST = {json.dumps(request)!r}\nstart(REQUEST)\n"


def user_data_for(tests: Sequence[tuple[BuiltPair, Sequence[ModuleType]]], **more: object) -> str:
    """Return the same for pairs of one image, each with the module types to test."""
    first = tests[0][0]
    if first.is_in_tree:
        return user_data(first.disk, [], in_tree=asdict(driver_settings(first)), **more)
    return user_data(first.disk, [(built.installer, kinds) for built, kinds in tests], **more)


def driver_settings(built: BuiltPair) -> DriverSettings:
    """Return what the test must know of a driver that is in the image's kernel."""
    vendor = VENDORS[built.driver.vendor]
    assert vendor.in_tree, "only such a vendor's pairs have no installer"
    tool = vendor.in_tree.tool
    return DriverSettings(
        title=vendor.title,
        modules=vendor.in_tree.modules,
        pci_ids=[gpu.pci_id for gpu in built.disk.gpus],
        tool=tool.command,
        gpu_pattern=tool.gpu_pattern,
        has_tool=tool.is_in_image,
    )


def write_payload(output_dir: OutputDir, installers: Sequence[Installer], path: Path) -> None:
    """Write the tar file: the test program, and an OCI archive of each installer."""
    archive = path.with_name(f"{path.name}.part")
    with tarfile.open(path, "w") as payload:
        _add_bytes(payload, {"test.zip": node_code_zip("**/*.py")})
        for installer in installers:
            _write_archive(output_dir, installer, archive)
            payload.add(archive, f"{installer.tag}.tar")
            archive.unlink()


def node_code_zip(*patterns: str, compression: int = zipfile.ZIP_STORED) -> bytes:
    """Return these files of `pipeline.node` as a zip file that Python can import from."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", compression) as package:
        package.writestr("pipeline/__init__.py", "")
        for module in dict.fromkeys(shipped.node_modules(*patterns)):
            package.writestr(str(module.relative_to(shipped.IMPORT_ROOT)), module.read_bytes())
    return content.getvalue()


def installer_files(output_dir: OutputDir, installer: Installer) -> dict[Blob, Path]:
    """Return the installer's OCI manifest, config and layers in that order, each checked."""
    sha256 = installer.digest.removeprefix("sha256:")
    verify_file(output_dir.folder / oci_blob_path(sha256), sha256)
    return {
        blob: verify_file(output_dir.folder / oci_blob_path(blob.sha256), blob.sha256)
        for blob in output_dir.blobs_of(installer)
    }


def workload_of(installer: Installer, files: Mapping[Blob, Path]) -> Workload:
    """Return an image of the installer's base layer alone, which has no driver in it."""
    config, base = list(files)[1:3]
    diff_id = json.loads(files[config].read_bytes())["rootfs"]["diff_ids"][0]
    layers = [oci.Layer(base, diff_id.removeprefix("sha256:"), "base")]
    settings = {"Entrypoint": ["sleep", "infinity"], "Env": [f"PATH={SYSTEM_PATH}"]}
    workload_config = oci.image_config(installer.arch, layers, settings)
    return Workload(oci.image_manifest(workload_config, layers), workload_config, base)


def _write_archive(output_dir: OutputDir, installer: Installer, path: Path) -> None:
    """Write an OCI archive of the installer, and of a workload image to test it with."""
    files = installer_files(output_dir, installer)
    workload = workload_of(installer, files)
    names = {image_name(installer.tag): next(iter(files)), WORKLOAD: Blob.of(workload.manifest)}
    documents = {
        "oci-layout": oci.LAYOUT_MARKER.encode(),
        "index.json": oci.layout_index(names, oci.CONTAINERD_NAME).encode(),
    }
    for content in (workload.config, workload.manifest):
        documents[f"blobs/sha256/{Blob.of(content).sha256}"] = content
    with tarfile.open(path, "w", dereference=True) as archive:
        _add_bytes(archive, documents)
        for blob, file in files.items():
            archive.add(file, f"blobs/sha256/{blob.sha256}")


def _add_bytes(archive: tarfile.TarFile, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        entry = tarfile.TarInfo(name)
        entry.size = len(content)
        archive.addfile(entry, io.BytesIO(content))
