"""What a node image is called in a cloud."""

from typing import Annotated, Literal

from pydantic import StringConstraints

from pipeline.formats.manifest.entry import LaterName, ManifestEntry
from pipeline.formats.user_file.fields import omit_if_empty

# These values go into addresses and commands, and a manifest may be read without its signature.
Region = Annotated[str, StringConstraints(pattern=r"^[a-z]+(-[a-z]+)+-[0-9]+$")]
CLOUD_WORD = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,254}"
CloudWord = Annotated[str, StringConstraints(pattern=f"^{CLOUD_WORD}$")]
CloudImageId = Annotated[str, StringConstraints(pattern=r"^[\w/][\w./:()-]*$")]
KMS_KEY_ARN = r"arn:aws[a-z-]*:kms:[a-z0-9-]+:[0-9]{12}:key/[0-9a-z-]+"
KmsKeyArn = Annotated[str, StringConstraints(pattern=f"^{KMS_KEY_ARN}$")]


class CloudImage(ManifestEntry):
    """A node image as a cloud other than AWS knows it."""

    cloud: LaterName
    # Absent if the id is the same in every region.
    region: CloudWord | None = omit_if_empty()
    id: CloudImageId
    # Where the id does not hold it. kOps asks OpenStack for an image by its name.
    name: CloudWord | None = omit_if_empty()
    # `stated`: the user imported it and gave its id, and gpubake has never seen it.
    # `uploaded`: gpubake made it from the disk, and compared the hashes.
    origin: Literal["stated", "uploaded"] | LaterName
    # Of an uploaded image: the name of the client's settings that reached it, and its owner.
    profile: CloudWord | None = omit_if_empty()
    project: CloudWord | None = omit_if_empty()
    # Of an uploaded image: the cloud's own hash of it, as ALGORITHM:HEX.
    checksum: str | None = omit_if_empty()

    def __str__(self) -> str:
        return f"{self.id} in {self.place}"

    @property
    def key(self) -> tuple[str, str]:
        return self.place, self.id

    @property
    def place(self) -> str:
        """Its cloud and region, as `--cloud-image` spells them."""
        return f"{self.cloud}/{self.region}" if self.region else self.cloud
