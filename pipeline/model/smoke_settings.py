"""The flags of `smoke` and `sweep`, whose defaults a matrix may hold."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from pipeline.model.fields import Many, RegionName, Written, shaped


class SmokeSettings(Written):
    """Defaults for the flags of `smoke` and `sweep`."""

    on: Annotated[Literal["vm", "ec2"], BeforeValidator(lambda text: str(text).lower())] = "vm"
    region: RegionName | None = None
    bucket: (
        Annotated[str, shaped(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]", "a bucket's name")] | None
    ) = None
    subnet: Many[Annotated[str, shaped(r"subnet-[0-9a-f]+", "a subnet's id")]] = ()
    instance_type: Many[
        Annotated[str, shaped(r"[a-z0-9-]+\.[a-z0-9-]+", "an instance type, such as g4dn.xlarge")]
    ] = ()
    spot: bool = False
    max_instances: int = Field(16, ge=1, le=1000, description="The most that one run may launch.")
    max_minutes: int = Field(30, ge=1, le=600, description="The longest that an instance may live.")
