"""Container images for the pods that the GPU Operator's chart puts on a node.

Their makers' images are not to be had. Each of these holds the real program, on the base layer of
an installer, and has the name that the chart asks for.
"""

import json

import yaml

from pipeline.formats import oci
from pipeline.formats.digests import Blob
from pipeline.host.process import SYSTEM_PATH
from pipeline.project.output_dir import oci_blob_path
from pipeline.smoke.cluster import images, network
from pipeline.smoke.payload import installer_files
from tests.support import gpu_stack
from tests.support.dists import layer_of

# A stand-in for k8s-driver-manager, whose source is not to be had either. The real one unloads an
# earlier driver before an installer starts, and a new node has none.
_DRIVER_MANAGER = b"#!/bin/sh\n"


def serve_operands(cluster, output_dir, installer):
    """Push the images, and make the test's registry the node's mirror for their hosts."""
    plane = cluster.control_plane
    files = installer_files(output_dir, installer)
    _, config, base_blob, *_ = files
    diff_id = json.loads(files[config].read_bytes())["rootfs"]["diff_ids"][0]
    base = oci.Layer(base_blob, diff_id.removeprefix("sha256:"), "base")
    hosts = set()
    for name, (program, content, settings) in _operands().items():
        host, _, path = name.partition("/")
        repository, _, tag = path.partition(":")
        layer = layer_of(plane.folder, {f"usr/bin/{program}": content})
        settings["Env"] = [f"PATH={SYSTEM_PATH}", *settings.get("Env", ())]
        own_config = oci.image_config(installer.arch, [base, layer], settings)
        blobs = {
            base_blob: files[base_blob],
            layer.blob: plane.folder / oci_blob_path(layer.blob.sha256),
            Blob.of(own_config): plane.folder / f"{program}.json",
        }
        blobs[Blob.of(own_config)].write_bytes(own_config)
        manifest = oci.image_manifest(own_config, [base, layer])
        images.push_image(plane, repository, tag, manifest, blobs)
        hosts.add(host)
    mirror = f'server = "http://{network.SERVERS_ADDRESS}:{plane.registry_port}"'
    for host in hosts:
        folder = f"/etc/containerd/certs.d/{host}"
        cluster.guest.output_of(f"mkdir -p {folder} && echo '{mirror}' >{folder}/hosts.toml")


def _operands():
    """For each image's name: its program's name and bytes, and its settings.

    The environments and the user are those of the makers' Dockerfiles.
    """

    def real(program, settings):
        return program, gpu_stack.program(program).read_bytes(), settings

    values, version = _values_of(gpu_stack.chart())
    nfd_values, nfd_version = _values_of(gpu_stack.chart() / "charts/node-feature-discovery")

    def name_of(part):
        return f"{part['repository']}/{part['image']}:{part.get('version', version)}"

    return {
        name_of(values["validator"]): real(
            "nvidia-validator", {"Env": ["NVIDIA_VISIBLE_DEVICES=void"]}
        ),
        name_of(values["devicePlugin"]): real(
            "nvidia-device-plugin", {"Env": ["NVIDIA_VISIBLE_DEVICES=all"]}
        ),
        name_of(values["driver"]["manager"]): ("driver-manager", _DRIVER_MANAGER, {}),
        f"{nfd_values['image']['repository']}:{nfd_version}": real(
            "nfd-worker", {"User": "65534:65534"}
        ),
    }


def _values_of(chart):
    """A chart's default values, and the version of its application."""
    version = yaml.safe_load((chart / "Chart.yaml").read_text())["appVersion"]
    return yaml.safe_load((chart / "values.yaml").read_text()), version
