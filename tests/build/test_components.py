"""Components in the graph of steps, in CI jobs, in a store, and in the checks of an image."""

import json
import tarfile
from types import SimpleNamespace

import pytest

from pipeline.build.checks import components as checks
from pipeline.build.checks import inventory
from pipeline.build.graph import Graph
from pipeline.build.shards import split
from pipeline.build.shards.shard import Shard, id_of
from pipeline.components import builds
from pipeline.components.builds import component_step
from pipeline.formats.digests import sha256_of_bytes
from pipeline.formats.manifest import Manifest
from pipeline.host.cache import Cache
from pipeline.host.component_table import shipped_components
from pipeline.host.tree import Tree
from pipeline.project.load import load_project
from pipeline.project.plan import make_plan
from pipeline.steps.shared_cache import SharedCache
from pipeline.stores.locations import open_store
from tests.support import shipping
from tests.support.files import MATRIX, edit, project_of, stand_in_lock, write

NODES = MATRIX + "containerd: 2.3.8\nkubernetes: 1.36.8\nflavors: [kvm-a, kvm-b]\n"
FILES = {
    "features/a/info.yaml": "type: element\ncomponents: [kubelet, kubeadm]",
    "features/b/info.yaml": "type: element\ncomponents: [kubelet, ecr-credential-provider]",
}


def graph_of(project):
    lock = stand_in_lock(project)
    plan = make_plan(project, lock)
    return plan, Graph(project, lock, plan)


def first_image(project):
    plan, graph = graph_of(project)
    return graph.steps_of(plan.pairs[0].cell).image


def test_the_table_is_in_order_and_names_only_what_its_builds_make():
    table = shipped_components()
    for index, build in enumerate(table.builds.values()):
        assert not build.follows or build.follows.build in list(table.builds)[:index]
    for name in table.components:
        assert set(table.programs_of(name)) <= set(table.build_of(name).program_names)


def test_each_compile_gets_one_job_although_flavors_share_it(here):
    plan, graph = graph_of(project_of(here, NODES, FILES))
    cache = Cache(here / "cache", SharedCache(open_store(f"{here}/shared"), print, read_only=False))
    made = []
    for job in split.fan_out(graph, plan, range(len(plan.pairs)), cache, 14 * 10**9).compiles:
        shard = Shard.parse(job.shard.render(id_of(plan)), plan)
        for pair in shard.of(plan).pairs:
            made += split.steps_for(shard.work, graph.steps_of(pair.cell))
    names = sorted(step.name.split()[1] for step in made if step.kind == "go-build")
    assert names == ["containerd", "ecr-credential-provider", "kubernetes", "runc"]


def test_a_components_place_is_not_in_the_key_of_its_compile(here, monkeypatch):
    project = project_of(here, NODES, FILES)
    before = first_image(project)
    table = shipped_components().model_copy(deep=True)
    table.components["kubelet"] = table.components["kubelet"].model_copy(update={"to": "/opt"})
    monkeypatch.setattr(builds, "shipped_components", lambda: table)
    after = first_image(project)
    assert after.disk.identity != before.disk.identity
    assert after.compiles["kubernetes"].identity == before.compiles["kubernetes"].identity


def test_the_pause_program_is_packed_as_a_container_image(tmp_path):
    write(tmp_path, {"pause": "the program", "licences.txt": "the terms"})
    job = SimpleNamespace(folder=tmp_path, out=tmp_path, file=lambda _, name: tmp_path / name)
    component_step("pause", "1.36.8", None, "amd64").run(job)
    with tarfile.open(tmp_path / "files.tar") as files:
        assert files.extractfile("usr/share/doc/kubernetes/copyright").read() == b"the terms"
        image = tarfile.open(fileobj=files.extractfile("usr/lib/gpubake/preload/pause.tar"))  # noqa: SIM115

        def blob(descriptor):
            file = image.extractfile("blobs/" + descriptor["digest"].replace(":", "/"))
            assert f"sha256:{sha256_of_bytes(file.read())}" == descriptor["digest"]
            file.seek(0)
            return file

        (entry,) = json.load(image.extractfile("index.json"))["manifests"]
        assert list(entry["annotations"].values()) == ["localhost/kubernetes/pause:latest"]
        manifest = json.load(blob(entry))
        assert json.load(blob(manifest["config"]))["config"]["Entrypoint"] == ["/pause"]
        with tarfile.open(fileobj=blob(manifest["layers"][0])) as layer:
            assert layer.getmember("pause").mode == 0o755
            assert layer.extractfile("pause").read() == b"the program"


def test_a_program_that_a_feature_removes_or_replaces_fails_the_check(tmp_path):
    write(tmp_path, {"usr/bin/runc": "#!/bin/sh"})
    programs = [checks.GoProgram(f"/usr/bin/{name}", "m", "1.5.3") for name in ("runc", "ctr")]
    assert list(checks.component_problems(Tree(tmp_path), programs)) == [
        "/usr/bin/runc is not the program of m 1.5.3",
        "/usr/bin/ctr is missing, although a component brings it",
    ]


def test_a_replaced_module_is_listed_by_its_replacement(tmp_path, monkeypatch):
    record = "go1.27.5\nmod\tm\tv1\th\ndep\ta\tv1.0.0\n=>\tfork\tv1.1.0\th\n\ndep\tb\tv2.0.0\th\n"
    monkeypatch.setattr(inventory, "read_go_record", lambda _: record)
    write(tmp_path, {"usr/bin/own": ""})
    found = inventory.read_inventory(Tree(tmp_path), ["/usr/bin/own"]).go_modules
    assert found == [("b", "v2.0.0"), ("fork", "v1.1.0"), ("stdlib", "v1.27.5")]


@pytest.mark.parametrize("published", ["containerd: 2.3.8", "containerd: base"])
def test_a_published_image_keeps_its_components_and_the_change_is_told(gpubake, here, published):
    def relock():
        lock = stand_in_lock(load_project(here / "matrix.yaml"))
        (here / "matrix.lock").write_text(lock.render())

    write(here, {"matrix.yaml": MATRIX + published})
    relock()
    shipping.publish(gpubake, here)
    image = Manifest.model_validate_json((here / "shipped/manifest.json").read_bytes()).images[0]
    listed = json.loads((here / "shipped" / image.sbom.file).read_text())["components"]
    purl = "pkg:golang/github.com/containerd/containerd/v2@v2.3.8"
    assert (purl in [entry.get("purl") for entry in listed]) == ("2.3.8" in published)

    edit(here, published, "containerd: 2.3.9")
    relock()
    plan = json.loads(gpubake("plan", "--json", *shipping.STORE).out)
    assert not [step for step in plan["steps"] if step["kind"] in ("go-build", "image")]
    then = "2.3.8" if "2.3.8" in published else "none"
    changes = [change["text"] for each in plan["unshipped"] for change in each["changes"]]
    assert f"containerd went from {then} to 2.3.9" in changes
