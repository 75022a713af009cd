"""A guest of the test cluster: it runs beside the host's checks, and takes their commands."""

import json
import shutil
import socket
import sys
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pipeline.errors import HostError
from pipeline.formats.manifest import Image
from pipeline.host import interrupt, process
from pipeline.host.files import plain_alias
from pipeline.smoke.cluster import additions, network, relay
from pipeline.smoke.cluster.manager import NodeSetup
from pipeline.smoke.evidence import Event, parse_events
from pipeline.smoke.vm import qemu
from pipeline.smoke.vm.watchdog import Watchdog, usage_of

T = TypeVar("T")

# Limits are in seconds of the guest's own clock. An emulated guest's follows its instructions, so
# they hold on any host. This one is how long Karpenter waits for a node.
PATIENCE_SECONDS = 900
MEMORY_MIB = 3072

_POLL_SECONDS = 2
_COMMAND_SOCKET = "commands.sock"
_SERIAL_PORTS = (
    *("-device", "virtio-serial-pci"),
    *("-chardev", "file,id=journal,path=journal.log,append=on"),
    *("-device", "virtserialport,chardev=journal,name=journal"),
    *("-chardev", f"socket,id=commands,path={_COMMAND_SOCKET},server=on,wait=off"),
    *("-device", "virtserialport,chardev=commands,name=commands"),
)


class CheckError(Exception):
    """The node did not do what it should. The message says what it did."""


class GuestLostError(CheckError):
    """The guest has crashed, hung or stopped, so no further check can run."""


@dataclass(frozen=True)
class CommandResult:
    status: int
    # Both stdout and stderr.
    output: str


class ClusterGuest:
    """One QEMU guest. Its console and its journal go to `logs` as it runs."""

    def __init__(
        self,
        image: Image,
        accelerator: qemu.Accelerator,
        folder: Path,
        logs: Path,
        memory_mib: int = MEMORY_MIB,
    ) -> None:
        self._machine = qemu.VirtualMachine(
            folder,
            accelerator,
            qemu.disk_bus(image.flavor),
            certificate=image.certificate,
            arch=image.arch,
            memory_mib=memory_mib,
        )
        self._folder = folder
        self._running = ExitStack()
        self._qemu: process.Background | None = None
        self._watchdog = Watchdog(qemu.SILENCE_SECONDS, qemu.CHECK_SECONDS)
        self._observed_at = time.monotonic()
        self._waits_begun = 0
        (self.kubelet_port,) = network.free_ports(1)
        for name in ("console.log", "journal.log", "qemu.log"):
            (logs / name).write_text("")
            (folder / name).symlink_to((logs / name).absolute())

    def prepare(self, disk: Path, setup: NodeSetup, files: Mapping[str, additions.Content]) -> None:
        """Make the guest's drives and network. It reaches only the forwards of `setup`."""
        self._machine.prepare(disk, setup.user_data if setup.has_seed else None)
        additions.write_payload(files, self._folder / "payload.tar")
        # QEMU's options cannot hold every path, so the relay starts by names in QEMU's folder.
        (self._folder / "python").symlink_to(sys.executable)
        shutil.copyfile(relay.__file__, self._folder / "relay.py")
        options = [
            f"ipv4=on,ipv6=off,net={network.GUEST_NETWORK}",
            f"host={network.GATEWAY},dhcpstart={network.NODE_ADDRESS}",
            f"hostfwd=tcp:{network.LOOPBACK}:{self.kubelet_port}-:{network.KUBELET_PORT}",
        ]
        for (address, port), host_port in setup.forwards.items():
            options.append(f"guestfwd=tcp:{address}:{port}-cmd:./python -I -S relay.py {host_port}")
        self._machine.network_options = "".join(f",{option}" for option in options)
        units = additions.unit_options(setup.name, files)
        self._machine.more_options = (*_SERIAL_PORTS, *units, *setup.qemu_options)

    def start(self) -> None:
        (self._folder / "report.log").write_text("")
        command = self._machine.command(self._machine.first_firmware)
        started = process.background(command, log=self._folder / "qemu.log", cwd=self._folder)
        self._qemu = self._running.enter_context(started)

    def close(self) -> None:
        """Cut the power."""
        self._running.close()

    def reboot(self, while_off: Callable[[], None] | None = None) -> None:
        """Shut down cleanly, and start again. This returns before the guest has booted."""
        # A moment later, so that the answer gets out first.
        self.output_of("systemd-run --no-block sh -c 'sleep 1; systemctl reboot'")
        self.wait_for(lambda: self._qemu and self._qemu.why_ended(), lambda: "it did not shut down")
        if self._machine.fatal_output():
            raise GuestLostError(self._machine.fatal_output())
        self.close()
        if while_off:
            while_off()
        self.start()

    def run(self, script: str, seconds: int = PATIENCE_SECONDS) -> CommandResult:
        """Run a shell script as root in the guest. It must leave nothing running but in a unit."""
        request_id = uuid.uuid4().hex
        request = json.dumps({"id": request_id, "script": script, "seconds": seconds})
        received = bytearray()

        def answer() -> CommandResult | None:
            received.extend(_read_available(channel))
            # Earlier lines may answer a command that was given up.
            for line in received.split(b"\n")[:-1]:
                if request_id.encode() in line:
                    fields = json.loads(line)
                    return CommandResult(fields["status"], fields["output"])
            return None

        self.wait_for(self._heartbeat, lambda: "the test's agent did not start")
        with socket.socket(socket.AF_UNIX) as channel, plain_alias(self._folder) as alias:
            channel.connect(str(alias / _COMMAND_SOCKET))
            channel.sendall(f"\n{request}\n".encode())
            channel.settimeout(interrupt.POLL_SECONDS)
            return self.wait_for(answer, lambda: f"no answer to `{script}`", seconds + 60, pause=0)

    def output_of(self, script: str) -> str:
        """Return what a script prints. Raises if it fails."""
        result = self.run(script)
        if result.status:
            raise CheckError(f"`{script}` ended with {result.status}: {result.output.strip()}")
        return result.output.strip()

    def wait_for(
        self,
        condition: Callable[[], T | None],
        problem: Callable[[], str],
        seconds: float = PATIENCE_SECONDS,
        pause: float = _POLL_SECONDS,
    ) -> T:
        """Return the first true value of `condition`, or raise `problem` after the guest's time.

        Raises `HostError` if the host is so slow that the guest does not get that time.
        """
        self._waits_begun += 1
        deadline = self.uptime() + seconds
        while not (outcome := condition()):
            if self.uptime() > deadline:
                raise CheckError(f"after {seconds:.0f} s, {problem()}")
            interrupt.sleep(pause)
            if self._qemu and self._qemu.why_ended() and (outcome := condition()):
                break
            self.require_running()
            self._watch(problem)
        return outcome

    def require_running(self) -> None:
        assert self._qemu, "the guest has been started"
        if fatal := self._machine.fatal_output():
            raise GuestLostError(fatal)
        ending = self._qemu.why_ended()
        if ending and ending.startswith("status 0"):
            raise GuestLostError("it rebooted or powered off by itself")
        if ending:
            raise HostError(f"QEMU ended with {ending}", "Run `gpubake doctor`.")

    def uptime(self) -> float:
        """Return the guest's clock, in seconds since its boot. It is some seconds behind."""
        return float(self._heartbeat().get("uptime", 0))

    def failed_units(self) -> list[str]:
        return list(self._heartbeat().get("failed_units", ()))

    def journal(self) -> str:
        """Return the journal of all its boots so far."""
        return (self._folder / "journal.log").read_text(errors="replace")

    def was_rushed(self) -> bool:
        """Return whether its clock ran on while it waited for the host, so that limits expired."""
        return self._watchdog.was_starved() and not self._machine.counts_instructions()

    def _heartbeat(self) -> Event:
        events = parse_events(self._machine.reported()[-4096:])
        return events[-1] if events else {}

    def _watch(self, problem: Callable[[], str]) -> None:
        now = time.monotonic()
        if now - self._observed_at < _POLL_SECONDS:
            return
        console = self._machine.console()
        self._watchdog.observe(
            now - self._observed_at,
            usage_of(self._folder / "qemu.pid"),
            report=str(self._waits_begun),
            signs=(console, self.uptime()),
        )
        self._observed_at = now
        if not (trouble := self._watchdog.trouble()):
            return
        if self._watchdog.is_overdue():
            raise HostError(f"{qemu.TOO_SLOW} ({trouble}: {problem()})")
        if not self.journal() and " login: " in console:
            raise HostError("the image booted without the test's units, which need systemd 256")
        raise GuestLostError(trouble)


def _read_available(channel: socket.socket) -> bytes:
    try:
        chunk = channel.recv(1 << 20)
    except (TimeoutError, ConnectionError):
        chunk = b""
    if not chunk:
        interrupt.sleep(interrupt.POLL_SECONDS)
    return chunk
