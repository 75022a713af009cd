"""A lock with blanks filled in, so that steps can be counted before anything is resolved."""

from datetime import UTC, datetime
from itertools import product
from typing import Any

from pipeline.model import staleness
from pipeline.model.lock import Lock, Pin
from pipeline.model.matrix import OsRow
from pipeline.model.project import METAL, Project
from pipeline.model.staleness import Wanted
from pipeline.model.versions import suite_of


def with_blanks_filled(project: Project, lock: Lock) -> Lock:
    """A blank's pins name no real file, so no step that uses one is ever found in the cache."""
    groups: dict[str, dict[str, Any]] = {}

    def fill(wanted: Wanted, *pin_fields: str, **fields: Any) -> Any:
        blank = {
            "arch": wanted.arch,
            "locked_at": datetime.fromtimestamp(0, UTC),
            "resolved_from": wanted.request,
            "resolved_from_sha256": wanted.sha256,
            **{field: (_blank_pin(wanted),) for field in pin_fields},
            **fields,
        }
        section = wanted.found_in(lock) if wanted.is_met_by(lock) else None
        group = groups.setdefault(wanted.group, {})
        return group.setdefault(wanted.name, dict(section) if section else blank)

    for arch in project.matrix.architectures:
        fill(staleness.tools_wanted(project, arch), "packages")
        fill(staleness.signing_wanted(project, arch), "packages")
        for row, flavor in product(project.matrix.os, project.matrix.flavors):
            unknown = f"{row.base}/{_kernel_to_be(project, row, flavor)}/0"
            os = fill(staleness.os_wanted(project, row, flavor, arch), kernel=unknown)
            _, release, version = os["kernel"].split("/")
            wanted = staleness.kernel_wanted(project, row, os["kernel"], arch)
            fill(wanted, "image", "build", release=release, version=version)
            fill(staleness.toolkit_wanted(project, row, arch), "go", "modules")
            fill(staleness.image_wanted(project, row, flavor, arch), "essential", "packages")
        for driver in project.matrix.drivers:
            wanted = staleness.driver_wanted(project, driver, arch)
            pin = _blank_pin(wanted)
            modules = dict.fromkeys(project.offered_module_types(driver), pin)
            known = {"version": driver.version, "modules": modules, "documentation": pin}
            fill(wanted, "userspace", "helpers", "base", **known)
    return Lock.model_validate(groups)


def _kernel_to_be(project: Project, row: OsRow, flavor: str) -> str:
    """Equal for the rows that are bound to get the same kernel."""
    suite = [suite_of(row.version)] * project.bases[row.base].has_suite_per_version
    return "-".join([row.kernel, *suite, *[METAL] * (project.kernel_flavor(row, flavor) == METAL)])


def _blank_pin(wanted: Wanted) -> Pin:
    return Pin(name="blank", version="0", archive="none", path="none", size=0, sha256=wanted.sha256)
