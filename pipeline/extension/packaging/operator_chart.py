"""Renders the GPU Operator's chart with Helm, once for all shoots."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import yaml

from pipeline.errors import HostError
from pipeline.extension.gpus.operator_bundle import (
    NETWORK_LABELS,
    OPERAND_LABELS,
    TOLERATE_ALL,
    OperatorBundle,
)
from pipeline.extension.runtime.client import Object
from pipeline.extension.settings import LoadedSettings
from pipeline.extension.shoot import field_of
from pipeline.formats.digests import sha256_of_bytes
from pipeline.formats.extension.provider_config import SHOOT_NAMESPACE
from pipeline.formats.extension.settings import OperatorChart
from pipeline.formats.oci_repository import mirrored
from pipeline.host import process
from pipeline.host.user_files import read_bytes
from pipeline.pools.exporters import operator_values

RELEASE_NAME = "gpu-operator"
_MAX_CHART_BYTES = 16 << 20
# Helm would take its own version of Kubernetes, and two Helms would then disagree.
_KUBERNETES = "1.33.0"
_GARDENER = "resources.gardener.cloud"

# The Helm values that every shoot has.
SHOOT_VALUES: Object = operator_values.ALWAYS | {
    "daemonsets": {"tolerations": TOLERATE_ALL, "labels": OPERAND_LABELS},
    "node-feature-discovery": {"worker": {"tolerations": TOLERATE_ALL}},
}


def render_operator(settings: LoadedSettings) -> OperatorBundle:
    """Return the objects of the chart that the settings pin."""
    if not (chart := settings.file.gpu_operator):
        hint = "Give it the `chart` that `helm pull` saves, and that file's `sha256`."
        raise settings.error((), "`gpu_operator` is missing", hint)
    # Gardener's resource manager runs no hooks. The chart's only keep its CRDs up to date.
    documents = yaml.load_all(_run_helm(settings, chart), yaml.CSafeLoader)
    objects = [_for_gardener(content) for content in documents if content]
    policies = [content for content in objects if content["kind"] == "ClusterPolicy"]
    if len(policies) != 1 or not _takes_upgrade_policies(objects):
        raise settings.error(
            ("gpu_operator", "chart"),
            "it gives no ClusterPolicy, or its NVIDIADriver has no `upgradePolicy`",
            "Take the chart gpu-operator, 26.7 or later, and leave `clusterPolicy.deployCR` on.",
        )
    (policy,) = policies
    objects.remove(policy)
    objects.sort(key=lambda content: (content["kind"], content["metadata"]["name"]))
    version = policy["metadata"]["labels"]["app.kubernetes.io/version"]
    return OperatorBundle(version=version, policy=policy, objects=tuple(objects))


def with_mirror(bundle: OperatorBundle, settings: LoadedSettings) -> OperatorBundle:
    """Return the bundle with every image taken from the mirror, if the settings name one."""
    if not (mirror := settings.mirror):
        return bundle
    hosts = {image.partition("/")[0] for image in bundle.images()}

    def rewrite(value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {name: rewrite(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [rewrite(item, key) for item in value]
        # `value` is that of a variable, such as DRIVER_MANAGER_IMAGE.
        names_image = key in ("image", "repository", "value") and isinstance(value, str)
        return (
            mirrored(value, mirror) if names_image and value.partition("/")[0] in hosts else value
        )

    return OperatorBundle.model_validate(rewrite(bundle.model_dump(mode="json"), ""))


def _run_helm(settings: LoadedSettings, chart: OperatorChart) -> str:
    archive = read_bytes(settings.beside(chart.chart), _MAX_CHART_BYTES)
    if (found := sha256_of_bytes(archive)) != chart.sha256:
        raise settings.error(
            ("gpu_operator", "sha256"),
            f"{chart.chart} has the SHA-256 {found}",
            "Pull the chart again. If you meant to change it, write that hash.",
        )
    if not (helm := shutil.which("helm")):
        raise HostError("helm is not on the PATH", "Install Helm: it renders the operator's chart.")
    more = read_bytes(settings.beside(chart.values)) if chart.values else b""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "chart.tgz").write_bytes(archive)
        (folder / "values.yaml").write_bytes(more)
        (folder / "gpubake.json").write_text(json.dumps(SHOOT_VALUES))
        command = [helm, "template", RELEASE_NAME, "./chart.tgz", "--include-crds", "--no-hooks"]
        command += [f"--namespace={SHOOT_NAMESPACE}", f"--kube-version={_KUBERNETES}"]
        command += ["--values=values.yaml", "--values=gpubake.json"]
        try:
            return process.run(command, env={"HOME": name}, cwd=folder)
        except process.CommandError as error:
            raise settings.error(
                ("gpu_operator",), f"Helm cannot render the chart: {error.message}"
            ) from None


def _for_gardener(content: Object) -> Object:
    """Add to an object what a shoot's resource manager and network need."""
    metadata = content["metadata"]
    notes = {}
    if content["kind"] == "CustomResourceDefinition":
        # As with Helm. Deleting one would delete the owner's own objects of that kind.
        notes = {f"{_GARDENER}/keep-object": "true"}
    elif template := field_of(content, "spec", "template"):
        template["metadata"]["labels"] |= NETWORK_LABELS
        # A later chart may change a selector, which Kubernetes refuses.
        notes = {f"{_GARDENER}/delete-on-invalid-update": "true"}
    if content["kind"] == "DaemonSet":
        # Node Feature Discovery runs on all nodes, whose health Gardener reports itself.
        notes[f"{_GARDENER}/skip-health-check"] = "true"
    if notes:
        metadata["annotations"] = (metadata.get("annotations") or {}) | notes
    return content


def _takes_upgrade_policies(objects: list[Object]) -> bool:
    """Whether the operator can roll each pool's driver by that pool's own rules."""
    path = ("schema", "openAPIV3Schema", "properties", "spec", "properties", "upgradePolicy")
    return any(
        field_of(version, *path)
        for content in objects
        if content["metadata"]["name"] == "nvidiadrivers.nvidia.com"
        for version in content["spec"]["versions"]
    )
