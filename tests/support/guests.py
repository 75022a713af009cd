"""What the tests add to a guest: commands at boot, and a simulated GPU."""

import base64
import functools
import json
import shlex
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pipeline.formats.lock import Lock
from pipeline.host.cache import Cache
from pipeline.host.mirrors import Mirrors
from pipeline.host.sandbox import Sandbox
from pipeline.host.workspace import open_workspace
from pipeline.smoke.cluster import relay
from pipeline.smoke.vm.qemu import best_accelerator
from tests.conftest import Notes
from tests.support.files import REPOSITORY


@functools.cache
def accelerator_for(disk, certificate=None):
    """What `smoke` would choose for this disk: KVM if a trial boot works, else emulation."""
    with tempfile.TemporaryDirectory() as folder:
        return best_accelerator(disk, Path(folder), certificate)


def forward(address, port):
    """Return the option of QEMU's network that leads a guest's HOST:PORT to a port on loopback."""
    command = shlex.join([sys.executable, "-I", "-S", relay.__file__, str(port)])
    return f",guestfwd=tcp:{address}-cmd:{command}"


def before_the_test(guest, *commands):
    """Make the guest run these commands at each boot.

    They go into the vendor data, so that the user data stays as the product wrote it.
    """
    (guest.folder / "seed/vendor-data").write_text(
        f"#cloud-config\n{json.dumps({'bootcmd': commands})}"
    )


def run_instead_of_the_test(name):
    """Commands for `before_the_test` that run this script of tests/simulated_gpu in its place."""
    script = base64.b64encode((REPOSITORY / "tests/simulated_gpu" / name).read_bytes()).decode()
    drop_in = "/run/systemd/system/gpubake-smoke.service.d"
    return (
        f"echo {script} | base64 -d >/run/scenes.py && mkdir -p {drop_in}",
        rf"printf '[Service]\nExecStart=\nExecStart=python3 /run/scenes.py\n' >{drop_in}/test.conf",
    )


@dataclass
class SimulatedGpu:
    """`files` go on top of the real installer, and `fabric_files` give it the fabric's daemons.

    Only the open modules are simulated. `open_only_files` make the installer offer no others.
    `plug_in` is a command for the guest, and takes the parameters of fake_pci.c.
    """

    files: dict[str, bytes]
    plug_in: str
    fabric_files: dict[str, bytes]
    open_only_files: dict[str, bytes]


def simulated_gpu(built, cache, folder):
    (installer,) = built.manifest["installers"]
    (kernel,) = Lock.model_validate_json(built.inputs()["matrix.lock"]).kernels.values()
    real = folder / "real"
    out = folder / "out"
    real.mkdir()
    out.mkdir()
    built.unpack_installer(installer, real)
    nvml = real / "usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1"
    with open_workspace(Cache(cache), Mirrors({}, {}), 2, Notes()) as workspace:
        Sandbox(
            workspace.root(kernel.image + kernel.build, lambda pin: []),
            read={"/source": REPOSITORY / "tests/simulated_gpu", "/real-nvml": nvml},
            write={"/out": out},
            env={"KERNEL": kernel.release, "DRIVER_VERSION": installer["driver"]},
        ).run(["bash", "/source/build.sh"])
    description = "usr/share/gpubake/installer.json"
    facts = json.loads((real / description).read_text())
    with_fabric = facts | {"fabric": ["fabricmanager", "nvlsm"]}
    open_only = facts | {"module_types": ["open"]}
    module = base64.b64encode((out / "fake_pci.ko").read_bytes()).decode()
    return SimulatedGpu(
        _files_in(out / "layer"),
        f"echo {module} | base64 -d >/run/pci.ko && insmod /run/pci.ko",
        _files_in(out / "fabric") | {description: json.dumps(with_fabric).encode()},
        {description: json.dumps(open_only).encode()},
    )


def _files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
