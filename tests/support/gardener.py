"""Gardener's own programs and code, compiled from source, and its CustomResourceDefinitions."""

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
        tools.run_go("build", flags, "-o", folder, ".", "tool", cwd=_MODULE)

    return tools.once([path.read_text() for path in sorted(_MODULE.iterdir())], make)


@cache
def seed_crds():
    """The files with the CustomResourceDefinitions that an extension meets. Nothing is compiled."""
    found = tools.run_go("mod", "download", "-json", _GARDENER, cwd=_MODULE)
    folder = Path(json.loads(found)["Dir"]) / "example/seed-crds"
    kinds = ("clusters", "extensions", "operatingsystemconfigs", "workers")
    names = [f"extensions.gardener.cloud_{kind}" for kind in kinds]
    names.append("resources.gardener.cloud_managedresources")
    return [folder / f"10-crd-{name}.yaml" for name in names]


def node_agent():
    """The path of gardener-node-agent."""
    return _programs() / "gardener-node-agent"


def resource_manager():
    """The path of gardener-resource-manager."""
    return _programs() / "gardener-resource-manager"


def faults_of(content):
    """What Gardener's validation says of an object."""
    return _call("faults", content)


def why_unready(extension):
    """Why gardenlet would go on waiting for an Extension object, or an empty text."""
    return _call("unready", extension)


def maintained(pools):
    """The OS version to which maintenance would move each pool now, or an empty text."""
    return _call("maintained", pools)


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
