"""The task `extension-build`: the Gardener extension's image, chart and registrations."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.build.run import make_one
from pipeline.errors import InputError
from pipeline.extension.gpus.operator_bundle import OperatorBundle
from pipeline.extension.packaging import image, registration
from pipeline.extension.packaging.chart import CHART_NAME, pack_chart, version_for
from pipeline.extension.packaging.operator_chart import render_operator, with_mirror
from pipeline.extension.settings import LoadedSettings
from pipeline.formats import oci
from pipeline.formats.digests import Blob, canonical_json
from pipeline.formats.lock import Lock
from pipeline.formats.oci_repository import OciRepository, mirrored
from pipeline.host import shipped
from pipeline.host.files import file_lock, remove_tree, write_file
from pipeline.host.reporter import Reporter
from pipeline.host.user_files import display_path
from pipeline.lock.refresh import refresh_extension_lock
from pipeline.pools.exporters.files import as_yaml
from pipeline.project.lockfile import read_lock
from pipeline.project.opened import OpenedProject, open_project
from pipeline.stores import layout
from pipeline.stores.folder import FolderStore
from pipeline.stores.locations import open_store
from pipeline.stores.oci.registry import Registry
from pipeline.text.printout import JsonResult, Line, Printout, warning_remarks

_REGISTRATION = "registration.yaml"


@dataclass(frozen=True)
class ExtensionBuildArgs:
    settings: Path
    # The files go to extension/ in this folder.
    out: str = "dist"
    cache: str = ""
    jobs: str = ""
    push: bool = False
    dry_run: bool = False


@dataclass(frozen=True)
class _Upload:
    """An image or a chart, with its place in the registry. Its blobs are in the OCI layout."""

    repository: OciRepository
    tag: str
    manifest: bytes
    blobs: Sequence[Blob]

    @property
    def reference(self) -> str:
        return f"{self.repository.reference}:{self.tag}@sha256:{Blob.of(self.manifest).sha256}"


@dataclass(frozen=True)
class ExtensionBuildResult(JsonResult):
    image: str
    chart: str
    # Where a shoot pulls each of the operator's images, by its makers' name for it.
    operator_images: Mapping[str, str]
    files: Sequence[Path]
    is_pushed: bool
    warnings: Sequence[str]

    def to_json(self) -> dict[str, object]:
        return {
            "image": self.image,
            "chart": self.chart,
            "operator_images": self.operator_images,
            "files": [str(path) for path in self.files],
            "pushed": self.is_pushed,
            "warnings": self.warnings,
        }

    def describe(self) -> Printout:
        for path in self.files:
            yield Line(f"wrote {display_path(path)}")
        verb = "pushed" if self.is_pushed else "with --push, it pushes"
        yield Line(f"{verb} {self.image}")
        yield Line(f"{verb} {self.chart}")
        yield from warning_remarks(self.warnings)


def run_extension_build(args: ExtensionBuildArgs, reporter: Reporter) -> ExtensionBuildResult:
    """Replace extension/ of the output folder as a whole, and then push if asked to."""
    settings = LoadedSettings.read(args.settings)
    repository = _repository_of(settings)
    # The image depends on no matrix. The quick start brings the base and its archives.
    opened = open_project(str(shipped.QUICKSTART), args.out, args.cache)
    folder = opened.out / "extension"
    _require_ours(folder)
    upstream = render_operator(settings)
    bundle = with_mirror(upstream, settings)
    parts = _build_image(opened, settings, bundle, args.jobs, reporter)

    manifest = parts[image.MANIFEST][1].read_bytes()
    own_image = _Upload(
        OciRepository.parse(f"{repository}/{CHART_NAME}"),
        version_for(Blob.of(manifest).sha256),
        manifest,
        [parts[image.LAYER][0], parts[image.CONFIG][0]],
    )
    packed = pack_chart(own_image.reference)
    chart = _Upload(
        OciRepository.parse(f"{repository}/charts/{CHART_NAME}"),
        packed.version,
        packed.manifest,
        [Blob.of(packed.archive), Blob.of(packed.config)],
    )
    mirror = settings.mirror
    images = {name: mirrored(name, mirror) if mirror else name for name in upstream.images()}
    for_operator = registration.operator_extension(settings, chart.reference)
    files = {
        _REGISTRATION: as_yaml(for_operator).encode(),
        "controllerregistration.yaml": as_yaml(
            *registration.controller_registration(settings, chart.reference)
        ).encode(),
        f"{CHART_NAME}.tgz": packed.archive,
        "values.yaml": as_yaml(registration.chart_values(settings)).encode(),
        "gpu-operator.json": canonical_json(bundle.model_dump(mode="json")),
        "images.txt": "".join(f"{name}\n" for name in images).encode(),
    }
    blobs: dict[Blob, Path | bytes] = dict(parts.values())
    blobs |= {Blob.of(data): data for data in (packed.archive, packed.config, packed.manifest)}
    tags = {"image": Blob.of(own_image.manifest), "chart": Blob.of(chart.manifest)}
    _replace_folder(folder, files, blobs, tags)

    is_pushed = args.push and not args.dry_run
    if is_pushed:
        for upload in (own_image, chart):
            _push(upload, folder)
    warnings = []
    if settings.has_password:
        warnings.append("the registrations and values.yaml hold the store's password")
    paths = [*(folder / name for name in files), folder / "oci"]
    return ExtensionBuildResult(
        own_image.reference, chart.reference, images, paths, is_pushed, warnings
    )


def _repository_of(settings: LoadedSettings) -> str:
    """Refuse settings with which the extension's pod could not work."""
    stores = {"manifest": [settings.store], "vendor_manifests": settings.vendor_stores.values()}
    for key, locations in stores.items():
        if any(isinstance(open_store(location), FolderStore) for location in locations):
            hint = "Give the https://, s3:// or oci:// address of the store."
            raise settings.error((key,), "a pod in a seed cannot read a folder", hint)
    if not settings.file.repository:
        hint = "Say where the image and the chart go, such as registry.example/gpubake."
        raise settings.error((), "`repository` is missing", hint)
    return settings.file.repository


def _build_image(
    opened: OpenedProject,
    settings: LoadedSettings,
    bundle: OperatorBundle,
    jobs: str,
    reporter: Reporter,
) -> dict[str, tuple[Blob, Path]]:
    """Return the image's layer, config and manifest, each with its file in the cache."""
    lock_path = settings.path.with_suffix(".lock")
    with opened.workspace(jobs, reporter) as workspace:
        with file_lock(settings.path):
            before = read_lock(lock_path) or Lock()
            if before.os or before.drivers:
                raise InputError(
                    f"{display_path(lock_path)} is the lock of a matrix",
                    "Give the extension's settings another name.",
                )
            lock = refresh_extension_lock(opened.project, before, workspace)
            write_file(lock_path, lock.render())
        outputs = make_one(image.image_step(lock, bundle), lock, workspace, opened.out / "logs")
        return {
            name: (outputs[name], workspace.cache.verified_path(outputs[name]))
            for name in (image.LAYER, image.CONFIG, image.MANIFEST)
        }


def _require_ours(folder: Path) -> None:
    is_ours = (folder / _REGISTRATION).is_file() and (folder / "oci").is_dir()
    if os.path.lexists(folder) and (folder.is_symlink() or not is_ours):
        raise InputError(
            f"{display_path(folder)} is replaced as a whole, and gpubake did not write it",
            "Move it, or pass another --out.",
        )


def _replace_folder(
    folder: Path,
    files: Mapping[str, bytes],
    blobs: Mapping[Blob, Path | bytes],
    tags: Mapping[str, Blob],
) -> None:
    scratch = folder.with_name(f".{folder.name}.partial")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with file_lock(folder.parent):
        remove_tree(scratch)
        (scratch / "new" / layout.BLOBS).mkdir(parents=True)
        marker, marker_content = layout.MARKER
        contents: dict[str, Path | bytes] = {
            **files,
            **{layout.blob_file(blob).file: source for blob, source in blobs.items()},
            marker: marker_content,
            layout.INDEX: oci.layout_index(tags).encode(),
        }
        for name, source in contents.items():
            if isinstance(source, Path):
                shutil.copyfile(source, scratch / "new" / name)
            else:
                (scratch / "new" / name).write_bytes(source)
        if folder.exists():
            folder.rename(scratch / "old")
        (scratch / "new").rename(folder)
        remove_tree(scratch)


def _push(upload: _Upload, folder: Path) -> None:
    registry = Registry(upload.repository, "pull,push")
    for file in map(layout.blob_file, upload.blobs):
        if not registry.has_blob(file):
            registry.put_blob(file, folder / file.file, lambda count: None)
    # A registry with immutable tags refuses even the same bytes again.
    if registry.manifest(upload.tag) != upload.manifest:
        registry.put_manifest(upload.tag, upload.manifest)
