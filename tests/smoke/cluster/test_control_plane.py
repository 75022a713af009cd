"""The control plane on loopback, with the real servers and no guest."""

import base64
import http.server
import os
import ssl
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
import requests
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from pipeline.errors import HostError
from pipeline.smoke.cluster import network
from pipeline.smoke.cluster.api import ApiError
from pipeline.smoke.cluster.control_plane import start_control_plane
from pipeline.smoke.cluster.kubeadm import admit_kubeadm_nodes
from tests.support.control_plane import control_plane, programs
from tests.support.files import REPOSITORY

pytestmark = [pytest.mark.slow, pytest.mark.tools, pytest.mark.xdist_group("control-plane")]

CSRS = "/apis/certificates.k8s.io/v1/certificatesigningrequests"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    # Longer than a socket's path may be, and with characters that split options.
    folder = tmp_path_factory.mktemp("cluster") / ("a long, odd name " * 7)
    folder.mkdir()
    with control_plane(folder) as cluster:
        yield cluster


def ask(cluster, method, path, token=None, **more):
    with requests.Session() as session:
        session.trust_env = False
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        verify = str(cluster.folder / "ca.crt")
        return session.request(
            method, cluster.endpoint + path, headers=headers, verify=verify, **more
        )


def add_node(cluster, name, address):
    cluster.api.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})
    room = {"pods": "10", "cpu": "1", "memory": "1Gi"}
    status = {
        "addresses": [{"type": "InternalIP", "address": address}],
        "conditions": [{"type": "Ready", "status": "True"}],
        "capacity": room,
        "allocatable": room,
    }
    cluster.api.patch(f"/api/v1/nodes/{name}/status", {"status": status})


def test_every_listener_is_on_loopback(cluster):
    sockets = set()
    for server in cluster.servers.values():
        for descriptor in Path(f"/proc/{server.pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                sockets.add(str(descriptor.readlink()))
    listening = set()
    for table in ("tcp", "tcp6"):
        for line in Path("/proc/net", table).read_text().splitlines()[1:]:
            fields = line.split()
            if fields[3] == "0A" and f"socket:[{fields[9]}]" in sockets:
                listening.add(fields[1])
    assert listening == {f"0100007F:{p:04X}" for p in (cluster.api_port, cluster.registry_port)}


def test_a_bootstrap_token_gets_a_nodes_certificate_and_little_else(cluster):
    token = admit_kubeadm_nodes(cluster)
    public = ask(cluster, "GET", "/api/v1/namespaces/kube-public/configmaps/cluster-info").json()
    assert cluster.node_endpoint in public["data"]["kubeconfig"]
    assert f"jws-kubeconfig-{token[:6]}" in public["data"]
    settings = "/api/v1/namespaces/kube-system/configmaps/kubelet-config"
    assert ask(cluster, "GET", settings).status_code == 403
    assert ask(cluster, "GET", settings, token).ok
    assert ask(cluster, "GET", "/api/v1/secrets", token).status_code == 403

    subject = x509.Name.from_rfc4514_string("CN=system:node:new,O=system:nodes")
    key = ec.generate_private_key(ec.SECP256R1())
    request = x509.CertificateSigningRequestBuilder(subject).sign(key, hashes.SHA256())
    spec = {
        "request": base64.b64encode(request.public_bytes(serialization.Encoding.PEM)).decode(),
        "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
        "usages": ["digital signature", "client auth"],
    }
    assert ask(cluster, "POST", CSRS, token, json={"metadata": {"name": "new"}, "spec": spec}).ok
    cluster.wait_until(lambda: cluster.api.get(f"{CSRS}/new")["status"].get("certificate"), "it")


def test_a_pod_is_scheduled_and_its_log_comes_through_the_proxy(cluster, tmp_path):
    class Kubelet(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.path.encode())

    identity = cluster.authority.server([network.NODE_ADDRESS])
    (tmp_path / "kubelet.pem").write_text(identity.certificate_pem + identity.key_pem)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "kubelet.pem")
    add_node(cluster, "one", network.NODE_ADDRESS)
    spec = {"containers": [{"name": "main", "image": "any"}]}
    cluster.api.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec})
    pod = "/api/v1/namespaces/default/pods/p"
    cluster.wait_until(lambda: cluster.api.get(pod)["spec"].get("nodeName") == "one", "a node")

    with pytest.raises(ApiError, match="Not a kubelet of the test cluster"):
        cluster.api.request("GET", f"{pod}/log")
    with http.server.HTTPServer((network.LOOPBACK, 0), Kubelet) as kubelet:
        kubelet.socket = tls.wrap_socket(kubelet.socket, server_side=True)
        threading.Thread(target=kubelet.handle_request, daemon=True).start()
        cluster.kubelet_ports[network.NODE_ADDRESS] = kubelet.server_port
        assert cluster.api.request("GET", f"{pod}/log").text == "/containerLogs/default/p/main"


def test_a_server_that_ends_is_named_with_its_last_words(tmp_path):
    broken = replace(programs(), etcd=["sh", "-c", "echo no room; exit 7"])
    with (
        pytest.raises(HostError, match="etcd ended: status 7, after: no room"),
        start_control_plane(broken, tmp_path, tmp_path / "logs"),
    ):
        pass


def programs_running_in(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").readlink().is_relative_to(folder):
                found.append((process / "comm").read_text().strip())
    return found


def test_nothing_outlives_a_run_that_is_killed(tmp_path):
    code = (
        "import sys, time, pathlib; from tests.support.control_plane import control_plane\n"
        "with control_plane(pathlib.Path(sys.argv[1])): time.sleep(600)"
    )
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY)}
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], env=environment) as run:
        try:
            while "kube-apiserver" not in programs_running_in(tmp_path):
                assert run.poll() is None
                time.sleep(0.1)
        finally:
            run.kill()
    deadline = time.monotonic() + 60
    while programs_running_in(tmp_path) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert programs_running_in(tmp_path) == []
