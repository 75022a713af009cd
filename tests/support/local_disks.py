"""NVMe disks for a guest, as files on the host.

QEMU cannot give a disk the model name of EC2's, so the guest is told that QEMU's is a local one.
"""

import hashlib
import subprocess
from dataclasses import dataclass, replace

SIZE = 1 << 30
QEMU_IS_LOCAL = {"/etc/gpubake/local-disk-models": "QEMU NVMe*\n"}
MOVED = ("/var/lib/containerd", "/var/lib/kubelet", "/var/log/pods")


class LocalDisks:
    """The blank disks `one` and `two`, and `data`, which has a file system."""

    NAMES = ("one", "two", "data")

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        for name in self.NAMES:
            self.blank(name)
        subprocess.run(["/usr/sbin/mke2fs", "-q", "-t", "ext4", folder / "data"], check=True)
        self._data_as_made = self._hash_of_data()

    def blank(self, name):
        """Do to a disk what stopping an instance does."""
        with (self.folder / name).open("wb") as disk:
            disk.truncate(SIZE)

    def qemu_options(self):
        options = []
        for name in self.NAMES:
            drive = f"if=none,id={name},format=raw,cache=unsafe,file={self.folder / name}"
            options += ["-drive", drive, "-device", f"nvme,drive={name},serial={name}"]
        return options

    def is_data_untouched(self):
        return self._hash_of_data() == self._data_as_made

    def _hash_of_data(self):
        with (self.folder / "data").open("rb") as disk:
            return hashlib.file_digest(disk, "sha256").hexdigest()


def serials_under(guest, folder):
    """Return the serial numbers of the disks of the RAID 0 that holds a folder, if one does."""
    return guest.output_of(
        f"""
        array=/sys/dev/block/$(findmnt --noheadings --output=MAJ:MIN --target {folder} | xargs)
        ! grep -qsx raid0 $array/md/level || cat $array/slaves/*/device/serial | sort
        """
    ).split()


@dataclass
class WithDisks:
    """A `ClusterManager` that gives the node of another the disks."""

    manager: object
    disks: LocalDisks

    def api_server_flags(self):
        return self.manager.api_server_flags()

    def node_setup(self, cluster, pool):
        setup = self.manager.node_setup(cluster, pool)
        return replace(
            setup,
            qemu_options=(*setup.qemu_options, *self.disks.qemu_options()),
            files={**setup.files, **QEMU_IS_LOCAL},
        )

    def tend(self, cluster):
        self.manager.tend(cluster)
