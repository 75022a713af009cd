"""The flags of `smoke` and `sweep`, whose defaults a matrix may hold."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from pipeline.formats.settings.nodes import ReservationId
from pipeline.formats.user_file.fields import Many, RegionName, UserFileModel, matching

Place = Literal["vm", "cluster", "ec2", "node"]


class SmokeSettings(UserFileModel):
    """Defaults for the flags of `smoke` and `sweep`."""

    on: Annotated[Place, BeforeValidator(lambda text: str(text).lower())] = Field(
        "vm",
        description="Where to test: in a virtual machine on this host, in a Kubernetes cluster on "
        "this host, on EC2 instances with GPUs, or on a node of your own cluster.",
    )
    region: RegionName | None = Field(
        None, description="The AWS region of EC2 tests. Default: the one in your AWS settings."
    )
    bucket: (
        Annotated[str, matching(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]", "a bucket's name")] | None
    ) = Field(
        None, description="The S3 bucket through which EC2 tests get installers and return results."
    )
    subnet: Many[Annotated[str, matching(r"subnet-[0-9a-f]+", "a subnet's id")]] = Field(
        (),
        description="The subnets to launch in. Each needs a route to S3. Default: the default "
        "VPC's.",
    )
    instance_type: Many[
        Annotated[str, matching(r"[a-z0-9-]+\.[a-z0-9-]+", "an instance type, such as g4dn.xlarge")]
    ] = Field((), description="The EC2 instance types to test on. Default: the smallest that fits.")
    spot: bool = Field(
        False, description="Whether to launch spot instances instead of on-demand ones."
    )
    reservation: ReservationId | None = Field(
        None,
        description="A capacity reservation or block to launch in, which also gives the instance "
        "type.",
    )
    max_instances: int = Field(
        16,
        ge=1,
        le=1000,
        description="A run that would launch more instances than this is refused.",
    )
    max_minutes: int = Field(
        30, ge=1, le=600, description="An instance or a Job is ended after this many minutes."
    )
