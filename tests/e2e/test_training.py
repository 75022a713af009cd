"""An `aws-eks-efa` node joins the test cluster, with its data on a RAID of two NVMe disks."""

import json
from contextlib import ExitStack
from dataclasses import replace

import pytest

from pipeline.formats.built_pairs import built_pairs
from pipeline.host.reporter import RecordingReporter
from pipeline.project.opened import open_project
from pipeline.project.output_dir import OutputDir
from pipeline.smoke.cluster import checks, images
from pipeline.smoke.cluster.eks.manager import eks_manager
from pipeline.smoke.cluster.local_cluster import NodeSpec, pool_for, start_local_cluster
from pipeline.smoke.cluster.pods import Pod
from pipeline.smoke.cluster.programs import locked_programs
from tests.support.guests import accelerator_for
from tests.support.limits import LIMITS, limits_of_a_pod
from tests.support.local_disks import MOVED, SIZE, LocalDisks, WithDisks, serials_under

pytestmark = [pytest.mark.full, pytest.mark.vm]


@pytest.fixture(scope="module")
def cluster(training, shared_cache, tmp_path_factory):
    folder = tmp_path_factory.mktemp("training-cluster")
    logs = folder / "logs"
    (built,) = built_pairs(OutputDir(training.dist).built_manifest())
    disk = training.dist / built.disk.file
    node = NodeSpec(replace(pool_for(built), local_disks=True), disk, accelerator_for(disk))
    opened = open_project(str(training.folder / "matrix.yaml"), cache=str(shared_cache))
    with ExitStack() as stack:
        workspace = stack.enter_context(opened.workspace("", RecordingReporter()))
        programs = stack.enter_context(locked_programs(opened, workspace, [built.disk]))
        eks = stack.enter_context(eks_manager(folder, logs))
        manager = WithDisks(eks, LocalDisks(folder / "disks"))
        started = start_local_cluster(programs[built.disk.id], node, folder, logs, manager)
        cluster = stack.enter_context(started)
        checks.wait_until_ready(cluster)
        yield cluster
    assert manager.disks.is_data_untouched()


@pytest.fixture(scope="module")
def workload(cluster, training):
    output_dir = OutputDir(training.dist)
    (installer,) = output_dir.built_manifest().installers
    return images.push_workload(cluster.control_plane, output_dir, installer)


def test_the_manifest_says_what_the_image_has(training):
    (image,) = training.manifest["images"]
    assert image["capabilities"] == ["efa", "local-disks"]
    assert image["feature_checks"] == ["module-efa"]
    static = training.manifest["pairs"][0]["evidence"][0]
    details = {check["name"]: check["detail"] for check in static["checks"]}
    assert details["image-modules"].startswith("efa.ko: the vermagic fits")
    sbom = json.loads((training.dist / image["sbom"]["file"]).read_text())
    assert {"efa.ko", "mdadm"} <= {entry["name"] for entry in sbom["components"]}


def test_efa_loads_and_udev_would_find_it_for_a_card(cluster):
    guest = cluster.guest
    assert guest.output_of("/usr/lib/gpubake/checks/module-efa") == "efa is loaded"
    guest.output_of("test -d /sys/bus/pci/drivers/efa -a -d /sys/module/ib_uverbs")
    card = "pci:v00001D0Fd0000EFA1sv00001D0Fsd0000EFA1bc02sc00i00"
    assert guest.output_of(f"modprobe --resolve-alias {card}") == "efa"


def test_the_nodes_data_is_on_the_array(cluster):
    for folder in MOVED:
        assert serials_under(cluster.guest, folder) == ["one", "two"]
    capacity = cluster.node()["status"]["capacity"]["ephemeral-storage"]
    unit = {"Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30}[capacity[-2:]]
    assert SIZE < int(capacity[:-2]) * unit <= 2 * SIZE


def test_a_pod_has_the_limits_that_training_needs(cluster, workload):
    """No pod would start without the preloaded sandbox image."""
    assert limits_of_a_pod(cluster, workload) == LIMITS


def restart(cluster, while_off=None):
    boot_id = cluster.node()["status"]["nodeInfo"]["bootID"]
    cluster.guest.reboot(while_off)
    checks.wait_until_ready(cluster, boot_id)
    for folder in MOVED:
        assert serials_under(cluster.guest, folder) == ["one", "two"]
    assert cluster.guest.failed_units() == []


def test_a_reboot_keeps_the_data(cluster):
    cluster.guest.output_of("touch /mnt/k8s-disks/0/scratch")
    restart(cluster)
    cluster.guest.output_of("test -e /mnt/k8s-disks/0/scratch")


def test_the_node_comes_back_with_blank_disks(cluster, workload):
    cluster.guest.output_of("touch /mnt/k8s-disks/0/scratch")

    def blank_both():
        for name in ("one", "two"):
            cluster.manager.disks.blank(name)

    restart(cluster, blank_both)
    cluster.guest.output_of("test ! -e /mnt/k8s-disks/0/scratch")
    Pod(cluster, "after-a-stop", workload, ("true",)).wait_until("Succeeded")
