"""Lists GPU instance types and subnets, and starts, watches and ends one instance."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pipeline.clouds.aws.client import Aws, AwsError, retry_not_found, translate_aws_errors
from pipeline.clouds.aws.constants import EC2_ARCHITECTURES, MAX_USER_DATA_BYTES, ROOT_DEVICE
from pipeline.clouds.aws.ownership import RUN, SmokeRun, as_tag_list
from pipeline.clouds.aws.reservations import CapacityReservation


@dataclass(frozen=True)
class InstanceType:
    name: str
    gpu: str
    gpus: int
    processors: int
    has_uefi: bool
    arch: str

    @property
    def family(self) -> str:
        return self.name.partition(".")[0]


@dataclass(frozen=True)
class LaunchRequest:
    ami: str
    instance_type: str
    subnet: str
    user_data: str
    volume_gib: int
    spot: bool
    # It comes before `spot`.
    reservation: CapacityReservation | None = None


def gpu_types(cloud: Aws, manufacturer: str = "NVIDIA") -> list[InstanceType]:
    """List the region's instance types that have whole GPUs of one manufacturer.

    A fraction of a GPU, which has a count of 0, needs the GRID driver.
    """
    pages = cloud.ec2.get_paginator("describe_instance_types").paginate(
        Filters=[{"Name": "instance-type", "Values": ["g*", "p*"]}]
    )
    with translate_aws_errors():
        entries = [entry for page in pages for entry in page["InstanceTypes"]]
        types = []
        for entry in entries:
            supported = entry["ProcessorInfo"]["SupportedArchitectures"]
            arch = next((ours for ours, its in EC2_ARCHITECTURES.items() if its in supported), None)
            if not arch:
                continue
            for gpu in entry.get("GpuInfo", {}).get("Gpus", ()):
                if gpu["Manufacturer"] == manufacturer and gpu["Count"]:
                    instance_type = InstanceType(
                        name=entry["InstanceType"],
                        gpu=gpu["Name"],
                        gpus=gpu["Count"],
                        processors=entry["VCpuInfo"]["DefaultVCpus"],
                        has_uefi="uefi" in entry.get("SupportedBootModes", ()),
                        arch=arch,
                    )
                    types.append(instance_type)
    return types


def subnets(cloud: Aws, named: Sequence[str]) -> dict[str, str]:
    """Return the zone of each named subnet, or with none named, of each default subnet."""
    with translate_aws_errors():
        if named:
            answer = cloud.ec2.describe_subnets(SubnetIds=list(named))
        else:
            answer = cloud.ec2.describe_subnets(
                Filters=[{"Name": "default-for-az", "Values": ["true"]}]
            )
    if not answer["Subnets"]:
        raise AwsError(f"{cloud.region} has no default subnet; pass --subnet")
    return {subnet["SubnetId"]: subnet["AvailabilityZone"] for subnet in answer["Subnets"]}


def subnets_offering(cloud: Aws, instance_type: str, zones: Mapping[str, str]) -> list[str]:
    """Return the subnets, among `zones`, whose zone offers this instance type."""
    with translate_aws_errors():
        offers = cloud.ec2.describe_instance_type_offerings(
            LocationType="availability-zone",
            Filters=[{"Name": "instance-type", "Values": [instance_type]}],
        )
    offering = {offer["Location"] for offer in offers["InstanceTypeOfferings"]}
    usable = [subnet for subnet, zone in zones.items() if zone in offering]
    return sorted(usable, key=lambda subnet: zones[subnet])


def launch(cloud: Aws, request: LaunchRequest, owner: SmokeRun, expires: datetime) -> str:
    """Start one instance that is tagged as the run's, and return its id."""
    if len(request.user_data.encode()) > MAX_USER_DATA_BYTES:
        raise AwsError("the user data exceeds 16 KB; these credentials make too long a signed URL")
    tags = as_tag_list(owner.tags(expires))
    volume = {"VolumeSize": request.volume_gib, "VolumeType": "gp3", "DeleteOnTermination": True}
    arguments: dict[str, Any] = {
        "ImageId": request.ami,
        "InstanceType": request.instance_type,
        "SubnetId": request.subnet,
        "MinCount": 1,
        "MaxCount": 1,
        "UserData": request.user_data,
        # One token for all retries of this request, so that they launch one instance.
        "ClientToken": str(uuid.uuid4()),
        "BlockDeviceMappings": [{"DeviceName": ROOT_DEVICE, "Ebs": volume}],
        "InstanceInitiatedShutdownBehavior": "terminate",
        "TagSpecifications": [
            {"ResourceType": kind, "Tags": tags} for kind in ("instance", "volume")
        ],
    }
    if request.reservation:
        arguments |= request.reservation.launch_arguments()
    elif request.spot:
        once = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
        arguments["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": once}
    answer = retry_not_found(lambda: cloud.ec2.run_instances(**arguments))
    if not answer["Instances"]:
        raise AwsError("RunInstances names no instance")
    return owner.remember("instance", answer["Instances"][0]["InstanceId"])


def state(cloud: Aws, instance: str) -> str:
    """Return `pending`, `running`, or else the reason why the instance has ended."""
    answer = retry_not_found(lambda: cloud.ec2.describe_instances(InstanceIds=[instance]))
    entries = [entry for group in answer["Reservations"] for entry in group["Instances"]]
    if not entries:
        return "pending"
    name = entries[0]["State"]["Name"]
    if name in ("pending", "running"):
        return name
    return entries[0].get("StateReason", {}).get("Code") or name


def has_test_instances(cloud: Aws) -> bool:
    """Whether any run's test has an instance in the region, which will give its quota back."""
    filters: list[Any] = [
        {"Name": "tag-key", "Values": [RUN]},
        {"Name": "instance-state-name", "Values": ["pending", "running", "shutting-down"]},
    ]
    with translate_aws_errors():
        pages = cloud.ec2.get_paginator("describe_instances").paginate(Filters=filters)
        return any(pages.search("Reservations[].Instances[]"))


def console(cloud: Aws, instance: str) -> str:
    """Return the latest output of the instance's serial console."""
    with translate_aws_errors():
        return cloud.ec2.get_console_output(InstanceId=instance, Latest=True).get("Output", "")


def terminate(cloud: Aws, instance: str) -> None:
    # One instance to a call, since EC2 ends none of a batch that has a wrong id.
    with translate_aws_errors():
        cloud.ec2.terminate_instances(InstanceIds=[instance])
