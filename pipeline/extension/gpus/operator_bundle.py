"""The GPU Operator's chart, as Helm has rendered it for every shoot alike."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import brotli
from pydantic import BaseModel, ConfigDict

from pipeline.extension.runtime.client import Object
from pipeline.formats.digests import canonical_json, digest_of

# Gardener denies all traffic in a shoot's kube-system, from Kubernetes 1.33 on, but for these.
NETWORK_LABELS = {
    "networking.gardener.cloud/to-apiserver": "allowed",
    "networking.gardener.cloud/to-dns": "allowed",
}
# Without it, Gardener deletes an object itself when the Shoot is deleted, and waits for it to go.
NO_CLEANUP = {"shoot.gardener.cloud/no-cleanup": "true"}
# For the DaemonSets and pods that the operator makes, which it would make again and again.
OPERAND_LABELS = NETWORK_LABELS | NO_CLEANUP
# A pool may have any taints.
TOLERATE_ALL = [{"operator": "Exists"}]
# The parts of a ClusterPolicy whose images may run. A pool's settings can turn the last two on.
_PARTS = ("validator", "devicePlugin", "dcgm", "dcgmExporter", "gfd", "nodeStatusExporter")
_OPTIONAL_PARTS = ("toolkit", "migManager")


class OperatorBundle(BaseModel):
    model_config = ConfigDict(frozen=True)

    version: str
    # The ClusterPolicy, to which each shoot adds its own settings.
    policy: dict[str, Any]
    # All the other objects.
    objects: tuple[dict[str, Any], ...]

    @cached_property
    def digest(self) -> str:
        return digest_of([self.policy, self.objects])[:16]

    @cached_property
    def compressed_objects(self) -> bytes:
        """Gardener's resource manager reads Brotli. Every shoot of a seed has a copy in etcd."""
        return bytes(brotli.compress(as_documents(list(self.objects)), quality=9))

    @property
    def shell_image(self) -> str:
        """An image with a shell, which every GPU node pulls anyway."""
        return _image_of(self.policy["spec"]["validator"])

    def images(self) -> list[str]:
        """Return the container images that a shoot may pull, apart from the installers."""
        spec = self.policy["spec"]
        parts = [spec[name] for name in _PARTS if spec[name].get("enabled", True)]
        parts += [spec[name] for name in _OPTIONAL_PARTS]
        return sorted({*map(_image_of, parts), *self._images_of_pods()})

    def _images_of_pods(self) -> Iterator[str]:
        for content in self.objects:
            pod = content.get("spec", {}).get("template", {}).get("spec", {})
            for container in (*pod.get("initContainers", ()), *pod.get("containers", ())):
                yield container["image"]
                # This is how the operator learns of the driver manager's.
                for variable in container.get("env") or ():
                    if variable["name"].endswith("_IMAGE") and variable.get("value"):
                        yield variable["value"]


def as_documents(objects: list[Object]) -> bytes:
    """Return a YAML stream. Each object is JSON, in which no text can turn into a number."""
    return b"".join(b"---\n" + canonical_json(content).strip() + b"\n" for content in objects)


def _image_of(part: Object) -> str:
    separator = "@" if part["version"].startswith("sha256:") else ":"
    return f"{part['repository']}/{part['image']}{separator}{part['version']}"
