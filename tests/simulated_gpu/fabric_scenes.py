"""Runs in the guest: the GPU smoke test, and after it what can go wrong with a fabric."""

import os
import signal
from pathlib import Path

from pipeline.node.driver.machine import Machine
from pipeline.node.smoke import gpu, run
from pipeline.node.smoke.installer import DRIVER_ROOT, driver_pod
from pipeline.node.smoke.report import require, wait_for

STATUS = Path("/run/nvidia/validations/.driver-daemons-status")
PID_FILE = Path("/run/nvidia-fabricmanager/nv-fabricmanager.pid")


def clean_end(pod, expected):
    wait_for(lambda: pod.exit_code() is not None, "the installer goes on")
    require(pod.exit_code() == expected, f"it ended with {pod.exit_code()}: {pod.output()}")
    left = (Machine().is_loaded("nvidia"), DRIVER_ROOT.is_mount(), STATUS.exists())
    require(not any(left) and not PID_FILE.exists(), f"it left {left}: {pod.output()}")
    return pod.output()


class Scenes(gpu.GpuTest):
    def run(self):
        super().run()
        for scene in (self.fails, self.dies, self.nvlink5):
            self._report.check(f"fabric-{scene.__name__}", scene)

    def pod(self, **env):
        return driver_pod(self._tag, "nvidia-driver", "init", KERNEL_MODULE_TYPE="open", **env)

    def fails(self):
        with self.pod(STAND_IN_FABRICMANAGER="fail") as pod:
            return clean_end(pod, 1)

    def dies(self):
        with self._pods:
            self._start()
            os.kill(int(PID_FILE.read_text()), signal.SIGKILL)
            return clean_end(self._installer, 1)

    def nvlink5(self):
        """The bridge has no InfiniBand port, so this goes as far as the wait for one."""
        Path("/sys/module/fake_pci/parameters/slots").write_text("3")
        Path("/sys/bus/pci/rescan").write_text("1")
        modules = ("mlx5_core", "mlx5_ib", "ib_umad")
        require(not any(map(Machine().is_loaded, modules)), "the modules were loaded before")
        with self.pod() as pod:
            wait_for(
                lambda: all(map(Machine().is_loaded, modules)) or pod.exit_code() is not None,
                "the host's InfiniBand modules were not loaded",
            )
            require(STATUS.read_text() == "NotReady\n", pod.output())
            pod.stop(30)
            return clean_end(pod, 0)


run.GpuTest = Scenes
run.main()
