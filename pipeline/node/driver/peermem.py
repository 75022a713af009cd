"""The GPU Operator's sidecar for GPUDirect RDMA."""

import os

from pipeline.node.driver import kmod, state
from pipeline.node.driver.errors import DriverError, say
from pipeline.node.driver.machine import Machine
from pipeline.node.driver.stopping import Stop

_POLL_SECONDS = 5


def reload(machine: Machine) -> None:
    """The kubelet restarts this when the probe fails, as after a new Mellanox driver."""
    stop = Stop()
    while not (
        (loaded := machine.loaded_driver()) and state.is_ready(machine) and _has_rdma(machine)
    ):
        say("waiting for the NVIDIA and Mellanox drivers")
        if stop.wait(_POLL_SECONDS):
            return
    kmod.load(kmod.PEERMEM, loaded.module_type, kmod.read_parameters(machine))
    say(f"{kmod.PEERMEM} is loaded")
    stop.wait()


def probe(machine: Machine) -> None:
    # With no Mellanox driver yet, a restart of the sidecar would mend nothing.
    if machine.is_loaded("mlx5_core") and not machine.is_loaded(kmod.PEERMEM):
        raise DriverError(f"{kmod.PEERMEM} is not loaded")


def _has_rdma(machine: Machine) -> bool:
    if os.environ.get("USE_HOST_MOFED", "").lower() == "true":
        return machine.is_loaded("mlx5_core")
    return (machine.root / "run/mellanox/drivers/.driver-ready").exists()
