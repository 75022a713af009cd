"""The real GPU Operator and NFD's master, installed from the operator's chart with Helm.

Their images are not to be had, so both run as processes beside the control plane. Each gets the
account and the settings that the chart gives its pod.
"""

import os
import re
import subprocess
import textwrap
import time
from contextlib import ExitStack, contextmanager

from pipeline.host import process
from tests.support import gpu_stack, tools
from tests.support.files import REPOSITORY

NAMESPACE = "gpu-operator"
NFD = "gpu-operator-node-feature-discovery"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
UPGRADE_STATE = "nvidia.com/gpu-driver-upgrade-state"
ON_HOLD = "nvidia.com/gpu-driver-upgrade.skip"
_PATIENCE_SECONDS = 600


def commands_in(page):
    """The shell blocks of a page under docs/how-to, without their calls of gpubake."""
    text = (REPOSITORY / "docs/how-to" / page).read_text()
    blocks = map(textwrap.dedent, re.findall(r"```sh\n(.*?)```", text, re.S))
    return [re.sub(r"^gpubake (.*\\\n)*.*\n", "", block, flags=re.M) for block in blocks]


def command_in(page, words):
    """The one shell block of a page that has these words."""
    (found,) = (block for block in commands_in(page) if words in block)
    return found


def in_sandbox(command, environment, mounts):
    """Wrap a program that reads fixed paths. `mounts` has the source of each such path."""
    words = ["bwrap", "--die-with-parent", "--proc", "/proc", "--dev", "/dev"]
    for folder in ("/usr", "/bin", "/lib", "/lib64"):
        words += ["--ro-bind", folder, folder]
    for inside, outside in mounts.items():
        words += ["--ro-bind", outside, inside]
    for name, value in environment.items():
        words += ["--setenv", name, value]
    return [*words, "--chdir", "/", *command]


class OperatorCluster:
    """A control plane, and the project folder in which a user would type commands."""

    def __init__(self, plane, project, namespace=NAMESPACE):
        self.namespace = namespace
        self.plane = plane
        self.api = plane.api
        self.project = project

    def shell(self, script, check=True):
        """Run commands with kubectl and helm, as the cluster's administrator."""
        clients = tools.conda("kubernetes-client=1.34.3", "kubernetes-helm=4.2.0")
        environment = {
            "PATH": f"{clients}:/usr/bin:/bin",
            "HOME": self.plane.folder,
            "KUBECONFIG": self.plane.kubeconfig,
        }
        command = ["sh", "-ec", script]
        done = subprocess.run(
            command, cwd=self.project, env=environment, capture_output=True, text=True
        )
        assert not (check and done.returncode), f"{script}\n{done.stdout}{done.stderr}"
        return done

    def kubeconfig_of(self, account):
        """A file with which a program has the rights of one of the chart's service accounts."""
        path = f"/api/v1/namespaces/{self.namespace}/serviceaccounts/{account}/token"
        request = {"spec": {"expirationSeconds": 24 * 3600}}
        token = self.api.request("POST", path, json=request).json()["status"]["token"]
        file = self.plane.folder / f"{account}.kubeconfig"
        file.write_text(self.plane.kubeconfig_text(token))
        return file

    def nfd_configuration(self, part):
        """The file that the chart gives NFD's `master` or `worker`."""
        found = self.api.get(f"/api/v1/namespaces/{self.namespace}/configmaps/{NFD}-{part}-conf")
        file = self.plane.folder / f"nfd-{part}.conf"
        file.write_text(found["data"][file.name])
        return file

    def node(self, name):
        return self.api.get(f"/api/v1/nodes/{name}")

    def label(self, node, labels):
        self.api.patch(f"/api/v1/nodes/{node}", {"metadata": {"labels": labels}})

    def installers(self, node):
        """The driver pods that are bound to a node."""
        return self.api.list(
            f"/api/v1/namespaces/{self.namespace}/pods",
            labelSelector="app.kubernetes.io/component=nvidia-driver",
            fieldSelector=f"spec.nodeName={node}",
        )

    def wait_until(self, condition, what):
        """Return the condition's first true value."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            self.plane.require_running()
            if result := condition():
                return result
            time.sleep(1)
        state = self.shell(f"kubectl get nodes,nvidiadrivers,pods -A -o wide -L {UPGRADE_STATE}")
        raise AssertionError(f"waited for {what}; logs are in {self.plane.logs}\n{state.stdout}")


@contextmanager
def gpu_operator(plane, project, system_node):
    """Install the operator as the manual says, from what `pools` has written into `project`.

    Yields an OperatorCluster. NFD's master must be told of a node that exists, `system_node`.
    """
    cluster = OperatorCluster(plane, project)
    install = command_in("clusters/gpu-operator.md", "helm upgrade")
    cluster.shell(install.replace("nvidia/gpu-operator", f"'{gpu_stack.chart()}'"))
    with operator_processes(cluster, system_node):
        yield cluster


@contextmanager
def operator_processes(cluster, system_node):
    """Run the operator and NFD's master in place of the pods of their Deployments."""
    plane = cluster.plane
    commands = {"gpu-operator": _operator(cluster), "nfd-master": _master(cluster, system_node)}
    with ExitStack() as stack:
        for name, command in commands.items():
            server = process.background(command, log=plane.logs / f"{name}.log", cwd=plane.folder)
            plane.servers[name] = stack.enter_context(server)
        yield


def _operator(cluster):
    path = f"/apis/apps/v1/namespaces/{cluster.namespace}/deployments/gpu-operator"
    pod = cluster.api.get(path)["spec"]["template"]["spec"]
    environment = {entry["name"]: entry.get("value", "") for entry in pod["containers"][0]["env"]}
    environment |= {"OPERATOR_NAMESPACE": cluster.namespace, "KUBECONFIG": "/kubeconfig"}
    source = gpu_stack.source(gpu_stack.OPERATOR)
    folders = (*(source / "assets").iterdir(), source / "manifests")
    mounts = {f"/opt/gpu-operator/{folder.name}": folder for folder in folders}
    # It looks its user up.
    mounts["/etc/passwd"] = cluster.plane.folder / "passwd"
    mounts["/etc/passwd"].write_text(f"operator:x:{os.getuid()}:{os.getgid()}::/:/bin/sh\n")
    mounts["/gpu-operator"] = gpu_stack.program("gpu-operator")
    mounts["/kubeconfig"] = cluster.kubeconfig_of(pod["serviceAccountName"])
    command = ["/gpu-operator", "--metrics-bind-address=0", "--health-probe-bind-address=0"]
    return in_sandbox(command, environment, mounts)


def _master(cluster, node):
    mounts = {
        "/nfd-master": gpu_stack.program("nfd-master"),
        "/kubeconfig": cluster.kubeconfig_of("node-feature-discovery"),
        "/config": cluster.nfd_configuration("master"),
    }
    # It would serve its metrics on every address. It goes on without them if the port is invalid.
    command = ["/nfd-master", "-kubeconfig=/kubeconfig", "-config=/config", "-port=-1"]
    return in_sandbox(
        command, {"KUBERNETES_NAMESPACE": cluster.namespace, "NODE_NAME": node}, mounts
    )
