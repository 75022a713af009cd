"""Reads feature folders, and copies them to where a step can use them."""

import difflib
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import BaseModel, BeforeValidator

from pipeline.host.files import sha256_of_file
from pipeline.model.digests import sha256_of_bytes
from pipeline.model.document import Document
from pipeline.model.errors import InputError, suggest
from pipeline.model.feature_lists import parse_packages, parse_removals, parse_stat_rules
from pipeline.model.features import Feature, FeatureFile, FeatureType
from pipeline.model.fields import Many, Written, lowered
from pipeline.project import shipped
from pipeline.project.reading import as_unix_text, read_bytes, read_document, read_text, shown

T = TypeVar("T")

SCRIPTS = ("exec.early", "exec.config", "exec.late", "exec.post", "fstab.mod")
_KNOWN = (
    *SCRIPTS,
    *("pkg.include", "pkg.exclude", "file.include", "file.include.stat", "file.exclude"),
    *("fstab", "info.yaml", "initrd.include"),
)
_MAX_FILES = 20_000
_LIBRARY = Path("file.include/usr/lib/gpubake")


class _Relations(Written):
    include: Many[Annotated[str, BeforeValidator(lowered)]] = ()
    exclude: Many[Annotated[str, BeforeValidator(lowered)]] = ()


class _Info(BaseModel):
    """As in Garden Linux, other keys are ignored."""

    type: Annotated[FeatureType, BeforeValidator(lowered)]
    features: _Relations | None = None
    gpubake_modules: Many[str] = ()


def load_features(parents: Iterable[Path]) -> dict[str, Feature]:
    """Features by lower-case name. One in a later folder replaces its namesake."""
    folders: dict[str, Path] = {}
    for parent in filter(Path.is_dir, parents):
        for folder in sorted(parent.iterdir()):
            if folder.is_dir() and not folder.name.startswith(".") and _is_feature(folder):
                if (twin := folders.get(folder.name.lower())) and twin.parent == parent:
                    raise InputError(f"{shown(folder)} and {twin.name} differ only in letter case")
                folders[folder.name.lower()] = folder
    return {name: _load(folder, folders) for name, folder in folders.items()}


def fstab_of(features: Iterable[Feature]) -> tuple[str, str]:
    """The name and text of the last feature's fstab."""
    paths = [feature.folder / "fstab" for feature in features if "fstab" in feature.files]
    return (shown(paths[-1]), read_text(paths[-1])) if paths else ("fstab", "")


def stage(feature: Feature, parent: Path) -> None:
    """Copy a feature with the modes that the format gives it, whatever the user's umask."""
    for name, entry in {".": FeatureFile("directory"), **feature.files}.items():
        source, target = entry.source or feature.folder / name, parent / feature.name / name
        if entry.kind == "link":
            target.symlink_to(entry.content)
            continue
        if entry.kind == "directory":
            target.mkdir(parents=True)
        elif entry.kind == "script":
            target.write_bytes(_script(source))
        else:
            shutil.copyfile(source, target)
        target.chmod(0o644 if entry.kind == "file" else 0o755)
        # The step's key was made from the earlier content.
        if entry.content and sha256_of_file(target) != entry.content:
            raise InputError(f"{shown(source)} changed during the build", "Build again.")


def _is_feature(folder: Path) -> bool:
    names = {path.name.lower() for path in folder.iterdir()}
    return bool(names & {*_KNOWN, "info.yml"})


def _load(folder: Path, known: Iterable[str]) -> Feature:
    if not re.fullmatch(r"_?[A-Za-z][A-Za-z0-9]*", folder.name):
        raise InputError(
            f"{shown(folder)}: a feature's name takes letters and digits only",
            "Dashes and underscores separate features in a flavor; write it in camelCase.",
        )
    _refuse_unusable_names(folder)
    document = read_document(folder / "info.yaml")
    info = document.validate(_Info)
    for key in {"feature", "include", "includes", "exclude", "excludes"} & set(document.data):
        raise document.error(
            (key,), f"`{key}` has no effect", "Write `features: {include: [...]}`."
        )
    relations = info.features or _Relations()
    for key, names in (("include", relations.include), ("exclude", relations.exclude)):
        for index, name in enumerate(names):
            if name not in known:
                place = ("features", key, index)
                raise document.error(place, f"unknown feature {name!r}", suggest(name, known))

    def parsed(name: str, parse: Callable[[str, str], tuple[T, ...]]) -> tuple[T, ...]:
        path = folder / name
        return parse(shown(path), read_text(path)) if path.exists() else ()

    return Feature(
        name=folder.name,
        type=info.type,
        folder=folder,
        includes=relations.include,
        excludes=relations.exclude,
        files=dict(sorted((_modules(document, info) | dict(_entries(folder))).items())),
        packages=parsed("pkg.include", parse_packages),
        unwanted_packages=parsed("pkg.exclude", parse_packages),
        stat_rules=parsed("file.include.stat", parse_stat_rules),
        removals=parsed("file.exclude", parse_removals),
    )


def _refuse_unusable_names(folder: Path) -> None:
    """A file that is meant to act and would be passed over is worse than an error."""
    for path in folder.iterdir():
        name = path.name.lower()
        if re.fullmatch(r"image|(image|convert)\.(raw|qcow2|vhd|vmdk|ova|oci|iso|.*~.*)", name):
            raise InputError(
                f"{shown(path)}: a feature cannot make its own disk format",
                "Remove it, and convert the raw disk after the build.",
            )
        is_alike = difflib.get_close_matches(name, _KNOWN, cutoff=0.85)
        meant_to_act = is_alike or re.match(r"(exec|pkg|file|fstab|info|initrd)\.", name)
        is_leftover = name.endswith(("~", ".bak", ".orig", ".swp", ".markers.yaml"))
        if meant_to_act and path.name not in _KNOWN and not is_leftover:
            raise InputError(f"{shown(path)}: not a file of the format", suggest(name, _KNOWN))


def _entries(folder: Path) -> Iterator[tuple[str, FeatureFile]]:
    for count, path in enumerate(folder.rglob("*")):
        if count == _MAX_FILES:
            raise InputError(f"{shown(folder)}: more than the limit of {_MAX_FILES} files")
        name, mode = str(path.relative_to(folder)), path.lstat().st_mode
        if name in SCRIPTS:
            yield name, FeatureFile("script", sha256_of_bytes(_script(path)))
        elif name in ("file.include", "initrd.include") and not stat.S_ISDIR(mode):
            raise InputError(f"{shown(path)} must be a folder, and not a link to one")
        elif stat.S_ISLNK(mode) and name not in _KNOWN:
            yield name, FeatureFile("link", os.fspath(path.readlink()))
        elif stat.S_ISDIR(mode):
            yield name, FeatureFile("directory")
        elif path.is_file():
            executable = mode & stat.S_IXUSR and name not in _KNOWN
            yield name, FeatureFile("executable" if executable else "file", sha256_of_file(path))
        else:
            raise InputError(f"{shown(path)} is not a file, folder or link", "Remove it.")


def _modules(document: Document, info: _Info) -> dict[str, FeatureFile]:
    """The files of `pipeline.node` that a feature ships, as if they were in its folder."""
    files: dict[str, FeatureFile] = {}
    for index, pattern in enumerate(info.gpubake_modules):
        is_pattern = re.fullmatch(r"(\w+/)*(\w+|\*)\.py", pattern)
        if not (modules := is_pattern and shipped.node_modules(pattern)):
            message = f"{pattern!r} names no file of pipeline/node"
            raise document.error(("gpubake_modules", index), message, "Write one such as gpus.py.")
        for module in modules:
            name = _LIBRARY / module.relative_to(shipped.IMPORT_ROOT)
            files |= {str(parent): FeatureFile("directory") for parent in name.parents[:-1]}
            files[str(name)] = FeatureFile("file", sha256_of_file(module), module)
    return files


def _script(path: Path) -> bytes:
    content = as_unix_text(read_bytes(path))
    if not content.startswith(b"#!"):
        raise InputError(f"{shown(path)}:1: no interpreter line", "Begin it with #!/bin/sh.")
    return content
