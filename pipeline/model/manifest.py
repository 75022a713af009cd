"""The manifest: what was built and what each pair was seen to do."""

from datetime import date
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from pipeline.model.digests import Sha256
from pipeline.node.gpus import ModuleType


class Entry(BaseModel):
    """Keeps fields that it does not know, which a later release may have written."""

    model_config = ConfigDict(frozen=True, extra="allow", serialize_by_alias=True, defer_build=True)


class Image(Entry):
    id: str
    os_version: str
    flavor: str
    arch: str
    kernel: str
    toolkit: str
    containerd: str
    file: str
    sha256: Sha256
    size: int

    @property
    def digest(self) -> str:
        return f"sha256:{self.sha256}"


class Installer(Entry):
    id: str
    driver: str
    revision: int
    kernel: str
    os_tag: str
    arch: str
    module_types: tuple[ModuleType, ...]
    tag: str
    digest: str


class SupportedGpu(Entry):
    pci_id: str
    name: str
    module_types: tuple[ModuleType, ...]


class Driver(Entry):
    vendor: str = "nvidia"
    version: str
    branch: str
    max_cuda: str | None
    end_of_life: date | None
    gpus: tuple[SupportedGpu, ...]


class Check(Entry):
    name: str
    result: Literal["passed", "failed"]
    detail: str


class Evidence(Entry):
    level: Literal["static", "vm", "gpu"]
    result: Literal["passed", "failed", "not-run"]
    image_digest: str
    installer_digest: str
    module_type: ModuleType
    checks_version: int
    checks: tuple[Check, ...]
    time: AwareDatetime
    reason: str | None = None
    log: str | None = None
    gpu_model: str | None = None
    instance_type: str | None = None
    boot_to_ready_seconds: float | None = None

    @property
    def key(self) -> tuple[object, ...]:
        """Two runs with one key are the same experiment."""
        subject = (self.image_digest, self.installer_digest, self.module_type)
        return (self.level, *subject, self.gpu_model, self.instance_type, self.checks_version)


class Pair(Entry):
    os_version: str
    flavor: str
    arch: str
    kernel: str
    image: str | None = None
    driver: str
    installer: str | None = None
    status: Literal["built", "failed", "excluded"]
    reason: str | None = None
    log: str | None = None
    evidence: tuple[Evidence, ...] = ()

    @property
    def cell(self) -> tuple[str, str, str, str]:
        return (self.os_version, self.flavor, self.arch, self.driver)


class Manifest(Entry):
    format: Literal[1] = Field(alias="schema")
    name: str
    images: tuple[Image, ...] = ()
    installers: tuple[Installer, ...] = ()
    drivers: tuple[Driver, ...] = ()
    pairs: tuple[Pair, ...] = ()

    def render(self) -> str:
        return self.model_dump_json(indent=2) + "\n"
