"""NVIDIA's download servers, on loopback.

Debian's source package holds NVIDIA's own runfile. The small runfiles have the same header and
.manifest grammar. The fabric managers are stand-ins, laid out as others' packaging expects.
A redistrib_*.json has the fields of NVIDIA's own for CUDA 12.9, and releases.json those that
several public programs read in it.
"""

import hashlib
import json
import lzma
import shutil
import tarfile
from datetime import UTC, datetime

import zstandard

from pipeline.formats.lock import Pin
from tests.support.files import plain_tar

REAL_VERSION = "550.163.01"
_DEBIANS_COPY = Pin(
    name="nvidia-graphics-drivers",
    version=REAL_VERSION,
    archive="debian",
    path="pool/non-free-firmware/n/nvidia-graphics-drivers/"
    f"nvidia-graphics-drivers_{REAL_VERSION}.orig-amd64.tar.gz",
    size=306015701,
    sha256="a6f475b9d3f03c225b89067f38c95417368c97f3180a8895f6ad578634dd6d12",
)
ENTRIES = """\
kernel/nvidia/nv.c 0644 KERNEL_MODULE_SRC INHERIT_PATH_DEPTH:1 MODULE:resman
kernel-open/nvidia/nv.c 0644 KERNEL_MODULE_SRC INHERIT_PATH_DEPTH:1 MODULE:resman
kernel-open/dkms.conf 0644 DKMS_CONF INHERIT_PATH_DEPTH:1 MODULE:resman
firmware/gsp_tu10x.bin 0444 FIRMWARE INHERIT_PATH_DEPTH:1 MODULE:gsp
LICENSE 0444 DOCUMENTATION NVIDIA_GLX-1.0/ MODULE:installer
supported-gpus/supported-gpus.json 0444 DOCUMENTATION NVIDIA_GLX-1.0/supported-gpus/
nvidia-installer 0755 INSTALLER_BINARY MODULE:installer
nvidia-modprobe 04755 NVIDIA_MODPROBE /usr/bin/ MODULE:installer
nvidia-smi 0755 UTILITY_BINARY MODULE:nvml
nvidia-settings 0755 UTILITY_BINARY MODULE:xutils
libcuda.so.$V 0755 CUDA_LIB NATIVE / MODULE:gpgpu
libcuda.so.1 0000 CUDA_SYMLINK NATIVE / libcuda.so.$V MODULE:gpgpu
./32/libcuda.so.$V 0755 CUDA_LIB COMPAT32 / MODULE:gpgpu
libnvidia-cfg.so.$V 0755 UTILITY_LIB NATIVE MODULE:xutils
libnvidia-cfg.so.1 0000 UTILITY_LIB_SYMLINK NATIVE libnvidia-cfg.so.$V MODULE:xutils
libGLX_nvidia.so.$V 0755 OPENGL_LIB NATIVE MODULE:opengl
"""


def real_runfile(workspace, target):
    now = datetime.now(UTC)
    workspace.downloader.fetch(
        [_DEBIANS_COPY], lambda p: workspace.mirrors.for_download(p.archive, now)
    )
    with tarfile.open(workspace.cache.blob_path(_DEBIANS_COPY.sha256), "r|gz") as source:
        member = next(entry for entry in source if entry.name.endswith(".run"))
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            shutil.copyfileobj(source.extractfile(member), file)
    return target


def manifest_of(version, entries=ENTRIES):
    header = f"NVIDIA Accelerated Graphics Driver\n{version}\n \nnvidia nvidia-uvm\n \n \n \n \n"
    return header + entries.replace("$V", version)


def small_runfile(version, entries=ENTRIES, files=None, compress=zstandard.compress):
    """`files` are added to those that `entries` list. One that is None is left out."""
    manifest = manifest_of(version, entries)
    listed = [line.split()[0] for line in manifest.splitlines()[8:] if "SYMLINK" not in line]
    content = {name: name.encode() for name in listed if ".." not in name}
    content["supported-gpus/supported-gpus.json"] = b'{"chips": []}'
    content |= {".manifest": manifest.encode(), **(files or {})}
    present = {name: data for name, data in content.items() if data is not None}
    rest = b"skip=8\ntouch /ran\nexit 1\n\x7fELF a decompressor\n" + compress(plain_tar(present))
    return f"#! /bin/sh\nCRCsum=0\nMD5={hashlib.md5(rest).hexdigest()}\n".encode() + rest


def fabric_manager(version, folder_version=None):
    program = f"#!/bin/sh\necho 'Fabric Manager version is : {version}'\n".encode()
    files = {
        "bin/nv-fabricmanager": program,
        "bin/nvidia-fabricmanager-start.sh": b"#!/bin/bash\n",
        "etc/fabricmanager.cfg": b"DAEMONIZE=1\n",
        "include/nv_fm_agent.h": b"",
        "share/nvidia/nvswitch/dgxa100_hgxa100_topology": b"topology",
        "LICENSE": b"terms",
    }
    return _redistributable("fabricmanager", folder_version or version, files)


def nvlsm(version):
    files = {
        "sbin/nvlsm": b"#!/bin/sh\n",
        "share/nvidia/nvlsm/nvlsm.conf": b"",
        "LICENSE": b"terms",
    }
    return _redistributable("nvlsm", version, files)


class Nvidia:
    def __init__(self, server):
        self.server = server
        self._releases = {}
        self._on_arm = set()

    @property
    def mirrors(self):
        """Return the entries for a matrix's `mirrors`."""
        names = ("nvidia", "nvidia-docs", "nvidia-redist")
        return {name: f"{self.server.url}/{name}" for name in names}

    def path_of(self, version):
        return self.server.folder / f"nvidia/tesla/{version}/NVIDIA-Linux-x86_64-{version}.run"

    def release(self, version, runfile=None, architectures=("x86_64", "aarch64")):
        if runfile or not self.path_of(version).exists():
            self.server.put(self.path_of(version), runfile or small_runfile(version))
        if "aarch64" in architectures:
            self._on_arm.add(version)
            path = f"nvidia/tesla/{version}/NVIDIA-Linux-aarch64-{version}.run"
            self.server.put(path, small_runfile(version, files={"aarch64": b""}))
        branch = self._releases.setdefault(version.partition(".")[0], {"driver_info": []})
        folder = f"{self.server.url}/nvidia/tesla/{version}"
        urls = {arch: f"{folder}/NVIDIA-Linux-{arch}-{version}.run" for arch in architectures}
        entry = {"release_version": version, "architectures": architectures, "runfile_url": urls}
        branch["driver_info"].insert(0, entry)
        index = json.dumps(self._releases).encode()
        self.server.put("nvidia-docs/datacenter/tesla/drivers/releases.json", index)
        self.offer(version, fabricmanager=(version, fabric_manager(version)))

    def offer(self, driver, **parts):
        """Serve a driver's redistributable parts, each given as (version, archive)."""
        index = {"release_label": driver}
        for name, (version, content) in parts.items():
            path = f"{name}/linux-x86_64/{name}-linux-x86_64-{version}-archive.tar.xz"
            self.server.put(f"nvidia-redist/{path}", content)
            sha256 = hashlib.sha256(content).hexdigest()
            size = str(len(content))
            file = {"relative_path": path, "sha256": sha256, "size": size}
            index[name] = {"version": version, "linux-x86_64": file}
            if driver in self._on_arm:
                path = path.replace("x86_64", "sbsa")
                self.server.put(f"nvidia-redist/{path}", content)
                index[name]["linux-sbsa"] = file | {"relative_path": path}
        self.server.put(f"nvidia-redist/redistrib_{driver}.json", json.dumps(index).encode())


def _redistributable(name, version, files):
    top = f"{name}-linux-x86_64-{version}-archive"
    return lzma.compress(plain_tar({f"{top}/{path}": content for path, content in files.items()}))
