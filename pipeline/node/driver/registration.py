"""From Hopper on, each GPU joins the fabric by itself, some time after the switches are set up."""

import re
from dataclasses import dataclass

from pipeline.node.driver.errors import DriverError


@dataclass(frozen=True)
class Registration:
    joined: int
    waiting: tuple[str, ...]


def read_registration(report: str) -> Registration:
    """Of `nvidia-smi -q`. Older GPUs have no state, and one under MIG has its NVLinks off."""
    joined, waiting = 0, []
    for address, section in re.findall(r"(?ms)^GPU (\S+)$(.*?)(?=^GPU |\Z)", report):
        fabric = re.search(r"(?m)^ +Fabric\n +State +: (.*)\n +Status +: (.*)", section)
        if not fabric or re.search(r"MIG Mode\n +Current +: Enabled", section):
            continue
        state, status = fabric[1].strip(), fabric[2].strip()
        if state in ("Not Started", "In Progress"):
            waiting.append(f"{address} ({state})")
        elif state == "Completed" and "success" in status.lower():
            joined += 1
        elif state == "Completed":
            raise DriverError(
                f"the GPU at {address} could not join the fabric: {status}; "
                f"reset the GPUs or reboot the node"
            )
    return Registration(joined, tuple(waiting))
