"""All that the test bed adds to a node, beyond its user data.

It stands in for what a real cluster and its network bring: a default route, a pod network,
kube-proxy and the way to the registry. It also adds the agent. None of this passes through
cloud-init, so the user data stays as `pools` writes it. The units come as systemd credentials in
the guest's SMBIOS tables, and one of them unpacks the files from a drive.
"""

import base64
import inspect
import io
import json
import tarfile
from collections.abc import Mapping
from pathlib import Path

from pipeline.node.smoke import agent
from pipeline.smoke.cluster import network
from pipeline.smoke.cluster.control_plane import ControlPlane

# A file's text, its bytes, or a file of the host to copy. Only a copy can be executable.
Content = str | bytes | Path

_HOME = "/var/lib/gpubake-test-bed"
_PAYLOAD = "/dev/disk/by-id/virtio-payload"
_PAYLOAD_UNIT = r"dev-disk-by\x2did-virtio\x2dpayload.device"

_FILES_UNIT = f"""\
[Unit]
DefaultDependencies=no
Wants={_PAYLOAD_UNIT}
After={_PAYLOAD_UNIT} local-fs.target
Before=sysinit.target network-pre.target systemd-networkd.service cloud-init-local.service
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=tar --extract --skip-old-files --touch --directory=/ --file={_PAYLOAD}
"""
_AGENT_UNIT = f"""\
[Unit]
DefaultDependencies=no
After=test-bed-files.service
[Service]
ExecStart=python3 -I {_HOME}/agent.py
OOMScoreAdjust=-1000
"""
# On a closed network QEMU names no router. The kubelet finds the node's address by this route, and
# packets for a service need some route before kube-proxy's rules see them. It leads nowhere.
_ROUTE_UNIT = f"""\
[Unit]
DefaultDependencies=no
Wants=systemd-networkd-wait-online.service
After=systemd-networkd-wait-online.service
Before=network-online.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=ip route replace default via {network.GATEWAY}
"""
_AT_BOOT = "[Unit]\nWants=test-bed-files.service test-bed-agent.service test-bed-route.service\n"

_POD_NETWORK = {
    "cniVersion": "1.0.0",
    "name": "test-bed",
    "plugins": [
        {
            "type": "bridge",
            "bridge": "cni0",
            "isDefaultGateway": True,
            "hairpinMode": True,
            # QEMU knows only the node's address, and could not answer a pod's.
            "ipMasq": True,
            "ipam": {
                "type": "host-local",
                "ranges": [[{"subnet": network.POD_CIDR}]],
                "dataDir": "/run/cni-ipam",
            },
        }
    ],
}

# The host runs this once the node has registered, as a DaemonSet's controller would.
START_KUBE_PROXY = "systemctl start test-bed-kube-proxy.service"


def files_for(cluster: ControlPlane) -> dict[str, Content]:
    """Return the files that every guest of this cluster gets, by their paths."""
    registry = f"http://{network.SERVERS_ADDRESS}:{cluster.registry_port}"
    kube_proxy = cluster.authority.client("system:kube-proxy")
    return {
        f"{_HOME}/agent.py": inspect.getsource(agent),
        f"{_HOME}/kube-proxy": cluster.programs.kubernetes / "kube-proxy",
        f"{_HOME}/kube-proxy.kubeconfig": cluster.kubeconfig_text(kube_proxy, for_node=True),
        "/etc/cni/net.d/10-test-bed.conflist": json.dumps(_POD_NETWORK, indent=2),
        f"/etc/containerd/certs.d/{cluster.registry}/hosts.toml": f'server = "{registry}"\n',
    }


def write_payload(files: Mapping[str, Content], path: Path) -> None:
    """Write the drive with these files. The guest replaces none that it has already."""
    with tarfile.open(path, "w") as payload:
        for name, content in files.items():
            entry = tarfile.TarInfo(name.lstrip("/"))
            if isinstance(content, Path):
                entry.size = content.stat().st_size
                entry.mode = 0o755
                with content.open("rb") as source:
                    payload.addfile(entry, source)
            else:
                data = content.encode() if isinstance(content, str) else content
                entry.size = len(data)
                payload.addfile(entry, io.BytesIO(data))


def unit_options(node_name: str, files: Mapping[str, Content]) -> list[str]:
    """Return the options of QEMU that give the guest's systemd the test bed's units."""
    files_unit = _FILES_UNIT
    if any("/systemd/system/" in name for name in files):
        files_unit += "ExecStart=systemctl daemon-reload\n"
    credentials = {
        "systemd.extra-unit.test-bed-files.service": files_unit,
        "systemd.extra-unit.test-bed-agent.service": _AGENT_UNIT,
        "systemd.extra-unit.test-bed-route.service": _ROUTE_UNIT,
        "systemd.extra-unit.test-bed-kube-proxy.service": _kube_proxy_unit(node_name),
        "systemd.unit-dropin.sysinit.target": _AT_BOOT,
    }
    options = []
    for name, text in credentials.items():
        encoded = base64.b64encode(text.encode()).decode()
        options += ["-smbios", f"type=11,value=io.systemd.credential.binary:{name}={encoded}"]
    return options


def _kube_proxy_unit(node_name: str) -> str:
    flags = (
        f"--kubeconfig={_HOME}/kube-proxy.kubeconfig",
        f"--hostname-override={node_name}",
        f"--cluster-cidr={network.POD_CIDR}",
    )
    return (
        f"[Service]\nExecStart={_HOME}/kube-proxy {' '.join(flags)}\n"
        "Restart=on-failure\nRestartSec=10\n"
    )
