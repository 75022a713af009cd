"""Debian's Docker engine, on a socket of its own and with no hand in the host's network."""

import json
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import docker

from tests.support import tools


@contextmanager
def docker_engine():
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        settings = {
            "hosts": [f"unix://{folder}/docker.sock"],
            "data-root": f"{folder}/data",
            "exec-root": f"{folder}/run",
            "pidfile": f"{folder}/pid",
            "storage-driver": "vfs",
            "bridge": "none",
            "iptables": False,
            "ip-forward": False,
        }
        (folder / "daemon.json").write_text(json.dumps(settings))
        # With a /run of its own, it cannot find the host's containerd.
        start = f"mount -t tmpfs run /run && exec dockerd --config-file {folder}/daemon.json"
        with (
            (folder / "log").open("w") as log,
            subprocess.Popen(
                ["unshare", "--mount", "sh", "-c", start], env=tools.debian("docker.io"), stderr=log
            ) as engine,
        ):
            try:
                yield _client(engine, settings["hosts"][0], folder / "log")
            finally:
                engine.terminate()


def _client(engine, address, log):
    while engine.poll() is None:
        with suppress(docker.errors.DockerException):
            return docker.DockerClient(address, timeout=300)
        time.sleep(0.2)
    raise AssertionError(log.read_text())
