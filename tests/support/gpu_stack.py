"""The GPU Operator, the device plugin and Node Feature Discovery (NFD), compiled from source.

One Go module pins them all, so they share the compiled Kubernetes libraries. The first program
takes minutes, and each further one seconds.
"""

import json
from functools import cache
from pathlib import Path

from tests.support import tools

_MODULE = Path(__file__).parent / "gpu_stack_module"
OPERATOR = "github.com/NVIDIA/gpu-operator"
DEVICE_PLUGIN = "github.com/NVIDIA/k8s-device-plugin"
NFD = "sigs.k8s.io/node-feature-discovery"
# Each program, and the Go module that has it under cmd/.
_PROGRAMS = {
    "gpu-operator": OPERATOR,
    "nvidia-validator": OPERATOR,
    "nvidia-device-plugin": DEVICE_PLUGIN,
    "config-manager": DEVICE_PLUGIN,
    "gpu-feature-discovery": DEVICE_PLUGIN,
    "nfd-master": NFD,
    "nfd-worker": NFD,
}
# With this, nfd-worker reads host-etc/ and host-sys/ in its working folder. In a pod that folder
# is /, so it finds the chart's mounts. The other programs have no such variable, and ignore it.
_LINKER_FLAGS = f"-ldflags=-s -w -X {NFD}/pkg/utils/hostpath.pathPrefix=host-"


def _pins():
    return [(_MODULE / name).read_text() for name in ("go.mod", "go.sum")]


@cache
def program(name):
    """The path of one program, such as `nfd-worker`. It may need the C library."""
    package = f"{_PROGRAMS[name]}/cmd/{name}"

    def make(folder):
        folder.mkdir()
        # Only the device plugin needs cgo. But Go shares no compiled library between a build with
        # it and one without.
        tools.run_go("build", _LINKER_FLAGS, "-o", folder / name, package, cwd=_MODULE, cgo=True)

    return tools.once((*_pins(), _LINKER_FLAGS, package), make) / name


@cache
def source(module):
    """The folder with a module's source, in Go's own cache."""
    found = tools.run_go("mod", "download", "-json", module, cwd=_MODULE)
    return Path(json.loads(found)["Dir"])


def chart():
    """The operator's Helm chart, with NFD's chart and all CRDs inside."""
    return source(OPERATOR) / "deployments/gpu-operator"
