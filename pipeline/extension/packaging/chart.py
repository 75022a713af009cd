"""Packs the extension's own Helm chart."""

import gzip
import io
import tarfile
from dataclasses import dataclass

from pipeline import __version__
from pipeline.formats import oci
from pipeline.formats.digests import Blob, canonical_json, digest_of
from pipeline.host import shipped
from pipeline.pools.exporters.files import as_yaml
from pipeline.steps.tars import tar_entry

CHART_NAME = "gpubake-extension"
_SOURCE = shipped.IMAGES / "extension"
_CONFIG_TYPE = "application/vnd.cncf.helm.config.v1+json"
_LAYER_TYPE = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"


@dataclass(frozen=True)
class PackedChart:
    """A chart's archive, and the documents with which a registry holds it."""

    version: str
    archive: bytes
    config: bytes

    @property
    def manifest(self) -> bytes:
        return canonical_json(
            {
                "schemaVersion": 2,
                "mediaType": oci.MANIFEST_TYPE,
                "config": oci.descriptor_of(_CONFIG_TYPE, Blob.of(self.config)),
                "layers": [oci.descriptor_of(_LAYER_TYPE, Blob.of(self.archive))],
            }
        )


def version_for(digest: str) -> str:
    """Return a version that changes with the content. With the `h`, any digits are valid."""
    return f"{__version__}-h{digest[:12]}"


def pack_chart(image: str) -> PackedChart:
    """Return the chart that runs this image."""
    paths = sorted(path for path in _SOURCE.rglob("*") if path.is_file())
    files = {str(path.relative_to(_SOURCE)): path.read_text() for path in paths}
    files["values.yaml"] += f"\n{as_yaml({'image': image})}"
    description = {
        "apiVersion": "v2",
        "name": CHART_NAME,
        "description": "Gives a Shoot's GPU pools their drivers, from gpubake's signed manifest",
        "version": version_for(digest_of(files)),
        "appVersion": __version__,
    }
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for name, text in {"Chart.yaml": as_yaml(description), **files}.items():
            data = text.encode()
            archive.addfile(tar_entry(f"{CHART_NAME}/{name}", len(data)), io.BytesIO(data))
    packed = io.BytesIO()
    # Not compressed, since the versions of zlib differ in what they make. It is small.
    with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=0, mtime=0) as wrapper:
        wrapper.write(content.getvalue())
    return PackedChart(description["version"], packed.getvalue(), canonical_json(description))
