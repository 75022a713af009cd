"""The artifacts that a manifest lists, which are images and installers, and their drivers."""

from datetime import date
from typing import Annotated

from pydantic import StringConstraints

from pipeline.formats.digests import Sha256
from pipeline.formats.manifest.cloud_images import CloudImage, KmsKeyArn, Region
from pipeline.formats.manifest.entry import Digest, File, ManifestEntry, StorePath, Tag
from pipeline.formats.naming import installer_version
from pipeline.formats.user_file.fields import omit_if_empty
from pipeline.formats.versions import starts_with
from pipeline.node.gpus import FabricPart, ModuleType


class Artifact(ManifestEntry):
    """What images and installers have in common."""

    id: Tag
    sbom: File | None = omit_if_empty()
    provenance: File | None = omit_if_empty()
    # The SHA-256 of the Secure Boot certificate.
    signed_by: Sha256 | None = omit_if_empty()
    # A hash of the inputs that its provenance lists. With it, `plan` can tell whether any of them
    # has changed without fetching that file.
    inputs_sha256: Sha256 | None = omit_if_empty()


class Partition(ManifestEntry):
    """Where one file system starts in an image's disk."""

    mount: Annotated[str, StringConstraints(pattern=r"^(/|(/\w[\w.-]*)+)$")]
    file_system: Annotated[str, StringConstraints(pattern=r"^\w+$")]
    offset: int


class ImageGpu(ManifestEntry):
    """What an image's own kernel, module and firmware say of one AMD or Intel GPU."""

    pci_id: str
    # The kernel module that drives it, such as `amdgpu` or `xe`.
    module: str
    # Why the image cannot run it. Absent if it can.
    obstacle: str | None = omit_if_empty()


class Image(Artifact):
    """A node image: one raw disk."""

    os_version: str
    flavor: str
    arch: str
    kernel: str
    # Empty for a vendor that needs no container toolkit.
    toolkit: str
    containerd: str
    # These three are set where the driver is in the kernel, so that no installer says them: the OS
    # as in an installer's tag, the firmware package's version, and the GPUs that were judged.
    os_tag: str = omit_if_empty("")
    firmware: str = omit_if_empty("")
    gpus: tuple[ImageGpu, ...] = omit_if_empty(())
    # The version of each program that came from outside apt, by name.
    components: dict[str, str] = omit_if_empty({})
    # The cluster versions that it can join, as a range such as ">=1.34,<1.38".
    kubernetes: str | None = omit_if_empty()
    # What the built image can do beyond running GPUs, such as `efa` or `local-disks`.
    capabilities: tuple[str, ...] = omit_if_empty(())
    # The features whose own checks are in the image, and which `smoke` must run.
    feature_checks: tuple[str, ...] = omit_if_empty(())
    file: StorePath
    sha256: Sha256
    size: int
    partitions: tuple[Partition, ...] = omit_if_empty(())
    certificate: str | None = omit_if_empty()
    download: File | None = omit_if_empty()
    amis: dict[Region, str] = omit_if_empty({})
    # The KMS key of each AMI that is encrypted, and is shared or was given its key by `publish`.
    ami_keys: dict[Region, KmsKeyArn] = omit_if_empty({})
    # At most one for each cloud and region.
    cloud_images: tuple[CloudImage, ...] = omit_if_empty(())
    expires: date | None = omit_if_empty()

    @property
    def digest(self) -> str:
        return f"sha256:{self.sha256}"

    def in_cloud(self, cloud: str) -> list[CloudImage]:
        return [each for each in self.cloud_images if each.cloud == cloud]

    @property
    def uploads(self) -> list[CloudImage]:
        return [each for each in self.cloud_images if each.origin == "uploaded"]

    @property
    def has_kubelet(self) -> bool:
        """Whether gpubake put a kubelet in. Of one from a user's own feature it knows nothing."""
        return "kubelet" in self.components


class Guest(Image):
    """A throwaway disk that stands in for a stock node in tests. Only its kernel is that node's."""

    kernel_digest: Digest

    @property
    def digest(self) -> str:
        """The digest that evidence names. It is the kernel's, so a rebuilt guest keeps its runs."""
        return self.kernel_digest


class Installer(Artifact):
    """A container image that installs one driver on one kernel."""

    driver: str
    revision: int
    kernel: str
    os_tag: str
    arch: str
    module_types: tuple[ModuleType, ...]
    fabric: tuple[FabricPart, ...] = omit_if_empty(())
    tag: Tag
    digest: Digest
    # Each of these two lists an OCI manifest, then its config, then its layers.
    blobs: tuple[File, ...] = omit_if_empty(())
    signature: tuple[File, ...] = omit_if_empty(())

    @property
    def version(self) -> str:
        """Its driver with the revision, which is how its tag starts."""
        return installer_version(self.driver, self.revision)

    @property
    def operator_version(self) -> str:
        """The `version` of the NVIDIADriver that runs it."""
        return self.version

    def has_driver(self, driver: str) -> bool:
        """Whether `driver` matches: a branch, a full version, or a revision (550.163.01-r2)."""
        version, has_revision, revision = driver.lower().partition("-r")
        if has_revision and revision != str(self.revision):
            return False
        return starts_with(self.driver, version)


class SupportedGpu(ManifestEntry):
    """A GPU that a driver runs, and the module types that run it."""

    pci_id: str
    name: str
    module_types: tuple[ModuleType, ...]
    # The ids of the driver's installers that were built without this row.
    absent_from: tuple[Tag, ...] = omit_if_empty(())


class Driver(ManifestEntry):
    """One driver version, with the GPUs that it supports."""

    vendor: str = "nvidia"
    version: str
    branch: str
    max_cuda: str | None
    end_of_life: date | None
    gpus: tuple[SupportedGpu, ...]
