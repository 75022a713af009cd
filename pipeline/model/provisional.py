"""A lock with blanks filled in, so that steps can be counted before anything is resolved."""

from datetime import UTC, datetime
from typing import Any

from pipeline.model import staleness
from pipeline.model.lock import Lock, Pin
from pipeline.model.project import Project
from pipeline.model.staleness import Wanted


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
        for row in project.matrix.os:
            os = fill(staleness.os_wanted(project, row, arch), kernel=f"{row.base}/{row.kernel}/0")
            _, release, version = os["kernel"].split("/")
            wanted = staleness.kernel_wanted(project, row, os["kernel"], arch)
            fill(wanted, "image", "build", release=release, version=version)
            fill(staleness.toolkit_wanted(project, row, arch), "go", "modules")
            for flavor in project.flavors:
                fill(staleness.image_wanted(project, row, flavor, arch), "essential", "packages")
        for driver in project.matrix.drivers:
            wanted = staleness.driver_wanted(project, driver, arch)
            pin = _blank_pin(wanted)
            modules = dict.fromkeys(project.driver_packages(driver).modules, pin)
            known = {"version": driver.version, "modules": modules, "documentation": pin}
            fill(wanted, "userspace", "helpers", "base", **known)
    return Lock.model_validate(groups)


def _blank_pin(wanted: Wanted) -> Pin:
    return Pin(name="blank", version="0", archive="none", path="none", size=0, sha256=wanted.sha256)
