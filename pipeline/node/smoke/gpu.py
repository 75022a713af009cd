"""The checks that need a GPU. Each builds on the one before."""

import json
import re
import time
from collections.abc import Callable
from contextlib import ExitStack
from importlib import resources
from pathlib import Path
from typing import Any

from pipeline.node.driver.machine import Machine
from pipeline.node.smoke import validator
from pipeline.node.smoke.bootstrap import HOME
from pipeline.node.smoke.cri import Container, Mount
from pipeline.node.smoke.installer import (
    DRIVER_ROOT,
    STATUS_FILE,
    driver_pod,
    run_pre_stop_hook,
    run_startup_probe,
)
from pipeline.node.smoke.report import PATIENCE_SECONDS, Report, require, run, wait_for
from pipeline.node.smoke.system import WORKLOAD

_GRACE_SECONDS = 30
# Beyond the sum of the installer's own limits for a fabric, so that it gives the verdict.
_FABRIC_SECONDS = 1200
_CDI_SPEC = Path("/var/run/cdi/smoke.yaml")
_PROBE = Mount("/cuda_probe.py", str(HOME / "cuda_probe.py"), read_only=True)
_ALL = {"NVIDIA_VISIBLE_DEVICES": "all"}
SMI_QUERY = ("nvidia-smi", "--query-gpu=driver_version,name", "--format=csv,noheader")


def hardware_problem(machine: Machine) -> str | None:
    """Why nothing seen on this machine can count as `gpu` evidence."""
    if not machine.gpus():
        return "the machine has no NVIDIA GPU"
    for gpu in machine.gpus():
        registers = machine.read(f"sys/bus/pci/devices/{gpu.address}/resource").split()[1]
        if int(registers, 16) == 0:
            return f"the GPU at {gpu.address} has no registers, so it is not a real one"
    return None


def gpus_listed_in(answer: str, driver: str, count: int) -> str:
    """Check the answer to `SMI_QUERY`."""
    rows = [line.split(", ", 1) for line in answer.splitlines()]
    expected = [driver] * count
    require([row[0] for row in rows] == expected, f"expected {expected}, and it shows {rows}")
    return f"{count} x {rows[0][1]} on driver {driver}"


def driver_root_on_host(driver: str) -> str:
    """As the host sees it, and so the kernel, the toolkit and the validator."""
    folder = Path(Path("/sys/module/firmware_class/parameters/path").read_text().strip())
    require(list(folder.glob(f"nvidia/{driver}/gsp*.bin")), f"no firmware in {folder}")
    for name in ("195:0", "195:255"):
        require(Path("/dev/char", name).is_char_device(), f"/dev/char/{name} leads to no device")
    validator.check_loaded_driver(Path("/"), DRIVER_ROOT)
    detail = validator.check_files(Path("/"), DRIVER_ROOT)
    return f"{detail}; the host finds the firmware, the devices and the /dev/char links"


class GpuTest:
    def __init__(self, report: Report, installer: dict[str, Any], kind: str, count: int) -> None:
        self._report = report
        self._tag, self._driver = installer["tag"], installer["driver"]
        self._kind, self._count = kind, count
        self._jobs, self._pods = ExitStack(), ExitStack()

    def run(self) -> None:
        check = self._report.check
        later: dict[str, Callable[[], str]] = {
            "cuda": self._cuda,
            "daemon-reload": self._daemon_reload,
            "isolation": self._isolation,
            "installer-restart": self._restart,
        }
        with self._pods, self._jobs:
            if check("installer-ready", self._ready):
                check("nvidia-smi", self._smi)
                check("driver-root", self._driver_root)
                check("gpu-through-handler", self._through_handler)
                if check("gpu-through-cdi", self._through_cdi):
                    for name, action in later.items():
                        check(name, action)
                check("installer-stop", self._stop)
        check("xid", self._no_xid)

    def _start(self) -> dict[str, Any]:
        pod = driver_pod(self._tag, "nvidia-driver", "init", KERNEL_MODULE_TYPE=self._kind)
        self._installer = self._pods.enter_context(pod)

        def is_ready() -> bool:
            require(pod.exit_code() is None, f"the installer ended: {pod.output()}")
            return STATUS_FILE.exists() and STATUS_FILE.read_text().strip() == "Ready"

        seconds = _FABRIC_SECONDS if Machine().fabric() else PATIENCE_SECONDS
        wait_for(is_ready, f"the installer did not become ready in {seconds} s", seconds)
        run_startup_probe(pod)
        status: dict[str, Any] = json.loads(pod.run("nvidia-driver", "status", "--json"))
        require(status["module_type"] == self._kind, f"it loaded {status['module_type']} modules")
        if hardware := Machine().fabric():
            # An older installer does not report it.
            fabric = status.get("fabric") or {}
            require(
                fabric.get("ready"),
                f"the {hardware} fabric is not ready, so CUDA cannot start: {pod.output()}",
            )
        return status

    def _ready(self) -> str:
        status = self._start()
        self._report.event("ready", uptime=status["uptime_at_ready"])
        detail = f"ready {status['seconds_to_ready']} s after its start"
        if fabric := status.get("fabric"):
            detail += f", with {' and '.join(fabric['daemons'])} on the {fabric['hardware']} fabric"
        return detail

    def _gpus_seen_by(self, container: Container) -> str:
        return gpus_listed_in(container.run(*SMI_QUERY), self._driver, self._count)

    def _smi(self) -> str:
        return self._gpus_seen_by(self._installer)

    def _driver_root(self) -> str:
        detail = driver_root_on_host(self._driver)
        validator.check_smi(DRIVER_ROOT, expected_status=0)
        return detail

    def _through_handler(self) -> str:
        # The toolkit trusts this capability. Unlike a privileged container, it brings no devices.
        with Container(WORKLOAD, handler="nvidia", env=_ALL, capabilities=["SYS_ADMIN"]) as job:
            return self._gpus_seen_by(job)

    def _through_cdi(self) -> str:
        run(
            "nvidia-ctk", "cdi", "generate", f"--driver-root={DRIVER_ROOT}", f"--output={_CDI_SPEC}"
        )
        source = resources.files(__package__).joinpath("cuda_probe.py").read_text()
        Path(_PROBE.outside).write_text(source)
        # It holds a GPU open, as a running job does.
        command = ("sh", "-c", "exec sleep infinity </dev/nvidia0")
        job = Container(WORKLOAD, command, cdi_devices=["nvidia.com/gpu=all"], mounts=[_PROBE])
        self._job = self._jobs.enter_context(job)
        return self._gpus_seen_by(job)

    def _cuda(self) -> str:
        devices = json.loads(self._job.run("python3", _PROBE.inside))["devices"]
        require(len(devices) == self._count, f"CUDA ran on {len(devices)} of {self._count} GPUs")
        return f"a kernel computed the right numbers on {self._count} x {devices[0]['name']}"

    def _daemon_reload(self) -> str:
        run("systemctl", "daemon-reload")
        return f"the container still has {self._gpus_seen_by(self._job)}"

    def _isolation(self) -> str:
        # CUDA images set the variable whether or not the pod was given a GPU.
        for env in ({}, _ALL):
            with Container(WORKLOAD, handler="nvidia", env=env) as job:
                devices = [name for name in job.run("ls", "/dev").split() if "nvidia" in name]
                require(not devices, f"a container that was given no GPU has {devices}")
        return "a container that was given no GPU sees none"

    def _restart(self) -> str:
        self._end_installer()
        require(self._start()["adopted"], "the new installer did not adopt the loaded driver")
        require(self._job.exit_code() is None, "the running job ended")
        return f"the driver was adopted, and the job still has {self._gpus_seen_by(self._job)}"

    def _stop(self) -> str:
        self._jobs.close()
        seconds = self._end_installer()
        require(
            not Machine().is_loaded("nvidia"), f"it is still loaded: {self._installer.output()}"
        )
        require(not DRIVER_ROOT.is_mount(), f"{DRIVER_ROOT} is still mounted")
        return f"SIGTERM unloaded the driver in {seconds:.0f} s"

    def _end_installer(self) -> float:
        began = time.monotonic()
        run_pre_stop_hook(self._installer)
        self._installer.stop(_GRACE_SECONDS)
        code = self._installer.exit_code()
        require(code == 0, f"on SIGTERM it ended with {code}: {self._installer.output()}")
        return time.monotonic() - began

    def _no_xid(self) -> str:
        errors = re.findall(r"NVRM: Xid.*", run("dmesg"))
        require(not errors, " ".join(errors[:3]))
        return "the kernel log has no Xid"
