"""The AMI that a pool starts from, and what else EC2 asks of a launch."""

import re

from pipeline.clouds.aws.constants import MAX_USER_DATA_BYTES
from pipeline.errors import GpubakeError, InputError, raise_all
from pipeline.formats.built_pairs import images_of
from pipeline.formats.manifest import Image
from pipeline.formats.user_file.document import Place
from pipeline.pools.cluster import Cluster, ResolvedPool
from pipeline.project.features.model import names_in

_AWS_REGION = r"[a-z]+(-[a-z]+)?-(central|(north|south)?(east|west)?)-[0-9]+"
# An estimate of what Karpenter or Cluster API adds to user data: the cluster, its CA and labels.
_MANAGERS_BYTES = 3000
_ELSEWHERE = (
    "For another cloud, import the disk yourself, use only --for gpu-operator, and give your "
    "nodes the labels in its nodes.yaml."
)


def require_aws(cluster: Cluster) -> None:
    """Refuse a machine or a flavor that is for another cloud."""
    raise_all(
        cluster.pools_file.pool_error(
            pool.pool,
            "machine",
            f"{machine.name} is on {machine.cloud}, and images are published to AWS only",
        )
        for pool in cluster.pools
        if (machine := pool.node_hardware.machine).cloud not in (None, "aws")
    )
    for image in images_of(pool.built_pair for pool in cluster.pools):
        if not image.amis and "aws" not in names_in(image.flavor):
            message = f"flavor {image.flavor} is not built for AWS, and this output is for AWS only"
            raise cluster.pools_file.error(("flavor",), message, _ELSEWHERE)


def region_of(cluster: Cluster) -> str | None:
    """Return the file's `region`, or else that of its zones. Every zone must be in it."""
    zones = [(pool, zone) for pool in cluster.pools for zone in pool.zones]
    region = cluster.file.region or next((_region_in(zone) for _, zone in zones), None)
    raise_all(
        cluster.pools_file.pool_error(pool.pool, "zones", f"zone {zone} is not in region {region}")
        for pool, zone in zones
        if _region_in(zone) != region or zone == region
    )
    return region


def require_ami(image: Image, region: str | None) -> None:
    """Refuse an image that has no AMI in the region or, without a region, none at all."""
    if region and region not in image.amis and not re.fullmatch(_AWS_REGION, region):
        raise InputError(
            f"{region} is not a region of AWS, and this output is for AWS only", _ELSEWHERE
        )
    if not image.amis or (region and region not in image.amis):
        where = f" in {region}" if region else ""
        elsewhere = f"; it is in {', '.join(sorted(image.amis))}" if image.amis else ""
        raise GpubakeError(
            f"image {image.id} has no AMI{where}{elsewhere}",
            f"Publish it with --ami-region {region or 'REGION'}, and pass the store as --manifest.",
        )


def ami_of(cluster: Cluster, pool: ResolvedPool, region: str | None) -> str:
    """Return the id of the pool's AMI. The region may be left out if there is only one."""
    image = pool.built_pair.image
    assert image, "the consumers that start from an AMI ask for an image"
    require_ami(image, region)
    if not region and len(image.amis) > 1:
        regions = ", ".join(sorted(image.amis))
        raise cluster.pools_file.error(
            (), f"{image.id} is in several regions", f"Set `region`: {regions}."
        )
    return image.amis[region or min(image.amis)]


def require_fitting_user_data(
    cluster: Cluster, text: str, place: Place, *, is_part: bool = False
) -> None:
    """Refuse user data that is too large. `place` names the file that is most likely to blame.

    With `is_part`, the cluster's manager adds its own settings to the text.
    """
    size = len(text.encode()) + (_MANAGERS_BYTES if is_part else 0)
    if size > MAX_USER_DATA_BYTES:
        about = "about " if is_part else ""
        raise cluster.pools_file.error(
            place,
            f"the user data would have {about}{size} bytes, and EC2 takes {MAX_USER_DATA_BYTES}",
            "Shorten this file. The bulk of a script can go into the image, with a feature.",
        )


def _region_in(zone: str) -> str:
    """Return a zone's region: us-west-2 for us-west-2a, and for us-west-2-lax-1a."""
    return re.sub(r"(?<=[0-9])[^0-9].*", "", zone)


def is_placement_id(group: str) -> bool:
    """Whether a placement group is given by its id, and not by its name."""
    return bool(re.fullmatch(r"pg-[0-9a-f]{8,17}", group))
