"""Reads an image's components, and holds them to the versions that the manifest will name."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pipeline.build.checks.inventory import read_go_record
from pipeline.host.tree import Tree


@dataclass(frozen=True)
class GoProgram:
    """A program that the image must have, and the release of the module that it is built from."""

    path: str
    module: str
    version: str


def component_problems(tree: Tree, programs: Sequence[GoProgram]) -> Iterator[str]:
    """Yield a sentence for each program that a feature has removed or replaced."""
    for program in programs:
        file = tree.resolve(program.path)
        if not file:
            yield f"{program.path} is missing, although a component brings it"
        elif f"\nmod\t{program.module}\tv{program.version}\t" not in read_go_record(file):
            yield f"{program.path} is not the program of {program.module} {program.version}"
