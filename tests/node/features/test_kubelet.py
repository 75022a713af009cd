"""The kubelet feature's scripts, on made-up folders. `smoke --on cluster` boots the whole."""

import os
import re
import shutil
import subprocess
import tomllib

import pytest

from pipeline.host import shipped
from tests.support import tools
from tests.support.files import write

FEATURES = shipped.IMAGES / "features"
SCRIPTS = FEATURES / "kubelet/file.include/usr/lib/gpubake"
ID_FILES = ("iscsi/initiatorname.iscsi", "nvme/hostid", "nvme/hostnqn")


def make_ids(etc):
    etc.mkdir(exist_ok=True)
    subprocess.run(["sh", SCRIPTS / "make-storage-ids", etc], check=True)
    return [(etc / name).read_text() for name in ID_FILES]


def test_each_node_has_storage_ids_of_its_own_and_keeps_them(tmp_path):
    iscsi, host_id, nqn = first = make_ids(tmp_path / "one")
    assert re.fullmatch(r"InitiatorName=iqn\.\d{4}-\d\d\.[a-z.]+:[-:0-9a-f]+\n", iscsi)
    assert nqn == f"nqn.2014-08.org.nvmexpress:uuid:{host_id}"
    assert make_ids(tmp_path / "one") == first
    assert not set(make_ids(tmp_path / "two")) & set(first)


def test_the_image_holds_none_of_the_ids_that_a_node_makes():
    removed = (FEATURES / "kubelet/file.exclude").read_text().split()
    assert {f"/etc/{name}" for name in ID_FILES} <= set(removed)


class Machine:
    """A /sys with network cards. Its udevadm is a stand-in, which reads a card's folder."""

    def __init__(self, folder):
        self.folder = folder
        programs = {
            "udevadm": '#!/bin/sh\nfor card; do :; done\ncat "$card/name"\n',
            "networkctl": f'#!/bin/sh\necho "$@" >>{folder}/networkctl.log\n',
        }
        write(folder / "bin", programs)
        for name in programs:
            (folder / "bin" / name).chmod(0o755)
        (folder / "sys/class/net/lo").mkdir(parents=True)
        write(folder, {"sys/class/dmi/id/product_uuid": "ec2-first\n"})

    def attach(self, interface, driver, name):
        card = self.folder / "sys/class/net" / interface
        write(card, {"name": f"{name}\n"})
        (card / "device").mkdir()
        (card / "device/driver").symlink_to(f"../../../bus/pci/drivers/{driver}")

    def boot(self):
        """Return the lines of the file for systemd-networkd, or None if there is none."""
        file = self.folder / "98-cni-cards.network"
        command = ["sh", SCRIPTS / "record-own-cards", self.folder / "sys", file]
        subprocess.run(command, env={"PATH": f"{self.folder}/bin:{os.environ['PATH']}"}, check=True)
        return file.read_text().splitlines() if file.exists() else None


def test_a_card_that_comes_later_is_the_cnis_also_after_a_reboot(tmp_path):
    machine = Machine(tmp_path)
    machine.attach("ens5", "ena", "enx0a01")
    machine.attach("ens6", "ena", "enx0a02")
    first = machine.boot()
    assert "Property=!ID_NET_NAME_MAC=enx0a01 ID_NET_NAME_MAC=enx0a02" in first
    assert "Unmanaged=yes" in first
    machine.attach("ens7", "ena", "enx0a03")
    assert machine.boot() == first
    assert (tmp_path / "networkctl.log").read_text() == "reload\n"


def test_a_copy_of_the_disk_keeps_the_cards_of_its_new_machine(tmp_path):
    machine = Machine(tmp_path)
    machine.attach("ens5", "ena", "enx0a01")
    assert "Firmware=smbios-field(product_uuid = ec2-first)" in machine.boot()
    shutil.rmtree(tmp_path / "sys/class/net/ens5")
    machine.attach("ens5", "ena", "enx0b01")
    write(tmp_path, {"sys/class/dmi/id/product_uuid": "ec2-second\n"})
    assert "Property=!ID_NET_NAME_MAC=enx0b01" in machine.boot()


@pytest.mark.parametrize(("driver", "name"), [("virtio_net", "enx5201"), ("ena", "")])
def test_all_cards_keep_dhcp_outside_ec2_or_if_one_cannot_be_named(tmp_path, driver, name):
    machine = Machine(tmp_path)
    machine.attach("ens5", driver, name)
    assert machine.boot() is None


@pytest.mark.slow
@pytest.mark.tools
def test_the_sandbox_image_is_merged_into_containerds_settings(tmp_path):
    for feature in ("pinnedContainerd", "kubelet"):
        source = FEATURES / feature / "file.include/etc/containerd"
        shutil.copytree(source, tmp_path, dirs_exist_ok=True)
    config = tmp_path / "config.toml"
    config.write_text(config.read_text().replace("/etc/containerd/conf.d", f"{tmp_path}/conf.d"))
    command = [tools.containerd("sid") / "containerd", "-c", config, "config", "dump"]
    plugins = tomllib.loads(subprocess.check_output(command, text=True))["plugins"]
    images = plugins["io.containerd.cri.v1.images"]
    assert images["pinned_images"]["sandbox"] == "localhost/kubernetes/pause:latest"
    assert images["registry"]["config_path"] == "/etc/containerd/certs.d"
    assert "nvidia" in plugins["io.containerd.cri.v1.runtime"]["containerd"]["runtimes"]
