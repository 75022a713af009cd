"""The real gardener-node-agent makes a node of the quick start's image."""

import tomllib

import pytest

from pipeline.pools import labels
from pipeline.smoke.cluster import checks
from tests.support.clusters import T4_POOL, Output
from tests.support.gardener_node import garden_linux_extension, gardener_cluster, gpubakes_extension
from tests.support.limits import LIMITS, limits_of_a_pod

pytestmark = [pytest.mark.full, pytest.mark.vm, pytest.mark.tools]


OS_EXTENSIONS = {"gardenlinux": garden_linux_extension, "gpu-node": gpubakes_extension}


@pytest.fixture(scope="module", params=OS_EXTENSIONS)
def cluster(request, quickstart, tmp_path_factory):
    """A cluster whose node is Ready, and whose agent says that it has applied its config."""
    # From a made-up release, since `pools` wants AMIs. Only the name of the worker's image counts.
    output = Output("gardener", T4_POOL, gardener={"image_name": request.param})
    (worker,) = output.one("shoot.part.yaml")["spec"]["provider"]["workers"]
    folder = tmp_path_factory.mktemp("gardener")
    with gardener_cluster(quickstart, worker, folder, OS_EXTENSIONS[request.param]) as cluster:
        checks.wait_until_ready(cluster)
        cluster.wait_for(
            lambda: applied_checksum(cluster),
            lambda: f"the agent has not applied its config; see {folder}/logs/journal.log",
        )
        yield cluster


def applied_checksum(cluster):
    return cluster.node()["metadata"]["annotations"].get("checksum/cloud-config-data")


def test_the_node_has_the_labels_and_the_taint_of_its_pool(cluster):
    node = cluster.node()
    assert cluster.pool.labels[labels.POOL] == T4_POOL["name"]
    assert cluster.pool.labels.items() <= node["metadata"]["labels"].items()
    assert node["metadata"]["labels"]["worker.gardener.cloud/pool"] == T4_POOL["name"]
    assert "worker.gardener.cloud/system-components" not in node["metadata"]["labels"]
    assert labels.TAINT in node["spec"]["taints"]


def test_the_agent_has_applied_the_config_that_it_was_given(cluster):
    given = cluster.manager.config_secret["metadata"]["annotations"]["checksum/data-script"]
    assert applied_checksum(cluster) == given


def test_containerd_may_lock_any_amount_of_memory(cluster):
    unit = cluster.guest.output_of("systemctl cat containerd.service")
    has_lower_limit_too = "LimitMEMLOCK=67108864" in unit
    assert has_lower_limit_too == (cluster.manager.image_name == "gardenlinux")
    process = cluster.guest.output_of("systemctl show --property=MainPID --value containerd")
    limit = cluster.guest.output_of(f"grep 'Max locked memory' /proc/{process}/limits")
    assert limit.split()[3:] == ["unlimited", "unlimited", "bytes"]


def test_a_pod_has_the_limits_that_training_needs(cluster):
    assert limits_of_a_pod(cluster, cluster.manager.workload) == LIMITS


def test_a_pod_runs_on_each_handler_after_the_agents_rewrite(cluster):
    # Only the agent names this sandbox image, and no pod could start with another.
    config = tomllib.loads(cluster.guest.output_of("cat /etc/containerd/config.toml"))
    pinned = config["plugins"]["io.containerd.cri.v1.images"]["pinned_images"]
    assert pinned["sandbox"] == cluster.manager.workload
    seen = checks.handlers(cluster, cluster.manager.workload)
    assert "nvidia (nvidia-container-runtime)" in seen


def test_a_pod_reaches_a_service(cluster):
    checks.service(cluster, cluster.manager.workload)


def test_gardeners_units_work_on_the_image(cluster):
    assert cluster.guest.output_of("systemctl --failed --no-legend --plain") == ""
    # The image has SSH off, and a Shoot asks for it by default.
    assert cluster.guest.output_of("systemctl is-active ssh.service") == "active"
    assert "NOPASSWD" in cluster.guest.output_of("sudo --list --other-user=gardener")
    # The store of authorities takes the cluster's, although /usr is read-only.
    trusted = cluster.guest.output_of("cat /etc/ssl/certs/ca-certificates.crt")
    assert cluster.control_plane.authority.certificate_pem.strip() in trusted
