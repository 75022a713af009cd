"""A feature's info.yaml: its type, how it relates to other features, and what it downloads."""

import difflib
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator

from pipeline.errors import InputError, raise_all, suggest
from pipeline.formats.feature_inputs import (
    Download,
    FeatureInputs,
    FeatureRepository,
    ModuleBuild,
    PreloadedImage,
)
from pipeline.formats.user_file.document import Document, Place
from pipeline.formats.user_file.fields import Many, Package, UserFileModel, matching, to_lower_case
from pipeline.formats.user_file.messages import Fault
from pipeline.host.component_table import shipped_components
from pipeline.host.user_files import display_path, read_document
from pipeline.project.features.model import PRELOAD, FeatureType

INFO = "info.yaml"

_Names = Many[Annotated[str, matching(r"[^\s,]+", "a feature's name")]]
_ComponentNames = Many[Annotated[str, matching(r"[^\s,]+", "a component's name")]]
_RELATIONS = "Write `features: {include: [...]}`."
_PACKAGES = "List packages in the file pkg.include, one to a line."
# Keys that a writer would expect to have an effect, each with a hint. A near miss counts too.
_MEANT_TO_ACT = {
    "features": _RELATIONS,
    "include": _RELATIONS,
    "exclude": "Write `features: {exclude: [...]}`.",
    "packages": _PACKAGES,
    "pkgs": _PACKAGES,
    "pkg.include": _PACKAGES,
    "files": "Put files in the folder file.include.",
    "file.include": "Put files in the folder file.include.",
    "gpubake_modules": "Did you mean 'gpubake_modules'?",
    "components": "Did you mean 'components'?",
    "downloads": "Did you mean 'downloads'?",
    "kernel_modules": "Did you mean 'kernel_modules'?",
    "preload": "Did you mean 'preload'?",
    "repositories": "Did you mean 'repositories'?",
    "replaces": "Did you mean 'replaces'?",
}


class _Relations(UserFileModel):
    include: _Names = ()
    exclude: _Names = ()
    # Garden Linux's builder does not act on it either.
    depends: _Names = ()


class _InfoFile(BaseModel):
    """The keys of info.yaml that gpubake reads.

    Other keys are allowed, because Garden Linux's builder ignores them, and so folders made for it
    may have some.
    """

    type: Annotated[FeatureType, BeforeValidator(to_lower_case)]
    description: object = None
    features: _Relations | None = None
    gpubake_modules: Many[str] = ()
    components: _ComponentNames | None = None
    downloads: tuple[Download, ...] | None = None
    preload: Many[PreloadedImage] | None = None
    repositories: tuple[FeatureRepository, ...] | None = None
    replaces: Many[Package] | None = None
    kernel_modules: tuple[ModuleBuild, ...] | None = None


@dataclass(frozen=True)
class FeatureInfo:
    """A checked info.yaml. `module_patterns` names the files of `pipeline/node` to ship."""

    name: str
    type: FeatureType
    includes: tuple[str, ...]
    excludes: tuple[str, ...]
    depends: tuple[str, ...]
    module_patterns: tuple[str, ...]
    components: tuple[str, ...]
    inputs: FeatureInputs
    unused_keys: tuple[str, ...]
    document: Document


def read_info(folder: Path, known: Collection[str]) -> FeatureInfo:
    """Read and check a feature's info.yaml. `known` has the lower-case names of all features."""
    refuse_unusable_name(folder)
    if not (folder / INFO).exists():
        alike = [path.name for path in folder.iterdir() if path.name.lower().startswith("info.")]
        hint = f"Rename {min(alike)}." if alike else "Write one that says `type: element`."
        raise InputError(f"{display_path(folder / INFO)} is missing", hint)
    document = read_document(folder / INFO)
    info = document.validate(_InfoFile)
    unused_keys = tuple(key for key in document.data if key not in _InfoFile.model_fields)
    for key in unused_keys:
        if meant := difflib.get_close_matches(key, _MEANT_TO_ACT, n=1, cutoff=0.8):
            raise document.error((key,), f"`{key}` has no effect", _MEANT_TO_ACT[meant[0]])
    relations = info.features or _Relations()
    for key, names in (("include", relations.include), ("exclude", relations.exclude)):
        for index, name in enumerate(names):
            if name not in known:
                place: Place = ("features", key, index)
                raise document.error(place, f"unknown feature {name!r}", suggest(name, known))
    offered = shipped_components().components
    for index, name in enumerate(info.components or ()):
        if name not in offered:
            place = ("components", index)
            raise document.error(place, f"unknown component {name!r}", suggest(name, offered))
    inputs = FeatureInputs(
        info.downloads or (), info.preload or (), info.repositories or (), info.replaces or ()
    )
    modules = info.kernel_modules or ()
    faults = (*_input_faults(inputs, folder), *_module_faults(modules, inputs, folder))
    raise_all(document.error(*fault) for fault in faults)
    sources = tuple(module.download for module in modules if module.download)
    inputs = replace(inputs, downloads=inputs.downloads + sources, kernel_modules=modules)
    includes = relations.include
    if inputs.preload and PRELOAD not in (*includes, folder.name.lower()):
        includes += (PRELOAD,)
    return FeatureInfo(
        name=folder.name,
        type=info.type,
        includes=includes,
        excludes=relations.exclude,
        depends=relations.depends,
        module_patterns=info.gpubake_modules,
        components=info.components or (),
        inputs=inputs,
        unused_keys=unused_keys,
        document=document,
    )


def _input_faults(inputs: FeatureInputs, folder: Path) -> Iterator[Fault]:
    """Yield the faults of downloads and repositories that no single entry shows."""
    names = {
        "downloads": [download.name for download in inputs.downloads],
        "repositories": [repository.name for repository in inputs.repositories],
    }
    seen = set()
    for key, listed in names.items():
        for index, name in enumerate(listed):
            if name in seen:
                yield (key, index, "name"), f"duplicate name {name}", "Rename one of the two."
            seen.add(name)
    for index, download in enumerate(inputs.downloads):
        # What the manifest lists under these names decides how an image is tested and joined.
        if download.name in shipped_components().components:
            message = f"{download.name} is the name of one of gpubake's own components"
            hint = f"Ask for that under `components`, or call yours own-{download.name}."
            yield ("downloads", index, "name"), message, hint
    for index, repository in enumerate(inputs.repositories):
        if (file := repository.keys.file) and not (folder / file).is_file():
            place = ("repositories", index, "keys", "file")
            yield place, f"there is no {display_path(folder / file)}", "Put the key there."
    if inputs.replaces and not (inputs.repositories or inputs.debs):
        message = "`replaces` has no effect without a repository or a downloaded package"
        yield ("replaces",), message, "To leave a package out, list it in pkg.exclude."


def _module_faults(
    modules: Sequence[ModuleBuild], inputs: FeatureInputs, folder: Path
) -> Iterator[Fault]:
    """Yield the faults of kernel modules that no single entry shows."""
    taken = {each.name for each in inputs.downloads} | {each.name for each in inputs.repositories}
    taken |= shipped_components().components.keys()
    for index, module in enumerate(modules):
        place = ("kernel_modules", index)
        if module.files:
            files = folder / module.files
            if not files.is_dir() or files.resolve() != folder.resolve() / module.files:
                message = f"{display_path(files)} is not a folder"
                yield (*place, "files"), message, "Put the files there. A link will not do."
        if module.download:
            if module.download.name in taken:
                message = f"the name {module.download.name} is taken"
                yield (*place, "download"), message, "Give this download a `name` of its own."
            taken.add(module.download.name)


def refuse_unusable_name(folder: Path) -> None:
    if not re.fullmatch(r"_?[A-Za-z][A-Za-z0-9]*", folder.name):
        raise InputError(
            f"{display_path(folder)}: a feature's name takes letters and digits only",
            "Dashes and underscores separate features in a flavor; write it in camelCase.",
        )
