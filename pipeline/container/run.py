"""Runs a task in the builder container, as this user and on this copy of gpubake."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from pipeline.container import builder_image
from pipeline.container.engine import maps_root_to_user, open_engine
from pipeline.container.paths import Flags, mounts_for, values_of
from pipeline.container.settings import RUNNER_VARIABLE, ContainerSettings, for_task
from pipeline.container.supervised import Sink, start_container
from pipeline.formats.oci_repository import OciRepository
from pipeline.host import shipped
from pipeline.host.prerequisites import BUILDER_FOLDER
from pipeline.host.reporter import Reporter
from pipeline.project.opened import OpenedProject, open_project
from pipeline.stores.oci.login import Credentials, credentials_for, is_ecr
from pipeline.stores.oci.pull import registry_hosts

_SCRIPTS = shipped.IMAGES / "builder"
_KVM = "/dev/kvm"


def run_in_builder(words: Sequence[str], flags: Flags, reporter: Reporter) -> int:
    """Run the command line `words`, whose parsed form is `flags`, and return its exit code."""
    matrix = str(flags.get("matrix", ""))
    cache = str(flags.get("cache", ""))
    # A fault in the matrix is reported before minutes go into an image.
    opened = open_project(matrix, str(flags.get("out", "dist")), cache)
    settings = _task_settings(opened, flags)
    recipe = builder_image.Recipe(
        base=os.environ.get(builder_image.BASE_VARIABLE) or builder_image.DEFAULT_BASE,
        supervisor=(_SCRIPTS / "supervise.sh").read_text(),
        setup=(_SCRIPTS / "setup.sh").read_text(),
        requirements=(_SCRIPTS / "requirements.txt").read_text(),
    )
    with open_engine() as engine:
        mounts = mounts_for(opened, flags, settings)
        with reporter.progress() as progress:
            image = builder_image.ensure_builder_image(
                engine, recipe, opened.cache, opened.mirrors, progress
            )
        is_mapped = maps_root_to_user(engine)
        # Such an engine is in a VM or has no rights of its own, and may fail to pass a device.
        kvm = [_KVM] if not is_mapped and os.access(_KVM, os.R_OK | os.W_OK) else []
        values = _user_values(kvm, as_root=is_mapped)
        values |= {"folder": Path.cwd(), "import_root": shipped.IMPORT_ROOT}
        with (
            start_container(
                engine, image, recipe.supervisor, mounts, sandboxes=True, devices=kvm
            ) as container,
            _create_token(opened.cache.folder) as token,
        ):
            script = (_SCRIPTS / "task.sh").read_bytes()
            job = settings.pack(script, values | {"token": token}, words)
            return container.run(job, _sink_for(sys.stdout), _sink_for(sys.stderr))


def _task_settings(opened: OpenedProject, flags: Flags) -> ContainerSettings:
    settings = for_task(opened.mirrors)
    settings.env |= {RUNNER_VARIABLE: "native", "GPUBAKE_CACHE": str(opened.cache.folder)}
    settings.files["start.py"] = (_SCRIPTS / "start.py").read_bytes()
    # A credential helper runs only out here. The task gets the logins of its own registries.
    hosts = registry_hosts(opened.mirrors)
    for _, value in values_of(flags):
        if value.startswith("oci://"):
            hosts.add(OciRepository.parse(value.removeprefix("oci://")).host)
    logins = {}
    for host in sorted(hosts):
        # The task asks AWS for such a login itself, and only if it needs one.
        login = Credentials() if is_ecr(host) else credentials_for(host)
        if login.refresh_token:
            logins[host] = {"identitytoken": login.refresh_token}
        elif login.basic:
            logins[host] = {"auth": login.basic.removeprefix("Basic ")}
    settings.files["config.json"] = json.dumps({"auths": logins}).encode()
    settings.env["DOCKER_CONFIG"] = BUILDER_FOLDER
    return settings


def _user_values(devices: Sequence[str], *, as_root: bool) -> dict[str, object]:
    """Return the ids and the umask that the task gets, so that its files are the user's own."""
    # The umask can be read only by setting it.
    mask = os.umask(0o077)
    os.umask(mask)
    uid, gid = (0, 0) if as_root else (os.geteuid(), os.getegid())
    groups = {gid} if as_root else {gid, *os.getgroups()}
    # A desktop grants a device by an ACL, which the container's copy of it lacks.
    groups |= {Path(device).stat().st_gid for device in devices} - {0}
    listed = ",".join(map(str, sorted(groups)))
    return {"uid": uid, "gid": gid, "groups": listed, "mask": f"{mask:04o}"}


@contextmanager
def _create_token(folder: Path) -> Iterator[Path]:
    """Create a file for the container to remove. If it can, it has our folders, not namesakes."""
    token = folder / f".runner-{os.urandom(8).hex()}"
    token.touch()
    try:
        yield token
    finally:
        with suppress(FileNotFoundError):
            token.unlink()


def _sink_for(stream: TextIO) -> Sink:
    def write(data: bytes) -> None:
        stream.buffer.write(data)
        stream.buffer.flush()

    return write
