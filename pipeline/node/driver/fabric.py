"""Runs the fabric manager, and nvlsm for NVLink 5. CUDA does not start without them."""

import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.node.driver import devices, fabric_config, infiniband
from pipeline.node.driver.daemon import Daemon
from pipeline.node.driver.errors import DriverError, say
from pipeline.node.driver.fit import Installer
from pipeline.node.driver.machine import Machine
from pipeline.node.driver.registration import read_registration
from pipeline.node.driver.stopping import Stop, StopRequested

# The host's folder. Both programs know it, as /var/run/nvidia-fabricmanager.
RUN = Path("run/nvidia-fabricmanager")
# 720 is what NVIDIA's unit allows. Together they fit the operator's startup probe of 20 minutes.
_SECONDS = {"port": 120.0, "nvlsm": 90.0, "fabricmanager": 720.0, "gpus": 180.0}
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Plan:
    settings: Mapping[str, str]
    # NVLink 5's, by PCI address.
    bridges: list[str]


def plan(machine: Machine, installer: Installer, env: Mapping[str, str]) -> Plan | None:
    """What to start, if anything. It changes nothing."""
    bridges = machine.nvlink_bridges()
    if not bridges and not machine.has_nvswitch():
        return None
    if "fabricmanager" not in installer.fabric:
        say("warning: this node has NVSwitches, and without a fabric manager CUDA will not start")
        if bridges:
            say("warning: they are NVLink 5's, which also need nvlsm")
        return None
    if bridges and "nvlsm" not in installer.fabric:
        raise DriverError(
            f"this node has NVLink 5 switches, and this installer of driver {installer.driver} has "
            f"no nvlsm to manage them; build one with `nvlsm` set on the driver's row of the matrix"
        )
    return Plan(fabric_config.read_settings(machine, env), bridges)


def require_no_other(machine: Machine) -> None:
    for daemon in _daemons(machine).values():
        if pid := daemon.running_pid():
            raise DriverError(
                f"{daemon.name} already runs on this node as process {pid}, and a fabric takes "
                f"only one; stop it first"
            )


@contextmanager
def running(machine: Machine, plan: Plan, stop: Stop) -> Iterator["Fabric"]:
    """Entered once CUDA can use the fabric. The daemons end in the reverse of their order."""
    with ExitStack() as stack:
        fabric = Fabric(machine, stop, stack)
        fabric.start(plan)
        yield fabric


def status(machine: Machine, record: Mapping[str, Any], is_ready: bool) -> dict[str, Any] | None:
    if not (hardware := machine.fabric()):
        return None
    alive = [name for name, daemon in _daemons(machine).items() if daemon.running_pid()]
    needed = {"fabricmanager", "nvlsm"} if hardware == "nvlink5" else {"fabricmanager"}
    return {
        "hardware": hardware,
        "daemons": alive,
        "ready": is_ready and needed <= set(alive),
        "registered_gpus": record.get("registered_gpus"),
    }


class Fabric:
    def __init__(self, machine: Machine, stop: Stop, stack: ExitStack) -> None:
        self._machine, self._stop, self._stack = machine, stop, stack
        self._up: list[Daemon] = []
        self.registered_gpus: int | None = None

    def start(self, plan: Plan) -> None:
        daemons, folder = _daemons(self._machine), self._machine.root / RUN
        folder.mkdir(parents=True, exist_ok=True)
        config = folder / "fabricmanager.cfg"
        config.write_text(fabric_config.render(plan.settings))
        arguments = ["-c", str(config)]
        if plan.bridges:
            guid = self._open_port(plan.bridges)
            self._start_nvlsm(daemons["nvlsm"], guid)
            arguments += ["--fm-sm-mgmt-port-guid", guid]
        elif not self._machine.bound_nvswitches():
            raise DriverError("the driver took none of this node's NVSwitches; see dmesg")

        manager = daemons["fabricmanager"]
        say("starting the fabric manager")
        self._stack.callback(manager.stop)
        manager.start(*arguments)
        if not self._wait("fabricmanager", manager.is_in_background):
            raise manager.failure(f"has not set the switches up {_after('fabricmanager')}")
        self._up.append(manager)
        # In the other modes, a GPU joins only when its tenant's partition is activated.
        if plan.settings.get("FABRIC_MODE", "0").strip() == "0":
            self._await_gpus(manager)

    def watch(self) -> None:
        """Until a request to stop. A daemon's end is an error, so that the pod starts anew."""
        while not self._stop.wait(unless=[daemon.fileno() for daemon in self._up]):
            self._require_up()

    def _open_port(self, bridges: list[str]) -> str:
        say("waiting for the port that manages the NVLink 5 switches")
        said = infiniband.load_modules(self._machine)
        self._wait("port", lambda: infiniband.management_port(self._machine, bridges))
        if not (port := infiniband.management_port(self._machine, bridges)):
            why = infiniband.why_no_port(self._machine, bridges, said)
            raise DriverError(f"{_after('port')}, {why}")
        # The container's /dev has only what the host had when the container was made.
        for name, numbers in port.nodes.items():
            devices.make_node(self._machine.root / "dev" / name, numbers, 0o600)
        return port.guid

    def _start_nvlsm(self, nvlsm: Daemon, guid: str) -> None:
        root = self._machine.root
        socket = root / RUN / "fm_sm_ipc.socket"
        socket.unlink(missing_ok=True)
        say(f"starting nvlsm on port {guid}")
        self._stack.callback(nvlsm.stop)
        nvlsm.start(
            *("--config", root / "usr/share/nvidia/nvlsm/nvlsm.conf", "--guid", guid),
            *("--pid_file", nvlsm.pid_file, "--log_file", nvlsm.log),
        )
        self._up.append(nvlsm)
        if not self._wait("nvlsm", socket.is_socket):
            raise nvlsm.failure(f"has not opened {socket} {_after('nvlsm')}")

    def _await_gpus(self, manager: Daemon) -> None:
        last = "nvidia-smi gives no answer"
        deadline = time.monotonic() + _SECONDS["gpus"]
        while (report := self._query_gpus(deadline)) is not None:
            code, text = report
            if code:
                last = f"nvidia-smi ends with {code}: {' '.join(text.split())[-200:]}"
            elif (registration := read_registration(text)).waiting:
                last = f"waiting for {', '.join(registration.waiting)}"
            else:
                self.registered_gpus = registration.joined
                return
        raise manager.failure(f"has not brought every GPU into the fabric {_after('gpus')}: {last}")

    def _query_gpus(self, deadline: float) -> tuple[int, str] | None:
        """In another process, which may hang in the driver while this one hears signals."""
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            query = subprocess.Popen(["nvidia-smi", "-q"], stdout=output, stderr=output)
            try:
                if not self._wait_until(deadline, lambda: query.poll() is not None):
                    return None
            finally:
                query.kill()
                # Until it has gone, it keeps the driver in use.
                with suppress(subprocess.TimeoutExpired):
                    query.wait(1)
            output.seek(0)
            return query.returncode, output.read()

    def _wait(self, step: str, condition: Callable[[], object]) -> bool:
        return self._wait_until(time.monotonic() + _SECONDS[step], condition)

    def _wait_until(self, deadline: float, condition: Callable[[], object]) -> bool:
        while time.monotonic() < deadline:
            if self._stop.wait(_POLL_SECONDS):
                raise StopRequested
            self._require_up()
            if condition():
                return True
        return False

    def _require_up(self) -> None:
        for daemon in self._up:
            daemon.require_running()


def _daemons(machine: Machine) -> dict[str, Daemon]:
    root = machine.root
    return {
        part: Daemon(
            root / program, root / RUN / f"{Path(program).name}.pid", root / f"var/log/{part}.log"
        )
        for part, program in (
            ("nvlsm", "usr/sbin/nvlsm"),
            ("fabricmanager", "usr/bin/nv-fabricmanager"),
        )
    }


def _after(step: str) -> str:
    return f"after {_SECONDS[step]:g} s"
