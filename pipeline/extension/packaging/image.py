"""Builds the extension's container image, from pinned packages and with no Docker engine."""

import os
import re
import sys
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from pipeline.errors import HostError
from pipeline.extension.gpus.operator_bundle import OperatorBundle
from pipeline.formats import oci
from pipeline.formats.digests import Blob, canonical_json, sha256_of_bytes
from pipeline.formats.lock import Lock, Pins
from pipeline.formats.user_file.fields import DEFAULT_ARCH, debian_arch_name
from pipeline.host import process, shipped
from pipeline.host.files import sha256_of_file
from pipeline.steps.step import Step, StepRun

LAYER = "layer.tar.gz"
CONFIG = "config.json"
MANIFEST = "manifest.json"

_HOME = "usr/lib/gpubake"
_LIBRARIES = f"{_HOME}/libraries"
_BUNDLE = "usr/share/gpubake/gpu-operator.json"
_PYTHON_PATH = f"/{_HOME}:/{_LIBRARIES}"
# The id that images without a shell commonly use for a user who is not root.
_USER_ID = 65532
_PROCESSORS = {"amd64": "x86_64"}
# Wheels name the oldest C library that they run on. Debian 13 has a newer one than all of these.
_WHEEL_TAGS = ("manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 37)))


def image_step(lock: Lock, bundle: OperatorBundle) -> Step:
    """Return the step that makes the image's layer, its config and its manifest."""
    packages = lock.tools[f"extension/{DEFAULT_ARCH}"].packages
    requirements = shipped.IMAGES / "builder/requirements.txt"
    files = dict(_own_files())
    files[_BUNDLE] = canonical_json(bundle.model_dump(mode="json"))

    def run(job: StepRun) -> None:
        for name, content in files.items():
            job.write(f"files/{name}", content)
        for wheel in _download_wheels(job, requirements, _python_version(packages)):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(job.folder / "files" / _LIBRARIES)
        read = {**job.debs("/in/packages", packages), "/in/files": job.folder / "files"}
        job.recipe("extension.sh", read, privileged=True)
        _write_documents(job.out)

    return Step(
        "extension",
        "image of the Gardener extension",
        run,
        inputs=[_hashes_of(files), sha256_of_file(requirements)],
        root=lock.tools[DEFAULT_ARCH].packages,
        pins=packages,
        recipes=("extension.sh",),
        variables={"USER_ID": str(_USER_ID), "PYTHON_PATH": _PYTHON_PATH},
        uses=(oci.image_config, canonical_json, debian_arch_name),
    )


def _own_files() -> Iterator[tuple[str, bytes]]:
    """Yield gpubake's code, and the data that the process reads, laid out as in a wheel."""
    package = shipped.IMPORT_ROOT / "pipeline"
    for path in sorted(package.rglob("*.py")):
        if (name := path.relative_to(package)).parts[0] != "data":
            yield f"{_HOME}/pipeline/{name}", path.read_bytes()
    for pattern in ("*.yaml", "sources/*.yaml", "features/*/info.yaml"):
        for path in sorted(shipped.IMAGES.glob(pattern)):
            name = path.relative_to(shipped.IMAGES)
            yield f"{_HOME}/pipeline/data/images/{name}", path.read_bytes()


def _hashes_of(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: sha256_of_bytes(content) for name, content in files.items()}


def _python_version(packages: Pins) -> str:
    names = (re.fullmatch(r"python(3\.[0-9]+)", pin.name) for pin in packages)
    return next(match[1] for match in names if match)


def _download_wheels(job: StepRun, requirements: Path, python: str) -> list[Path]:
    """Have this machine's pip fetch the image's libraries. Each must have a hash of the list."""
    folder = job.folder / "wheels"
    command = [sys.executable, "-m", "pip", "download", "--no-deps", "--require-hashes"]
    command += ["--only-binary=:all:", "--implementation=cp", f"--python-version={python}"]
    command += [f"--platform={tag}_{_PROCESSORS[DEFAULT_ARCH]}" for tag in reversed(_WHEEL_TAGS)]
    command += [f"--dest={folder}", f"--requirement={requirements}"]
    try:
        # With all of our environment, in which pip has its settings.
        process.run(command, env=os.environ, log=job.log)
    except process.CommandError as error:
        raise HostError(
            f"cannot download the extension's Python libraries: {error.message}",
            f"Check the network, and that `{sys.executable} -m pip` works.",
        ) from None
    return sorted(folder.glob("*.whl"))


def _write_documents(folder: Path) -> None:
    blob = Blob(sha256=sha256_of_file(folder / LAYER), size=(folder / LAYER).stat().st_size)
    layers = [oci.Layer(blob, (folder / "diff-id").read_text().strip(), "gpubake")]
    settings = {
        "Entrypoint": [
            "python3",
            "-B",
            "-m",
            "pipeline.cli",
            "extension-run",
            f"--operator=/{_BUNDLE}",
        ],
        "Env": ["PATH=/usr/bin", f"PYTHONPATH={_PYTHON_PATH}", "PYTHONUNBUFFERED=1"],
        "User": f"{_USER_ID}:{_USER_ID}",
    }
    config = oci.image_config(DEFAULT_ARCH, layers, settings)
    (folder / CONFIG).write_bytes(config)
    (folder / MANIFEST).write_bytes(oci.image_manifest(config, layers))
