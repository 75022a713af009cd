"""Writes a feature's info.yaml and lists so that Garden Linux's builder reads them as ours does."""

import re
from collections.abc import Iterable, Iterator, Mapping

import yaml

from pipeline.errors import InputError
from pipeline.formats.feature_inputs import FeatureInputs
from pipeline.project.features.model import Feature, Related

# Garden Linux has no `containerd` feature. Including its `gardener` instead would bind ours to
# Gardener, and drop that word from every image's name.
_CONTAINERD = "containerd"
_INSTEAD_OF_CONTAINERD = "server"
_ONLY_OURS = ("autodriver", "kops")
_IN_BOTH = ("aws", "base", "cloud", "gardener", "kvm", "metal", "server")
# These are links in the image, and Garden Linux's builder cannot copy a folder over a link.
_LINKS_INTO_USR = ("bin", "sbin", "lib", "lib64")


def refuse_unexportable(feature: Feature, where: str) -> None:
    """Raise if Garden Linux's builder would fail on this feature, or misread it."""
    for name in _ONLY_OURS:
        if name in feature.includes:
            message = f"{where}/info.yaml includes {name!r}, which Garden Linux does not have"
            raise InputError(message, "Export from a matrix whose feature does without it.")
    if feature.inputs != FeatureInputs():
        message = (
            f"{where}/info.yaml has kernel modules, downloads, images or repositories, "
            "which only gpubake reads"
        )
        raise InputError(message, "Move them to a feature of their own.")
    for name in _LINKS_INTO_USR:
        entry = feature.files.get(f"file.include/{name}")
        if entry and entry.kind == "directory":
            message = f"{where}/file.include/{name}: Garden Linux's builder cannot copy to /{name}"
            raise InputError(message, f"Move it to file.include/usr/{name}.")
    patterns = [("file.exclude", pattern, r"[\s#'\"\\]") for pattern in feature.removals]
    patterns += [("file.include.stat", rule.pattern, r"[#\\]") for rule in feature.stat_rules]
    for name, pattern, special in patterns:
        if match := re.search(special, pattern):
            raise InputError(
                f"{where}/{name}: Garden Linux's builder misreads the {match[0]!r} in {pattern!r}",
                "Handle that path in a script.",
            )


def texts_of(
    feature: Feature, description: str, known: Mapping[str, Related], arch: str
) -> dict[str, str]:
    """Return the text of the feature's info.yaml and of each of its lists, by file name.

    They are written anew because Garden Linux's builder is case-sensitive, and drops a last line
    that has no newline.
    """
    includes = [
        _INSTEAD_OF_CONTAINERD if name == _CONTAINERD else name for name in feature.includes
    ]
    excludes = [name for name in feature.excludes if name not in (_CONTAINERD, *_ONLY_OURS)]
    relations = {}
    if includes:
        relations["include"] = _exported_names(includes, known)
    if excludes:
        relations["exclude"] = _exported_names(excludes, known)
    info = {"description": description, "type": feature.type, "features": relations}
    packages = [line.for_arch(arch) for line in feature.packages]
    if _CONTAINERD in feature.includes:
        packages.append(_CONTAINERD)
    return {
        "info.yaml": yaml.safe_dump(info, sort_keys=False),
        "pkg.include": _lines(packages),
        "pkg.exclude": _lines(line.for_arch(arch) for line in feature.unwanted_packages),
        "file.exclude": _lines(feature.removals),
        "file.include.stat": _lines(
            f"{rule.user} {rule.group} {rule.mode} {rule.pattern}" for rule in feature.stat_rules
        ),
    }


def notes_on(feature: Feature, known: Mapping[str, Related]) -> Iterator[str]:
    """Yield what the user should know before building with the exported feature."""
    for name in (*feature.includes, *feature.excludes):
        if name not in (_CONTAINERD, *_ONLY_OURS, *_IN_BOTH):
            yield f"it names your feature {known[name].name}; put that beside it"
    if "gardener" in feature.includes:
        yield "it includes gardener, so the builder leaves that word out of an image's name"


def _exported_names(names: Iterable[str], known: Mapping[str, Related]) -> list[str]:
    """Return each name once, spelled as Garden Linux or the user's own feature spells it."""
    return [name if name in _IN_BOTH else known[name].name for name in dict.fromkeys(names)]


def _lines(items: Iterable[str | None]) -> str:
    return "".join(f"{item}\n" for item in items if item)
