"""The tasks that serve worker pools. They import late, so that other tasks start quickly."""

from pipeline.cli.declare import task
from pipeline.cli.help import DRIVER_OR_REVISION, MANIFEST_OF_EACH_VENDOR
from pipeline.cli.output import TERMINAL, finish, show_json
from pipeline.errors import InputError
from pipeline.formats.built_pairs import parse_channel
from pipeline.host.files import expand_user
from pipeline.stores.manifest_source import ManifestSource


@task(
    "gpubake resolve --instance-type g6.xlarge --cuda 12.2",
    gpu="NAME: A GPU of the node, by name, such as A100 or 'Tesla V100-SXM2-32GB'.",
    pci_id="ID: A GPU of the node, by PCI id, such as 10de:20b0.",
    instance_type="TYPE: The node's machine type on AWS, GCP or Azure, such as g6.xlarge.",
    cuda="LEVEL: The lowest CUDA level that the driver must offer, such as 12.2.",
    driver=DRIVER_OR_REVISION,
    flavor="FLAVOR: Only images of this flavor, such as aws-gardener.",
    kubernetes="VERSION: Only images that may serve a cluster of this version, such as 1.34.",
    arch="NAME: The node's processor, amd64 or arm64. Default: the machine's or the GPU's, or else "
    "amd64.",
    manifest=MANIFEST_OF_EACH_VENDOR,
)
def resolve(
    gpu: list[str] | None = None,
    pci_id: list[str] | None = None,
    instance_type: list[str] | None = None,
    cuda: str = "",
    os: str = "",
    driver: str = "",
    flavor: str = "",
    manifest: list[str] | None = None,
    out: str = "dist",
    public_key: list[str] | None = None,
    allow_expired: bool = False,
    channel: str = "supported",
    registry: str = "",
    json: bool = False,
    pools: str = "",
    kubernetes: str = "",
    arch: str = "",
) -> None:
    """Say which image, driver and module type to use for given GPUs."""
    from pipeline.pools.node_query import NodeQuery
    from pipeline.pools.tasks.resolve import ResolveArgs, refusal_to_json, run_resolve
    from pipeline.resolve.no_match import NothingFits

    if not (gpu or pci_id or instance_type):
        raise InputError("no GPU is named", "Pass --gpu, --pci-id or --instance-type.")
    query = NodeQuery(
        gpus=gpu or (),
        pci_ids=pci_id or (),
        instance_types=instance_type or (),
        cuda=cuda or None,
        os_version=os or None,
        driver=driver or None,
        flavor=flavor or None,
        kubernetes=kubernetes or None,
        channel=channel,
        pools_file=expand_user(pools) if pools else None,
        arch=arch or None,
    )
    source = ManifestSource.of(manifest or [out], public_key or (), allow_expired)
    try:
        finish(run_resolve(ResolveArgs(source, query, registry), TERMINAL), as_json=json)
    except NothingFits as refusal:
        if json:
            show_json(refusal_to_json(refusal))
        raise


@task(
    "gpubake pools --for gpu-operator --for gardener",
    for_="CONSUMER: The program to write files for: gpu-operator, device-plugin, dra, "
    "amd-gpu-operator, intel-device-plugin, gardener, kops, karpenter, eks, cluster-api, kubeadm, "
    "terraform or cluster-autoscaler. Required.",
    check="Write nothing, and exit with 1 if the files in --out differ from what would be written.",
    pools="FILE: The file that describes the worker pools. Default: pools.yaml.",
    out="FOLDER: The output folder. The files go to pools/CONSUMER/ in it. Default: dist.",
    manifest=MANIFEST_OF_EACH_VENDOR,
)
def pools(
    for_: list[str] | None = None,
    pools: str = "pools.yaml",
    manifest: list[str] | None = None,
    out: str = "dist",
    public_key: list[str] | None = None,
    allow_expired: bool = False,
    channel: str = "supported",
    registry: str = "",
    json: bool = False,
    check: bool = False,
) -> None:
    """Choose an image and a driver for each worker pool, and write the cluster's files."""
    from pipeline.pools.cluster import UnservedError
    from pipeline.pools.consumers import consumers_from
    from pipeline.pools.tasks.pools import PoolsArgs, run_pools, unserved_to_json

    source = ManifestSource.of(manifest or [out], public_key or (), allow_expired)
    consumers = consumers_from(for_ or ())
    args = PoolsArgs(
        source, expand_user(pools), consumers, parse_channel(channel), out, registry, check
    )
    try:
        finish(run_pools(args, TERMINAL), as_json=json)
    except UnservedError as unserved:
        if json:
            show_json(unserved_to_json(unserved))
        raise
