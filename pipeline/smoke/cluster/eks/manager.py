"""Lets a guest join the test cluster as it would join EKS."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pipeline.pools.exporters.user_data import EksCluster, for_eks
from pipeline.smoke.cluster import network
from pipeline.smoke.cluster.control_plane import ControlPlane
from pipeline.smoke.cluster.eks import authenticator, controllers, ec2, instance, metadata
from pipeline.smoke.cluster.eks.instance import RoleKeys
from pipeline.smoke.cluster.eks.metadata import MetadataService
from pipeline.smoke.cluster.eks.server import serve
from pipeline.smoke.cluster.manager import NodeSetup, TestPool

CLUSTER_NAME = "gpubake-smoke"
NOTE = "AWS was not there: gpubake imitated its metadata service, EC2 and EKS's check of tokens"


@dataclass(frozen=True)
class EksManager:
    """A `ClusterManager`. `eks_manager` makes one."""

    metadata: MetadataService
    metadata_port: int
    ec2_port: int
    webhook_kubeconfig: Path

    def api_server_flags(self) -> Mapping[str, str]:
        return {"authentication-token-webhook-config-file": str(self.webhook_kubeconfig)}

    def node_setup(self, cluster: ControlPlane, pool: TestPool) -> NodeSetup:
        authority = cluster.authority.certificate_pem.encode()
        details = EksCluster(CLUSTER_NAME, cluster.node_endpoint, authority, network.SERVICE_CIDR)
        self.metadata.user_data = for_eks(
            details, pool.labels, pool.taints, local_disks=pool.local_disks
        )
        ec2_url = f"http://{network.SERVERS_ADDRESS}:{self.ec2_port}"
        return NodeSetup(
            name=instance.PRIVATE_DNS_NAME,
            user_data=self.metadata.user_data,
            has_seed=False,
            forwards={
                metadata.ADDRESS: self.metadata_port,
                (network.SERVERS_ADDRESS, self.ec2_port): self.ec2_port,
            },
            qemu_options=("-uuid", instance.UUID),
            files={"/etc/eks/environment": f"AWS_ENDPOINT_URL_EC2={ec2_url}\n"},
            note=NOTE,
        )

    def tend(self, cluster: ControlPlane) -> None:
        controllers.initialize_node(cluster.api)
        controllers.approve_serving_certificates(cluster.api)


@contextmanager
def eks_manager(folder: Path, logs: Path) -> Iterator[EksManager]:
    """Start the imitations of AWS, and stop them afterwards. Each writes a log into `logs`."""
    keys = RoleKeys()
    service = MetadataService(keys)
    check_token = partial(authenticator.answer, keys, CLUSTER_NAME)
    logs.mkdir(parents=True, exist_ok=True)
    with (
        serve(service.answer, logs / "aws-metadata.log") as metadata_port,
        serve(partial(ec2.answer, keys), logs / "aws-ec2.log") as ec2_port,
        serve(check_token, logs / "aws-authenticator.log") as webhook_port,
    ):
        kubeconfig = folder.absolute() / "authenticator.kubeconfig"
        kubeconfig.write_text(_kubeconfig(f"http://{network.LOOPBACK}:{webhook_port}/authenticate"))
        yield EksManager(service, metadata_port, ec2_port, kubeconfig)


def _kubeconfig(url: str) -> str:
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "eks", "cluster": {"server": url}}],
            "contexts": [{"name": "eks", "context": {"cluster": "eks"}}],
            "current-context": "eks",
        }
    )
