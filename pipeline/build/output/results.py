"""Writes the manifest from what the steps produced, never from the matrix."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pipeline.build.checks.rules import CHECKS_VERSION, StaticCheckResults
from pipeline.build.checks.steps import INVENTORY
from pipeline.build.fallback.checks import PASSED
from pipeline.build.fallback.layers import FallbackSteps
from pipeline.build.graph import Graph, ImageSteps, InstallerSteps, PairSteps
from pipeline.build.installer import LAYER, layer_steps
from pipeline.build.output.attestations import (
    Attestations,
    fallback_attestations,
    image_attestations,
    installer_attestations,
)
from pipeline.build.published import PROVENANCE, SBOM
from pipeline.formats.attestations.sbom import Inventory
from pipeline.formats.digests import Blob
from pipeline.formats.driver_lists import merge_driver_entries
from pipeline.formats.manifest import (
    Driver,
    Evidence,
    Fallback,
    File,
    Guest,
    Image,
    Installer,
    Manifest,
    Pair,
    Partition,
)
from pipeline.formats.naming import FALLBACK_ONLY
from pipeline.formats.settings.grace import GRACE_KERNEL
from pipeline.formats.vendors import IN_TREE
from pipeline.formats.versions import branch_of
from pipeline.host.cache import Cache
from pipeline.project.model import Project
from pipeline.project.output_dir import oci_blob_path
from pipeline.project.plan import Plan, PlannedPair
from pipeline.project.tables import kubernetes_table
from pipeline.steps.scheduler import Outcomes
from pipeline.steps.step import Step


@dataclass(frozen=True)
class Results:
    """A manifest, and the files that it names, by path in the output folder."""

    manifest: Manifest
    files: dict[str, Blob]
    texts: dict[str, str] = field(default_factory=dict)


def collect(
    project: Project,
    plan: Plan,
    graph: Graph,
    outcomes: Outcomes,
    cache: Cache,
    logs: set[str],
    fallbacks: Sequence[FallbackSteps] = (),
) -> Results:
    """Return the manifest of a plan's pairs. `logs` names the log files that exist."""
    collector = _Collector(project, graph, outcomes, cache, logs)
    pairs = tuple(collector.pair(planned) for planned in plan.pairs)
    manifest = Manifest(
        schema=Manifest.schema_for(project.matrix.vendor),
        name=project.matrix.name,
        vendor=project.matrix.vendor,
        images=tuple(disk for disk in collector.images.values() if not isinstance(disk, Guest)),
        guests=tuple(disk for disk in collector.images.values() if isinstance(disk, Guest)),
        installers=tuple(collector.installers.values()),
        fallbacks=tuple(
            collector.fallback(steps) for steps in fallbacks if steps.check in outcomes.results
        ),
        drivers=tuple(collector.drivers.values()),
        pairs=pairs,
        tables=project.matrix.rows(),
    )
    return Results(manifest, collector.files, collector.texts)


@dataclass
class _Collector:
    """Turns planned pairs into a manifest's, and gathers the artifacts and files that they name."""

    project: Project
    graph: Graph
    outcomes: Outcomes
    cache: Cache
    logs: set[str]
    images: dict[str, Image] = field(default_factory=dict)
    installers: dict[str, Installer] = field(default_factory=dict)
    drivers: dict[str, Driver] = field(default_factory=dict)
    files: dict[str, Blob] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)

    def pair(self, planned: PlannedPair) -> Pair:
        cell = planned.cell
        fields: dict[str, Any] = {
            "os_version": cell.os.version,
            "flavor": cell.flavor,
            "arch": cell.arch,
            "kernel": cell.kernel_release,
            "driver": cell.driver_version,
        }
        if planned.excluded_because == FALLBACK_ONLY:
            fields["os_tag"] = self.project.bases[cell.os.base].os_tag
        if planned.excluded_because:
            return Pair(**fields, status="excluded", reason=planned.excluded_because)

        steps = self.graph.steps_of(cell)
        image = self._add_image(steps.image)
        installer = self._add_installer(steps.installer) if steps.installer_if_any else None
        fields |= {
            "guest" if steps.image.kernel_digest else "image": image and image.id,
            "kernel_digest": steps.image.kernel_digest,
            "installer": installer and installer.id,
        }
        if isinstance(image, Guest):
            # The guest's other capabilities come from its own files, which no stock node has.
            fields["kernel_capabilities"] = [c for c in image.capabilities if c == GRACE_KERNEL]
        if failure := self.outcomes.failures.get(steps.check):
            log = f"logs/{failure.step.log_name}" if failure.step.log_name in self.logs else None
            reason = f"{failure.step.name}: {failure.error.message}"
            return Pair(**fields, status="failed", reason=reason, log=log)

        assert image, "the checks ran on it"
        if not steps.installer_if_any:
            self.drivers[IN_TREE] = self._in_tree_driver()
        evidence = self._evidence(steps, image, installer)
        failed = [check for entry in evidence for check in entry.checks if check.result == "failed"]
        # Both module types may fail a check in the same way.
        reasons = "; ".join(dict.fromkeys(f"check {each.name}: {each.detail}" for each in failed))
        return Pair(
            **fields,
            status="failed" if reasons else "built",
            reason=reasons or None,
            evidence=evidence,
        )

    def _read(self, step: Step, name: str) -> bytes:
        return self.cache.verified_path(self.outcomes.results[step][name]).read_bytes()

    def _attestation_fields(
        self, name: str, maker: Step, facts: Step, make: Callable[[Inventory], Attestations]
    ) -> dict[str, Any]:
        """Add an artifact's SBOM and provenance to the files, and return the fields that name them.

        A fetched artifact brings its own. Otherwise `make` writes them.
        """
        if SBOM in self.outcomes.results[maker]:
            attestations = Attestations(
                self._read(maker, SBOM).decode(), self._read(maker, PROVENANCE).decode()
            )
        else:
            attestations = make(Inventory.model_validate_json(self._read(facts, INVENTORY)))
        return {
            "sbom": self._add_text(f"sboms/{name}.cdx.json", attestations.sbom),
            "provenance": self._add_text(f"provenance/{name}.intoto.json", attestations.provenance),
            "inputs_sha256": attestations.inputs_sha256,
        }

    def _add_text(self, path: str, content: str) -> File:
        self.texts[path] = content
        return File.of(path, Blob.of(content.encode()))

    def _add_image(self, steps: ImageSteps) -> Image | None:
        """Return a disk's entry, which is made on first use, or None if its steps failed."""
        spec = steps.spec
        if spec.id in self.images or steps.facts not in self.outcomes.results:
            return self.images.get(spec.id)
        disk = self.outcomes.results[steps.disk]["disk.raw"]
        versions = json.loads(self._read(steps.facts, "versions.json"))
        partitions = []
        for line in self._read(steps.disk, "layout").decode().splitlines():
            mount, file_system, offset = line.split("\t")
            partitions.append(Partition(mount=mount, file_system=file_system, offset=offset))
        model = Guest if steps.kernel_digest else Image
        folder = "guests" if steps.kernel_digest else "images"
        image = model(
            id=spec.id,
            os_version=spec.os_version,
            flavor=spec.flavor,
            arch=spec.arch,
            file=f"{folder}/{spec.id}.raw",
            partitions=partitions,
            **self._fields_by_kind(steps, disk, versions["containerd"]),
            **versions,
            **disk.model_dump(),
        )
        self.images[spec.id] = image
        self.files[image.file] = disk
        return image

    def _fields_by_kind(self, steps: ImageSteps, disk: Blob, containerd: str) -> dict[str, Any]:
        """Return the fields that only a guest has, or those that only a node image has."""
        if steps.kernel_digest:
            return {"kernel_digest": steps.kernel_digest}
        describe = partial(image_attestations, steps, disk.sha256)
        fields = self._attestation_fields(steps.spec.id, steps.disk, steps.facts, describe)
        components = dict(steps.spec.components)
        table = kubernetes_table(self.project.matrix)
        fields["components"] = components
        fields["kubernetes"] = table.served_range(containerd, components, steps.spec.flavor)
        if certificate := self.project.certificate:
            fields |= {"signed_by": certificate.sha256, "certificate": certificate.pem}
        return fields

    def _add_installer(self, steps: InstallerSteps) -> Installer | None:
        """Return an installer's entry, which is made on first use, or None if its steps failed."""
        spec = steps.spec
        results = self.outcomes.results
        if spec.tag in self.installers or steps.facts not in results:
            return self.installers.get(spec.tag)
        outputs = results[steps.assembly]
        digest = f"sha256:{outputs['manifest.json'].sha256}"
        describe = partial(installer_attestations, steps, digest)
        attestations = self._attestation_fields(spec.tag, steps.assembly, steps.facts, describe)
        installer = Installer(
            id=spec.tag, tag=spec.tag, digest=digest, **spec.to_json(), **attestations
        )
        self._add_blobs(steps.assembly)

        driver = self._driver(steps)
        known = self.drivers.get(spec.driver, driver)
        earlier = list(self.installers.values())
        self.drivers[spec.driver] = merge_driver_entries(known, earlier, driver, [installer])
        self.installers[spec.tag] = installer
        return installer

    def fallback(self, steps: FallbackSteps) -> Fallback:
        """Return the entry of a fallback installer that has passed its checks."""
        spec = steps.spec
        digest = f"sha256:{self.outcomes.results[steps.assembly]['manifest.json'].sha256}"
        describe = partial(fallback_attestations, steps, digest)
        self._add_blobs(steps.assembly)
        return Fallback(
            id=spec.tag,
            tag=spec.tag,
            digest=digest,
            driver_entry=self._driver(steps),
            checks=json.loads(self._read(steps.check, PASSED)),
            archives=tuple(sorted({str(each["archive"]) for each in spec.repositories})),
            **spec.to_json(),
            **self._attestation_fields(spec.tag, steps.assembly, steps.check, describe),
        )

    def _add_blobs(self, assembly: Step) -> None:
        results = self.outcomes.results
        blobs = (
            *(results[step][LAYER] for step in layer_steps(assembly).values()),
            results[assembly]["config.json"],
            results[assembly]["manifest.json"],
        )
        self.files |= {oci_blob_path(blob.sha256): blob for blob in blobs}

    def _driver(self, steps: InstallerSteps | FallbackSteps) -> Driver:
        branch = branch_of(steps.spec.driver)
        facts = self.project.tables.branches.get(branch)
        return Driver(
            version=steps.spec.driver,
            branch=branch,
            max_cuda=facts.max_cuda if facts else None,
            end_of_life=facts.end_of_life if facts else None,
            gpus=json.loads(self._read(steps.assembly, "installer.json"))["gpus"],
        )

    def _in_tree_driver(self) -> Driver:
        """Return an entry that lists no GPU, since each image has a list of its own."""
        vendor = self.project.vendor.name
        return Driver(
            vendor=vendor, version=IN_TREE, branch=IN_TREE, max_cuda=None, end_of_life=None, gpus=()
        )

    def _evidence(
        self, steps: PairSteps, image: Image, installer: Installer | None
    ) -> tuple[Evidence, ...]:
        results = StaticCheckResults.model_validate_json(self._read(steps.check, "verdicts.json"))
        return tuple(
            Evidence(
                level="static",
                result="passed" if all(c.result == "passed" for c in checks) else "failed",
                image_digest=image.digest,
                installer_digest=(installer or image).digest,
                module_type=module_type,
                checks_version=CHECKS_VERSION,
                checks=checks,
                time=results.time,
            )
            for module_type, checks in results.checks.items()
        )
