"""Runs etcd, the API server, the controller manager, the scheduler and a registry on this host.

They need no root, listen only on loopback, and die with the thread that started them.
"""

import base64
import json
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import HostError
from pipeline.host import interrupt, process
from pipeline.host.user_files import display_path
from pipeline.smoke.cluster import network
from pipeline.smoke.cluster.api import ApiClient, ApiError
from pipeline.smoke.cluster.certificates import Authority, Identity, new_key_pem
from pipeline.smoke.cluster.kubelet_proxy import EGRESS_CONFIGURATION, kubelet_proxy
from pipeline.smoke.cluster.network import LOOPBACK

# The words that start a program: its path, or a loader and then its path.
Command = Sequence[str | Path]

_START_SECONDS = 600
_POLL_SECONDS = 0.25
# etcd asks nobody who they are, so it listens on sockets in the cluster's private folder. It wants
# a port even in a socket's name.
_ETCD_CLIENTS = "unix://etcd:2379"
_ETCD_PEERS = "unix://etcd:2380"


@dataclass(frozen=True)
class Programs:
    """Where the servers' programs are."""

    # A folder with kube-apiserver, kube-controller-manager, kube-scheduler and, for a guest to
    # run, kube-proxy.
    kubernetes: Path
    etcd: Command
    registry: Command


class ControlPlane:
    """A running control plane. `start_control_plane` makes one."""

    def __init__(self, folder: Path, logs: Path, programs: Programs) -> None:
        self.folder = folder
        self.logs = logs
        self.programs = programs
        self.authority = Authority()
        self.api_port, self.registry_port = network.free_ports(2)
        # The API server's address for programs on the host, and for a guest.
        self.endpoint = f"https://{LOOPBACK}:{self.api_port}"
        self.node_endpoint = f"https://{network.SERVERS_ADDRESS}:{self.api_port}"
        # Image names start with this, on the host and in a guest alike.
        self.registry = f"{LOOPBACK}:{self.registry_port}"
        # Both act as the cluster's administrator.
        self.api = ApiClient(self.endpoint, folder / "ca.crt", folder / "admin.pem")
        self.kubeconfig = folder / "admin.kubeconfig"
        # The loopback port that leads to each kubelet, by its node's name or address.
        self.kubelet_ports: dict[str, int] = {}
        self.servers: dict[str, process.Background] = {}

    def kubeconfig_text(self, user: Identity | str | None, *, for_node: bool = False) -> str:
        """Return a kubeconfig for a certificate, for a token, or with the cluster alone."""
        cluster = {
            "server": self.node_endpoint if for_node else self.endpoint,
            "certificate-authority-data": _base64(self.authority.certificate_pem),
        }
        document: dict[str, object] = {"apiVersion": "v1", "kind": "Config"}
        if user is None:
            return json.dumps(document | {"clusters": [{"name": "", "cluster": cluster}]})
        if isinstance(user, str):
            login = {"token": user}
        else:
            login = {
                "client-certificate-data": _base64(user.certificate_pem),
                "client-key-data": _base64(user.key_pem),
            }
        document |= {
            "clusters": [{"name": "gpubake", "cluster": cluster}],
            "users": [{"name": "gpubake", "user": login}],
            "contexts": [{"name": "gpubake", "context": {"cluster": "gpubake", "user": "gpubake"}}],
            "current-context": "gpubake",
        }
        return json.dumps(document, indent=2) + "\n"

    def require_running(self) -> None:
        """Raise if one of the servers has ended."""
        for name, server in self.servers.items():
            if cause := server.why_ended():
                raise HostError(
                    f"the test cluster's {name} ended: {cause}",
                    f"Its log is {display_path(server.log)}.",
                )

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        """Wait for the servers to bring something about. `what` completes "waited for"."""
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            self.require_running()
            with suppress(ApiError, OSError):
                if condition():
                    return
            interrupt.sleep(_POLL_SECONDS)
        raise HostError(
            f"waited {_START_SECONDS} s for {what} of the test cluster",
            f"The servers' logs are in {display_path(self.logs)}.",
        )


@contextmanager
def start_control_plane(
    programs: Programs, folder: Path, logs: Path, api_server_flags: Mapping[str, str] | None = None
) -> Iterator[ControlPlane]:
    """Yield a control plane that is ready, and stop it afterwards.

    `folder` must be empty, and gets its keys and data. Each server writes a log into `logs`.
    """
    folder.chmod(0o700)
    logs.mkdir(parents=True, exist_ok=True)
    cluster = ControlPlane(folder.absolute(), logs, programs)
    _write_files(cluster)
    with ExitStack() as stack:
        stack.enter_context(closing(cluster.api))
        stack.enter_context(kubelet_proxy(folder, cluster.kubelet_ports))

        def start(name: str, command: Command, flags: Mapping[str, object]) -> None:
            words = [*command, *(f"--{flag}={value}" for flag, value in flags.items())]
            server = process.background(words, log=logs / f"{name}.log", cwd=folder)
            cluster.servers[name] = stack.enter_context(server)

        def start_kubernetes(name: str, flags: Mapping[str, object]) -> None:
            start(name, [programs.kubernetes.absolute() / name], flags)

        start("registry", [*programs.registry, "serve", "registry.json"], {})
        start("etcd", programs.etcd, _ETCD_FLAGS)
        cluster.wait_until((folder / _ETCD_CLIENTS.removeprefix("unix://")).exists, "etcd")
        start_kubernetes("kube-apiserver", _api_flags(cluster) | dict(api_server_flags or {}))
        cluster.wait_until(lambda: cluster.api.request("GET", "/readyz"), "the API server")
        start_kubernetes("kube-controller-manager", _CONTROLLER_MANAGER_FLAGS)
        start_kubernetes("kube-scheduler", _CLIENT_FLAGS)
        # No pod is admitted until the controller manager has made this account.
        account = "/api/v1/namespaces/default/serviceaccounts/default"
        cluster.wait_until(lambda: cluster.api.get(account), "the controller manager")
        cluster.wait_until(lambda: _is_listening(cluster.registry_port), "the registry")
        yield cluster


def _write_files(cluster: ControlPlane) -> None:
    authority = cluster.authority
    admin = authority.client("admin", ["system:masters"])
    addresses = [LOOPBACK, network.SERVERS_ADDRESS, network.API_SERVICE_ADDRESS]
    names = ["kubernetes", "kubernetes.default", "kubernetes.default.svc"]
    server = authority.server(addresses, [*names, "kubernetes.default.svc.cluster.local"])
    registry = {
        "version": "0.1",
        "http": {"addr": cluster.registry},
        "storage": {"filesystem": {"rootdirectory": "registry"}},
    }
    files = {
        "ca.crt": authority.certificate_pem,
        "ca.key": authority.key_pem,
        "admin.pem": admin.certificate_pem + admin.key_pem,
        "server.pem": server.certificate_pem + server.key_pem,
        "accounts.key": new_key_pem(),
        "egress.json": json.dumps(EGRESS_CONFIGURATION),
        "registry.json": json.dumps(registry),
        cluster.kubeconfig.name: cluster.kubeconfig_text(admin),
    }
    for name, text in files.items():
        (cluster.folder / name).touch(0o600)
        (cluster.folder / name).write_text(text)


_ETCD_FLAGS = {
    "data-dir": "etcd",
    "listen-client-urls": _ETCD_CLIENTS,
    "advertise-client-urls": _ETCD_CLIENTS,
    "listen-peer-urls": _ETCD_PEERS,
    "initial-advertise-peer-urls": _ETCD_PEERS,
    "initial-cluster": f"default={_ETCD_PEERS}",
    "enable-grpc-gateway": "false",
    # The data is thrown away, and a busy disk would make requests time out.
    "unsafe-no-fsync": "true",
}
_CLIENT_FLAGS = {"kubeconfig": "admin.kubeconfig", "secure-port": "0", "leader-elect": "false"}
_CONTROLLER_MANAGER_FLAGS = _CLIENT_FLAGS | {
    "controllers": "*,bootstrapsigner",
    "root-ca-file": "ca.crt",
    "service-account-private-key-file": "accounts.key",
    "cluster-signing-cert-file": "ca.crt",
    "cluster-signing-key-file": "ca.key",
    # Its default is a folder of the host's, which it would create.
    "flex-volume-plugin-dir": "volume-plugins",
    # An emulated node's heartbeats can be minutes apart, and it must not be taken for dead.
    "node-monitor-grace-period": "3h",
    "node-startup-grace-period": "3h",
}


def _api_flags(cluster: ControlPlane) -> dict[str, object]:
    return {
        "etcd-servers": _ETCD_CLIENTS,
        "bind-address": LOOPBACK,
        "secure-port": cluster.api_port,
        "advertise-address": network.SERVERS_ADDRESS,
        "tls-cert-file": "server.pem",
        "tls-private-key-file": "server.pem",
        "client-ca-file": "ca.crt",
        "authorization-mode": "Node,RBAC",
        "enable-admission-plugins": "NodeRestriction",
        "enable-bootstrap-token-auth": "true",
        "allow-privileged": "true",
        "service-account-issuer": "https://kubernetes.default.svc.cluster.local",
        "service-account-key-file": "accounts.key",
        "service-account-signing-key-file": "accounts.key",
        "service-cluster-ip-range": network.SERVICE_CIDR,
        "egress-selector-config-file": "egress.json",
        "kubelet-preferred-address-types": "InternalIP,Hostname",
        "kubelet-client-certificate": "admin.pem",
        "kubelet-client-key": "admin.pem",
    }


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
