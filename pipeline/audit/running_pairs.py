"""Which pairs of a manifest some node may be running, so that `prune` can keep them.

An audit takes a node's likeliest flavor. This keeps every pair that the node does not rule out.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from pipeline.audit.fallback_match import for_its_system
from pipeline.audit.fleet import NodeFacts, groups_of
from pipeline.audit.node_lists import read_nodes
from pipeline.audit.requested_driver import without_revision
from pipeline.formats.built_pairs import BuiltPair, built_pairs
from pipeline.formats.manifest import Fallback, Manifest, Pair
from pipeline.host.user_files import display_path


class NodeLists:
    """The nodes of any number of clusters, each from the output of `kubectl get nodes -o json`."""

    def __init__(self, files: Sequence[Path]) -> None:
        # For each kind of node, the name of one.
        self._examples: dict[NodeFacts, str] = {}
        for file in files:
            name = display_path(file)
            for group in groups_of(read_nodes(file)):
                self._examples.setdefault(group.facts, f"node {group.nodes[0]} of {name}")

    def running_pairs(self, manifest: Manifest) -> dict[tuple[str, str | None], str]:
        """Return a node for each pair that one may be running, by the pair's ids."""
        by_disk = defaultdict(list)
        for built in built_pairs(manifest):
            by_disk[built.pair.node].append(built)
        running: dict[tuple[str, str | None], str] = {}
        for facts, node in self._examples.items():
            for pairs in by_disk.values():
                if _may_have_booted(facts, manifest.name, pairs[0].pair):
                    for built in _with_its_driver(facts, pairs):
                        running.setdefault(built.ids, node)
            for fallback in for_its_system(manifest, facts):
                if _may_compile(facts, fallback):
                    running.setdefault(fallback.ids, node)
        return running


def _may_compile(facts: NodeFacts, fallback: Fallback) -> bool:
    """Whether the node may run this fallback installer. One with its driver loaded always may."""
    asked = facts.asked_fallback.version if facts.asked_fallback else None
    drivers = {without_revision(name) for name in (asked, facts.loaded_driver) if name}
    return fallback.driver in drivers


def _may_have_booted(facts: NodeFacts, matrix_name: str, pair: Pair) -> bool:
    if facts.arch not in ("", pair.arch):
        return False
    if pair.is_stock or not facts.os_version:
        return facts.kernel in ("", pair.kernel.lower())
    return facts.image_name in (None, matrix_name) and facts.os_version == pair.os_version.lower()


def _with_its_driver(facts: NodeFacts, pairs: list[BuiltPair]) -> list[BuiltPair]:
    """Narrow the pairs of one disk to the node's drivers, if it is plain which those are."""
    if facts.unfinished_change or facts.requested.fault:
        return pairs
    # A node that has not restarted its driver may still run an earlier revision.
    names = [
        without_revision(name) for name in (facts.requested_driver, facts.loaded_driver) if name
    ]
    # With another driver than these, the node still needs the disk.
    return [built for built in pairs if any(map(built.has_driver, names))] or pairs
