"""Small projects on disk."""

import io
import tarfile
from pathlib import Path
from textwrap import dedent

from pipeline.formats.lock import Lock
from pipeline.project.load import load_project
from pipeline.project.placeholder_lock import placeholder_lock

REPOSITORY = Path(__file__).parents[2]
MANUAL = [REPOSITORY / "README.md", REPOSITORY / "CONTRIBUTING.md"]
MANUAL += sorted(REPOSITORY.glob("docs/**/*.md"))
MATRIX = """\
schema: 1
toolkit: 1.20.2
os:
  - {version: 13.1.0, base: debian-13, kernel: 6.12.107}
  - {version: 13.2.0, base: debian-13, kernel: 6.12.117}
drivers:
  - {version: 535, source: debian-13}
  - {version: 550, source: debian-13}
"""


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(dedent(content).encode() if isinstance(content, str) else content)


def plain_tar(files, mode=None):
    """Return a tar file's bytes. Without a `mode`, what is in a `bin` folder is executable."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            entry.mode = mode or (0o755 if "bin/" in name else 0o644)
            archive.addfile(entry, io.BytesIO(content))
    return stream.getvalue()


def project_of(folder, matrix=MATRIX, files=None):
    write(folder, {"matrix.yaml": matrix, **(files or {})})
    return load_project(folder / "matrix.yaml")


def stand_in_lock(project):
    """Return a lock that matches the project and pins no real file."""
    return placeholder_lock(project, Lock())


def edit(here, old, new):
    text = (here / "matrix.yaml").read_text()
    assert old in text
    (here / "matrix.yaml").write_text(text.replace(old, new))
