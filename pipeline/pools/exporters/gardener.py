"""Machine images for a CloudProfile, and worker pools for a Shoot."""

from collections.abc import Iterator, Mapping, Sequence

from pipeline.errors import GpubakeError, raise_all
from pipeline.formats.naming import GARDEN_LINUX_TAG
from pipeline.formats.vendors import NVIDIA, TITLES, KnownVendor
from pipeline.formats.versions import os_order, suite_of
from pipeline.pools.cloud_images import region_fault, region_of, stated_warnings
from pipeline.pools.cluster import Cluster
from pipeline.pools.exporters import garden_linux, gardener_extension, gpu_operator
from pipeline.pools.exporters.files import ConsumerFiles, Object, kubernetes_object, yaml_file
from pipeline.pools.exporters.gardener_profile import (
    STOCK_NAME,
    ProfileVersion,
    classifications_of,
    kubelet_constraint,
    profile_spec,
    versions_in_use,
)
from pipeline.pools.exporters.gardener_worker import gardener_version, provider_part, worker_of
from pipeline.pools.places import placeless_on_cloud

_CORE = "core.gardener.cloud/v1beta1"
_MAX_WORKER_NAME = 15


def export(cluster: Cluster) -> ConsumerFiles:
    """Make the CloudProfile's images and the Shoot's workers."""
    pool_keys = cluster.cloud.clusters.gardener.pool_keys
    raise_all(
        placeless_on_cloud(cluster.pools_file, f"Gardener on {cluster.cloud.title}", pool_keys)
    )
    raise_all(
        cluster.pools_file.pool_error(
            pool.pool, "name", f"Gardener takes names of up to {_MAX_WORKER_NAME} characters"
        )
        for pool in cluster.pools
        if len(pool.name) > _MAX_WORKER_NAME
    )
    warnings = []
    in_use = {}
    for name, vendor in _vendors_by_image_name(cluster).items():
        part = cluster.of_vendor(vendor)
        if part.is_stock:
            _require_garden_linux(part)
            warnings += _stock_warnings(part, name)
            continue
        in_use[name] = versions_in_use(part)
        if name == STOCK_NAME:
            _refuse_stock_versions(part, in_use[name])
        warnings += _warnings(part, name, in_use[name])
    # The landscape's own CloudProfile has a stock image.
    files = _profile_files(cluster, in_use) if in_use else {}
    files["shoot.part.yaml"] = _shoot(cluster)
    return ConsumerFiles(files | _registration_files(cluster, list(in_use)), warnings)


def _image_name(cluster: Cluster, vendor: KnownVendor) -> str:
    return cluster.file.gardener.image_name_for(vendor) or STOCK_NAME


def _vendors_by_image_name(cluster: Cluster) -> dict[str, KnownVendor]:
    """Refuse a shared name: Gardener's maintenance would move a pool to another vendor's image."""
    by_name: dict[str, KnownVendor] = {}
    for vendor in sorted(cluster.vendors, key=lambda vendor: vendor != NVIDIA):
        name = _image_name(cluster, vendor)
        if other := by_name.get(name):
            raise cluster.pools_file.error(
                ("gardener", "vendor_image_names"),
                f"the images for {TITLES[other]} and {TITLES[vendor]} would both be {name}, and "
                "Gardener may move a pool from one to the other",
                f"Set `gardener.vendor_image_names`, such as {{{vendor}: {vendor}-node}}.",
            )
        by_name[name] = vendor
    return by_name


def _profile_files(
    cluster: Cluster, in_use: Mapping[str, Sequence[ProfileVersion]]
) -> dict[str, str]:
    settings = cluster.file.gardener
    profile = profile_spec(cluster, in_use)
    parent = {"kind": "CloudProfile", "name": settings.cloud_profile or cluster.cloud.name}
    namespaced = kubernetes_object(
        _CORE,
        "NamespacedCloudProfile",
        _profile_name(cluster),
        namespace=settings.namespace,
        spec={"parent": parent, **profile},
    )
    # A part has no name, so that kubectl cannot put it in place of the whole.
    return {
        "cloudprofile.part.yaml": yaml_file(
            "To merge into the CloudProfile, if you do not use the namespaced one.",
            {"apiVersion": _CORE, "kind": "CloudProfile", "spec": profile},
        ),
        "namespacedcloudprofile.yaml": yaml_file("To apply to the garden cluster.", namespaced),
    }


def _registration_files(cluster: Cluster, names: Sequence[str]) -> dict[str, str]:
    settings = cluster.file.gardener
    own_names = [name for name in names if name != STOCK_NAME]
    if not own_names or settings.has_gpubakes_extension:
        return {}
    objects = (_registration(name, settings.extension or f"os-{name}") for name in own_names)
    purpose = "To apply to the garden cluster, by its operator."
    return {"controllerregistration.yaml": yaml_file(purpose, *objects)}


def _require_garden_linux(cluster: Cluster) -> None:
    for built in cluster.built_pairs:
        if built.os_tag != GARDEN_LINUX_TAG:
            raise GpubakeError(
                f"{built} is for {built.os_tag}, and the one stock image that gpubake "
                "can name to Gardener is Garden Linux",
                f"Build the {cluster.cloud.name}-gardener flavor, without `images: false`. Or use "
                "only --for gpu-operator, and give your workers the labels in its nodes.yaml.",
            )


def _stock_warnings(cluster: Cluster, name: str) -> list[tuple[str, str]]:
    versions = ", ".join(
        sorted({gardener_version(pool.built_pair) for pool in cluster.pools}, key=os_order)
    )
    text = (
        f"no CloudProfile is written for stock nodes: yours must list {name} {versions}. Publish "
        "the installers of a later version before one of these expires"
    )
    warnings = [("", text), *_worker_warnings(cluster)]
    if fault := region_fault(cluster.cloud, region_of(cluster, cluster.cloud)):
        warnings.append(("", f"{fault.message}; if the cluster is elsewhere, set `cloud`"))
    return warnings


def _shoot(cluster: Cluster) -> str:
    workers = [
        worker_of(cluster, pool, _image_name(cluster, pool.vendor)) for pool in cluster.pools
    ]
    spec: Object = {
        "maintenance": {"autoUpdate": {"machineImageVersion": False}},
        "provider": {"workers": workers},
    }
    if cluster.file.gardener.shoot and not cluster.is_stock:
        spec["cloudProfile"] = {
            "kind": "NamespacedCloudProfile",
            "name": _profile_name(cluster),
        }
    if cluster.requirements.extension and not cluster.requirements.picks_at_boot:
        spec["extensions"] = [gardener_extension.shoot_entry(cluster)]
    purpose = "To merge into the Shoot."
    if not cluster.file.gardener.system_components:
        purpose += " It needs another worker pool, for Gardener's system pods."
    return yaml_file(purpose, {"apiVersion": _CORE, "kind": "Shoot", "spec": spec})


def _profile_name(cluster: Cluster) -> str:
    settings = cluster.file.gardener
    parent = settings.cloud_profile or cluster.cloud.name
    return "-".join(filter(None, (parent, "gpubake", settings.shoot)))


def _refuse_stock_versions(cluster: Cluster, in_use: Sequence[ProfileVersion]) -> None:
    """Refuse an image of gpubake's that would have the name and version of a stock one.

    The provider refuses a version that the parent profile has. Merged into that profile, the
    image would be offered to every shoot as Garden Linux's own.
    """
    for built in (version.pairs[0] for version in in_use):
        version = built.pair.os_version
        if built.os_tag == GARDEN_LINUX_TAG and version == suite_of(version):
            raise cluster.pools_file.error(
                ("gardener", "image_name"),
                f"Gardener could not tell {built.pair.node} from the stock image "
                f"{STOCK_NAME} {garden_linux.profile_version(version)}",
                f"Build it as OS version {version}-gpu, or set `gardener.image_name` to a name "
                "that an OS extension of yours serves.",
            )


def _registration(name: str, extension: str) -> Object:
    """Return the object that hands an image name of one's own to an OS extension."""
    spec = {
        "deployment": {"deploymentRefs": [{"name": extension}]},
        "resources": [{"kind": "OperatingSystemConfig", "type": name}],
    }
    return kubernetes_object(_CORE, "ControllerRegistration", f"os-{name}", spec=spec)


def _warnings(
    cluster: Cluster, name: str, in_use: Sequence[ProfileVersion]
) -> Iterator[tuple[str, str]]:
    settings = cluster.file.gardener
    if name == STOCK_NAME:
        text = f"these versions join the stock {name} ones, to which Gardener moves a pool"
        yield "", f"{text} if its version expires or leaves the profile"
    elif settings.has_gpubakes_extension:
        yield "", f"the extension's `image_names` must have {name}, or the Shoot fails to reconcile"
    else:
        text = f"an OS extension must act on type {name}; the stock Garden Linux one does not"
        yield "", f"{text}. Without one, the whole Shoot fails to reconcile"
    if not settings.shoot:
        profile = _profile_name(cluster)
        text = f"the output for another Shoot of the project would replace {profile}"
        yield "", f"{text}, and drop this Shoot's versions; set `gardener.shoot`"
    yield from _constraint_warnings(cluster, in_use)
    classifications = classifications_of(in_use)
    for each in in_use:
        version = each.name
        if classifications[version] != each.lowest_channel:
            yield "", f"{version} is written as deprecated: a minor can have one supported version"
        if version != suite_of(version):
            yield (
                "",
                f"to Gardener {version} comes before {suite_of(version)}; name it in the Shoot",
            )
    images = [image for version in in_use for image in version.images]
    yield from stated_warnings(images, cluster.cloud, region_of(cluster, cluster.cloud))
    yield from _worker_warnings(cluster)


def _constraint_warnings(
    cluster: Cluster, in_use: Sequence[ProfileVersion]
) -> Iterator[tuple[str, str]]:
    if cluster.file.kubernetes:
        return
    for version in in_use:
        if constraint := kubelet_constraint(cluster, version):
            text = f"Gardener will refuse a Shoot with these images outside Kubernetes {constraint}"
        else:
            text = "nothing keeps Gardener from a Kubernetes version that these images do not serve"
        yield "", f"{text}; set `kubernetes` to the Shoot's version"


def _worker_warnings(cluster: Cluster) -> Iterator[tuple[str, str]]:
    for pool in cluster.pools:
        if not pool.zones and cluster.cloud.clusters.gardener.needs_zones:
            yield pool.name, "Gardener refuses a worker pool with no zone; set `zones`"
        for text in provider_part(cluster, pool).warnings:
            yield pool.name, text
    yield from gpu_operator.per_version_warnings(cluster)
