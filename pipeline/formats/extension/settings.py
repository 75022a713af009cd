"""extension.yaml: what the operator of a Gardener landscape says about the extension."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from pipeline.formats.extension.provider_config import ChannelName
from pipeline.formats.kubernetes_names import DnsLabel
from pipeline.formats.naming import GARDEN_LINUX
from pipeline.formats.oci_repository import RepositoryAddress
from pipeline.formats.settings.consumers import FileName
from pipeline.formats.user_file.fields import (
    Many,
    NotEmpty,
    Url,
    UserFileModel,
    check_schema_version,
    matching,
    to_lower_case,
)


def _check_own_name(name: str) -> str:
    if name == GARDEN_LINUX:
        raise ValueError(f"Gardener's own extension serves {name}; take a name such as gpu-node")
    return name


class OperatorChart(UserFileModel):
    """The GPU Operator's Helm chart."""

    never_blank = ("values", "mirror")

    chart: str = Field(
        description="The chart's archive, as `helm pull` saves it, by its path relative to this "
        "file."
    )
    sha256: Annotated[
        str,
        matching(
            "[0-9a-f]{64}", "64 hexadecimal digits", lambda t: t.lower().removeprefix("sha256:")
        ),
    ] = Field(description="The archive's SHA-256, as `sha256sum` prints it.")
    values: str | None = Field(
        None,
        description="A file with more Helm values, by its path relative to this file. Where "
        "gpubake sets a value too, gpubake's counts.",
    )
    mirror: RepositoryAddress | None = Field(
        None,
        description="A registry and a path that take the place of the host in each of the "
        "operator's images. Default: the makers' registries.",
    )


class ExtensionSettings(UserFileModel):
    """The settings of the Gardener extension, for a whole landscape."""

    never_blank = ("channel", "image_names", "registry")

    format: Annotated[int, AfterValidator(check_schema_version)] = Field(
        alias="schema", description="The version of this file's format. Write 1."
    )
    manifest: str = Field(
        description="The published store: an `https://`, `s3://` or `oci://` address. "
        "`extension-run` also takes a folder, relative to this file."
    )
    vendor_manifests: dict[
        Annotated[Literal["amd", "intel"], BeforeValidator(to_lower_case)], str
    ] = Field(
        {},
        description="The store of each [other vendor](../how-to/clusters/amd-and-intel.md) whose "
        "pools the extension is to serve, such as `{amd: https://example.com/amd-node}`.",
        exclude_if=lambda stores: not stores,
    )
    public_keys: Annotated[Many[FileName], NotEmpty] = Field(
        description="The files with the keys, one of which must have signed the manifest, by "
        "their paths relative to this file."
    )
    registry: RepositoryAddress | None = Field(
        None, description="Where the installers are. Default: as the manifest says."
    )
    channel: ChannelName = Field(
        "supported",
        description="The least trusted channel to take drivers from, unless a Shoot names another.",
    )
    image_names: Many[Annotated[DnsLabel, AfterValidator(_check_own_name)]] = Field(
        (),
        description="The names that your CloudProfiles give to gpubake's images, such as "
        "`gpu-node`. The extension writes their user data.",
    )
    node_manifest: Url | None = Field(
        None,
        description="The store's address for nodes that pick their own driver. A Shoot's owner "
        "can read it. Default: `manifest`, if that is an http or https address with no password.",
    )
    allow_expired: bool = Field(
        False,
        description="Go on choosing drivers from a manifest that is past its `valid_until`.",
    )
    refresh_seconds: int = Field(
        60, ge=1, le=3600, description="How long to wait between two readings of the store."
    )
    gpu_operator: OperatorChart | None = Field(
        None, description="The GPU Operator's chart. Both tasks need it."
    )
    repository: RepositoryAddress | None = Field(
        None,
        description="A registry and a path under which the extension's image and chart are kept. "
        "`extension-build` needs it.",
    )
