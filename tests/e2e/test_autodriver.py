"""A node that picks its own driver, in real guests, from a real store and registry."""

import base64
import json
import re
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from werkzeug.wrappers import Response

from pipeline.formats import oci
from pipeline.formats.manifest import Manifest
from pipeline.host import shipped
from pipeline.project.output_dir import oci_blob_path
from pipeline.smoke.evidence import parse_events
from pipeline.smoke.payload import write_payload
from pipeline.smoke.vm.qemu import VirtualMachine
from tests.support.builds import build, gpubake
from tests.support.dists import store_image, with_changed_installers
from tests.support.files import write
from tests.support.guests import accelerator_for, before_the_test, forward, simulated_gpu
from tests.support.registry import PASSWORD, USER, LocalRegistry
from tests.support.server import Server

pytestmark = [pytest.mark.full, pytest.mark.tools, pytest.mark.vm]

TESTS = Path(__file__).parents[1]
# QEMU's forwards, which lead to the host's loopback.
STORE = "10.0.2.100:8000"
REGISTRY = "10.0.2.100:5000"
POOLS = f"""\
schema: 1
pools: [{{name: t4, machine: g4dn.xlarge, min: 0, max: 1}}]
autodriver: {{manifest: "http://reader:s3cret@{STORE}", registry_auth_file: login}}
"""
START = (
    "mkdir -p /var/lib/test && tar -xf /dev/disk/by-id/virtio-payload -C /var/lib/test",
    "cp /var/lib/test/kubelet.service /etc/systemd/system/",
    "systemctl start --no-block kubelet",
    "systemd-run --no-block -E PYTHONPATH=/var/lib/test/test.zip "
    "-p StandardOutput=journal+console python3 /var/lib/test/autodriver.py",
)


@dataclass
class Site:
    """A store and a registry with revision 1 of the driver. Revision 2 is built and not out."""

    folder: Path
    manifest: Manifest
    store: Server
    registry: LocalRegistry
    plug_in: str

    def run(self, *arguments):
        done = gpubake(self.folder, *arguments, wrapper=("env", f"DOCKER_CONFIG={self.folder}"))
        assert done.code == 0, done.output

    def change(self, task, *flags):
        self.run(task, "--to", "store", "--key", "keys/signing.key", *flags)

    def release(self, revision):
        flags = ("--driver", f"{self.manifest.installers[0].driver}-r{revision}")
        flags += ("--override", "the GPU is simulated")
        self.change("publish", "--registry", f"{self.registry.host}/gpu/driver", *flags)
        self.change("promote", *flags)

    def guest(self, folder, *commands):
        ports = {STORE: self.store.url.rpartition(":")[2], REGISTRY: str(self.registry.port)}
        forwards = (forward(address, port) for address, port in ports.items())
        dist = self.folder / "dist"
        disk = dist / self.manifest.images[0].file
        guest = VirtualMachine(folder, accelerator_for(disk), network_options="".join(forwards))
        user_data = (dist / "pools/device-plugin/user-data-t4.cfg").read_text()
        guest.prepare(disk, user_data, self.folder / "payload.tar")
        before_the_test(guest, *commands, *START)
        return guest


@pytest.fixture(scope="module")
def built(tmp_path_factory, shared_cache):
    matrix = shipped.QUICKSTART.read_text().replace("aws-gardener", "aws-autodriver")
    done = build(tmp_path_factory.mktemp("autodriver"), shared_cache, {"matrix.yaml": matrix})
    assert done.code == 0, done.output
    return done


@pytest.fixture(scope="module")
def site(built, shared_cache, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    gpu = simulated_gpu(built, shared_cache, folder)
    dist = two_revisions(built, gpu.files, folder / "dist")
    write_test_payload(dist, folder / "payload.tar")
    registry = LocalRegistry(folder / "registry")
    login = f"{USER}:{PASSWORD}"
    docker = {"auths": {registry.host: {"auth": base64.b64encode(login.encode()).decode()}}}
    write(folder, {"pools.yaml": POOLS, "login": login, "config.json": json.dumps(docker)})
    with Server(folder / "store") as store, registry.running("basic"):
        site = Site(folder, dist.built_manifest(), store, registry, gpu.plug_in)
        site.run("keygen", "--to", "keys")
        site.release(1)
        source = ("--manifest", "store", "--public-key", "keys/signing.pub")
        mirror = f"http://{REGISTRY}/gpu/driver"
        site.run("pools", "--for", "device-plugin", *source, "--registry", mirror)
        yield site


def two_revisions(built, files, folder):
    """Only the open modules are simulated. The second revision fails at its first start."""
    daemon = "usr/bin/nvidia-persistenced"
    shaky = f"#!/bin/sh\nmkdir /var/log/failed-once 2>/dev/null && exit 7\nexec /opt/{daemon}\n"
    changes = {"r1": files, "r2": files | {daemon: shaky.encode(), f"opt/{daemon}": files[daemon]}}
    dist = with_changed_installers(built.dist, built.manifest["pairs"][0], folder, changes)
    manifest = dist.built_manifest()
    for artifact in (*manifest.images, *manifest.installers):
        records = (artifact.sbom.file, artifact.provenance.file)
        write(folder, {name: (built.dist / name).read_bytes() for name in records})
    installers = tuple(
        entry.model_copy(update={"revision": number, "module_types": ("open",)})
        for number, entry in enumerate(manifest.installers, 1)
    )
    dist.manifest_path.write_text(manifest.model_copy(update={"installers": installers}).render())
    return dist


def write_test_payload(dist, path):
    """The workload is the installer's base layer alone, so the rest can only have been pulled."""
    installer = dist.built_manifest().installers[0]
    _, config, base, *_ = dist.blobs_of(installer)
    rootfs = json.loads((dist.folder / oci_blob_path(config.sha256)).read_text())["rootfs"]
    layer = oci.Layer(base, rootfs["diff_ids"][0].removeprefix("sha256:"), "base")
    bare = {"tag": "workload", "digest": store_image(dist.folder, [layer], {})}
    write_payload(dist, [installer.model_copy(update=bare)], path)
    with tarfile.open(path, "a") as payload:
        for name in ("autodriver.py", "kubelet.service"):
            payload.add(TESTS / "guest" / name, name)


def boot(guest):
    """What each check saw, with the fields of the other events. A failure shows the console."""
    earlier = len(parse_events(guest.reported()))
    start = len(guest.console())
    trouble = guest.run("bios")
    events = parse_events(guest.reported())[earlier:]
    console = guest.console()[start:]
    print(*re.findall(r".*(?:autodriver|smoke:|FAILED).*", console), sep="\n")
    assert trouble is None, console[-6000:]
    assert [event for event in events if event.get("passed") is False] == []
    assert [event["event"] for event in events[-1:]] == ["done"], console[-6000:]
    seen = {}
    for event in events:
        seen |= {event["name"]: event["detail"]} if event["event"] == "check" else event
    return seen


def test_without_a_gpu_it_boots_clean_and_fetches_nothing(site, tmp_path):
    site.store.requests.clear()
    site.registry.requests.clear()
    seen = boot(site.guest(tmp_path))
    assert "no NVIDIA GPU" in seen["kubelet"]
    assert seen["traces"] == ""
    assert site.store.requests == []
    assert site.registry.requests == []


def test_it_installs_and_keeps_its_driver_until_that_is_withdrawn(site, tmp_path):
    first, second = site.manifest.installers
    guest = site.guest(tmp_path, site.plug_in)
    repository = f"{REGISTRY}/gpu/driver"
    ready = f"driver {first.driver} with open modules is ready"

    def refuse_the_first_try(_, work):
        # Each try fetches the signed manifest once, and other files of the store besides.
        tries = site.store.requests.count("/manifest.dsse.json")
        return work() if tries > 1 else Response(status=503)

    def come_up_for_the_second_try():
        site.store.requests.clear()
        site.registry.requests.clear()
        site.registry.gate = refuse_the_first_try

    come_up_for_the_second_try()
    seen = boot(guest)
    assert "503" in seen["journal"].partition("Trying again")[0]
    assert seen["kubelet"] == ready
    assert seen["kubelet_saw"] == "Ready"
    assert {line.split()[-1] for line in seen["pulls"]} == {f"{repository}@{first.digest}"}
    assert seen["container"].startswith(f"{first.driver}, ")
    assert seen["containerd-restart"] == "active"
    assert seen["installer-killed"] == "true"
    assert seen["garbage"] == f"{repository}@{first.digest}"

    site.release(2)
    site.change("withdraw", "--driver", f"{first.driver}-r1", "--reason", "a CVE")
    # The store and the registry are down for the boot, and back for the restart of the unit.
    come_up_for_the_second_try()
    site.store.faults.append(503)
    seen = boot(guest)
    at_boot, _, after_restart = seen["journal"].partition(ready)
    assert "HTTP 503" in at_boot
    assert "kept from before" in at_boot
    assert "pulling" not in at_boot
    assert "error" not in at_boot
    assert seen["kubelet_saw"] == "Ready"
    assert seen["container"].startswith(f"{first.driver}, ")
    assert f"as {first.driver} is withdrawn (a CVE)" in after_restart
    assert re.search("error: the installer ended: .* ended with 7.*Trying again", after_restart)
    assert seen["restart"] == f"{repository}@{second.digest}"
