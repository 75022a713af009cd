"""The flags of the tasks that change a store, whose defaults a matrix may hold."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from pipeline.formats.manifest import CLOUD_WORD, KMS_KEY_ARN
from pipeline.formats.oci_repository import RepositoryAddress
from pipeline.formats.settings.gate import GateSettings
from pipeline.formats.user_file.fields import (
    Many,
    RegionName,
    TextOrNumber,
    UserFileModel,
    matching,
)


def _parse_valid_days(value: Any) -> int | str:
    text = str(value).strip().lower()
    if text == "forever":
        return text
    # One day would run out between two daily renewals.
    if not (text.isascii() and text.isdigit() and len(text) < 5 and 2 <= int(text) <= 3650):
        raise ValueError(f"{text!r:.40} is neither a number of days from 2 to 3650 nor `forever`")
    return int(text)


AmiRecipient = Annotated[
    str,
    matching(
        r"\d{12}|arn:aws[\w-]*:organizations::\d{12}:(organization|ou)/[\w/-]+",
        "an account of 12 digits, or the ARN of an organization or unit",
    ),
    TextOrNumber,
]


AmiKey = Annotated[
    str, matching(KMS_KEY_ARN, "the ARN of a KMS key, such as arn:aws:kms:REGION:ACCOUNT:key/ID")
]


OpenStackCloud = Annotated[
    str,
    matching(f"{CLOUD_WORD}(/{CLOUD_WORD})?", "NAME or NAME/REGION, as in clouds.yaml", tidy=str),
    TextOrNumber,
]


@dataclass(frozen=True)
class ClientProfile:
    """A named set of settings of a cloud's client, such as an entry of clouds.yaml."""

    cloud: str
    name: str
    # None for the region that those settings name.
    region: str | None


class Retention(UserFileModel):
    """Lets `prune` retire old OS versions, and `update` drop their rows."""

    keep: int = Field(
        ge=1,
        le=1000,
        description="How many of the newest OS versions of each series stay in service. A series "
        "is the versions with the same base and first number, such as `13.*`.",
    )


class PublishSettings(UserFileModel):
    """Defaults for the flags of the tasks that change, verify or mirror a store."""

    never_blank = ("valid_days", "gate")

    to: str | None = Field(
        None, description="The store: a folder, relative to the matrix, or `s3://BUCKET/PREFIX`."
    )
    key: Many[str] = Field(
        (),
        description="The keys that sign the manifest: paths of private keys, relative to the "
        "matrix, or `awskms:///KEY`.",
    )
    public_key: Many[str] = Field(
        (),
        description="Public keys that may have signed the store, by their paths relative to the "
        "matrix. `verify` and `mirror` check the store with them.",
    )
    registry: RepositoryAddress | None = Field(
        None,
        description="A repository to push the installers to, such as `ghcr.io/acme/nvidia-driver`.",
    )
    ami_region: Many[RegionName] = Field(
        (), description="The AWS regions in which to register the node images as AMIs."
    )
    ami_share: Many[AmiRecipient] = Field(
        (),
        description="Whom to share the AMIs with: AWS account numbers, or ARNs of organizations "
        "or units.",
    )
    ami_key: Many[AmiKey] = Field(
        (),
        description="The ARNs of the KMS keys that encrypt the AMIs: one for each region of "
        "`ami_region`. Default: as EBS is set up in each region.",
    )
    openstack_cloud: Many[OpenStackCloud] = Field(
        (),
        description="The entries of `clouds.yaml` whose Glance gets the OpenStack node images. "
        "Each is `NAME`, for that entry's first region, or `NAME/REGION`.",
    )
    private: bool = Field(
        False,
        description="Confirms that only your organisation can read `to` and `registry`, so that "
        "they may hold proprietary modules. It does not cover other targets that flags name.",
    )
    keep: Many[Annotated[str, TextOrNumber]] = Field(
        (),
        description="OS versions, drivers, image ids or installer tags whose pairs `prune` must "
        "keep.",
    )
    older_than: int | None = Field(
        None,
        ge=0,
        le=36500,
        description="How many days after `withdraw` a pair may be deleted by `prune`. Default: 30.",
    )
    valid_days: Annotated[int | Literal["forever"], BeforeValidator(_parse_valid_days)] | None = (
        Field(
            None,
            description="For how many days after each write readers accept the manifest, from 2 to "
            "3650. `forever` takes that limit off a store. Default: as the store has it.",
        )
    )
    gate: GateSettings | None = Field(
        None,
        description="Which known vulnerabilities stop `promote`. Default: as the store has it.",
    )

    @property
    def client_profiles(self) -> list[ClientProfile]:
        """Where `publish` uploads images, other than to AWS."""
        parts = (text.partition("/") for text in self.openstack_cloud)
        return [ClientProfile("openstack", name, region or None) for name, _, region in parts]
