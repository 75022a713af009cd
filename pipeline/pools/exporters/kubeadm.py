"""User data that joins a kubeadm cluster, for machines that the user makes."""

from collections.abc import Iterator, Mapping, Sequence

from pipeline.formats.versions import numbers_of
from pipeline.pools.cluster import Cluster, ResolvedPool
from pipeline.pools.exporters import amis, autodriver, control_plane, user_data
from pipeline.pools.exporters.files import ConsumerFiles
from pipeline.project.features.model import names_in

# The first that reads a JoinConfiguration of version v1beta4.
_OLDEST_KUBEADM = "1.31"


def export(cluster: Cluster) -> ConsumerFiles:
    """Make each pool's user data."""
    files = {
        f"user-data-{pool.name}.cfg": user_data_of(
            cluster, pool, pool.taints, on_ec2="aws" in names_in(pool.built_pair.pair.flavor)
        )
        for pool in cluster.pools
    }
    return ConsumerFiles(files, list(warnings(cluster)), is_secret=has_secret(cluster))


def user_data_of(
    cluster: Cluster, pool: ResolvedPool, taints: Sequence[Mapping[str, str]], *, on_ec2: bool
) -> str:
    _require_recent_kubeadm(cluster, pool)
    text = user_data.for_kubeadm(
        control_plane.kubeadm_cluster(cluster.pools_file),
        pool.labels,
        taints,
        on_ec2=on_ec2,
        local_disks=bool(pool.pool.local_disks),
        files=autodriver.settings_files(cluster, pool),
    )
    if on_ec2:
        amis.require_fitting_user_data(cluster, text, ("kubeadm", "token_script"))
    return text


def has_secret(cluster: Cluster) -> bool:
    return _has_token(cluster) or autodriver.has_secret(cluster)


def warnings(cluster: Cluster) -> Iterator[tuple[str, str]]:
    if _has_token(cluster):
        yield (
            "",
            "the user data holds the bootstrap token: keep these files secret. No node can join "
            "once the token expires; `token_script` avoids both",
        )


def _require_recent_kubeadm(cluster: Cluster, pool: ResolvedPool) -> None:
    image = pool.built_pair.image
    version = (image and image.components.get("kubeadm")) or cluster.file.kubernetes
    if version and numbers_of(version) < numbers_of(_OLDEST_KUBEADM):
        raise cluster.pools_file.error(
            ("kubernetes",),
            f"the user data needs kubeadm {_OLDEST_KUBEADM} or later, and nodes have {version}",
            "Upgrade the cluster, or join with a script of your own.",
        )


def _has_token(cluster: Cluster) -> bool:
    return bool(cluster.file.kubeadm and cluster.file.kubeadm.token_file)
