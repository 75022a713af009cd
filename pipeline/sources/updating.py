"""Finds what is newer than a lock. It writes nothing."""

from pipeline.host.workspace import Workspace
from pipeline.model.lock import Lock
from pipeline.model.project import Project
from pipeline.model.update.changes import Update
from pipeline.sources.locking import open_apt
from pipeline.sources.newer_drivers import DriverSearch
from pipeline.sources.newer_os import OsSearch
from pipeline.sources.search import Search


def find_updates(project: Project, lock: Lock, workspace: Workspace) -> tuple[Lock, Update]:
    """The lock of the matrix as it stands, and the update."""
    with open_apt(workspace) as (apt, now):
        search = Search(project, lock, workspace, apt, now)
        # This drops the sections of deleted rows, whose old pins a new row must not inherit.
        before = search.lock = search.resolver.run()
        os = OsSearch(search, {name.partition("/")[0] for name in lock.os}).run()
        drivers, revisions = DriverSearch(search).run()
    problems = {(problem.subject, problem.error.message): problem for problem in search.problems}
    return before, Update(
        search.project,
        search.lock,
        tuple(os),
        tuple(drivers),
        tuple(revisions),
        tuple(dict.fromkeys(search.notes)),
        tuple(problems.values()),
    )
