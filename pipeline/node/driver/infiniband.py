"""NVLink 5's switches are not on the PCI bus. They are managed through an InfiniBand port."""

import subprocess
from contextlib import suppress
from dataclasses import dataclass

from pipeline.node.driver.driver_root import HOST
from pipeline.node.driver.machine import Machine

_MODULES = ("mlx5_core", "mlx5_ib", "ib_umad")
_MODPROBE_SECONDS = 20
# IsSMDisabled, in a port's capability mask.
_NO_SUBNET_MANAGER = 1 << 10


@dataclass(frozen=True)
class Port:
    guid: str
    is_up: bool
    # Major and minor numbers, by path below /dev.
    nodes: dict[str, tuple[int, int]]


def load_modules(machine: Machine) -> str:
    """Nothing loads ib_umad by itself. Returns what went wrong, which need not be the end: a pod
    with Mellanox's own driver may still bring them."""
    if not (missing := _missing_modules(machine)):
        return ""
    # The host's modprobe, for the host's modules and its settings for them.
    command = ["chroot", str(machine.root / HOST.relative_to("/")), "/sbin/modprobe", "-a"]
    try:
        return subprocess.run(
            [*command, *missing], capture_output=True, text=True, timeout=_MODPROBE_SECONDS
        ).stderr.strip()
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)


def management_port(machine: Machine, bridges: list[str]) -> Port | None:
    """The first one that a subnet manager may use, with a link if any has one."""
    ports = []
    for address in bridges:
        for folder in sorted(
            machine.root.glob(f"sys/bus/pci/devices/{address}/infiniband/*/ports/*")
        ):
            # A port that is still being set up cannot be read.
            with suppress(OSError, ValueError):
                guid = int("".join(machine.read(folder / "gids/0").split(":")[4:]), 16)
                is_barred = int(machine.read(folder / "cap_mask"), 16) & _NO_SUBNET_MANAGER
                nodes = _nodes(machine, folder.parents[1].name, folder.name)
                if guid and not is_barred and any("umad" in name for name in nodes):
                    is_up = "LinkUp" in machine.read(folder / "phys_state")
                    ports.append(Port(f"0x{guid:016x}", is_up, nodes))
    return min(ports, key=lambda port: not port.is_up, default=None)


def why_no_port(machine: Machine, bridges: list[str], modprobe_said: str) -> str:
    if missing := _missing_modules(machine):
        return (
            f"NVLink 5 needs the host's {' and '.join(missing)}, and modprobe said: "
            f"{' '.join(modprobe_said.split()) or 'nothing'}; add them to the node image"
        )
    return (
        f"the NVLink 5 bridge at {', '.join(bridges)} has no InfiniBand port that a subnet "
        f"manager may use; look for mlx5 in dmesg"
    )


def _missing_modules(machine: Machine) -> list[str]:
    return [module for module in _MODULES if not machine.is_loaded(module)]


def _nodes(machine: Machine, device: str, port: str) -> dict[str, tuple[int, int]]:
    nodes = {}
    for folder in machine.root.glob("sys/class/infiniband_mad/*[0-9]"):
        if (machine.read(folder / "ibdev"), machine.read(folder / "port")) == (device, port):
            major, minor = machine.read(folder / "dev").split(":")
            nodes[f"infiniband/{folder.name}"] = (int(major), int(minor))
    return nodes
