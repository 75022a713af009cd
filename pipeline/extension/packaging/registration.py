"""The objects that tell a Gardener landscape of the extension."""

from pipeline.extension.runtime.client import Object
from pipeline.extension.settings import LoadedSettings
from pipeline.formats.naming import EXTENSION_TYPE
from pipeline.pools.exporters.files import kubernetes_object

# Gardener then holds the extension's own pods to the strictest of Kubernetes' pod standards.
_ANNOTATIONS = {"security.gardener.cloud/pod-security-enforce": "restricted"}


def operator_extension(settings: LoadedSettings, chart: str) -> Object:
    """Return the object from which gardener-operator makes the two of `controller_registration`."""
    deployment = {"helm": {"ociRepository": {"ref": chart}}, "values": chart_values(settings)}
    spec = {"resources": _resources(settings), "deployment": {"extension": deployment}}
    return _annotated("operator.gardener.cloud/v1alpha1", "Extension", spec)


def controller_registration(settings: LoadedSettings, chart: str) -> list[Object]:
    """Return the objects for a landscape that has no gardener-operator."""
    helm = {"ociRepository": {"ref": chart}, "values": chart_values(settings)}
    spec = {
        "resources": _resources(settings),
        "deployment": {"deploymentRefs": [{"name": EXTENSION_TYPE}]},
    }
    return [
        kubernetes_object(
            "core.gardener.cloud/v1", "ControllerDeployment", EXTENSION_TYPE, helm=helm
        ),
        _annotated("core.gardener.cloud/v1beta1", "ControllerRegistration", spec),
    ]


def chart_values(settings: LoadedSettings) -> Object:
    """Return the Helm values that hand the settings to the extension's pod."""
    for_building = {"format", "public_keys", "gpu_operator", "repository"}
    return {
        "settings": settings.file.model_dump(mode="json", exclude=for_building, exclude_none=True),
        "publicKeys": [key.pem for key in settings.keys],
    }


def _resources(settings: LoadedSettings) -> list[Object]:
    # gardenlet waits for this before it makes any machine, so a driver comes before its first node.
    lifecycle = {"reconcile": "AfterKubeAPIServer"}
    extension = {
        "kind": "Extension",
        "type": EXTENSION_TYPE,
        "clusterCompatibility": ["shoot"],
        "lifecycle": lifecycle,
    }
    images = ({"kind": "OperatingSystemConfig", "type": name} for name in settings.file.image_names)
    return [extension, *images]


def _annotated(api_version: str, kind: str, spec: Object) -> Object:
    content = kubernetes_object(api_version, kind, EXTENSION_TYPE, spec=spec)
    content["metadata"]["annotations"] = _ANNOTATIONS
    return content
