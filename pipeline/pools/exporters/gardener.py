"""Machine images for a CloudProfile, and worker pools for a Shoot, on AWS."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from pipeline.errors import GpubakeError, raise_all
from pipeline.formats.built_pairs import BuiltPair, images_of
from pipeline.formats.manifest import CHANNELS, Channel, Image
from pipeline.formats.naming import GARDEN_LINUX_TAG
from pipeline.formats.versions import numbers_of, os_order, suite_of
from pipeline.pools.cluster import Cluster
from pipeline.pools.exporters import amis, garden_linux, gardener_extension, gpu_operator
from pipeline.pools.exporters.files import ConsumerFiles, Object, kubernetes_object, yaml_file
from pipeline.pools.exporters.gardener_worker import AWS_API, CRI, gardener_version, worker_of

_CORE = "core.gardener.cloud/v1beta1"
_MAX_WORKER_NAME = 15
_SEMVER = r"[0-9]+(\.[0-9]+){0,2}(-[a-z0-9.]+)?"
# Gardener's Garden Linux extension is registered for this type.
_STOCK_NAME = "gardenlinux"


def export(cluster: Cluster) -> ConsumerFiles:
    """Make the CloudProfile's images and the Shoot's workers."""
    amis.require_aws(cluster)
    raise_all(
        cluster.pools_file.pool_error(
            pool.pool, "name", f"Gardener takes names of up to {_MAX_WORKER_NAME} characters"
        )
        for pool in cluster.pools
        if len(pool.name) > _MAX_WORKER_NAME
    )
    if cluster.is_stock:
        return _for_stock_nodes(cluster)
    settings = cluster.file.gardener
    name = settings.image_name or _STOCK_NAME
    in_use = _pairs_by_image(cluster)
    if name == _STOCK_NAME:
        _refuse_stock_versions(cluster, in_use)
    classifications = _classifications(in_use)
    profile = _profile(name, images_of(pairs[0] for pairs in in_use), classifications, cluster)
    namespaced = kubernetes_object(
        _CORE,
        "NamespacedCloudProfile",
        _profile_name(cluster),
        namespace=settings.namespace,
        spec={"parent": {"kind": "CloudProfile", "name": settings.cloud_profile}, **profile},
    )
    # The two parts have no name, so that kubectl cannot put them in place of the whole.
    files = {
        "cloudprofile.part.yaml": yaml_file(
            "To merge into the CloudProfile, if you do not use the namespaced one.",
            {"apiVersion": _CORE, "kind": "CloudProfile", "spec": profile},
        ),
        "namespacedcloudprofile.yaml": yaml_file("To apply to the garden cluster.", namespaced),
        "shoot.part.yaml": _shoot(cluster, name),
    }
    if name != _STOCK_NAME and not settings.has_gpubakes_extension:
        registration = _registration(name, settings.extension or f"os-{name}")
        files["controllerregistration.yaml"] = yaml_file(
            "To apply to the garden cluster, by its operator.", registration
        )
    return ConsumerFiles(files, list(_warnings(cluster, name, in_use, classifications)))


def _for_stock_nodes(cluster: Cluster) -> ConsumerFiles:
    """Make only the workers, since the landscape's own CloudProfile has the image."""
    pairs = [built for pool in cluster.pools for built in pool.built_pairs]
    for built in pairs:
        if built.installer.os_tag != GARDEN_LINUX_TAG:
            raise GpubakeError(
                f"{built} is for {built.installer.os_tag}, and the one stock image that gpubake "
                "can name to Gardener is Garden Linux",
                "Build the aws-gardener flavor, without `images: false`. Or use only --for "
                "gpu-operator, and give your workers the labels in its nodes.yaml.",
            )
    amis.region_of(cluster)
    name = cluster.file.gardener.image_name or _STOCK_NAME
    versions = ", ".join(
        sorted({gardener_version(pool.built_pair) for pool in cluster.pools}, key=os_order)
    )
    text = (
        f"no CloudProfile is written for stock nodes: yours must list {name} {versions}. Publish "
        "the installers of a later version before one of these expires"
    )
    warnings = [("", text), *_zone_warnings(cluster), *gpu_operator.per_version_warnings(cluster)]
    return ConsumerFiles({"shoot.part.yaml": _shoot(cluster, name)}, warnings)


def _shoot(cluster: Cluster, image_name: str) -> str:
    spec: Object = {
        "maintenance": {"autoUpdate": {"machineImageVersion": False}},
        "provider": {"workers": [worker_of(cluster, pool, image_name) for pool in cluster.pools]},
    }
    if cluster.file.gardener.shoot and not cluster.is_stock:
        spec["cloudProfile"] = {"kind": "NamespacedCloudProfile", "name": _profile_name(cluster)}
    if cluster.requirements.extension and not cluster.requirements.picks_at_boot:
        spec["extensions"] = [gardener_extension.shoot_entry(cluster)]
    purpose = "To merge into the Shoot."
    if not cluster.file.gardener.system_components:
        purpose += " It needs another worker pool, for Gardener's system pods."
    return yaml_file(purpose, {"apiVersion": _CORE, "kind": "Shoot", "spec": spec})


def _profile_name(cluster: Cluster) -> str:
    settings = cluster.file.gardener
    return "-".join(filter(None, (settings.cloud_profile, "gpubake", settings.shoot)))


def _pairs_by_image(cluster: Cluster) -> list[list[BuiltPair]]:
    """Group the pairs in use by image, the newest first, and check that Gardener can use each."""
    by_version: dict[str, list[BuiltPair]] = defaultdict(list)
    region = amis.region_of(cluster)
    for pool in cluster.pools:
        for image in images_of(pool.built_pairs):
            amis.require_ami(image, region)
        for built in pool.built_pairs:
            by_version[built.pair.os_version].append(built)
    for version, pairs in by_version.items():
        if not re.fullmatch(_SEMVER, version):
            raise GpubakeError(
                f"Gardener cannot read OS version {version}", "It takes up to three numbers."
            )
        ids = sorted({built.pair.node for built in pairs})
        if len(ids) > 1:
            message = f"{' and '.join(ids)} would be one version to Gardener"
            hint = "Set `flavor` to one for all pools, or give each flavor its own OS version."
            raise cluster.pools_file.error((), message, hint)
    return [by_version[version] for version in sorted(by_version, key=os_order, reverse=True)]


def _refuse_stock_versions(cluster: Cluster, in_use: Sequence[Sequence[BuiltPair]]) -> None:
    """Refuse an image of gpubake's that would have the name and version of a stock one.

    The AWS provider refuses a version that the parent profile has. Merged into that profile, the
    image would be offered to every shoot as Garden Linux's own.
    """
    for built, *_ in in_use:
        version = built.pair.os_version
        if built.installer.os_tag == GARDEN_LINUX_TAG and version == suite_of(version):
            raise cluster.pools_file.error(
                ("gardener", "image_name"),
                f"Gardener could not tell {built.pair.node} from the stock image "
                f"{_STOCK_NAME} {garden_linux.profile_version(version)}",
                f"Build it as OS version {version}-gpu, or set `gardener.image_name` to a name "
                "that an OS extension of yours serves.",
            )


def _kubelet_constraint(cluster: Cluster, image: Image) -> str | None:
    """Return the kubelets that Gardener may run on an image.

    Gardener checks this at every change of a Shoot, also for the workers that it has already. So an
    image from before manifests had such a range gets none until the cluster's version is known.
    """
    if not image.kubernetes and not cluster.file.kubernetes:
        return None
    return cluster.hardware.kubernetes.kubelet_constraint([image], cluster.file.kubernetes)


def _lowest_channel(pairs: Sequence[BuiltPair]) -> Channel:
    channels: list[Channel] = [built.pair.known_channel or "preview" for built in pairs]
    return min(channels, key=CHANNELS.index)


def _classifications(in_use: Sequence[Sequence[BuiltPair]]) -> dict[str, Channel]:
    """Classify each OS version by the lowest channel of its pairs.

    Gardener allows one supported version in a minor. The newest gets it, and the others become
    deprecated.
    """
    classifications: dict[str, Channel] = {}
    supported_minors = set()
    for pairs in in_use:
        version = pairs[0].pair.os_version
        lowest = _lowest_channel(pairs)
        minor = (*numbers_of(version), 0)[:2]
        classifications[version] = (
            "deprecated" if lowest == "supported" and minor in supported_minors else lowest
        )
        if lowest == "supported":
            supported_minors.add(minor)
    return classifications


def _profile(
    name: str, images: Sequence[Image], classifications: dict[str, Channel], cluster: Cluster
) -> Object:
    """Return the part of a CloudProfile's spec that lists the images and their AMIs."""
    versions = []
    mappings = []
    for image in images:
        entry: Object = {
            "version": image.os_version,
            "classification": classifications[image.os_version],
        }
        if image.expires:
            entry["expirationDate"] = f"{image.expires}T00:00:00Z"
        entry["cri"] = [CRI]
        if constraint := _kubelet_constraint(cluster, image):
            entry["kubeletVersionConstraint"] = constraint
        regions = [{"name": region, "ami": ami} for region, ami in sorted(image.amis.items())]
        mapping: Object = {"version": image.os_version}
        if cluster.file.gardener.capabilities:
            capabilities = {"architecture": [image.arch]}
            entry["capabilityFlavors"] = [capabilities]
            mapping["capabilityFlavors"] = [{"capabilities": capabilities, "regions": regions}]
        else:
            entry["architectures"] = [image.arch]
            mapping["regions"] = [region | {"architecture": image.arch} for region in regions]
        versions.append(entry)
        mappings.append(mapping)
    # The stock image has a strategy already, which is not ours to change.
    strategy = {} if name == _STOCK_NAME else {"updateStrategy": "minor"}
    return {
        "machineImages": [{"name": name, **strategy, "versions": versions}],
        "providerConfig": {
            "apiVersion": AWS_API,
            "kind": "CloudProfileConfig",
            "machineImages": [{"name": name, "versions": mappings}],
        },
    }


def _registration(name: str, extension: str) -> Object:
    """Return the object that hands an image name of one's own to an OS extension."""
    spec = {
        "deployment": {"deploymentRefs": [{"name": extension}]},
        "resources": [{"kind": "OperatingSystemConfig", "type": name}],
    }
    return kubernetes_object(_CORE, "ControllerRegistration", f"os-{name}", spec=spec)


def _warnings(
    cluster: Cluster,
    name: str,
    in_use: Sequence[Sequence[BuiltPair]],
    classifications: dict[str, Channel],
) -> Iterator[tuple[str, str]]:
    settings = cluster.file.gardener
    if name == _STOCK_NAME:
        text = f"these versions join the stock {name} ones, to which Gardener moves a pool"
        yield "", f"{text} if its version expires or leaves the profile"
    elif settings.has_gpubakes_extension:
        yield "", f"the extension's `image_names` must have {name}, or the Shoot fails to reconcile"
    else:
        text = f"an OS extension must act on type {name}; the stock Garden Linux one does not"
        yield "", f"{text}. Without one, the whole Shoot fails to reconcile"
    if not settings.shoot:
        text = f"the output for another Shoot of the project would replace {_profile_name(cluster)}"
        yield "", f"{text}, and drop this Shoot's versions; set `gardener.shoot`"
    yield from _constraint_warnings(cluster, images_of(pairs[0] for pairs in in_use))
    for pairs in in_use:
        version = pairs[0].pair.os_version
        if classifications[version] != _lowest_channel(pairs):
            yield "", f"{version} is written as deprecated: a minor can have one supported version"
        if version != suite_of(version):
            yield (
                "",
                f"to Gardener {version} comes before {suite_of(version)}; name it in the Shoot",
            )
    yield from _zone_warnings(cluster)
    yield from gpu_operator.per_version_warnings(cluster)


def _constraint_warnings(cluster: Cluster, images: Sequence[Image]) -> Iterator[tuple[str, str]]:
    if cluster.file.kubernetes:
        return
    for image in images:
        if constraint := _kubelet_constraint(cluster, image):
            text = f"Gardener will refuse a Shoot with these images outside Kubernetes {constraint}"
        else:
            text = "nothing keeps Gardener from a Kubernetes version that these images do not serve"
        yield "", f"{text}; set `kubernetes` to the Shoot's version"


def _zone_warnings(cluster: Cluster) -> Iterator[tuple[str, str]]:
    for pool in cluster.pools:
        if not pool.zones:
            yield pool.name, "Gardener refuses a worker pool with no zone; set `zones`"
