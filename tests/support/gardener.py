"""Gardener's node agent, and what gardenlet makes for a worker pool, compiled from source."""

import json
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tests.support import tools

_MODULE = Path(__file__).parent / "gardener_module"
_GARDENER = "github.com/gardener/gardener"


@cache
def _programs():
    def make(folder):
        folder.mkdir()
        # The name of the agent's configuration file holds the version, so both programs need it.
        version = tools.run_go("list", "-m", "-f", "{{.Version}}", _GARDENER, cwd=_MODULE).strip()
        flags = f"-ldflags=-s -w -X k8s.io/component-base/version.gitVersion={version}"
        agent = f"{_GARDENER}/cmd/gardener-node-agent"
        tools.run_go("build", flags, "-o", folder, ".", agent, cwd=_MODULE)

    sources = [(_MODULE / name).read_text() for name in ("go.mod", "go.sum", "main.go")]
    return tools.once(sources, make)


def node_agent():
    """The path of gardener-node-agent."""
    return _programs() / "gardener-node-agent"


def _call(function, argument, environment=None):
    """Call a function of gardener_module/main.go."""
    done = subprocess.run(
        [_programs() / "gardenernode", function],
        input=json.dumps(argument),
        env=environment or {},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@dataclass(frozen=True)
class PoolConfigs:
    """What gardenlet makes for one of a Shoot's workers."""

    worker: dict
    # The OperatingSystemConfig that becomes the user data, and the one that the node agent applies.
    provision: dict
    reconcile: dict
    secret_name: str
    # They let a new node ask for its certificates.
    bindings: list

    def secret(self, status):
        """The Secret that the agent watches. `status` is the OS extension's, for `reconcile`."""
        config = self.reconcile | {"status": status}
        return _call(
            "secret", {"config": config, "secretName": self.secret_name, "worker": self.worker}
        )


def pool_configs(worker, images, folder, *, kubernetes, api_server, authority, cluster_dns):
    """`images` has the full name of each container image, by Gardener's name for it."""
    overwrite = folder / "images.json"
    entries = []
    for name, reference in images.items():
        repository, _, tag = reference.rpartition(":")
        entries.append({"name": name, "repository": repository, "tag": tag})
    overwrite.write_text(json.dumps({"images": entries}))
    shoot = {
        "worker": worker,
        "kubernetes": kubernetes,
        "apiServer": api_server,
        "authority": authority,
        "clusterDNS": cluster_dns,
    }
    made = _call("configs", shoot, {"IMAGEVECTOR_OVERWRITE": str(overwrite)})
    return PoolConfigs(
        worker, made["provision"], made["reconcile"], made["secretName"], made["bindings"]
    )


def commands_that_write(config):
    """Shell commands that write the files and units of an OperatingSystemConfig."""
    return _call("shell", config)
