"""Gets the control plane's programs as the lock pins them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pipeline.build.control_plane import control_plane_programs
from pipeline.formats.components import KUBELET
from pipeline.formats.lock import Lock
from pipeline.formats.manifest import Image
from pipeline.host.workspace import Workspace
from pipeline.project.lock_requests import cluster_tools_request
from pipeline.project.opened import OpenedProject
from pipeline.smoke.cluster.control_plane import Command, Programs


@contextmanager
def locked_programs(
    opened: OpenedProject, workspace: Workspace, images: Sequence[Image]
) -> Iterator[dict[str, Programs]]:
    """Yield the programs for each image's cluster, by the image's id.

    Kubernetes is compiled in the version of the image's kubelet, unless the cache has it.
    """
    lock = opened.require_lock("--on cluster")
    with workspace.folder() as folder:
        programs = {}
        for image in images:
            kubernetes = folder / f"{image.components[KUBELET]}-{image.arch}"
            if not kubernetes.exists():
                kubernetes.mkdir()
                control_plane_programs(lock, image, workspace, opened.out / "logs", kubernetes)
            root = _tools_root(opened, lock, workspace, image.arch)
            etcd, registry = _in_root(root, "etcd"), _in_root(root, "docker-registry")
            programs[image.id] = Programs(kubernetes, etcd, registry)
        yield programs


def _tools_root(opened: OpenedProject, lock: Lock, workspace: Workspace, arch: str) -> Path:
    section = lock.tools[cluster_tools_request(opened.project, arch).name]
    return workspace.root(
        section.packages, lambda pin: workspace.mirrors.for_download(pin.archive, section.locked_at)
    )


def _in_root(root: Path, program: str) -> Command:
    """Return a command that runs a program with the root's libraries: the host's may be older."""
    (loader,) = root.glob("usr/lib/*-linux-gnu/ld-linux-*.so.?")
    return [loader, "--library-path", loader.parent, root / "usr/bin" / program]
