"""The control plane of `smoke --on cluster`, from programs that need no compiling."""

import shutil
from contextlib import contextmanager

from pipeline.smoke.cluster.control_plane import Programs, start_control_plane
from tests.support import tools


def programs():
    folder = tools.conda("kubernetes-server=1.34.3", "etcd=3.4.16")
    registry = shutil.which("docker-registry", path=tools.debian("docker-registry")["PATH"])
    return Programs(kubernetes=folder, etcd=[folder / "etcd"], registry=[registry])


@contextmanager
def control_plane(folder, **api_server_flags):
    """Yield a running ControlPlane. The servers' logs are in `logs` of the folder."""
    (folder / "cluster").mkdir()
    flags = {name.replace("_", "-"): value for name, value in api_server_flags.items()}
    with start_control_plane(programs(), folder / "cluster", folder / "logs", flags) as cluster:
        yield cluster
