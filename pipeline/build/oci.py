"""The documents of an OCI image and of an OCI layout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from pipeline.build.step import SOURCE_DATE_EPOCH
from pipeline.host.cache import Blob
from pipeline.model.digests import canonical_json, sha256_of_bytes

LAYOUT_MARKER = '{"imageLayoutVersion":"1.0.0"}'
_MEDIA = "application/vnd.oci.image"


@dataclass(frozen=True)
class Layer:
    blob: Blob
    diff_id: str
    purpose: str


def image_config(
    arch: str, layers: Sequence[Layer], env: Mapping[str, str], labels: Mapping[str, str]
) -> bytes:
    created = datetime.fromtimestamp(SOURCE_DATE_EPOCH, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return canonical_json(
        {
            "architecture": arch,
            "os": "linux",
            "created": created,
            "config": {"Env": [f"{key}={value}" for key, value in env.items()], "Labels": labels},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{x.diff_id}" for x in layers]},
            "history": [{"created": created, "created_by": layer.purpose} for layer in layers],
        }
    )


def image_manifest(config: bytes, layers: Sequence[Layer]) -> bytes:
    config_blob = Blob(sha256=sha256_of_bytes(config), size=len(config))
    return canonical_json(
        {
            "schemaVersion": 2,
            "mediaType": f"{_MEDIA}.manifest.v1+json",
            "config": _descriptor("config.v1+json", config_blob),
            "layers": [_descriptor("layer.v1.tar+gzip", layer.blob) for layer in layers],
        }
    )


def layout_index(manifests: Mapping[str, Blob]) -> str:
    entries = [
        _descriptor("manifest.v1+json", blob)
        | {"annotations": {"org.opencontainers.image.ref.name": tag}}
        for tag, blob in sorted(manifests.items())
    ]
    index = {"schemaVersion": 2, "mediaType": f"{_MEDIA}.index.v1+json", "manifests": entries}
    return canonical_json(index).decode()


def _descriptor(kind: str, blob: Blob) -> dict[str, object]:
    return {"mediaType": f"{_MEDIA}.{kind}", "digest": f"sha256:{blob.sha256}", "size": blob.size}
