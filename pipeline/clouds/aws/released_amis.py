"""The AMIs of a release. They lack the tags of a test, so `sweep` never touches them."""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time
from pathlib import Path
from typing import Any

from pipeline.clouds.aws import amis
from pipeline.clouds.aws.client import Aws, AwsError, retry_not_found, translate_aws_errors
from pipeline.clouds.aws.ownership import Kind, as_tag_list
from pipeline.formats.digests import sha256_of_bytes
from pipeline.formats.manifest import Image

IMAGE_TAG = "gpubake:image"
SHA256_TAG = "gpubake:sha256"
_GONE_STATES = ("deregistered", "failed", "error", "invalid")


@dataclass
class ReleaseOwner:
    """Names and tags the AMI of one disk for one store.

    Two stores share no AMI, so that each can prune its own.
    """

    image: Image
    store: str
    # By region, the ARN of the KMS key for a new AMI.
    keys: Mapping[str, str] = field(default_factory=dict)
    run: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    snapshots: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return name_of(self.image.id, self.image.sha256, self.store)

    def tags(self) -> dict[str, str]:
        return {"Name": self.name, IMAGE_TAG: self.image.id, SHA256_TAG: self.image.sha256}

    def remember(self, kind: Kind, name: str) -> str:
        if kind == "snapshot":
            self.snapshots.append(name)
        return name


def name_of(image_id: str, sha256: str, store: str) -> str:
    store_hash = sha256_of_bytes(store.encode())[:8]
    return amis.ami_name(f"{image_id[:100]}-{sha256[:16]}-{store_hash}")


def describe(cloud: Aws, ami: str) -> Any:
    """Return EC2's description of an AMI, or None if it is gone."""
    with _ignore_not_found():
        images = cloud.ec2.describe_images(ImageIds=[ami], IncludeDeprecated=True)["Images"]
        return next((entry for entry in images if entry["State"] not in _GONE_STATES), None)
    return None


def find(cloud: Aws, release: ReleaseOwner) -> str | None:
    """Return the AMI that an earlier or a concurrent run has made for this release, if any."""
    with translate_aws_errors(cloud.region):
        named: list[Any] = [{"Name": "name", "Values": [release.name]}]
        images = cloud.ec2.describe_images(Owners=["self"], Filters=named)["Images"]
    return min(
        (entry["ImageId"] for entry in images if entry["State"] not in _GONE_STATES), default=None
    )


def make(cloud: Aws, release: ReleaseOwner, disk: Path, advance: Callable[[int], None]) -> str:
    """Upload the disk, unless its snapshot exists, and register it. Returns the AMI's id."""
    try:
        snapshot = _find_completed_snapshot(cloud, release) or amis.upload(
            cloud, disk, release.image.sha256, release, advance, release.keys.get(cloud.region)
        )
    except BaseException:
        _delete_new_snapshots(cloud, release)
        raise
    try:
        return amis.register(cloud, snapshot, release.name, release, release.image)
    except AwsError as error:
        if error.code != "InvalidAMIName.Duplicate":
            raise
        # Another run has registered the same disk meanwhile.
        rival = find(cloud, release)
        if not rival:
            raise
        _delete_new_snapshots(cloud, release)
        return amis.wait_until_available(cloud, rival)


def copy(cloud: Aws, release: ReleaseOwner, source_region: str, source: str) -> str:
    """Copy an AMI from another region into this one, and return the copy's id."""
    tags = as_tag_list(release.tags())
    kms_key = release.keys.get(cloud.region)
    encryption: dict[str, Any] = {"Encrypted": True, "KmsKeyId": kms_key} if kms_key else {}
    answer = retry_not_found(
        lambda: cloud.ec2.copy_image(
            **encryption,
            Name=release.name,
            SourceRegion=source_region,
            SourceImageId=source,
            ClientToken=f"{release.run}-{release.image.sha256}",
            TagSpecifications=[
                {"ResourceType": "image", "Tags": tags},
                {"ResourceType": "snapshot", "Tags": tags},
            ],
        )
    )
    return amis.wait_until_available(cloud, answer["ImageId"])


def snapshots_of(description: Any) -> list[str]:
    volumes = (mapping.get("Ebs", {}) for mapping in description.get("BlockDeviceMappings", ()))
    return [volume["SnapshotId"] for volume in volumes if "SnapshotId" in volume]


def kms_key_of(cloud: Aws, ami: str) -> str | None:
    """Return the ARN of the key that the AMI's snapshot is encrypted with, if it has one."""
    snapshots = snapshots_of(describe(cloud, ami) or {})
    if not snapshots:
        return None
    answer = retry_not_found(lambda: cloud.ec2.describe_snapshots(SnapshotIds=snapshots))
    return next((entry.get("KmsKeyId") or None for entry in answer["Snapshots"]), None)


def receivers_of(cloud: Aws, ami: str) -> set[str]:
    """Return the other accounts, organisations and units that may launch the AMI."""
    with translate_aws_errors(ami):
        answer = cloud.ec2.describe_image_attribute(ImageId=ami, Attribute="launchPermission")
    return {str(value) for entry in answer["LaunchPermissions"] for value in entry.values()}


def share(cloud: Aws, ami: str, receivers: Sequence[str]) -> None:
    """Let these accounts, organisations or organisational units launch the AMI."""
    grants: list[Any] = [{_receiver_kind(receiver): receiver} for receiver in receivers]
    with translate_aws_errors(ami):
        cloud.ec2.modify_image_attribute(ImageId=ami, LaunchPermission={"Add": grants})


def is_deprecated_on(cloud: Aws, ami: str, day: date) -> bool:
    description = describe(cloud, ami) or {}
    return str(description.get("DeprecationTime")).startswith(day.isoformat())


def deprecate(cloud: Aws, ami: str, day: date) -> None:
    with translate_aws_errors(ami):
        moment = datetime.combine(day, time(), UTC)
        cloud.ec2.enable_image_deprecation(ImageId=ami, DeprecateAt=moment)


def remove(cloud: Aws, ami: str) -> None:
    """Deregister an AMI and delete its snapshots. It is no error if it is gone already."""
    with _ignore_not_found():
        answer = cloud.ec2.deregister_image(ImageId=ami, DeleteAssociatedSnapshots=True)
        for result in answer.get("DeleteSnapshotResults", ()):
            if result["ReturnCode"] not in ("success", "skipped"):
                raise AwsError(f"{result['SnapshotId']} of {ami} is left: {result['ReturnCode']}")


def _find_completed_snapshot(cloud: Aws, release: ReleaseOwner) -> str | None:
    """Return a snapshot of this disk, if any. One is completed only if the disk had its SHA-256."""
    filters: list[Any] = [{"Name": "tag:Name", "Values": [release.name]}]
    with translate_aws_errors(cloud.region):
        snapshots = cloud.ec2.describe_snapshots(OwnerIds=["self"], Filters=filters)["Snapshots"]
    kms_key = release.keys.get(cloud.region)
    for entry in snapshots:
        if entry["State"] == "completed" and kms_key in (None, entry.get("KmsKeyId")):
            return entry["SnapshotId"]
    return None


def _delete_new_snapshots(cloud: Aws, release: ReleaseOwner) -> None:
    for snapshot in release.snapshots:
        with suppress(AwsError), translate_aws_errors():
            cloud.ec2.delete_snapshot(SnapshotId=snapshot)


def _receiver_kind(receiver: str) -> str:
    if receiver.isdigit():
        return "UserId"
    return "OrganizationalUnitArn" if ":ou/" in receiver else "OrganizationArn"


@contextmanager
def _ignore_not_found() -> Iterator[None]:
    try:
        with translate_aws_errors():
            yield
    except AwsError as error:
        if not error.is_not_found:
            raise
