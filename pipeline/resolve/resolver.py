"""Chooses the pair of a manifest that serves a node best.

A self-picking node makes the same choice with its own code, in `node/autodriver/choice.py`. That
code sees only one image's installers and has no hardware tables, so it cannot serve here. Both call
`choose_module_type`, and `tests/node/autodriver/test_choice.py` holds the rest together.
"""

from dataclasses import dataclass
from datetime import UTC, date, datetime

from pipeline.formats.built_pairs import BuiltPair, built_pairs
from pipeline.formats.manifest import Evidence, Manifest
from pipeline.formats.versions import numbers_of, os_order
from pipeline.node.gpus import ModuleType
from pipeline.resolve.caveats import caveats_of
from pipeline.resolve.evidence import has_checked_driver_root, runs_of
from pipeline.resolve.fit import module_type_for, toolkit_problem
from pipeline.resolve.no_match import explain_no_match
from pipeline.resolve.request import NodeRequirements


@dataclass(frozen=True)
class Resolution:
    """The pair chosen for a node, its module type, and the runs and warnings that go with it."""

    built_pair: BuiltPair
    module_type: ModuleType
    evidence: tuple[Evidence, ...]
    warnings: tuple[str, ...]


def resolve(manifest: Manifest, request: NodeRequirements, today: date | None = None) -> Resolution:
    """Return the best pair that fits. Raises `NothingFits` if there is none."""
    if not (fitting := fitting_pairs(manifest, request)):
        raise explain_no_match(manifest, request)
    return resolution_of(fitting[0], request, today)


def fitting_pairs(manifest: Manifest, request: NodeRequirements) -> list[BuiltPair]:
    """Return the pairs that fit the node, the best first."""
    fitting = (
        built
        for built in built_pairs(manifest)
        if request.accepts(built) and not request.incompatibility(built)
    )
    return sorted(fitting, key=lambda built: _rank(built, request), reverse=True)


def resolution_of(
    built: BuiltPair, request: NodeRequirements, today: date | None = None
) -> Resolution:
    """Add the module type, the evidence and the warnings to a pair that fits."""
    module_type = module_type_for(built, request.all_gpus)
    assert module_type, "only a pair that fits is resolved"
    warnings = caveats_of(built, module_type, request, today or datetime.now(UTC).date())
    return Resolution(
        built, module_type, runs_of(built, module_type), tuple(dict.fromkeys(warnings))
    )


def _rank(built: BuiltPair, request: NodeRequirements) -> tuple[object, ...]:
    """Return a sort key, in which higher is better and each line outweighs all below it.

    A self-picking node ranks in the same way, but does not read the tests in a cluster.
    """
    evidence = request.evidence_for(built)
    assert evidence, "only a pair that fits is ranked"
    with_nvswitch = (machine for machine in request.machines if machine.may_have_nvswitch)
    return (
        not built.pair.withdrawal,
        request.is_native(built.pair),
        not built.cluster_failure,
        not evidence.failures_near(request.all_gpus),
        not toolkit_problem(built),
        not request.fabric_gap(built),
        built.image is not None,
        request.under_operator and has_checked_driver_root(built),
        all(map(evidence.pass_on_fabric, with_nvswitch)),
        all(map(evidence.pass_on, request.all_gpus)),
        evidence.has_booted(),
        numbers_of(built.pair.driver),
        os_order(built.pair.os_version),
        built.revision,
        _kubelet_of(built) if request.kubernetes else (),
    )


def _kubelet_of(built: BuiltPair) -> tuple[int, ...]:
    """Return the version of the image's kubelet. The newest that fits is nearest the cluster's."""
    return numbers_of(built.image.components.get("kubelet", "")) if built.image else ()
