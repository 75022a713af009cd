"""A guest that joins a control plane as the worker of a Shoot does.

The node agent, its init script and both OperatingSystemConfigs are Gardener's own. `ShootManager`
and the Garden Linux extension are stand-ins.
"""

import tarfile
from contextlib import contextmanager
from pathlib import Path

from pipeline.formats import oci
from pipeline.formats.built_pairs import built_pairs
from pipeline.formats.digests import Blob
from pipeline.host.files import sha256_of_file
from pipeline.project.output_dir import OutputDir
from pipeline.smoke.cluster import admission, images, network
from pipeline.smoke.cluster.api import cluster_role_binding
from pipeline.smoke.cluster.bootstrap_tokens import create_bootstrap_token
from pipeline.smoke.cluster.local_cluster import NodeSpec, start_local_cluster
from pipeline.smoke.cluster.manager import NodeSetup, TestPool
from pipeline.smoke.vm.qemu import HOST_NAME
from tests.support import control_plane, gardener, seed, tools
from tests.support.guests import accelerator_for

_MACHINE = "shoot-machine-1"
# Of the agent's certificate and the kubelet's serving one. Kubernetes approves the kubelet's other.
_SIGNERS = ("kubernetes.io/kube-apiserver-client", admission.KUBELET_SERVING)
# Gardener's kubelet registers with it. It waits for pods that this cluster lacks.
_NOT_READY_TAINT = "node.gardener.cloud/critical-components-not-ready"


def garden_linux_extension(cluster, provision, reconcile):
    """A stand-in for an OS extension: return the user data, and the status of `reconcile`.

    It does what actuator.go of gardener-extension-os-gardenlinux does after release 0.47, for an
    image that has a config.toml, at a first boot and without in-place updates.
    """
    drop_ins = "/etc/systemd/system/containerd.service.d"
    start = (
        "[Service]\nExecStart=\nExecStart=/usr/bin/containerd --config=/etc/containerd/config.toml"
    )
    lines = [
        "#!/bin/bash",
        f"mkdir -p {drop_ins}",
        f"echo '{start}' > {drop_ins}/11-exec_config.conf",
        gardener.commands_that_write(provision),
        "echo nfsd >> /etc/modules",
        "modprobe nfsd",
        "nslookup $(hostname) || systemctl restart systemd-networkd",
        "systemctl daemon-reload",
        "systemctl enable containerd && systemctl restart containerd",
    ]
    for name in (unit["name"] for unit in provision["spec"]["units"]):
        lines.append(f"systemctl enable {name} && systemctl restart --no-block {name}")
    limits = "[Service]\nLimitMEMLOCK=67108864\nLimitNOFILE=1048576"
    unit = {"name": "containerd.service", "dropIns": [{"name": "override.conf", "content": limits}]}
    return "\n".join(lines) + "\n", {"extensionUnits": [unit]}


def gpubakes_extension(cluster, provision, reconcile):
    """As `garden_linux_extension`, by the real process. The control plane is its seed too."""
    seed.define_gardeners_kinds(cluster)
    landscape = seed.Landscape(cluster.folder / "landscape")
    shoot = seed.SeedShoot(cluster.api)
    with seed.run_extension(landscape, seed.account_for(cluster, landscape)):
        paths = [
            shoot.ask(kind=each["kind"], name=each["metadata"]["name"], **each["spec"])
            for each in (provision, reconcile)
        ]
        provisioned, reconciled = map(shoot.wait_until_ready, paths)
    # Gardener already minds the empty file of a Shoot with no SSH key. The status must add nothing.
    assert gardener.faults_of(provisioned) == gardener.faults_of(provision)
    assert gardener.faults_of(reconciled) == gardener.faults_of(reconcile)
    user_data = shoot.secret(provisioned["status"]["cloudConfig"]["secretRef"]["name"])
    return user_data["cloud_config"].decode(), reconciled["status"]


class ShootManager:
    """A `ClusterManager` in place of Gardener's machine controller and resource manager."""

    def __init__(self, worker, output_dir, installer, os_extension):
        self._worker = worker
        self.image_name = worker["machine"]["image"]["name"]
        self._output_dir = output_dir
        self._installer = installer
        self._os_extension = os_extension
        # `node_setup` sets these: an image with a shell, and the Secret that the agent watches.
        self.workload = None
        self.config_secret = None

    def api_server_flags(self):
        return {}

    def node_setup(self, cluster, pool):
        self.workload = images.push_workload(cluster, self._output_dir, self._installer)
        kubelet = cluster.programs.kubernetes / "kubelet"
        version = cluster.api.request("GET", "/version").json()["gitVersion"]
        configs = gardener.pool_configs(
            self._worker,
            {
                "gardener-node-agent": _push_program(cluster, gardener.node_agent()),
                "hyperkube": _push_program(cluster, kubelet),
                # It sleeps, which is all that a sandbox has to do.
                "pause-container": self.workload,
            },
            cluster.folder,
            kubernetes=version.removeprefix("v").partition("-")[0],
            api_server=cluster.node_endpoint,
            authority=cluster.authority.certificate_pem,
            cluster_dns=network.DNS_SERVICE_ADDRESS,
        )
        user_data, status = self._os_extension(cluster, configs.provision, configs.reconcile)
        self.config_secret = cluster.api.apply(configs.secret(status))
        # In a Shoot, a webhook of the resource manager decides what an agent may do.
        agents = cluster_role_binding("node-agents", "cluster-admin", "gardener.cloud:node-agents")
        for binding in (*configs.bindings, agents):
            cluster.api.apply(binding)
        user_data = user_data.replace("<<BOOTSTRAP_TOKEN>>", create_bootstrap_token(cluster.api))
        return NodeSetup(HOST_NAME, user_data.replace("<<MACHINE_NAME>>", _MACHINE))

    def tend(self, cluster):
        admission.approve_certificates(cluster.api, lambda spec: spec["signerName"] in _SIGNERS)
        node = cluster.api.get(f"/api/v1/nodes/{HOST_NAME}")
        if node and admission.has_taint(node, _NOT_READY_TAINT):
            admission.put_without_taint(cluster.api, node, _NOT_READY_TAINT)


@contextmanager
def gardener_cluster(build, worker, folder, os_extension):
    """Yield a LocalCluster whose guest has just been switched on, from the build's first image.

    `worker` is an entry of a Shoot's workers. The logs are in `logs` of the folder.
    """
    output_dir = OutputDir(build.dist)
    built = built_pairs(output_dir.built_manifest())[0]
    disk = build.dist / built.disk.file
    pool = TestPool(built.disk, worker["labels"], worker["taints"])
    node = NodeSpec(pool, disk, accelerator_for(disk), _cni_plugins())
    manager = ShootManager(worker, output_dir, built.installer, os_extension)
    programs = control_plane.programs()
    with start_local_cluster(programs, node, folder, folder / "logs", manager) as cluster:
        yield cluster


def _cni_plugins():
    """The image has none, since a Shoot's network brings its own."""
    programs = Path(tools.debian("containernetworking-plugins")["PATH"].partition(":")[0])
    names = ("bridge", "host-local", "loopback")
    return {f"/opt/cni/bin/{name}": programs.parent / "lib/cni" / name for name in names}


def _push_program(cluster, program):
    """Push an image with only this program, at its top. Return the image's full name."""
    # Not compressed: unpacking would take an emulated guest longer than the download.
    archive = cluster.folder / f"{program.name}.tar"
    with tarfile.open(archive, "w", dereference=True) as tar:
        tar.add(program, program.name)
    blob = Blob(sha256=sha256_of_file(archive), size=archive.stat().st_size)
    layers = [oci.Layer(blob, blob.sha256, program.name, oci.PLAIN_LAYER_TYPE)]
    config = oci.image_config("amd64", layers, {})
    config_file = archive.with_suffix(".json")
    config_file.write_bytes(config)
    blobs = {blob: archive, Blob.of(config): config_file}
    return images.push_image(cluster, program.name, "1", oci.image_manifest(config, layers), blobs)
