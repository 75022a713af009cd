"""The files and folders that a task in the builder container will use."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote

from pipeline.container.mounts import Mount, is_covered, links_in, names_of, plan_mounts
from pipeline.container.settings import ContainerSettings
from pipeline.host import shipped
from pipeline.host.files import expand_user
from pipeline.project.opened import OpenedProject

# A task's flags, by the names of its parameters.
Flags = Mapping[str, object]

# The value of any other flag is mounted for reading if it looks like a path.
_FOLDERS_WRITTEN = ("out", "remote_cache")
# A mount point could not be renamed into place.
_MADE_IN_PARENT = ("to",)
_FILES_READ = ("disk", "kubeconfig", "manifest", "pools", "public_key", "secure_boot_key")


def values_of(flags: Flags) -> Iterator[tuple[str, str]]:
    """Yield each text that a flag holds, with the flag's name."""
    for name, value in flags.items():
        if name == "remote_cache":
            value = value or os.environ.get("GPUBAKE_REMOTE_CACHE")
        items = value if isinstance(value, list) else [value]
        for item in items:
            if item and isinstance(item, str):
                yield name, item


def mounts_for(opened: OpenedProject, flags: Flags, settings: ContainerSettings) -> list[Mount]:
    """Return the mounts that the task needs, and create the folders that it will write to."""
    matrix = opened.project.path.absolute()
    write = [Path.cwd(), matrix.parent, opened.lock_path.resolve().parent, *settings.write]
    read = [*_own_files(), *_named_by_matrix(opened), *settings.read]
    to_create = [opened.cache.folder]
    for name, value in values_of(flags):
        text = value.removeprefix("file://")
        if "://" in text:
            continue
        path = expand_user(text)
        if name in _FOLDERS_WRITTEN:
            to_create.append(path)
        elif name in _MADE_IN_PARENT:
            to_create.append(path.parent)
        elif name == "manifest" and os.path.isfile(path):  # noqa: PTH113 - Path's own may raise
            # It names the files beside it.
            read.append(path.parent)
        elif name in _FILES_READ or text.startswith(("/", "~", "..")):
            read.append(path)

    mounted = plan_mounts(write, ())
    for folder in to_create:
        # Only what exists can be mounted, and the engine would make it as root.
        if not all(is_covered(name, mounted, writable=True) for name in names_of(folder)):
            folder.mkdir(parents=True, exist_ok=True)
    return plan_mounts([*write, *to_create], read)


def _own_files() -> list[Path]:
    return [shipped.IMPORT_ROOT / "pipeline", shipped.IMAGES, shipped.MATRICES]


def _named_by_matrix(opened: OpenedProject) -> Iterator[Path]:
    project = opened.project
    folder = project.path.absolute().parent
    yield project.path
    for name in ("features", "patches"):
        yield folder / name
        yield from links_in(folder / name)
    if project.matrix.secure_boot:
        yield folder / expand_user(project.matrix.secure_boot.certificate)
    for archive in project.archives.values():
        if archive.url and archive.url.startswith("file://"):
            yield Path(unquote(archive.url.removeprefix("file://")))
