"""Finds what a feature's folder holds that the build would silently ignore."""

import difflib
import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from pipeline.errors import InputError, suggest
from pipeline.host import shipped
from pipeline.host.user_files import display_path, read_bytes
from pipeline.project.features.model import FORMAT_FILES, SCRIPTS, Feature

_LEFTOVERS = ("~", ".bak", ".orig", ".rej", ".swp", ".markers.yaml", ":zone.identifier")
_FOR_PEOPLE = re.compile(r"\..*|(readme|licen[cs]e|todo|changelog).*|tests?|docs?|.*\.md")
_OWN_DISK_FORMAT = re.compile(r"image|(image|convert)\.(raw|qcow2|vhd|vmdk|ova|oci|iso|.*~.*)")
# Folders whose names say that they were meant for the image.
_FILE_TREES = {"bin", "boot", "etc", "lib", "opt", "root", "sbin", "srv", "usr", "var"}
_FILE_TREES |= {"file", "files", "include", "overlay", "rootfs"}
# The folders of boot settings, each with the names that the build reads there.
_BOOT_FOLDERS = {
    "file.include/etc/kernel/cmdline.d": "*-*.cfg",
    "file.include/etc/kernel/initrd-modules.d": "*.conf",
}
_FINDS_ITS_FOLDER = re.compile(rb"/builder/features|\$\{?0|BASH_SOURCE|__file__|argv\[0]|FindBin")


def is_for_people(name: str) -> bool:
    """Whether this is a README, tests or an editor's leftover, which no image is meant to get."""
    return bool(_FOR_PEOPLE.fullmatch(name.lower())) or name.lower().endswith(_LEFTOVERS)


def refuse_misnamed_files(folder: Path) -> None:
    """Refuse a file that looks as if it should act, such as `pkg.includes`, but would not."""
    for path in sorted(folder.iterdir()):
        name = path.name.lower()
        if _OWN_DISK_FORMAT.fullmatch(name):
            raise InputError(
                f"{display_path(path)}: a feature cannot make its own disk format",
                "Remove it, and convert the raw disk after the build.",
            )
        is_alike = difflib.get_close_matches(name, FORMAT_FILES, cutoff=0.85)
        meant_to_act = is_alike or re.match(r"(exec|pkg|file|fstab|info|initrd)\.", name)
        if meant_to_act and path.name not in FORMAT_FILES and not name.endswith(_LEFTOVERS):
            raise InputError(
                f"{display_path(path)}: not a file of the format", suggest(name, FORMAT_FILES)
            )


def notes_on_unread_files(flavor: Sequence[Feature]) -> Iterator[str]:
    """Yield a note for each entry that is not of the format, and that no script names.

    A tree of files, such as `etc`, that no script can reach is an error instead.
    """
    scripts = {feature.name: _text_of_scripts(feature) for feature in flavor}
    for feature in flavor:
        readers = [text for text in scripts.values() if f"features/{feature.name}".encode() in text]
        if _FINDS_ITS_FOLDER.search(scripts[feature.name]):
            readers.append(scripts[feature.name])
        for name in _other_entries(feature):
            path = display_path(feature.folder / name)
            if name.lower() in _FILE_TREES and not readers:
                raise InputError(
                    f"{path}: nothing copies this into the image",
                    "Put files below file.include, as in file.include/etc/motd.",
                )
            if not any(name.encode(errors="surrogateescape") in text for text in readers):
                yield f"{path} is not a file of the format, and no script names it"


def notes_on_unused_settings(flavor: Sequence[Feature]) -> Iterator[str]:
    """Yield a note for each setting of the user's features that is well formed but does nothing."""
    included = {line.template for feature in flavor for line in feature.packages}
    for feature in flavor:
        if feature.folder.is_relative_to(shipped.IMAGES):
            continue
        for line in feature.unwanted_packages:
            if line.template not in included:
                path = display_path(feature.folder / "pkg.exclude")
                yield f"{path}: no feature has the line {line.template!r}, so it removes nothing"
        yield from _notes_on_included_files(feature)


def _notes_on_included_files(feature: Feature) -> Iterator[str]:
    for name, entry in feature.files.items():
        path = feature.folder / name
        folder, _, file = name.rpartition("/")
        pattern = _BOOT_FOLDERS.get(folder)
        if pattern and not fnmatchcase(file, pattern):
            yield f"{display_path(path)} is not read, as its name is not {pattern}"
        is_program = entry.kind == "executable" and folder.startswith("file.include")
        if is_program and _has_windows_shebang(path):
            yield f"{display_path(path)} is copied with its CRLF, and will not start"


def _has_windows_shebang(path: Path) -> bool:
    with path.open("rb") as file:
        first_line = file.readline(256)
    return first_line.startswith((b"#!", BOM_UTF8 + b"#!")) and first_line.endswith(b"\r\n")


def _text_of_scripts(feature: Feature) -> bytes:
    return b"\n".join(
        read_bytes(feature.folder / name) for name in SCRIPTS if name in feature.files
    )


def _other_entries(feature: Feature) -> list[str]:
    """Return the folder's top-level entries that are neither of the format nor for people."""
    at_the_top = [name for name in feature.files if "/" not in name]
    key_files = (repository.keys.file for repository in feature.inputs.repositories)
    sources = (each.files.split("/")[0] for each in feature.inputs.kernel_modules if each.files)
    read = {*FORMAT_FILES, *_linked_entries(feature), *key_files, *sources}
    return [name for name in at_the_top if name not in read and not is_for_people(name)]


def _linked_entries(feature: Feature) -> Iterator[str]:
    """Yield the entries that the format's files link into: `bin` for a link to bin/setup.sh."""
    folder = feature.folder.resolve()
    for name in FORMAT_FILES:
        target = (folder / name).resolve()
        if target.is_relative_to(folder):
            yield from target.relative_to(folder).parts[:1]
