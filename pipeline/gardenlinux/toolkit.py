"""Builds only the toolkit of one OS row, with the same step and cache as `build`."""

from pathlib import Path

from pipeline.build import run
from pipeline.formats.lock import Lock
from pipeline.formats.matrix import OsRow
from pipeline.host.workspace import Workspace
from pipeline.project.lock_requests import toolkit_request
from pipeline.project.model import Project
from pipeline.vendors.nvidia.steps.toolkit import toolkit_step


def build_toolkit(
    project: Project, lock: Lock, row: OsRow, arch: str, workspace: Workspace, logs: Path
) -> Path:
    """Build the row's toolkit unless it is cached, and return the path of toolkit.tar there."""
    disk = project.disk_row(row)
    locked = lock.toolkits[toolkit_request(project, row, arch).name]
    tools = lock.tools[arch].packages
    step = toolkit_step(project.toolkit(disk), project.toolkit_base(disk), locked, tools)
    return workspace.cache.verified_path(run.make_one(step, lock, workspace, logs)["toolkit.tar"])
