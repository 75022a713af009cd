"""The container images that a cluster pulls, and the Helm values that take them from a mirror.

A chart names its own images. They are read from the archive that the user will install.
"""

import io
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from pipeline.errors import InputError
from pipeline.formats.oci_repository import mirrored
from pipeline.host.user_files import read_bytes
from pipeline.pools.pools_file import LoadedPoolsFile

_MAX_UNPACKED_BYTES = 64 << 20
_NAMES = {
    "gpu_operator": "gpu-operator",
    "device_plugin": "nvidia-device-plugin",
    "efa": "aws-efa-k8s-device-plugin",
}


@dataclass(frozen=True)
class ChartImages:
    """What one chart pulls."""

    # As the chart names them.
    images: Sequence[str]
    # What to add to the chart's values. Empty with no mirror.
    values: dict[str, Any]


def chart_images(pools_file: LoadedPoolsFile, key: str, parts: Sequence[str]) -> ChartImages | None:
    """Return the images under these dotted paths of a chart's values. None with no such chart.

    `key` is the chart's under `charts`.
    """
    mirror, place = pools_file.file.mirror, ("charts", key)
    if not (name := getattr(pools_file.file.charts, key)):
        if mirror:
            message = f"`mirror` needs the chart {_NAMES[key]}, to learn of its images"
            hint = f"Save it with `helm pull`, and name the archive as `charts.{key}`."
            raise pools_file.error(("mirror",), message, hint)
        return None
    images = set()
    values: dict[str, Any] = {}
    try:
        charts = _charts_in(read_bytes(pools_file.path.parent / name))
        if charts[""]["name"] != _NAMES[key]:
            raise InputError(f"{name} is the chart {charts['']['name']!r:.60}, not {_NAMES[key]}")
        for part in parts:
            repository, image = _image_at(charts, part.split("."))
            images.add(image)
            if mirror:
                holder = values
                for step in part.split("."):
                    holder = holder.setdefault(step, {})
                holder["repository"] = mirrored(repository, mirror)
    except InputError as error:
        raise pools_file.error(place, error.message, error.hint) from None
    except (tarfile.TarError, EOFError, zlib.error, OSError, yaml.YAMLError):
        hint = "Name the archive that `helm pull` saves."
        raise pools_file.error(place, f"{name} is not a whole Helm chart", hint) from None
    except (KeyError, TypeError):
        message = f"{name} does not name its images as gpubake expects of {_NAMES[key]}"
        raise pools_file.error(place, message, "Take a current release of that chart.") from None
    return ChartImages(sorted(images), values)


def full_name(image: str) -> str:
    """Return an image's name with the host that a container runtime assumes."""
    host, slash, _ = image.partition("/")
    if not slash:
        return f"docker.io/library/{image}"
    return image if "." in host or ":" in host or host == "localhost" else f"docker.io/{image}"


def _charts_in(archive: bytes) -> dict[str, dict[str, Any]]:
    """Return the Chart.yaml of the chart, under "", and of each subchart, with their `values`."""
    charts: dict[str, dict[str, Any]] = {}
    for (*folder, file_name), content in _small_files(archive):
        if len(folder) == 1 or (folder[1:2] == ["charts"] and not folder[3:]):
            # Every scalar is text, so that the version 1.10 stays as it is.
            data = yaml.load(content, yaml.BaseLoader)
            chart = charts.setdefault("".join(folder[2:]), {})
            chart.update(data if file_name == "Chart.yaml" else {"values": data})
    return charts


def _small_files(archive: bytes) -> Iterator[tuple[list[str], bytes]]:
    unpacked = 0
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:gz") as tar:
        for member in tar:
            unpacked += member.size + tarfile.BLOCKSIZE
            if unpacked > _MAX_UNPACKED_BYTES:
                raise InputError(f"it unpacks to over {_MAX_UNPACKED_BYTES >> 20} MiB")
            path = member.name.split("/")
            if path[-1] in ("Chart.yaml", "values.yaml") and (file := tar.extractfile(member)):
                yield path, file.read()


def _image_at(charts: dict[str, dict[str, Any]], path: list[str]) -> tuple[str, str]:
    """Return the `repository` at a place in the values, and the whole name of its image."""
    chart = charts[""]
    if path[0] in charts:
        chart, path = charts[path[0]], path[1:]
    part: Any = chart["values"]
    for step in path:
        part = part[step]
    # The operator's chart has a folder, an image and a version. Others have a name and a tag.
    name = f"{part['repository']}/{part['image']}" if "image" in part else part["repository"]
    tag = part.get("version") or part.get("tag")
    if not tag:
        tag = chart["appVersion"]
        # The device plugin's chart puts a v before it.
        tag = f"v{tag}" if chart["name"] == _NAMES["device_plugin"] else tag
    return part["repository"], f"{name}{'@' if tag.startswith('sha256:') else ':'}{tag}"
