"""A guest that looks like a cloud's machine. It can reach only stand-ins on loopback."""

import json
import subprocess
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from pipeline.smoke.cluster import network
from pipeline.smoke.vm.qemu import VirtualMachine
from tests.support import tools
from tests.support.files import REPOSITORY, write
from tests.support.guests import accelerator_for, forward
from tests.support.platforms.service import serving

METADATA_ADDRESS = "169.254.169.254"
HOST_NAME = "gpu-1"
SSH_KEY = (
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA test"
)


@dataclass
class Machine:
    """`services` has the stand-in for each address that the guest may call, on port 80."""

    # QEMU's device for the boot disk.
    disk: str
    # Values of QEMU's option -smbios.
    dmi: Sequence[str]
    services: dict[str, Callable] = field(default_factory=dict)
    # The files on a CD in the machine's drive, and genisoimage's options for its format.
    cd_files: dict[str, str] = field(default_factory=dict)
    cd_format: Sequence[str] = ()
    firmware: str = "uefi"
    # User data on a seed drive, which is how `smoke` gives it and no cloud does.
    seed: str | None = None


class _WithScsi(VirtualMachine):
    def command(self, firmware):
        # A controller must come before its disks.
        program, *options = super().command(firmware)
        return [program, "-device", "virtio-scsi-pci", *options]


def user_data_that_runs(**commands):
    """User data that runs these shell commands after the boot. `boot` returns their output."""
    script = (REPOSITORY / "tests/guest/observe.py").read_text()
    return f"{script}\n\nmain({commands!r}, 'http://{network.SERVERS_ADDRESS}/')\n"


def boot(disk, machine, folder):
    """Boot the disk, and return what its user data has seen."""
    seen = {}

    def take_report(request):
        seen.update(json.loads(request.body))
        return 200, ""

    guest = _WithScsi(folder, accelerator_for(disk), machine.disk)
    guest.prepare(disk, machine.seed)
    guest.more_options = [word for value in machine.dmi for word in ("-smbios", value)]
    if machine.cd_files:
        guest.more_options += _insert_cd(machine, folder)
    guest.network_options = (
        f",net={network.GUEST_NETWORK},host={network.GATEWAY},dhcpstart={network.NODE_ADDRESS}"
    )
    with ExitStack() as servers:
        for address, answer in (machine.services | {network.SERVERS_ADDRESS: take_report}).items():
            port = servers.enter_context(serving(answer))
            guest.network_options += forward(f"{address}:80", port)
        trouble = guest.run(machine.firmware)
    assert seen, f"the user data did not report: {trouble}\n{guest.console()[-4000:]}"
    write(folder, {"seen.json": json.dumps(seen, indent=2)})
    return seen


def _insert_cd(machine, folder):
    write(folder / "cd", machine.cd_files)
    command = ["genisoimage", "-quiet", *machine.cd_format, "-o", "cd.iso", "cd"]
    subprocess.run(command, cwd=folder, env=tools.debian("genisoimage"), check=True)
    return ["-drive", "if=none,id=cd,media=cdrom,file=cd.iso", "-device", "scsi-cd,drive=cd"]
