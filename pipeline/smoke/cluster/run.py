"""Runs the smoke test in clusters. Each image gets a control plane of its own, and one guest."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from pipeline.errors import BuildError, HostError
from pipeline.formats.built_pairs import BuiltPair, installers_of
from pipeline.formats.manifest import Evidence
from pipeline.host import interrupt
from pipeline.host.files import remove_tree
from pipeline.host.progress import activity
from pipeline.host.user_files import display_path
from pipeline.host.workspace import Workspace
from pipeline.node.smoke.system import WORKLOAD
from pipeline.project.output_dir import OutputDir
from pipeline.smoke.cluster import checks, images
from pipeline.smoke.cluster.control_plane import Programs
from pipeline.smoke.cluster.guest import CheckError
from pipeline.smoke.cluster.local_cluster import (
    LocalCluster,
    NodeSpec,
    pool_for,
    start_local_cluster,
)
from pipeline.smoke.cluster.sequence import CheckSequence, logs_of
from pipeline.smoke.payload import verify_file
from pipeline.smoke.vm.run import choose_accelerator

KUBECONFIG = "kubeconfig"

_TEND_SECONDS = 5


class ClusterTest:
    """Joins images to clusters, and records the evidence in the output folder."""

    def __init__(
        self, output_dir: OutputDir, workspace: Workspace, programs: Mapping[str, Programs]
    ) -> None:
        """`programs` is by the id of the image."""
        self._output_dir = output_dir
        self._workspace = workspace
        self._programs = programs
        self._progress = workspace.progress

    def run(self, pairs: Sequence[BuiltPair]) -> list[Evidence]:
        """Test the pairs, several images at once."""
        by_image: dict[str, list[BuiltPair]] = {}
        for built in pairs:
            by_image.setdefault(built.disk.id, []).append(built)
        nodes = self._prepare([image_pairs[0] for image_pairs in by_image.values()])

        def test_image(image_id: str) -> list[Evidence]:
            sequence = CheckSequence(by_image[image_id], self._output_dir, self._progress)
            with activity(self._progress, f"smoke {image_id} in a cluster"):
                try:
                    with self._start(nodes[image_id]) as cluster:
                        sequence.run(cluster)
                except HostError as error:
                    sequence.give_up(error.message)
            return sequence.record()

        with interrupt.thread_pool(self._workspace.slots.count) as pool:
            return [run for evidence in pool.map(test_image, by_image) for run in evidence]

    def run_and_keep(
        self, pairs: Sequence[BuiltPair], pending: Sequence[BuiltPair]
    ) -> list[Evidence]:
        """Test the `pending` ones of one image's pairs, and leave the cluster up until Ctrl-C."""
        (node,) = self._prepare(pairs[:1]).values()
        evidence = []
        with self._start(node) as cluster:
            with activity(self._progress, f"smoke {node.pool.image.id} in a cluster"):
                if pending:
                    sequence = CheckSequence(pending, self._output_dir, self._progress)
                    try:
                        sequence.run(cluster)
                    except HostError as error:
                        sequence.give_up(error.message)
                    evidence = sequence.record()
                else:
                    _require_ready(cluster)
            for reason in dict.fromkeys(run.reason for run in evidence if run.reason):
                self._progress.note(reason)
            self._keep(cluster, pairs)
        return evidence

    def _prepare(self, pairs: Sequence[BuiltPair]) -> dict[str, NodeSpec]:
        """Check each pair's disk, and return the node to boot from it, by the image's id."""
        disks = [
            verify_file(self._output_dir.folder / built.disk.file, built.disk.sha256)
            for built in pairs
        ]
        accelerator = choose_accelerator(pairs[0].disk, disks[0], self._workspace)
        return {
            built.disk.id: NodeSpec(pool_for(built), disk, accelerator)
            for built, disk in zip(pairs, disks, strict=True)
        }

    @contextmanager
    def _start(self, node: NodeSpec) -> Iterator[LocalCluster]:
        logs = logs_of(self._output_dir, node.pool.image)
        remove_tree(logs)
        programs = self._programs[node.pool.image.id]
        with (
            self._workspace.folder() as folder,
            start_local_cluster(programs, node, folder, logs) as cluster,
        ):
            yield cluster

    def _keep(self, cluster: LocalCluster, pairs: Sequence[BuiltPair]) -> None:
        control_plane = cluster.control_plane
        if installers := installers_of(pairs):
            names = [images.push_workload(control_plane, self._output_dir, installers[0])]
        else:
            names = [WORKLOAD]
            # If this fails, the user still wants the cluster, in order to see why.
            with suppress(CheckError):
                checks.import_workload(cluster)
        names += [images.push_installer(control_plane, self._output_dir, i) for i in installers]
        addresses = {"registry": control_plane.registry, "workload": names[0]}
        control_plane.api.apply(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "gpubake"}}
            | {"data": addresses}
        )
        # A link, so that the key is gone with the cluster's private folder.
        link = self._output_dir.folder / KUBECONFIG
        link.unlink(missing_ok=True)
        link.symlink_to(control_plane.kubeconfig)
        try:
            with suppress(KeyboardInterrupt):
                self._progress.note("The cluster stays up until you press Ctrl-C.")
                self._progress.note(f"kubeconfig: {display_path(link)}")
                for name in names:
                    self._progress.note(f"image:      {name}")
                _tend_for_ever(cluster)
        except CheckError as error:
            self._progress.note(f"The cluster has ended with its node: {error}")
        finally:
            link.unlink(missing_ok=True)


def _require_ready(cluster: LocalCluster) -> None:
    try:
        checks.wait_until_ready(cluster)
    except CheckError as error:
        raise BuildError(
            f"the node did not join this time: {error}",
            f"The logs are in {display_path(cluster.control_plane.logs)}. --again tests it anew.",
        ) from None


def _tend_for_ever(cluster: LocalCluster) -> None:
    while True:
        cluster.tend()
        cluster.guest.require_running()
        interrupt.sleep(_TEND_SECONDS)
