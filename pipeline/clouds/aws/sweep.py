"""Finds and removes what test runs have made."""

from collections.abc import Iterable, Iterator
from typing import Any

from pipeline.clouds.aws import client, instances
from pipeline.clouds.aws.client import Aws, AwsError, translate_aws_errors
from pipeline.clouds.aws.ownership import EXPIRES, KINDS, Kind, Resource, SmokeRun, tags_of
from pipeline.clouds.aws.staging import Staging
from pipeline.errors import HostError
from pipeline.host.retries import retry, retry_for

_LIVE_STATES = ["pending", "running", "stopping", "stopped"]
_HINT = "Run `gpubake sweep --all` with the same region and bucket."


def find(cloud: Aws, staging: Staging | None) -> tuple[list[Resource], list[str]]:
    """Return all that has a test run's tags, and a message for each kind that cannot be listed.

    A denial of one kind does not hide the others.
    """
    resources = []
    problems = []
    for kind in KINDS:
        try:
            with translate_aws_errors():
                tagged = list(_list_tagged(cloud, staging, kind))
        except AwsError as error:
            problems.append(f"cannot list each {kind}: {error.message}")
            continue
        for name, tags in tagged:
            if resource := Resource.if_ours(kind, name, tags):
                resources.append(resource)
    return resources, problems


def remove(
    cloud: Aws, staging: Staging | None, resources: Iterable[Resource]
) -> dict[Resource, str]:
    """Remove the resources. Returns those that are still there, each with the reason."""
    survivors = {}
    for resource in sorted(resources, key=lambda resource: KINDS.index(resource.kind)):
        try:
            _remove(cloud, staging, resource)
        except AwsError as error:
            survivors[resource] = f"{resource.kind} {resource.id}: {error.message}"
    return survivors


def clean_up(cloud: Aws, staging: Staging, owner: SmokeRun) -> None:
    """Remove all that one run has made, and raise if anything may be left.

    It also searches by tag, to find what a call made whose answer never came.
    """
    # Instances before the search: they cost most, and a cancelled job is killed in ten seconds.
    launched = {resource.id: resource for resource in owner.made if resource.kind == "instance"}
    survivors = remove(cloud, staging, launched.values())
    tagged, problems = find(cloud, staging)
    rest = {
        (resource.kind, resource.id): resource
        for resource in (*tagged, *owner.made)
        if resource.run == owner.run and resource.id not in launched
    }
    survivors |= remove(cloud, staging, rest.values())
    if survivors or problems:
        left = "; ".join([*survivors.values(), *problems])
        raise HostError(f"something may be left in {cloud.region}: {left}", _HINT)


def _list_tagged(
    cloud: Aws, staging: Staging | None, kind: Kind
) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the id and the tags of each resource of this kind that may be a test run's."""
    ec2 = cloud.ec2
    ours: list[Any] = [{"Name": "tag-key", "Values": [EXPIRES]}]
    match kind:
        case "instance":
            alive: list[Any] = [*ours, {"Name": "instance-state-name", "Values": _LIVE_STATES}]
            pages = ec2.get_paginator("describe_instances").paginate(Filters=alive)
            for page in pages:
                for group in page["Reservations"]:
                    yield from _ids_and_tags(group["Instances"], "InstanceId")
        case "ami":
            images = ec2.get_paginator("describe_images")
            for image_page in images.paginate(Owners=["self"], Filters=ours):
                yield from _ids_and_tags(image_page["Images"], "ImageId")
        case "snapshot":
            snapshots = ec2.get_paginator("describe_snapshots")
            for snapshot_page in snapshots.paginate(OwnerIds=["self"], Filters=ours):
                yield from _ids_and_tags(snapshot_page["Snapshots"], "SnapshotId")
        case "object" if staging:
            yield from staging.tagged_objects()


def _ids_and_tags(entries: Iterable[Any], id_field: str) -> Iterator[tuple[str, dict[str, str]]]:
    for entry in entries:
        yield entry[id_field], tags_of(entry)


def _remove(cloud: Aws, staging: Staging | None, resource: Resource) -> None:
    """Delete one resource. It is no error if it is gone already."""

    def attempt() -> None:
        with translate_aws_errors():
            _delete(cloud, staging, resource)

    def is_passing(error: Exception) -> bool:
        if not isinstance(error, AwsError):
            return False
        # "Not found" can mean gone, or too new to be known. Only an instance is worth the wait.
        if error.is_not_found:
            return resource.kind == "instance"
        return error.code == "InvalidSnapshot.InUse"

    seconds = client.CONSISTENCY_SECONDS / 10
    try:
        retry(attempt, retry_for(seconds, is_passing, pause_seconds=client.POLL_SECONDS))
    except AwsError as error:
        if not error.is_not_found:
            raise


def _delete(cloud: Aws, staging: Staging | None, resource: Resource) -> None:
    match resource.kind:
        case "instance":
            instances.terminate(cloud, resource.id)
        case "ami":
            cloud.ec2.deregister_image(ImageId=resource.id)
        case "snapshot":
            cloud.ec2.delete_snapshot(SnapshotId=resource.id)
        case "object" if staging:
            staging.delete(resource.id)
