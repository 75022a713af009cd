"""What a pair's test runs say about one kind of node."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.formats.built_pairs import BuiltPair
from pipeline.formats.manifest import Evidence
from pipeline.node.gpus import ModuleType
from pipeline.resolve.hardware import Gpu, Hardware, Machine

# From this version on, the smoke test checks all that the GPU Operator's validator reads.
_FIRST_TO_CHECK_DRIVER_ROOT = 2


def runs_of(built: BuiltPair, module_type: ModuleType) -> tuple[Evidence, ...]:
    """Return every run of exactly this image and installer with this module type."""
    subject = (*built.digests, module_type)
    return tuple(
        run
        for run in built.pair.known_evidence
        if (run.image_digest, run.installer_digest, run.module_type) == subject
    )


def has_checked_driver_root(built: BuiltPair) -> bool:
    """Whether the pair has passed a boot test that checks the driver root."""
    return any(
        run.level != "static"
        and run.result == "passed"
        and run.checks_version >= _FIRST_TO_CHECK_DRIVER_ROOT
        for run in built.last_runs()
    )


def tested_on(run: Evidence, hardware: Hardware) -> tuple[Gpu, ...]:
    """Return the GPUs that a run may have used, by its instance type or else its GPU model."""
    machine = hardware.find_machine(run.instance_type or "")
    return (machine.gpu,) if machine else hardware.find_gpus(run.gpu_model or "")


@dataclass(frozen=True)
class PairEvidence:
    """The last runs of a pair with one module type."""

    runs: Sequence[Evidence]
    hardware: Hardware

    @classmethod
    def of(cls, built: BuiltPair, module_type: ModuleType, hardware: Hardware) -> "PairEvidence":
        return cls([run for run in built.last_runs() if run.module_type == module_type], hardware)

    def pass_on(self, gpu: Gpu) -> Evidence | None:
        """Return a run that passed on a real GPU of the same architecture, if any."""
        return next((run for run in self._gpu_passes() if self._ran_on_similar_gpu(run, gpu)), None)

    def pass_on_fabric(self, machine: Machine) -> Evidence | None:
        """Return a run that passed on NVSwitches of the same generation, if any.

        A pass on a single GPU does not count, since it never starts the NVSwitches' daemons.
        """
        generation = (machine.fabric, machine.gpu.architecture)
        for run in self._gpu_passes():
            tested = self.hardware.find_machine(run.instance_type or "")
            if tested and (tested.fabric, tested.gpu.architecture) == generation:
                return run
        return None

    def failures(self) -> list[Evidence]:
        return [run for run in self.runs if run.result == "failed"]

    def failure_on(self, machine: Machine) -> Evidence | None:
        """Return the last result on this very instance type, if it is a failure.

        The last full test and the last test on a node in use each count.
        """
        name = machine.name.lower()
        on_machine = (run for run in self.runs if (run.instance_type or "").lower() == name)
        results = [run for run in on_machine if run.result != "not-run"]
        results.sort(key=lambda run: (run.checks_version, run.time))
        last = {bool(run.checks_left_out): run for run in results}
        return next((run for run in last.values() if run.result == "failed"), None)

    def failure_in_vm(self) -> Evidence | None:
        """Return a failed VM test, which counts against every machine.

        It no longer counts once these modules have passed all checks on a real GPU.
        """
        if any(not run.checks_left_out for run in self._gpu_passes()):
            return None
        return next((run for run in self.failures() if run.level == "vm"), None)

    def has_booted(self) -> bool:
        return any(run.level != "static" and run.result == "passed" for run in self.runs)

    def failures_near(self, gpus: Sequence[Gpu]) -> list[Evidence]:
        """Return the failures that count against a node with these GPUs.

        A failure on a GPU counts for just those GPUs for which a pass would have counted. A failure
        at a lower level counts for all.
        """
        return [
            run
            for run in self.failures()
            if run.level != "gpu" or any(self._ran_on_similar_gpu(run, gpu) for gpu in gpus)
        ]

    def _gpu_passes(self) -> list[Evidence]:
        """Return those with all checks first."""
        passes = (run for run in self.runs if run.level == "gpu" and run.result == "passed")
        return sorted(passes, key=lambda run: bool(run.checks_left_out))

    def _ran_on_similar_gpu(self, run: Evidence, gpu: Gpu) -> bool:
        return any(
            tested.pci_id == gpu.pci_id
            or (gpu.architecture and tested.architecture == gpu.architecture)
            for tested in tested_on(run, self.hardware)
        )
