"""Reads feature folders, and copies them to where a step can use them."""

import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from pipeline.errors import InputError
from pipeline.formats.digests import sha256_of_bytes
from pipeline.host import shipped
from pipeline.host.files import sha256_of_file
from pipeline.host.user_files import as_unix_text, display_path, read_bytes, read_text
from pipeline.node.smoke.features import CHECKS
from pipeline.project.features.ignored_files import refuse_misnamed_files
from pipeline.project.features.info import FeatureInfo
from pipeline.project.features.lists import parse_packages, parse_removals, parse_stat_rules
from pipeline.project.features.model import CHECK, FORMAT_FILES, SCRIPTS, Feature, FeatureFile

T = TypeVar("T")

_MAX_FILES = 20_000
_LIBRARY = Path("file.include/usr/lib/gpubake")
# The build reads these itself, and a carriage return would end up in the kernel's command line.
_BOOT_SETTINGS = re.compile(r"file\.include/etc/kernel/(cmdline|initrd-modules)\.d/[^/]+")
# `#!/bin/sh` after a blank or a comment, or mistyped.
_MISPLACED_INTERPRETER = re.compile(rb"^[ \t]*(# ?! ?|!#|#|!)/(usr/)?bin/\w", re.MULTILINE)


def fstab_of(features: Iterable[Feature]) -> tuple[str, str]:
    """Return the name and the text of the fstab of the last feature that has one."""
    paths = [feature.folder / "fstab" for feature in features if "fstab" in feature.files]
    return (display_path(paths[-1]), read_text(paths[-1])) if paths else ("fstab", "")


def stage(feature: Feature, parent: Path) -> None:
    """Copy a feature with the modes that the format gives it, whatever the user's umask."""
    for name, entry in {".": FeatureFile("directory"), **feature.files}.items():
        source = entry.source or feature.folder / name
        target = parent / feature.name / name
        if entry.kind == "link":
            target.symlink_to(entry.content)
            continue
        if entry.kind == "directory":
            target.mkdir(parents=True)
        elif entry.kind == "script":
            target.write_bytes(_read_script(source))
        elif _BOOT_SETTINGS.fullmatch(name):
            target.write_bytes(as_unix_text(read_bytes(source)))
        else:
            shutil.copyfile(source, target)
        target.chmod(0o644 if entry.kind == "file" else 0o755)
        # The step's key was made from the earlier content.
        if entry.content and sha256_of_file(target) != entry.content:
            raise InputError(f"{display_path(source)} changed during the build", "Build again.")


def read_feature(folder: Path, info: FeatureInfo) -> Feature:
    """Read and check a feature's folder, and hash each of its files."""
    refuse_misnamed_files(folder)

    def read_list(name: str, parse: Callable[[str, str], tuple[T, ...]]) -> tuple[T, ...]:
        path = folder / name
        return parse(display_path(path), read_text(path)) if path.exists() else ()

    own = dict(_list_entries(folder))
    files = _node_module_files(info) | own
    if CHECK in own:
        # In the image, the check is among the bytes that evidence names. So an edited check
        # cannot inherit a pass.
        name = Path(f"file.include{CHECKS}", folder.name)
        check = FeatureFile("script", own[CHECK].content, folder / CHECK)
        files = _parents_of(name) | files | {str(name): check}
    return Feature(
        name=folder.name,
        type=info.type,
        folder=folder,
        includes=info.includes,
        excludes=info.excludes,
        files=dict(sorted(files.items())),
        packages=read_list("pkg.include", parse_packages),
        unwanted_packages=read_list("pkg.exclude", parse_packages),
        stat_rules=read_list("file.include.stat", parse_stat_rules),
        removals=read_list("file.exclude", parse_removals),
        components=info.components,
        inputs=info.inputs,
    )


def _list_entries(folder: Path) -> Iterator[tuple[str, FeatureFile]]:
    for count, path in enumerate(folder.rglob("*")):
        if count == _MAX_FILES:
            raise InputError(f"{display_path(folder)}: more than the limit of {_MAX_FILES} files")
        name, mode = str(path.relative_to(folder)), path.lstat().st_mode
        if name in SCRIPTS:
            yield name, FeatureFile("script", sha256_of_bytes(_read_script(path)))
        elif name in ("file.include", "initrd.include") and not stat.S_ISDIR(mode):
            raise InputError(f"{display_path(path)} must be a folder, and not a link to one")
        elif stat.S_ISLNK(mode) and name not in FORMAT_FILES:
            yield name, FeatureFile("link", os.fspath(path.readlink()))
        elif stat.S_ISDIR(mode):
            yield name, FeatureFile("directory")
        elif path.is_file():
            executable = mode & stat.S_IXUSR and name not in FORMAT_FILES
            yield (
                name,
                FeatureFile("executable" if executable else "file", _hash_as_staged(name, path)),
            )
        else:
            raise InputError(f"{display_path(path)} is not a file, folder or link", "Remove it.")


def _hash_as_staged(name: str, path: Path) -> str:
    if _BOOT_SETTINGS.fullmatch(name):
        return sha256_of_bytes(as_unix_text(read_bytes(path)))
    return sha256_of_file(path)


def _node_module_files(info: FeatureInfo) -> dict[str, FeatureFile]:
    """Return the files of `pipeline.node` that a feature ships, as if they were in its folder."""
    files: dict[str, FeatureFile] = {}
    for index, pattern in enumerate(info.module_patterns):
        is_well_formed = re.fullmatch(r"(\w+/)*(\w+|\*)\.py", pattern)
        modules = shipped.node_modules(pattern) if is_well_formed else []
        if not modules:
            message = f"{pattern!r} names no file of pipeline/node"
            place = ("gpubake_modules", index)
            raise info.document.error(place, message, "Write one such as gpus.py.")
        for module in modules:
            name = _LIBRARY / module.relative_to(shipped.IMPORT_ROOT)
            files |= _parents_of(name)
            files[str(name)] = FeatureFile("file", sha256_of_file(module), module)
    return files


def _parents_of(name: Path) -> dict[str, FeatureFile]:
    return {str(parent): FeatureFile("directory") for parent in name.parents[:-1]}


def _read_script(path: Path) -> bytes:
    """Return a script with Unix line ends, and with an interpreter line if it had none."""
    content = as_unix_text(read_bytes(path))
    if content.startswith(b"#!"):
        return content
    if b"\0" in content:
        raise InputError(f"{display_path(path)}: not UTF-8 text", "Save it as UTF-8.")
    if misplaced := _MISPLACED_INTERPRETER.search(content):
        line = content.count(b"\n", 0, misplaced.start()) + 1
        raise InputError(
            f"{display_path(path)}:{line}: this interpreter line is mistyped or not first",
            "The file's very first characters must be one, such as #!/bin/sh.",
        )
    # Garden Linux's builder starts scripts from bash, which runs one with no `#!` line itself.
    return b"#!/bin/bash\n" + content
