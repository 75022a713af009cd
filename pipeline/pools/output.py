"""Writes each consumer's folder as a whole, so that no file of an earlier run stays in it."""

import json
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pipeline.errors import InputError
from pipeline.host.files import file_lock, remove_tree
from pipeline.host.user_files import display_path
from pipeline.pools.cluster import ResolvedPool
from pipeline.pools.consumers import CONSUMERS, Configuration
from pipeline.pools.exporters.files import ConsumerFiles
from pipeline.pools.labels import DRIVER

# Lists what a run wrote and chose. With .json or .yaml, `kubectl apply -f FOLDER` would read it.
_RECORD = ".gpubake"
_SCRATCH = ".partial"


def write_configuration(configuration: Configuration, folder: Path) -> list[Path]:
    """Replace each consumer's folder under `folder`, and return the files written."""
    folder.mkdir(parents=True, exist_ok=True)
    with file_lock(folder):
        for name in configuration.exports:
            _require_ours(folder / name)
        scratch = folder / _SCRATCH
        remove_tree(scratch)
        try:
            for name, export in configuration.exports.items():
                _write_folder(scratch / name, export, _choices_of(configuration))
            for name in configuration.exports:
                if (folder / name).exists():
                    (folder / name).rename(scratch / f"{name}.old")
                (scratch / name).rename(folder / name)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    exports = configuration.exports.items()
    return [folder / name / file for name, export in exports for file in export.files]


def stale_folders(configuration: Configuration, folder: Path) -> Iterator[Path]:
    """Yield the folders of earlier runs that give a pool another driver or layout."""
    for name in CONSUMERS:
        record = _record_in(folder / name)
        if record and record.get("choices") != _choices_of(configuration):
            yield folder / name


def _choices_of(configuration: Configuration) -> dict[str, str]:
    """Sum up, by pool, the choices on which all consumers' folders must agree."""
    return {pool.name: _choice_of(pool) for pool in configuration.cluster.pools}


def _choice_of(pool: ResolvedPool) -> str:
    # The label is the version, with a suffix for a fallback installer or for a pool's own settings.
    # An NVIDIADriver that selects another suffix leaves the pool's nodes without a driver.
    driver = pool.labels.get(DRIVER, pool.built_pair.driver_version)
    offer = json.dumps([pool.resources, pool.node_hardware.layouts])
    return f"{pool.built_pair.pair.os_version} {driver} {offer}"


def _record_in(folder: Path) -> dict[str, object]:
    with suppress(OSError, ValueError):
        record = json.loads((folder / _RECORD).read_text())
        if isinstance(record, dict):
            return record
    return {}


def _require_ours(folder: Path) -> None:
    """Refuse to replace a folder that holds anything which gpubake did not write."""
    if folder.is_symlink() or (folder.exists() and not folder.is_dir()):
        raise InputError(
            f"{display_path(folder)} is not a folder", "Move it, or pass another --out."
        )
    files = _record_in(folder).get("files")
    ours = {_RECORD}
    if isinstance(files, list):
        ours.update(files)
    if foreign := sorted(path.name for path in folder.glob("*") if path.name not in ours):
        raise InputError(
            f"{display_path(folder)} is replaced as a whole, and holds {', '.join(foreign[:5])}",
            "Move what gpubake did not write, or pass another --out.",
        )


def _write_folder(folder: Path, export: ConsumerFiles, choices: dict[str, str]) -> None:
    folder.mkdir(mode=0o700 if export.is_secret else 0o777, parents=True)
    record = json.dumps({"files": list(export.files), "choices": choices}, indent=2) + "\n"
    for name, content in {**export.files, _RECORD: record}.items():
        (folder / name).touch(mode=0o600 if export.is_secret else 0o666)
        (folder / name).write_text(content, encoding="utf-8")


def drift(configuration: Configuration, folder: Path) -> dict[Path, str]:
    """Return each file under `folder` that a run would change: `missing`, `changed` or `extra`."""
    found = {}
    for name, export in configuration.exports.items():
        for file_name, content in export.files.items():
            path = folder / name / file_name
            if not path.is_file():
                found[path] = "missing"
            # A checkout may have changed the line ends.
            elif path.read_bytes().replace(b"\r\n", b"\n") != content.encode():
                found[path] = "changed"
        for path in sorted((folder / name).glob("*")):
            if path.name not in (*export.files, _RECORD):
                found[path] = "extra"
    return found
