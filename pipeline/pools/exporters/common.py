"""What goes with every output: a description of the nodes, and a test pod for each pool."""

from collections.abc import Mapping, Sequence
from importlib import resources

from pipeline.formats.built_pairs import BuiltPair, built_pairs
from pipeline.formats.oci_repository import OciRepository, mirrored
from pipeline.formats.user_file.fields import DEFAULT_ARCH
from pipeline.formats.vendors import NVIDIA
from pipeline.pools import labels
from pipeline.pools.air_gap import full_name
from pipeline.pools.cluster import Cluster, ResolvedPool
from pipeline.pools.exporters.files import Object, kubernetes_object, yaml_file

# The name of both the device class and the template of a claim for one of its GPUs.
DRA_CLAIM = "gpubake-gpu"
_TEST_LABELS = {"app.kubernetes.io/name": "gpubake-test"}
_NOBODY = 65534
# AMD's and Intel's libraries are the workload's to bring, so the test image cannot compute there.
_FIND_DEVICE = """\
import glob, sys
devices = glob.glob("/dev/dri/renderD*")
print(*devices)
sys.exit(0 if devices else "the pod has got no GPU")
"""


def common_files(cluster: Cluster) -> dict[str, str]:
    probe = resources.files("pipeline.node.smoke").joinpath("cuda_probe.py").read_text()
    purpose = "Each pod runs a CUDA kernel on its pool and checks the numbers. It may start a node."
    if cluster.vendors != [NVIDIA]:
        purpose = (
            "Each pod checks that it gets a GPU, and on NVIDIA's computes too. It may start a node."
        )
    return {
        "nodes.yaml": yaml_file(
            "For reading: what each pool runs, and what its kubelets register with.",
            {"pools": [description_of(pool) for pool in cluster.pools]},
        ),
        "test-pods.yaml": yaml_file(
            purpose,
            *(_test_pod(cluster, pool, probe) for pool in cluster.pools),
        ),
    }


def image_list(
    cluster: Cluster, upstream: OciRepository | None, charts: Mapping[str, Sequence[str] | None]
) -> str:
    """Return images.txt. `upstream` is where the installers are before they are mirrored."""
    mirror = cluster.file.mirror
    images = {full_name(cluster.file.test_image)}
    lines = ["# The container images that these files make the cluster pull."]
    for key, of_chart in charts.items():
        if of_chart is None:
            lines.append(
                f"# NOT COMPLETE: to have a chart's own images listed, set `charts.{key}`."
            )
        images.update(of_chart or ())
    places = {image: mirrored(image, mirror) if mirror else image for image in images}
    if upstream and (repository := cluster.source.repository):
        for tag in _installer_tags(cluster):
            places[f"{upstream.reference}:{tag}"] = f"{repository.reference}:{tag}"
    else:
        lines.append("# NOT COMPLETE: the manifest names no registry for the installers.")
    if mirror:
        lines.append("# Copy the first image of each line to the second name.")
    if any(pool.built_pair.pair.arch != DEFAULT_ARCH for pool in cluster.pools):
        lines.append(
            f"# Not all nodes are {DEFAULT_ARCH}: copy all platforms, as `skopeo copy --all` does."
        )
    lines += [f"{image} {place}" if mirror else image for image, place in sorted(places.items())]
    return "\n".join(lines) + "\n"


def _installer_tags(cluster: Cluster) -> set[str]:
    pairs = cluster.built_pairs
    tags = {built.installer.tag for built in pairs}
    if cluster.requirements.picks_at_boot:
        # Such a node may pick any installer of its image.
        images = {built.pair.image for built in pairs}
        manifest = cluster.source.manifest
        tags |= {each.installer.tag for each in built_pairs(manifest) if each.pair.image in images}
        compiling = [
            pool.built_pair.installer for pool in cluster.pools if pool.pool.fallback != "never"
        ]
        families = {(installer.os_tag, installer.arch) for installer in compiling}
        tags |= {each.tag for each in manifest.fallbacks if (each.os_tag, each.arch) in families}
    return tags


def description_of(pool: ResolvedPool) -> Object:
    """Describe a pool, for nodes.yaml and for the task's JSON."""
    built = pool.built_pair
    machines = [machine.name for machine in pool.node_hardware.machines]
    return {
        "name": pool.name,
        "machine": pool.node_hardware.machine_type,
        **({"machines": machines} if len(machines) > 1 else {}),
        "min": pool.pool.min,
        "max": pool.pool.max,
        "image": built.pair.image,
        "os_version": built.pair.os_version,
        "kernel": built.pair.kernel or None,
        "driver": built.driver_version,
        "module_type": pool.choice.resolution.module_type,
        "installer": _tag_of(built),
        **({"fallback": True} if built.is_fallback else {}),
        "earlier_installers": {
            earlier.pair.os_version: _tag_of(earlier) for earlier in pool.choice.earlier
        },
        "labels": dict(pool.labels),
        "taints": [labels.taint_text(taint) for taint in pool.taints],
        "resources": dict(pool.resources),
    }


def _tag_of(built: BuiltPair) -> str | None:
    return None if built.is_in_tree else built.installer.tag


def _test_pod(cluster: Cluster, pool: ResolvedPool, probe: str) -> Object:
    image, mirror = cluster.file.test_image, cluster.file.mirror
    name, program = ("cuda", probe) if pool.vendor == NVIDIA else ("device", _FIND_DEVICE)
    container = {
        "name": name,
        "image": mirrored(full_name(image), mirror) if mirror else image,
        "command": ["python3", "-c", program],
        "resources": {"limits": {pool.resource: 1}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    spec = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "nodeSelector": {labels.POOL: pool.name},
        "tolerations": pool.tolerations,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _NOBODY,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
    }
    if pool.uses_dra:
        container["resources"] = {"claims": [{"name": "gpu"}]}
        spec["resourceClaims"] = [{"name": "gpu", "resourceClaimTemplateName": DRA_CLAIM}]
    return kubernetes_object(
        "v1", "Pod", f"gpubake-test-{pool.name}", labels=_TEST_LABELS, spec=spec
    )
