"""What differs between the kinds of cluster that a node can join."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from pipeline.formats.manifest import Image
from pipeline.smoke.cluster.control_plane import ControlPlane


@dataclass(frozen=True)
class TestPool:
    """The pool that the guest belongs to, with what `pools` would give its nodes."""

    # pytest would take it for a class of tests.
    __test__ = False

    image: Image
    labels: Mapping[str, str]
    # Each has a key, a value and an effect.
    taints: Sequence[Mapping[str, str]]
    # As with `local_disks: raid0`.
    local_disks: bool = False


@dataclass(frozen=True)
class NodeSetup:
    """All that a guest needs to join."""

    # The name under which its Node must appear.
    name: str
    user_data: str
    # Whether the user data comes on a NoCloud drive. If not, a forward must lead to it.
    has_seed: bool = True
    # The loopback port of the host behind each address and port that the guest may reach. The API
    # server and the registry need no entry.
    forwards: Mapping[tuple[str, int], int] = field(default_factory=dict)
    qemu_options: Sequence[str] = ()
    # Text files by their paths. They are written early in the boot, before the network is up.
    files: Mapping[str, str] = field(default_factory=dict)
    # For the evidence: what was not the real thing.
    note: str = ""


class ClusterManager(Protocol):
    """Plays the part of whatever admits nodes to one kind of cluster, such as kubeadm or EKS."""

    def api_server_flags(self) -> Mapping[str, str]:
        """Return the further flags that the API server needs, without their dashes."""

    def node_setup(self, cluster: ControlPlane, pool: TestPool) -> NodeSetup:
        """Prepare the cluster for a node of this pool. It is called once, before the boot."""

    def tend(self, cluster: ControlPlane) -> None:
        """Do what the manager's controllers would. It is called every few seconds."""
