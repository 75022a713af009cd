"""Which cloud a cluster is on, and which images are built for it."""

import re
from collections.abc import Iterable, Iterator, Sequence

from pipeline.clouds.table import CLOUDS, CloudSpec
from pipeline.errors import InputError
from pipeline.formats.manifest import CloudImage, Image, Manifest
from pipeline.formats.naming import without_kubernetes
from pipeline.formats.pools import PoolsFile
from pipeline.pools.node_hardware import NodeHardware
from pipeline.pools.pools_file import LoadedPoolsFile
from pipeline.project.features.model import names_in

# Of a file that says nothing of its cloud. Earlier releases knew no other.
DEFAULT_CLOUD = CLOUDS["aws"]


def cloud_of_cluster(pools_file: LoadedPoolsFile, nodes: Sequence[NodeHardware]) -> CloudSpec:
    """Return the one cloud of all pools, for a consumer that starts machines."""
    known = [(node, cloud) for node in nodes if (cloud := cloud_of_machine(node))]
    if not known:
        return _hinted_cloud(pools_file.file) or DEFAULT_CLOUD
    first, cloud = known[0]
    for node, other in known:
        if other is not cloud:
            message = f"{node.machine_type} is on {other.title}, unlike {first.machine_type}"
            hint = "One file describes one cluster. Write a file for each cloud."
            raise pools_file.pool_error(node.pool, "machine", message, hint)
    return cloud


def cloud_of_machine(node: NodeHardware) -> CloudSpec | None:
    """Return the cloud that the tables or the file's `cloud` give, or that the name tells."""
    if node.machine.cloud:
        return CLOUDS[node.machine.cloud]
    for cloud in CLOUDS.values():
        pattern = cloud.clusters.machine_names
        if pattern and re.fullmatch(pattern, node.machine_type):
            return cloud
    return None


def _hinted_cloud(file: PoolsFile) -> CloudSpec | None:
    """Return the cloud of the file's `provider`, or else of a flavor that it names."""
    for cloud in CLOUDS.values():
        if cloud.clusters.autoscaler == file.provider:
            return cloud
    flavors = filter(None, (file.flavor, *(pool.flavor for pool in file.pools)))
    return next(filter(None, map(cloud_named_in, flavors)), None)


def cloud_named_in(flavor: str) -> CloudSpec | None:
    return next((CLOUDS[name] for name in names_in(flavor) if name in CLOUDS), None)


def records_of(image: Image, cloud: CloudSpec) -> list[CloudImage]:
    """Return what the manifest says of an image in a cloud, by region."""
    read = cloud.clusters.own_records
    records = read(image) if read else image.in_cloud(cloud.name)
    return sorted(records, key=lambda record: record.region or "")


def is_built_for(image: Image, cloud: CloudSpec) -> bool:
    """A flavor of the user's own may include the platform without naming it. Its records tell."""
    if named := cloud_named_in(image.flavor):
        return named is cloud
    return bool(records_of(image, cloud))


def foreign_flavors(manifest: Manifest, cloud: CloudSpec) -> frozenset[str]:
    """Return the flavors for other platforms, which a pool is not to fall back on.

    If the manifest has no others, `foreign_image_errors` says more than that nothing fits.
    """
    native = {image.flavor for image in manifest.images if is_built_for(image, cloud)}
    foreign = {image.flavor for image in manifest.images} - native
    return frozenset(foreign if native else ())


def foreign_image_errors(
    pools_file: LoadedPoolsFile,
    pools: Iterable[tuple[NodeHardware, Image | None]],
    cloud: CloudSpec | None,
) -> Iterator[InputError]:
    """Yield an error for each flavor that would not boot where its pool is.

    With no `cloud`, the user starts the machines. Then only an image for another cloud is refused.
    """
    by_flavor = {}
    for node, image in pools:
        place = cloud or cloud_of_machine(node)
        if not image or not place or is_built_for(image, place):
            continue
        if cloud or cloud_named_in(image.flavor):
            by_flavor[image.flavor] = place
    for flavor, place in by_flavor.items():
        _, *features = without_kubernetes(flavor).split("-")
        hint = f"Build a flavor such as {'-'.join((place.name, *features))}, and take that."
        if not pools_file.file.cloud:
            hint += " If the cluster is on another cloud, set `cloud`."
        message = f"flavor {flavor} is not built for {place.title}, where the pools are"
        yield pools_file.error(("flavor",), message, hint)


def require_served(pools_file: LoadedPoolsFile, cloud: CloudSpec, served: Sequence[str]) -> None:
    """Refuse a cloud on which the consumer that makes the nodes cannot start any."""
    if cloud.name in served:
        return
    *others, last = (CLOUDS[name].title for name in served)
    titles = f"{', '.join(others)} and {last}" if others else last
    raise pools_file.error(
        ("cloud",) if pools_file.file.cloud else ("pools",),
        f"the pools are on {cloud.title}, and this output is for {titles} only",
        "Use --for gardener, kubeadm or terraform. Or use only --for gpu-operator, and give your "
        "nodes the labels in its nodes.yaml.",
    )
