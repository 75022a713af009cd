"""The programs of a Kubernetes control plane that fits an image's kubelet, for a test."""

import shutil
from pathlib import Path

from pipeline.build import run
from pipeline.components.builds import LockedBuild
from pipeline.errors import InputError
from pipeline.formats.components import CONTROL_PLANE, KUBELET
from pipeline.formats.lock import Lock
from pipeline.formats.manifest import Image
from pipeline.host.component_table import shipped_components
from pipeline.host.workspace import Workspace


def control_plane_programs(
    lock: Lock, image: Image, workspace: Workspace, logs: Path, folder: Path
) -> dict[str, Path]:
    """Put the control plane's programs into `folder`, and return their paths by their names.

    They are static, and compiled unless a cache has them.
    """
    step = _locked_for(lock, image).step()
    outputs = run.make_one(step, lock, workspace, logs)
    programs = {}
    for name in shipped_components().builds[CONTROL_PLANE].program_names:
        # Files in the cache are not executable.
        programs[name] = folder / name
        shutil.copyfile(workspace.cache.verified_path(outputs[name]), programs[name])
        programs[name].chmod(0o755)
    return programs


def _locked_for(lock: Lock, image: Image) -> LockedBuild:
    version = image.components[KUBELET]
    for name, section in lock.builds.items():
        if name.startswith(f"{CONTROL_PLANE}/{version}/") and section.arch == image.arch:
            return LockedBuild(CONTROL_PLANE, version, section)
    raise InputError(
        f"{image.id} has kubelet {version}, and the lock has no control plane of that version",
        "Use the matrix and the lock that the image was built from, or build it again.",
    )
