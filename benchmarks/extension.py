"""Measures the Gardener extension's time and memory for a seed with many Shoots."""

import json
import time
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench
from benchmarks.measuring import Row
from benchmarks.releases import write_release
from pipeline.formats.manifest import Manifest
from pipeline.stores import layout

_SHOOTS = 500
_SECONDS_ALLOWED = 120
_MB_ALLOWED = 300
_OS_VERSIONS = 20
_DRIVERS = 10
# About as many as a CloudProfile for AWS lists. They are most of a Cluster object.
_MACHINE_TYPES = 800
_EXTENSIONS = "/apis/extensions.gardener.cloud/v1alpha1/extensions"


def many_shoots(bench: Bench) -> list[Row]:
    """Start the extension on a seed whose Shoots all wait for it, and run it until none does."""
    # The tests' API server and their stand-in for gardenlet, which have no types.
    seeds: Any = import_module("tests.support.seed")
    folder = bench.folder / "seed"
    folder.mkdir()
    landscape = seeds.Landscape(folder / "landscape", refresh_seconds=60)
    manifest = _manifest(folder / "dist")
    landscape.publish(manifest)
    with seeds.seed(folder) as plane:
        account = seeds.account_for(plane, landscape)
        shoots = [_add_shoot(seeds, plane.api, manifest, number) for number in range(_SHOOTS)]
        began = time.perf_counter()
        with seeds.run_extension(landscape, account) as process:
            while process.log.read_text().count("Create succeeded") < _SHOOTS:
                assert process.process.poll() is None, process.log.read_text()
                assert "failed" not in process.log.read_text(), process.log.read_text()
                time.sleep(0.5)
            seconds = time.perf_counter() - began
            seeds.wait_for(lambda: not process.metric("gpubake_extension_backlog"), "the reviews")
            memory = process.peak_mb()
        assert not any(map(seeds.why_unready, plane.api.list(_EXTENSIONS)))
        assert all(len(shoot.drivers()) == 2 for shoot in shoots)
    return [
        Row("extension-time", seconds, _SECONDS_ALLOWED, target=1),
        Row("extension-memory", memory, _MB_ALLOWED, target=1, unit="MB"),
    ]


def _manifest(folder: Path) -> Manifest:
    write_release(folder, range(_OS_VERSIONS), _DRIVERS, disk_bytes=1)
    content = json.loads((folder / layout.UNSIGNED_MANIFEST).read_text())
    return Manifest.model_validate(content | {"serial": 1, "registry": "registry.example/driver"})


def _add_shoot(seeds: Any, api: Any, manifest: Manifest, number: int) -> Any:
    """Add a Shoot with a pool for system pods and two GPU pools, and ask for its reconcile."""
    shoots = seeds.shoots
    version = manifest.images[number % _OS_VERSIONS].os_version
    workers = [shoots.system_worker(), *(shoots.worker(name, version=version) for name in "ab")]
    shoot = seeds.SeedShoot(api)
    versions = [shoots.version(image.os_version) for image in manifest.images]
    cluster = shoots.cluster(*workers, name=shoot.namespace, versions=versions)
    usual = {"cpu": "8", "gpu": "0", "memory": "32Gi", "usable": True, "architecture": "amd64"}
    machine_types = cluster["spec"]["cloudProfile"]["spec"]["machineTypes"]
    machine_types += [{"name": f"m{n}.large", **usual} for n in range(_MACHINE_TYPES)]
    api.apply(cluster)
    shoot.ask(providerConfig=shoots.gpu_config({"name": "b", "timeSlices": 2 + number % 7}))
    return shoot
