"""What every entry of a manifest is made of."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, StringConstraints

from pipeline.formats.digests import Blob, Sha256

# A channel or an evidence level that a later release adds. Readers skip it, and writers keep it.
LaterName = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9-]{0,62}$")]
Subject = Literal["os", "driver"]

# These values become paths and addresses, and a manifest may be read without its signature.
StorePath = Annotated[str, StringConstraints(pattern=r"^\w[\w.+-]*(/\w[\w.+-]*)*$")]
Tag = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_][A-Za-z0-9._-]{0,127}$")]
Digest = Annotated[str, StringConstraints(pattern=r"^sha256:[0-9a-f]{64}$")]


class ManifestEntry(BaseModel):
    """The base of everything in a manifest.

    It keeps fields that it does not know, because a later release may have written them.
    """

    model_config = ConfigDict(frozen=True, extra="allow", serialize_by_alias=True, defer_build=True)


class File(ManifestEntry):
    """A file, by its path in the store or output folder."""

    file: StorePath
    sha256: Sha256
    size: int

    @classmethod
    def of(cls, path: str, blob: Blob) -> "File":
        return cls(file=path, sha256=blob.sha256, size=blob.size)

    @property
    def blob(self) -> Blob:
        return Blob(sha256=self.sha256, size=self.size)
