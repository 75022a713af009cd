"""Output folders for `smoke`: made-up ones, and real ones with changed installers."""

import ast
import gzip
import json
import re
import shutil

from pipeline.formats import oci
from pipeline.formats.digests import Blob
from pipeline.formats.manifest import Driver, Image, Installer, Manifest, Pair
from pipeline.project.output_dir import OutputDir, oci_blob_path
from tests.support.files import plain_tar, write

GPUS = {
    "10de:1eb8": ("open", "proprietary"),
    "10de:27b8": ("open", "proprietary"),
    "10de:2237": ("open", "proprietary"),
    "10de:20b0": ("open", "proprietary"),
    "10de:1db5": ("proprietary",),
}


def request_in(user_data):
    return json.loads(ast.literal_eval(re.search(r"^REQUEST = (.*)", user_data, re.M)[1]))


def _store(folder, content):
    blob = Blob.of(content)
    write(folder, {oci_blob_path(blob.sha256): content})
    return blob


def layer_of(folder, files):
    tar = plain_tar(files, mode=0o755)
    return oci.Layer(_store(folder, gzip.compress(tar, 1, mtime=0)), Blob.of(tar).sha256, "test")


def store_image(folder, layers, settings):
    config = oci.image_config("amd64", layers, settings)
    _store(folder, config)
    return f"sha256:{_store(folder, oci.image_manifest(config, layers)).sha256}"


def made_up(folder, drivers=("550",), kinds=("open",), gpus=GPUS):
    disk = bytes(range(256)) * 3000
    write(folder, {"images/node.raw": disk})
    shared = {"arch": "amd64", "kernel": "6.12"}
    row = {"os_version": "1", "flavor": "aws", **shared}
    table = [
        {"pci_id": pci_id, "name": pci_id, "module_types": types} for pci_id, types in gpus.items()
    ]
    manifest = Manifest(
        schema=1,
        name="test",
        images=[
            Image(
                id="node",
                file="images/node.raw",
                toolkit="1",
                containerd="1",
                **row,
                **Blob.of(disk).model_dump(),
            )
        ],
        installers=[
            Installer(
                id=d,
                tag=d,
                driver=d,
                revision=1,
                os_tag="debian13",
                module_types=kinds,
                digest=store_image(folder, [layer_of(folder, {d: b""})], {}),
                **shared,
            )
            for d in drivers
        ],
        drivers=[
            Driver(version=d, branch=d, max_cuda=None, end_of_life=None, gpus=table)
            for d in drivers
        ],
        pairs=[Pair(image="node", driver=d, installer=d, status="built", **row) for d in drivers],
    )
    write(folder, {"manifest.json": manifest.render()})
    return OutputDir(folder)


def with_changed_installers(source, pair, folder, changes):
    """One pair's image, with its installer once for each set of files in `changes` put on top."""
    source = OutputDir(source)
    manifest = source.built_manifest()
    (image,) = (entry for entry in manifest.images if entry.id == pair["image"])
    (real,) = (entry for entry in manifest.installers if entry.id == pair["installer"])
    (original,) = (p for p in manifest.pairs if (p.image, p.installer) == (image.id, real.id))
    oci_manifest, config, *blobs = source.blobs_of(real)
    for name in (image.file, *(oci_blob_path(blob.sha256) for blob in blobs)):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source.folder / name, folder / name)
    document = json.loads((source.folder / oci_blob_path(config.sha256)).read_text())
    diff_ids = (digest.removeprefix("sha256:") for digest in document["rootfs"]["diff_ids"])
    described = json.loads((source.folder / oci_blob_path(oci_manifest.sha256)).read_text())
    layers = [
        oci.Layer(blob, diff_id, "real", descriptor["mediaType"])
        for blob, diff_id, descriptor in zip(blobs, diff_ids, described["layers"], strict=True)
    ]

    installers = []
    pairs = []
    for name, files in changes.items():
        digest = store_image(folder, [*layers, layer_of(folder, files)], document["config"])
        installers.append(real.model_copy(update={"id": name, "tag": name, "digest": digest}))
        pairs.append(original.model_copy(update={"installer": name, "evidence": ()}))
    changed = manifest.model_copy(
        update={"images": (image,), "installers": tuple(installers), "pairs": tuple(pairs)}
    )
    write(folder, {"manifest.json": changed.render()})
    return OutputDir(folder)
