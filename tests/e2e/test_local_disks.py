"""`setup-local-disks` in one guest, which each test takes back to how it booted."""

import inspect
from contextlib import closing

import pytest

from pipeline.formats.manifest import Image
from pipeline.node.smoke import agent
from pipeline.smoke.cluster.guest import ClusterGuest
from pipeline.smoke.cluster.manager import NodeSetup
from tests.support.guests import accelerator_for
from tests.support.local_disks import MOVED, QEMU_IS_LOCAL, LocalDisks, serials_under

pytestmark = [pytest.mark.full, pytest.mark.vm]

# By serial number. The links in /dev/disk/by-id have the model in them, which some tests change.
ONE, TWO = (
    f"/dev/$(grep -lw {serial} /sys/block/nvme*/device/serial | cut -d / -f 4)"
    for serial in ("one", "two")
)
EC2_DISK = "Amazon EC2 NVMe Instance Storage"
SHUT_DOWN = """
    systemctl stop containerd gpubake-local-disks-save.path gpubake-local-disks
    umount -q /var/lib/containerd /var/lib/kubelet /var/log/pods /run/gpubake-local-disks/kubelet \
        /mnt/k8s-disks/0 /mnt/other/0
    [ ! -e /dev/md/local-disks ] || mdadm --quiet --stop /dev/md/local-disks
"""
BOOT = "systemctl start gpubake-local-disks"


def erase(*disks):
    """The start holds the array's metadata and the file system's."""
    commands = (f"udevadm settle; blkdiscard -qfz -l 4M {disk} || exit\n" for disk in disks)
    return "".join(commands)


def with_model(disk, model):
    """Return a script that shows another model in /sys, padded as NVMe pads it."""
    name = f"$(basename {disk})"
    return f"""
        printf '%-40s\\n' '{model}' >/run/model-{name}
        mount --bind /run/model-{name} /sys/block/{name}/device/model
    """


@pytest.fixture(scope="module")
def booted(training, tmp_path_factory):
    folder = tmp_path_factory.mktemp("guest")
    image = Image.model_validate(training.manifest["images"][0])
    disk = training.dist / image.file
    disks = LocalDisks(folder / "disks")
    (folder / "logs").mkdir()
    guest = ClusterGuest(image, accelerator_for(disk), folder, folder / "logs")
    setup = NodeSetup("node", "#cloud-config\n{}\n", qemu_options=disks.qemu_options())
    files = {"/var/lib/gpubake-test-bed/agent.py": inspect.getsource(agent), **QEMU_IS_LOCAL}
    guest.prepare(disk, setup, files)
    with closing(guest):
        guest.start()
        guest.output_of("systemctl start gpubake-preload")
        yield guest
    assert disks.is_data_untouched()


@pytest.fixture
def guest(booted):
    yield booted
    booted.output_of(
        f"""{SHUT_DOWN}
        umount -q /sys/block/nvme*/device/model
        rm -rf /var/lib/gpubake/local-disks /var/lib/kubelet/*
        {erase(ONE, TWO)}"""
    )


def test_a_running_containerd_is_moved_with_its_images(guest):
    said = guest.output_of("setup-local-disks raid0")
    assert "is left alone: it holds data (ext4)" in said
    for folder in MOVED:
        assert serials_under(guest, folder) == ["one", "two"]
    assert "localhost/kubernetes/pause:latest" in guest.output_of("ctr -n k8s.io images ls -q")
    # nodeadm calls it at each boot, and it must then leave containerd running.
    assert guest.output_of("setup-local-disks raid0") == ""


def test_data_outlasts_a_reboot_and_the_kubelets_identity_outlasts_blank_disks(guest):
    guest.output_of(
        """set -e
        setup-local-disks raid0
        systemctl start gpubake-local-disks gpubake-local-disks-save.path
        cd /var/lib/kubelet
        mkdir -p pki pods
        echo key >pki/client-1.pem
        ln -s $PWD/pki/client-1.pem pki/current.pem
        touch config.yaml cpu_manager_state pods/scratch
        # Saved without a shutdown, as a power cut allows none.
        until [ -L /run/gpubake-local-disks/kubelet/pki/current.pem ]; do sleep 1; done"""
    )
    guest.output_of(SHUT_DOWN + BOOT)
    guest.output_of("test -e /var/lib/kubelet/pods/scratch")

    guest.output_of(SHUT_DOWN + erase(TWO) + BOOT)
    assert serials_under(guest, "/var/lib/kubelet") == ["one", "two"]
    seen = guest.output_of("cd /var/lib/kubelet; ls; cat pki/current.pem")
    assert seen.split() == ["config.yaml", "pki", "key"]


def test_one_disk_is_enough_and_a_volume_is_never_used(guest):
    script = with_model(TWO, "Amazon Elastic Block Store")
    said = guest.output_of(f"{script} setup-local-disks raid0 --dir /mnt/other --no-bind-pods-logs")
    assert "it is a network volume (Amazon Elastic Block Store)" in said
    assert serials_under(guest, "/mnt/other/0") == ["one"]
    assert serials_under(guest, "/var/lib/kubelet") == ["one"]
    assert serials_under(guest, "/var/log/pods") == []
    guest.output_of(f"cmp -n 4M {TWO} /dev/zero")


def test_with_no_disk_that_it_may_use_the_data_stays(guest):
    script = f"echo precious >{ONE}\n" + with_model(TWO, "Some Cloud Volume")
    said = guest.output_of(f"{script} setup-local-disks raid0")
    assert "it holds data of no known format" in said
    assert "its model, Some Cloud Volume, is not known as a local disk" in said
    assert said.endswith("the data stays on the root disk")
    assert serials_under(guest, "/var/lib/kubelet") == []
    assert guest.output_of(f"head -n 1 {ONE}") == "precious"


def test_only_on_ec2_does_noise_count_as_blank(guest):
    script = "".join(f"head -c 1M /dev/urandom >{disk}\n" for disk in (ONE, TWO))
    guest.output_of(f"{script} {with_model(ONE, EC2_DISK)} setup-local-disks raid0")
    assert serials_under(guest, "/var/lib/kubelet") == ["one"]


def test_an_array_that_is_short_of_a_disk_or_is_not_this_nodes_is_left_alone(guest):
    guest.output_of(f"setup-local-disks raid0 --no-bind-containerd {SHUT_DOWN}")
    digest = f"head -qc 4M {ONE} {TWO} | md5sum"
    before = guest.output_of(digest)
    short = guest.run(f"{with_model(TWO, 'Gone')} setup-local-disks raid0")
    assert short.status == 1
    assert "of the array's 2 disks is here, and is left alone" in short.output

    said = guest.output_of("rm /var/lib/gpubake/local-disks/uuid; setup-local-disks raid0")
    assert "it holds data (linux_raid_member)" in said
    assert guest.output_of(digest) == before


@pytest.mark.parametrize("arguments", ["", "raid10", "raid0 --dir", "raid0 --bind"])
def test_other_arguments_are_refused(booted, arguments):
    refused = booted.run(f"setup-local-disks {arguments}")
    assert (refused.status, refused.output[:6]) == (2, "error:")
