"""The step that gives a component's programs their places in an image."""

import io
from collections.abc import Mapping
from pathlib import Path
from tarfile import TarInfo
from typing import IO

from pipeline.formats import oci
from pipeline.formats.digests import Blob
from pipeline.steps.step import Step, StepRun
from pipeline.steps.tars import tar_entry, write_tar

# An output of a compile.
LICENCES = "licences.txt"
# Not root, as for Kubernetes' own pause image.
_CONTAINER_USER = "65535:65535"


def files_step(
    name: str, compiled: Step, places: Mapping[str, str], container_image: str | None, arch: str
) -> Step:
    """Return the step that packs outputs of a compile into files.tar.

    `places` has the path of each output in the image.
    With `container_image`, a program is packed as an OCI archive of an image with that name.
    """

    def run(job: StepRun) -> None:
        members = []
        for output, path in places.items():
            content = job.file("compile", output).read_bytes()
            is_program = output != LICENCES
            if is_program and container_image:
                content = _container_archive(job.folder, container_image, arch, output, content)
                is_program = False
            members.append(_member(path.lstrip("/"), content, executable=is_program))
        write_tar(job.out / "files.tar", members)

    return Step(
        "component",
        name,
        run,
        inputs=[places, container_image, arch],
        needs={"compile": compiled},
        uses=(write_tar, oci.image_config),
    )


def _container_archive(scratch: Path, image: str, arch: str, name: str, program: bytes) -> bytes:
    """Return an OCI archive of an image that holds and runs one static program."""
    # The layer is not compressed, because builds of zlib differ in their output.
    tar = write_tar(scratch / "layer.tar", [_member(name, program, executable=True)]).read_bytes()
    layers = [oci.Layer(Blob.of(tar), Blob.of(tar).sha256, name, oci.PLAIN_LAYER_TYPE)]
    config = oci.image_config(arch, layers, {"Entrypoint": [f"/{name}"], "User": _CONTAINER_USER})
    manifest = oci.image_manifest(config, layers)
    files = {
        "oci-layout": oci.LAYOUT_MARKER.encode(),
        "index.json": oci.layout_index({image: Blob.of(manifest)}, oci.CONTAINERD_NAME).encode(),
        **{f"blobs/sha256/{Blob.of(blob).sha256}": blob for blob in (manifest, config, tar)},
    }
    members = [_member(path, content) for path, content in files.items()]
    return write_tar(scratch / "image.tar", members).read_bytes()


def _member(path: str, content: bytes, *, executable: bool = False) -> tuple[TarInfo, IO[bytes]]:
    return tar_entry(path, len(content), executable=executable), io.BytesIO(content)
