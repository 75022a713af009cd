"""Reads capacity reservations and capacity blocks, and says how to launch into one."""

from dataclasses import dataclass
from typing import Any

from pipeline.clouds.aws.client import Aws, AwsError, translate_aws_errors
from pipeline.errors import InputError


@dataclass(frozen=True)
class CapacityReservation:
    id: str
    instance_type: str
    zone: str
    state: str
    # How many more instances it takes.
    available: int
    is_block: bool
    tenancy: str
    placement_group: str | None

    def launch_arguments(self) -> dict[str, Any]:
        """Return the arguments of RunInstances. EC2 refuses an instance that does not match."""
        target = {"CapacityReservationTarget": {"CapacityReservationId": self.id}}
        placement = {"Tenancy": self.tenancy}
        if self.placement_group:
            placement["GroupName"] = self.placement_group
        arguments = {"CapacityReservationSpecification": target, "Placement": placement}
        market = {"InstanceMarketOptions": {"MarketType": "capacity-block"}}
        return arguments | market if self.is_block else arguments


def read_reservation(cloud: Aws, reservation: str) -> CapacityReservation:
    """Return the reservation as it is now. Raise `InputError` if the region has no such one."""
    unknown = InputError(
        f"this account has no capacity reservation {reservation} in {cloud.region}",
        "Check its id and --region. One of another account must be shared with this one.",
    )
    try:
        with translate_aws_errors():
            answer = cloud.ec2.describe_capacity_reservations(CapacityReservationIds=[reservation])
            if not answer["CapacityReservations"]:
                raise unknown
            entry = answer["CapacityReservations"][0]
            group = entry.get("PlacementGroupArn", "").partition(":placement-group/")[2]
            return CapacityReservation(
                id=reservation,
                instance_type=entry["InstanceType"],
                zone=entry["AvailabilityZone"],
                state=entry["State"],
                available=entry["AvailableInstanceCount"],
                is_block=entry.get("ReservationType") == "capacity-block",
                tenancy=entry.get("Tenancy", "default"),
                placement_group=group or None,
            )
    except AwsError as error:
        if error.is_not_found or error.code.endswith(".Malformed"):
            raise unknown from None
        raise
