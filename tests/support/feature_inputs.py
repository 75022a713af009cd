"""Things for a feature to fetch: archives, and container images in a registry."""

import hashlib
import io
import json
import tarfile

from pipeline.build import run
from pipeline.build.graph import Graph
from pipeline.formats import oci
from pipeline.formats.digests import Blob
from pipeline.formats.manifest import File
from pipeline.formats.oci_repository import OciRepository
from pipeline.host.mirrors import Mirrors
from pipeline.host.workspace import open_workspace
from pipeline.project.load import load_project
from pipeline.project.lockfile import read_lock
from pipeline.project.plan import make_plan
from pipeline.steps.scheduler import with_needs
from pipeline.stores.oci.registry import Registry
from tests.conftest import Notes
from tests.support.files import write

DOCKER_TYPES = {
    "index": "application/vnd.docker.distribution.manifest.list.v2+json",
    "manifest": "application/vnd.docker.distribution.manifest.v2+json",
    "config": "application/vnd.docker.container.image.v1+json",
    "layer": "application/vnd.docker.image.rootfs.diff.tar",
}
OCI_TYPES = {
    "index": oci.INDEX_TYPE,
    "manifest": oci.MANIFEST_TYPE,
    "config": oci.CONFIG_TYPE,
    "layer": oci.PLAIN_LAYER_TYPE,
}


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def tar_of(entries, mode="w"):
    """Each entry is a name with its content, or with the fields of a header."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode=mode) as archive:
        for name, value in entries.items() if isinstance(entries, dict) else entries:
            fields = {"content": value} if isinstance(value, bytes) else dict(value)
            content = fields.pop("content", b"")
            entry = tarfile.TarInfo(name)
            for field, setting in (fields | {"size": len(content)}).items():
                setattr(entry, field, setting)
            archive.addfile(entry, io.BytesIO(content))
    return stream.getvalue()


def symlink(target):
    return {"type": tarfile.SYMTYPE, "linkname": target}


def hardlink(target):
    return {"type": tarfile.LNKTYPE, "linkname": target}


def write_feature(folder, name="acme", files=None, **info):
    texts = {"info.yaml": json.dumps({"type": "element", **info}, indent=2), **(files or {})}
    write(folder / "features" / name, texts)


def push_image(address, scratch, architectures=("386", "amd64", "arm64"), types=OCI_TYPES):
    """Push an image for each architecture, and their index. Return the digests by those words."""
    client = Registry(OciRepository.parse(address), "pull,push")

    def push(kind, content):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        blob = Blob.of(content)
        if kind in ("index", "manifest"):
            upload = {"headers": {"Content-Type": types[kind]}, "data": content}
            client._status("PUT", f"manifests/sha256:{blob.sha256}", (201,), **upload)
        else:
            (scratch / "blob").write_bytes(content)
            client.put_blob(File.of("blob", blob), scratch / "blob", lambda size: None)
        return oci.descriptor_of(types[kind], blob)

    def document(kind, **fields):
        return push(kind, {"schemaVersion": 2, "mediaType": types[kind], **fields})

    entries = {}
    for arch in architectures:
        platform = {"os": "linux", "architecture": arch}
        layer = push("layer", tar_of({"arch": arch.encode()}))
        root = {"type": "layers", "diff_ids": [layer["digest"]] * 2}
        config = push("config", platform | {"rootfs": root})
        manifest = document("manifest", config=config, layers=[layer, layer])
        entries[arch] = manifest | {"platform": platform}
    entries["index"] = document("index", manifests=list(entries.values()))
    return {name: entry["digest"] for name, entry in entries.items()}


def steps_of(folder):
    """Return the project, its lock and the steps of its first image."""
    project = load_project(folder / "matrix.yaml")
    lock = read_lock(folder / "matrix.lock")
    plan = make_plan(project, lock)
    return project, lock, Graph(project, lock, plan).steps_of(plan.pairs[0].cell).image


def packed_files(folder, cache):
    """Run the steps that pack downloads and container images. Return all entries, by name."""
    project, lock, image = steps_of(folder)
    mirrors = Mirrors(project.archives, project.matrix.mirrors)
    entries = {}
    with open_workspace(cache, mirrors, 1, Notes()) as workspace:
        for step in with_needs([image.disk]):
            if step.kind in ("download", "preload"):
                outputs = run.make_one(step, lock, workspace, folder / "logs")
                with tarfile.open(cache.verified_path(outputs["files.tar"])) as archive:
                    for entry in archive:
                        content = archive.extractfile(entry).read() if entry.isfile() else None
                        entries[entry.name] = (entry, content)
    return entries
