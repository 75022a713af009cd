"""Device nodes. NVIDIA's modules announce none to udev."""

import os
import re
import stat
from pathlib import Path

from pipeline.node.driver.driver_root import DRIVER_ROOT, HOST
from pipeline.node.driver.machine import Machine

_GPU_MAJOR = 195
_LINKS = HOST / "dev/char"


def wanted_nodes(machine: Machine) -> dict[str, tuple[int, int]]:
    """Major and minor numbers, by path below /dev."""
    characters = machine.read("proc/devices").partition("Block devices")[0]
    majors = {name: int(major) for major, name in re.findall(r"(\d+) (\S+)", characters)}
    nodes = {"nvidiactl": (_GPU_MAJOR, 255), "nvidia-modeset": (_GPU_MAJOR, 254)}
    for minor in _numbers(machine, "nvidia/gpus/*/information", "Device Minor"):
        nodes[f"nvidia{minor}"] = (_GPU_MAJOR, minor)
    # The other majors are given out at load time, and differ from one load to the next.
    if uvm := majors.get("nvidia-uvm"):
        nodes |= {"nvidia-uvm": (uvm, 0), "nvidia-uvm-tools": (uvm, 1)}
    capabilities = ["nvidia/capabilities/mig/*"]
    # The driver registers these majors on every machine.
    if machine.fabric():
        capabilities.append("nvidia-nvlink/capabilities/fabric-mgmt")
        if link := majors.get("nvidia-nvlink"):
            nodes["nvidia-nvlink"] = (link, 0)
        if switch := majors.get("nvidia-nvswitch"):
            nodes["nvidia-nvswitchctl"] = (switch, 255)
            nodes |= {f"nvidia-nvswitch{n}": (switch, n) for n in range(machine.bound_nvswitches())}
    if caps := majors.get("nvidia-caps"):
        for pattern in capabilities:
            for minor in _numbers(machine, pattern, "DeviceFileMinor"):
                nodes[f"nvidia-caps/nvidia-cap{minor}"] = (caps, minor)
    return nodes


def create(machine: Machine) -> None:
    """With no link in the host's /dev/char, a reload of systemd takes a GPU from its container."""
    _LINKS.mkdir(exist_ok=True)
    for name, (major, minor) in wanted_nodes(machine).items():
        mode = 0o400 if name.startswith("nvidia-caps/") else 0o666
        make_node(Path("/dev", name), (major, minor), mode)
        link = _LINKS / f"{major}:{minor}"
        if not link.is_symlink():
            link.symlink_to(DRIVER_ROOT / "dev" / name)


def make_node(node: Path, numbers: tuple[int, int], mode: int) -> None:
    node.parent.mkdir(exist_ok=True)
    node.unlink(missing_ok=True)
    os.mknod(node, stat.S_IFCHR, os.makedev(*numbers))
    node.chmod(mode)


def remove_links() -> None:
    for link in _LINKS.glob("*"):
        if link.is_symlink() and link.readlink().is_relative_to(DRIVER_ROOT):
            link.unlink()


def _numbers(machine: Machine, pattern: str, field: str) -> list[int]:
    texts = (machine.read(path) for path in machine.root.glob(f"proc/driver/{pattern}"))
    return sorted(
        int(number) for text in texts for number in re.findall(rf"{field}:\s*(\d+)", text)
    )
