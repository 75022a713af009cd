"""The Job that makes the checks on a node. Its containers run one after another."""

import base64
import inspect
import json
import uuid
import zipfile
from dataclasses import asdict, dataclass

from pipeline.formats.digests import SOURCE_DATE_EPOCH
from pipeline.host.process import SYSTEM_PATH
from pipeline.node.smoke import cuda_probe, in_pod
from pipeline.node.smoke.in_tree import DriverSettings
from pipeline.smoke.on_node.choice import ChosenNode
from pipeline.smoke.on_node.client import Object
from pipeline.smoke.payload import node_code_zip

LABELS = {"app.kubernetes.io/name": "gpubake-smoke"}
# How long the Job stays after its end, if gpubake is no longer there to remove it.
_KEPT_SECONDS = 600
_NOBODY = 65534
_RUNTIME_CLASS = "nvidia"
# Imports the test from a zip file in memory, so that nothing is written to the node's disk.
_START = f"""\
import base64, os, sys
archive = os.memfd_create("test")
os.write(archive, base64.b64decode(os.environ.pop("GPUBAKE_TEST")))
sys.path.insert(0, f"/proc/self/fd/{{archive}}")
os.environ["PATH"] = "{SYSTEM_PATH}"
from pipeline.node.smoke.on_node import main, main_in_tree
"""


@dataclass(frozen=True)
class JobSettings:
    namespace: str
    # A container image with glibc, `python3` and `chroot`, and with no driver of its own.
    image: str
    pull_secret: str | None
    minutes: int


def job_for(
    node: ChosenNode,
    settings: JobSettings,
    *,
    is_stock: bool = False,
    in_tree: DriverSettings | None = None,
) -> Object:
    """Return a Job with a name of its own. `in_tree` is given if the driver is in the kernel."""
    if in_tree:
        containers = _for_in_tree_driver(node, in_tree)
    else:
        containers = _for_stock_node(node) if is_stock else _for_our_image(node)
    for container in containers:
        container["image"] = settings.image
        # Kubernetes would read $(NAME) in a command as a variable.
        container["command"] = [word.replace("$", "$$") for word in container["command"]]
    pod = {
        # Without the scheduler, the pod can neither preempt another nor make a pool grow.
        "nodeName": node.name,
        "tolerations": [{"operator": "Exists"}],
        **({} if in_tree else {"runtimeClassName": _RUNTIME_CLASS}),
        "hostPID": True,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 5,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "imagePullSecrets": [{"name": settings.pull_secret}] if settings.pull_secret else [],
        "initContainers": containers[:-1],
        "containers": containers[-1:],
    }
    name = f"gpubake-smoke-{uuid.uuid4().hex[:10]}"
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "namespace": settings.namespace, "labels": LABELS},
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": settings.minutes * 60,
            "ttlSecondsAfterFinished": _KEPT_SECONDS,
            "template": {"metadata": {"labels": LABELS}, "spec": pod},
        },
    }


def _for_our_image(node: ChosenNode) -> list[Object]:
    return [
        _on_the_host("before", SOURCE_DATE_EPOCH),
        # The toolkit trusts this capability. Unlike a privileged container, it brings no devices.
        _in_pod("handler", {"capabilities": {"add": ["SYS_ADMIN"]}}, visible_devices="all"),
        _with_cuda(node),
        # CUDA images set the variable whether or not the pod was given a GPU.
        _in_pod("no-gpu", {}, visible_devices="all"),
        _on_the_host("after", SOURCE_DATE_EPOCH),
    ]


def _for_stock_node(node: ChosenNode) -> list[Object]:
    """What NVIDIA_VISIBLE_DEVICES does there is a setting of the operator's toolkit, not ours."""
    return [_on_the_host("before", None), _with_cuda(node), _on_the_host("after", None)]


def _for_in_tree_driver(node: ChosenNode, driver: DriverSettings) -> list[Object]:
    call = f"main_in_tree(sys.argv[1], {SOURCE_DATE_EPOCH})"
    return [
        _calling_on_the_host("before", call, json.dumps(asdict(driver))),
        _with_a_gpu("tool", node.resource, driver.gpu_pattern, *driver.tool),
        _in_pod("no-gpu", {}),
    ]


def _on_the_host(stage: str, built_at: int | None) -> Object:
    return _calling_on_the_host(stage, f"main(sys.argv[1], {built_at})", stage)


def _calling_on_the_host(name: str, call: str, argument: str) -> Object:
    program = f"{_START}sys.exit({call})"
    return {
        "name": name,
        "command": ["chroot", "/proc/1/root", "/usr/bin/python3", "-IBc", program, argument],
        "env": [
            {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"},
            {"name": "GPUBAKE_TEST", "value": _test_program()},
        ],
        "securityContext": {"privileged": True, "runAsUser": 0},
    }


def _in_pod(name: str, security: Object, visible_devices: str = "") -> Object:
    variables = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": visible_devices}]
    return {
        "name": name,
        "command": ["python3", "-c", inspect.getsource(in_pod), name],
        "env": variables if visible_devices else [],
        "securityContext": {"runAsUser": 0, **security},
    }


def _with_cuda(node: ChosenNode) -> Object:
    return _with_a_gpu("gpu", node.resource, inspect.getsource(cuda_probe))


def _with_a_gpu(name: str, resource: str, *arguments: str) -> Object:
    """Return a container that gets one GPU as a user's does, and has no privilege."""
    security = {
        "runAsUser": _NOBODY,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    container = _in_pod(name, security)
    container["command"] += arguments
    return container | {"resources": {"limits": {resource: "1"}}}


def _test_program() -> str:
    modules = ("**/__init__.py", "gpus.py", "driver/machine.py", "smoke/*.py")
    return base64.b64encode(node_code_zip(*modules, compression=zipfile.ZIP_DEFLATED)).decode()
