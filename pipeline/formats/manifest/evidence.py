"""The records of test runs."""

import json
from typing import Literal

from pydantic import AwareDatetime

from pipeline.formats.manifest.entry import LaterName, ManifestEntry
from pipeline.formats.user_file.fields import omit_if_empty
from pipeline.node.gpus import ModuleType

Level = Literal["static", "vm", "gpu"]
LEVELS: tuple[Level, ...] = ("static", "vm", "gpu")
# The level of the runs in `cluster_evidence`. It is neither above nor below the others.
CLUSTER = "cluster"


class Check(ManifestEntry):
    """The result of one check in a test run."""

    name: str
    result: Literal["passed", "failed"]
    detail: str


class Evidence(ManifestEntry):
    """The record of one test run, with one image, one installer and one module type."""

    level: Level | LaterName
    result: Literal["passed", "failed", "not-run"]
    image_digest: str
    # The image's digest again, where the driver is in its kernel.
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
    # In a store, `checks` holds only the failed checks. This counts the others, which are in the
    # pair's `evidence_file`.
    checks_omitted: int = omit_if_empty(0)
    # The checks of its level that were not made, since it ran on a node that was in use.
    checks_left_out: tuple[str, ...] = omit_if_empty(())

    @property
    def check_count(self) -> int:
        return len(self.checks) + self.checks_omitted

    @property
    def key(self) -> tuple[object, ...]:
        """What identifies the test. Of two runs with the same key, one replaces the other."""
        subject = (self.image_digest, self.installer_digest, self.module_type)
        key = (self.level, *subject, self.gpu_model, self.instance_type, self.checks_version)
        if self.level in (*LEVELS, CLUSTER):
            return key
        # Nothing says what tells two runs of a later level apart, so none may replace another.
        return (*key, self.time, self.result, json.dumps(self.model_extra, sort_keys=True))
