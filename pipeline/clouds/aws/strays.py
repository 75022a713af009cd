"""Finds the AMIs and snapshots that a killed `publish` has left, which no manifest names."""

from collections.abc import Container
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from pipeline.clouds.aws import released_amis
from pipeline.clouds.aws.ami_users import parse_time
from pipeline.clouds.aws.client import Aws, AwsError, translate_aws_errors
from pipeline.clouds.aws.ownership import tags_of

# Anything younger may belong to a `publish` that is still running.
MIN_AGE = timedelta(days=1)


@dataclass(frozen=True)
class Stray:
    kind: Literal["ami", "snapshot"]
    id: str
    region: str
    made: datetime

    @property
    def may_be_in_the_making(self) -> bool:
        return datetime.now(UTC) - self.made < MIN_AGE


@dataclass(frozen=True)
class StoreName:
    """Tells one store's AMIs from others'. Folders on two machines may have the same path."""

    identity: str
    matrix: str

    def has_made(self, entry: Any, name: str | None) -> bool:
        """Whether an AMI or a snapshot has just the name that this store gives to its disk."""
        tags = tags_of(entry)
        image = tags.get(released_amis.IMAGE_TAG, "")
        sha256 = tags.get(released_amis.SHA256_TAG, "")
        is_of_matrix = image.startswith(f"{self.matrix}-")
        return is_of_matrix and name == released_amis.name_of(image, sha256, self.identity)


def find(cloud: Aws, store: StoreName, named_amis: Container[str]) -> list[Stray]:
    """Return the store's AMIs other than `named_amis`, and its snapshots that back no AMI."""
    ec2 = cloud.ec2
    strays = []
    in_use: set[str | None] = set()
    with translate_aws_errors():
        # All of the account's, as somebody may have registered another AMI from our snapshot.
        for page in ec2.get_paginator("describe_images").paginate(
            Owners=["self"], IncludeDisabled=True
        ):
            for image in page["Images"]:
                in_use.update(released_amis.snapshots_of(image))
                if image["ImageId"] in named_amis or image["State"] in ("deregistered", "disabled"):
                    continue
                if store.has_made(image, image.get("Name")):
                    made = parse_time(image["CreationDate"])
                    strays.append(Stray("ami", image["ImageId"], cloud.region, made))
        released: list[Any] = [{"Name": "tag-key", "Values": [released_amis.SHA256_TAG]}]
        for snapshots in ec2.get_paginator("describe_snapshots").paginate(
            OwnerIds=["self"], Filters=released
        ):
            strays += [
                Stray("snapshot", snapshot["SnapshotId"], cloud.region, snapshot["StartTime"])
                for snapshot in snapshots["Snapshots"]
                if snapshot["SnapshotId"] not in in_use
                and store.has_made(snapshot, tags_of(snapshot).get("Name"))
            ]
    return strays


def remove(cloud: Aws, stray: Stray) -> None:
    """It is no error if it is gone already, or if a snapshot has got an AMI meanwhile."""
    if stray.kind == "ami":
        released_amis.remove(cloud, stray.id)
        return
    try:
        with translate_aws_errors():
            cloud.ec2.delete_snapshot(SnapshotId=stray.id)
    except AwsError as error:
        if not error.is_not_found and error.code != "InvalidSnapshot.InUse":
            raise
