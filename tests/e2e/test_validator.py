"""The GPU Operator's own validator judges the real installer, in a guest with a simulated GPU."""

import io
import re
import shutil
import subprocess
import tarfile

import pytest
import yaml

from pipeline.formats.built_pairs import built_pairs_of
from pipeline.smoke.evidence import parse_events
from pipeline.smoke.payload import user_data, write_payload
from pipeline.smoke.vm.qemu import VirtualMachine
from tests.support import gpu_stack
from tests.support.dists import with_changed_installers
from tests.support.files import REPOSITORY, write
from tests.support.guests import (
    accelerator_for,
    before_the_test,
    forward,
    run_instead_of_the_test,
    simulated_gpu,
)
from tests.support.kubernetes import api_server

# Its driver root had an empty /sys. It shows that the validator can tell.
RELEASE_WITHOUT_SYS = "de5283b"
# The validator waits for the startup probe only if it finds such a DaemonSet.
DRIVER_DAEMONSET = """
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: driver
  labels: {app.kubernetes.io/component: nvidia-driver}
  ownerReferences:
    - {apiVersion: nvidia.com/v1alpha1, kind: NVIDIADriver, name: a, uid: a, controller: true}
spec:
  selector: {matchLabels: {app: driver}}
  template:
    metadata: {labels: {app: driver}}
    spec: {containers: [{name: driver, image: driver}]}
"""


def entry_point_of(commit):
    command = ["git", "archive", "--prefix=usr/lib/gpubake/", commit, "pipeline/node"]
    packed = subprocess.run(command, cwd=REPOSITORY, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        return {file.name: archive.extractfile(file).read() for file in archive if file.isfile()}


def add_the_operators_files(payload, api, folder):
    operator = gpu_stack.source(gpu_stack.OPERATOR)
    template = (operator / "manifests/state-driver/0400_configmap.yaml").read_text()
    scripts = yaml.safe_load(re.search(r"^data:.*", template, re.M | re.S)[0])["data"]
    account = {"account/token": api.token, "account/ca.crt": api.certificate.read_text()}
    write(folder, scripts | account)
    shutil.copy(gpu_stack.program("nvidia-validator"), folder / "nvidia-validator")
    with tarfile.open(payload, "a") as archive:
        archive.add(folder, "operator")


@pytest.mark.full
@pytest.mark.tools
@pytest.mark.vm
def test_the_operators_validator_accepts_the_driver_root(quickstart, shared_cache, tmp_path):
    gpu = simulated_gpu(quickstart, shared_cache, tmp_path)
    (pair,) = quickstart.manifest["pairs"]
    changes = {"before": entry_point_of(RELEASE_WITHOUT_SYS) | gpu.files, "today": gpu.files}
    dist = with_changed_installers(quickstart.dist, pair, tmp_path / "dist", changes)
    built_pairs = built_pairs_of(dist.built_manifest(), (), ())
    image = built_pairs[0].image
    installers = [built_pair.installer for built_pair in built_pairs]
    write_payload(dist, installers, tmp_path / "payload")
    script = user_data(image, [(each, ["open"]) for each in installers], reboot=False, gpu_count=1)

    for name in ("api", "guest"):
        (tmp_path / name).mkdir()
    with api_server(tmp_path / "api") as api:
        assert api.create(DRIVER_DAEMONSET, keep=True).ok
        add_the_operators_files(tmp_path / "payload", api, tmp_path / "operator")
        port = api.url.rpartition(":")[2]
        to_the_api = forward("10.0.2.100:443", port)
        accelerator = accelerator_for(dist.folder / image.file)
        guest = VirtualMachine(tmp_path / "guest", accelerator, network_options=to_the_api)
        guest.prepare(dist.folder / image.file, script, tmp_path / "payload")
        before_the_test(
            guest,
            gpu.plug_in,
            # The server's certificate names the loopback address.
            "systemd-run --no-block -p DefaultDependencies=no "
            "socat TCP-LISTEN:6443,bind=127.0.0.1,fork TCP:10.0.2.100:443",
            *run_instead_of_the_test("validator_scenes.py"),
        )
        assert guest.run("bios") is None

    events = [event for event in parse_events(guest.reported()) if event["event"] == "check"]
    checks = {(event.get("installer"), event["name"]): event for event in events}
    failed = {key: check["detail"] for key, check in checks.items() if not check["passed"]}
    assert list(failed) == [("before", "driver-root"), ("before", "validator")], failed
    assert "/run/nvidia/driver/sys/bus/pci/devices" in failed["before", "validator"]
    assert "NVIDIA_DEV_ROOT=/run/nvidia/driver" in checks["today", "validator"]["detail"]
    assert checks["today", "driver-root"]["passed"]
