"""The files that `init` writes."""

from pathlib import Path

from pipeline.host.files import write_file
from pipeline.model.errors import InputError
from pipeline.project import shipped
from pipeline.project.load import DEFAULT_MATRIX
from pipeline.project.reading import shown


def write_starter(folder: Path) -> Path:
    path = folder / DEFAULT_MATRIX
    for existing in (path, path.with_suffix(".yml")):
        if existing.exists() or existing.is_symlink():
            raise InputError(f"{shown(existing)} exists already", "Edit it, or move it away first.")
    write_file(folder / shipped.SCHEMA.name, shipped.SCHEMA.read_text())
    write_file(path, shipped.QUICKSTART.read_text())
    return path
