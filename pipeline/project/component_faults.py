"""Checks a matrix's `containerd`, `kubernetes` and `components` against its flavors."""

from collections.abc import Iterator, Mapping

from pipeline.errors import suggest
from pipeline.formats.components import CONTAINERD, KUBERNETES
from pipeline.formats.kubernetes import Judgement, parse_minor
from pipeline.formats.matrix import OsRow
from pipeline.formats.naming import with_kubernetes
from pipeline.formats.user_file.document import Place
from pipeline.formats.user_file.messages import Fault
from pipeline.host.component_table import shipped_components
from pipeline.project.components import named_versions, needs_kubernetes, origin_of
from pipeline.project.model import Project
from pipeline.project.tables import kubernetes_table


def component_faults(project: Project) -> Iterator[Fault]:
    """Yield each fault of these keys, so that it is reported before anything is downloaded."""
    matrix = project.matrix
    if not matrix.images:
        yield from _stock_node_faults(project)
        return
    yield from _named_version_faults(("components",), matrix.components)
    for index, row in enumerate(matrix.os):
        yield from _named_version_faults(("os", index, "components"), row.components)
    minors = [parse_minor(version) for version in matrix.kubernetes]
    for index, minor in enumerate(minors):
        if minor in minors[:index]:
            hint = "A minor version makes one flavor. Remove one of the two."
            yield (KUBERNETES, index), f"Kubernetes {minor} is listed twice", hint
    for index, flavor in enumerate(matrix.flavors):
        if flavor in project.flavors:
            yield from _flavor_faults(project, ("flavors", index), flavor)
    rows = enumerate(matrix.os)
    # Rows that take the top-level `containerd` have the same faults.
    yield from dict.fromkeys(
        fault for n, row in rows for fault in _containerd_faults(project, n, row)
    )


def notes_on_unused_versions(project: Project) -> Iterator[str]:
    """Yield a note for each version in the matrix that no flavor has a use for."""
    matrix = project.matrix
    if matrix.kubernetes and not _has_kubernetes(project):
        yield "`kubernetes` has no effect, as no flavor has a kubelet"
    named = set(matrix.components).union(*(row.components for row in matrix.os))
    for row in matrix.os if named else ():
        for flavor in project.image_flavors:
            named -= set(project.components(row, flavor))
    for name in sorted(named):
        yield f"the version under `components` for {name} has no effect, as no flavor has it"


def warnings_on_unknown_support(project: Project) -> list[str]:
    """Return a warning for each kubelet of which it is not known that its containerd serves it."""
    judgements = [each for row in project.matrix.os for each in _judge_containerd(project, row)]
    return list(dict.fromkeys(each.reason for each in judgements if each.answer == "unknown"))


def _judge_containerd(project: Project, row: OsRow) -> list[Judgement]:
    """Judge a row's containerd against each version of Kubernetes that the row is built for."""
    containerd = project.containerd(row)
    if not containerd or not _has_kubernetes(project):
        return []
    table = kubernetes_table(project.matrix)
    minors = map(parse_minor, project.matrix.kubernetes)
    return [table.judge_containerd(containerd, minor) for minor in minors]


def _has_kubernetes(project: Project) -> bool:
    return any(flavor.kubernetes for flavor in project.image_flavors.values())


def _stock_node_faults(project: Project) -> Iterator[Fault]:
    matrix = project.matrix
    hint = "Stock nodes bring their own. Remove the key."
    for key in (CONTAINERD, KUBERNETES, "components"):
        places: list[Place] = [(key,)] if getattr(matrix, key) else []
        places += [("os", n, key) for n, row in enumerate(matrix.os) if getattr(row, key, None)]
        for place in places:
            yield place, f"`{key}` is for node images, and this matrix has `images: false`", hint


def _named_version_faults(place: Place, named: Mapping[str, str]) -> Iterator[Fault]:
    components = shipped_components().components
    for name in named:
        build = components[name].build if name in components else name
        if build in (CONTAINERD, KUBERNETES):
            message = f"the version of {name} is not set under `components`"
            yield (*place, name), message, f"Use the key `{build}`."
        elif name not in components:
            yield (*place, name), f"unknown component {name!r}", suggest(name, components)


def _flavor_faults(project: Project, place: Place, flavor: str) -> Iterator[Fault]:
    matrix = project.matrix
    features = project.flavors[flavor]
    table = shipped_components()
    builds = table.builds_of(name for feature in features for name in feature.components)
    if needs_kubernetes(matrix, features):
        if not matrix.kubernetes:
            message = (
                f"flavor {flavor} has programs of Kubernetes, and no version is named for them"
            )
            yield (
                place,
                message,
                "Add `kubernetes: [1.36]` at the top, with your cluster's version.",
            )
        for version in matrix.kubernetes:
            if (expanded := with_kubernetes(flavor, version)) in matrix.flavors:
                message = f"flavor {flavor} becomes {expanded}, which the matrix names too"
                yield place, message, "Remove one of the two."
    for row in matrix.os:
        origins = {origin_of(build, named_versions(matrix, row)) for build in builds}
        if (CONTAINERD in origins or KUBERNETES in builds) and not project.containerd(row):
            message = f"flavor {flavor} needs containerd 2, and OS version {row.version} has none"
            yield place, message, "Add `containerd: 2.3` at the top, or to that row."
            return


def _containerd_faults(project: Project, index: int, row: OsRow) -> Iterator[Fault]:
    place: Place = ("os", index, CONTAINERD) if row.containerd else (CONTAINERD,)
    for judgement in _judge_containerd(project, row):
        if judgement.answer == "no":
            yield place, judgement.reason, "Name a later containerd, or another Kubernetes."
