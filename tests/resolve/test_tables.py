"""Rows that users add to the tables, from the matrix or the pools file."""

import json
import re

import pytest
import yaml

from pipeline import api
from pipeline.formats.manifest import Manifest
from pipeline.host import shipped
from pipeline.pools.cluster import UnservedError
from pipeline.project.carry_over import merge
from pipeline.project.load import load_project
from pipeline.publish.table_rows import with_tables
from pipeline.resolve.hardware import Hardware
from tests.support.clusters import MIDDLE, T4_POOL, Output, manifest_of, signed_store, source_of
from tests.support.files import REPOSITORY, write
from tests.support.fleets import NEW, Release, node, node_list

OS = "13.2.0"
BOTH = manifest_of(Release().built(OS, MIDDLE).built(OS, NEW))
FAULT = {"name": "hang", "driver": 550, "problem": "It hangs", "source": "our ticket 7"}
ROWS = """
extra_gpus: [{driver: 550, pci_id: 0x26B9, name: NVIDIA L40S}]
extra_gpu_models: [{pci_id: "10de:4001", name: NVIDIA X9, architecture: ada}]
extra_machines: [{name: R760xa, gpu: L40S, gpus: 4}]
extra_branches: [{branch: 550, end_of_life: 2020-02-02}]
extra_bad_drivers: [{name: slow, driver: 550, problem: It is slow, source: us, avoid: false}]
"""


def served(pool, **settings):
    return Output("gpu-operator", T4_POOL | pool, source=source_of(BOTH), **settings)


def test_a_matrix_s_rows_reach_its_installers_and_the_readers_of_its_store(tmp_path):
    write(tmp_path, {"matrix.yaml": shipped.QUICKSTART.read_text() + ROWS})
    project = load_project(tmp_path / "matrix.yaml")
    assert "10de:26b9" in {gpu.pci_id for gpu in project.gpu_overrides(NEW, "amd64")}
    assert "10de:26b9" not in {gpu.pci_id for gpu in project.gpu_overrides(MIDDLE, "amd64")}

    built = BOTH.model_copy(update={"tables": project.matrix.rows()})
    in_folder = merge(BOTH, built, [pair.cell for pair in built.pairs])
    # A later release from a matrix without the rows loses none.
    published = with_tables({}, with_tables(in_folder.tables, BOTH))
    manifest = Manifest.model_validate_json(published.render())
    answer = api.resolve(manifest, instance_types="r760xa")
    assert answer.driver == NEW
    assert "end of life on 2020-02-02" in answer.warnings[0]
    assert "It is slow (slow; source: us)" in answer.warnings[1]
    assert Hardware(manifest).gpus_named("x9")[0].architecture.name == "Ada"


def test_a_row_for_a_shipped_gpu_keeps_the_facts_that_it_does_not_state():
    rows = [{"pci_id": f"10de:{device}", "name": f"Our {device}"} for device in ("2342", "20b0")]
    hardware = Hardware(BOTH.model_copy(update={"tables": {"extra_gpu_models": rows}}))
    (grace,), (a100,) = hardware.gpus_named("Our 2342"), hardware.gpus_named("Our 20b0")
    assert grace.arch == "arm64"
    assert a100.is_hgx is True
    assert "1g.5gb" in a100.mig_profiles


@pytest.mark.parametrize(
    ("fixed_in", "chosen"),
    [(NEW, NEW), ("550.90.07", NEW), ("550.200", MIDDLE), ("535.1", MIDDLE), ("soon", MIDDLE)],
)
def test_a_fault_ends_with_the_fix_of_its_branch(fixed_in, chosen):
    output = served({}, extra_bad_drivers=[FAULT | {"fixed_in": fixed_in}])
    assert output.nodes["infer"]["driver"] == chosen


def test_resolve_and_audit_take_the_rows_of_a_pools_file(gpubake, tmp_path):
    one = node("a", machine=None, labels={"nvidia.com/gpu.machine": "R760xa"})
    files = {"manifest.json": BOTH.render(), "nodes.json": node_list(one)}
    files["p.yaml"] = f"schema: 1\npools: [{{name: a, machine: r760xa, max: 1}}]\n{ROWS}"
    write(tmp_path, files)
    flags = ("--manifest", str(tmp_path), "--json")
    rows = ("--pools", str(tmp_path / "p.yaml"))
    answer = gpubake("resolve", "--instance-type", "r760xa", *flags, *rows)
    assert json.loads(answer.out)["driver"] == NEW
    for more, gpu in (((), None), (rows, "NVIDIA L40S")):
        report = gpubake("audit", "--nodes", str(tmp_path / "nodes.json"), *flags, *more)
        assert json.loads(report.out)["pools"][0]["groups"][0]["gpu"] == gpu


@pytest.mark.parametrize(
    ("when", "driver"),
    [
        ({}, MIDDLE),
        ({"gpus": "turing"}, MIDDLE),
        ({"gpus": ["A100", "t4"]}, MIDDLE),
        ({"gpus": "10de:1EB8", "modules": "proprietary"}, MIDDLE),
        ({"machines": "G4DN.xlarge", "kernel": ">=6.12.117", "nvswitch": False}, MIDDLE),
        ({"gpus": "A100"}, NEW),
        ({"gpus": "T4", "modules": "open"}, NEW),
        ({"machines": "g4dn.metal"}, NEW),
        ({"kernel": "<6.12.117"}, NEW),
        ({"mig": "any"}, NEW),
        ({"nvswitch": True}, NEW),
    ],
)
def test_the_conditions_of_a_fault(when, driver):
    row = FAULT | ({"when": when} if when else {})
    assert served({}, extra_bad_drivers=[row]).nodes["infer"]["driver"] == driver


@pytest.mark.parametrize(("gpu", "is_warned"), [("T4", False), ("A100", True)])
def test_a_fault_with_nvswitches_is_ruled_out_only_for_a_gpu_that_has_none(gpu, is_warned):
    row = FAULT | {"driver": ["550"], "when": {"nvswitch": True}, "avoid": False}
    manifest = BOTH.model_copy(update={"tables": {"extra_bad_drivers": [row]}})
    answer = api.resolve(manifest, gpus=gpu)
    assert any("It hangs" in warning for warning in answer.warnings) == is_warned


def test_a_row_of_the_same_name_replaces_a_shipped_fault():
    source = source_of(manifest_of(Release().built(OS, "570.148.08")))
    pool = T4_POOL | {"machine": "p5.48xlarge", "mig": [{"gpus": 0, "layout": "all-1g.10gb"}]}
    row = FAULT | {"name": "mig-beside-whole-gpus", "driver": 570, "avoid": False}
    output = Output("gpu-operator", pool, source=source, extra_bad_drivers=[row])
    assert "has a known fault: It hangs" in output.warnings


def test_a_row_for_a_shipped_machine_changes_only_what_it_says():
    row = {"name": "p4d.24xlarge", "gpu": "A100-SXM4-40GB", "gpus": 8, "efa": False}
    manifest = BOTH.model_copy(update={"tables": {"extra_machines": [row | {"later_key": 1}]}})
    machine = Hardware(manifest).machine("p4d.24xlarge")
    assert machine.cloud == "aws"
    assert machine.is_bios_only is True
    assert machine.has_nvswitch is True
    assert not machine.has_efa


def test_a_published_machine_with_a_gpu_from_a_later_table_is_unknown():
    rows = [{"name": "next", "gpu": "B900", "gpus": 8}, {"name": "b", "gpu": "0x1EB8", "gpus": 1}]
    hardware = Hardware(BOTH.model_copy(update={"tables": {"extra_machines": rows}}))
    assert hardware.find_machine("next") is None
    assert hardware.machine("b").gpu.model == "T4"


def test_a_row_cannot_bring_back_an_architecture_that_a_branch_dropped():
    with pytest.raises(UnservedError, match="Kepler ends with branch 470"):
        served(
            {"machine": "p2.xlarge"}, extra_gpus=[{"driver": 550, "pci_id": "102d", "name": "K80"}]
        )


@pytest.mark.parametrize(
    ("table", "rows", "cause"),
    [
        ("gpus", [{"driver": 550, "pci_id": "1002:74a1", "name": "A"}], "of an NVIDIA GPU"),
        ("gpus", [{"driver": 580, "pci_id": "1db1", "name": "V", "modules": "open"}], "only with"),
        ("gpu_models", [{"pci_id": "4001", "name": "X", "architecture": "Hoper"}], "'Hopper'"),
        ("machines", [{"name": "m", "gpu": "H100", "gpus": 8}], "several variants"),
        ("machines", [{"name": "m", "gpu": "B900", "gpus": 8}], "not a known GPU"),
        ("machines", [{"name": "m", "gpu": "T4", "gpus": 1, "nvswitch": True}], "only one GPU"),
        ("machines", [{"name": n, "gpu": "T4", "gpus": 1} for n in "mM"], "a second row"),
        ("branches", [{"branch": 620}], "a `max_cuda`"),
        ("branches", [{"branch": 620, "end_of_life": 2030}], "not a day"),
        ("bad_drivers", [FAULT | {"when": {"gpus": "Hoper"}}], "not a known GPU"),
        ("bad_drivers", [FAULT | {"when": {"machines": "p5.48xlarg"}}], "not a known instance"),
        ("bad_drivers", [FAULT | {"when": {"gpus": None}}], "`gpus` is empty"),
    ],
)
def test_a_faulty_row_is_told_with_its_line(table, rows, cause):
    with pytest.raises(api.InputError, match=r"pools\.yaml:\d+: ") as refused:
        served({}, **{f"extra_{table}": rows})
    assert cause in refused.value.message + refused.value.hint


def test_the_manual_s_rows_load_and_its_table_of_faults_is_the_shipped_one():
    page = (REPOSITORY / "docs/reference/tables.md").read_text()
    rows = yaml.load(page.split("```")[1].removeprefix("yaml"), yaml.BaseLoader)
    assert served({"machine": "poweredge-xe9680"}, provider="aws", **rows).nodes["infer"]
    for row in Hardware.shipped().drivers.bad_drivers:
        assert re.search(rf"`{row.name}` .*\| {row.fixed_in} \|", page)


def test_each_refused_pool_has_its_own_lines():
    pools = [T4_POOL | {"name": name, "machine": "p2.xlarge"} for name in "ab"]
    with pytest.raises(UnservedError) as refused:
        Output("gpu-operator", *pools, source=source_of(BOTH))
    starts = [line[:7] for line in refused.value.lines()]
    assert starts == [
        s for name in "ab" for s in (f"pool {name}:", "    550", "    535", "  Add `")
    ]


def test_pools_asks_for_the_registry_of_a_mirror(gpubake, tmp_path):
    key = signed_store(tmp_path / "srv", BOTH)
    note = {"channel": "supported", "registry": "inside.example/driver"}
    pools = json.dumps({"schema": 1, "pools": [T4_POOL]})
    write(tmp_path, {"srv/mirror.json": json.dumps(note), "p.yaml": pools})
    store = ("--manifest", str(tmp_path / "srv"), "--public-key", str(key))
    flags = (*store, "--pools", str(tmp_path / "p.yaml"), "--out", str(tmp_path / "out"))
    asked = gpubake("pools", "--for", "gpu-operator", *flags)
    assert asked.code == 2
    assert note["registry"] in asked.err
    assert not (tmp_path / "out").exists()
    assert "is the origin's registry" in gpubake("resolve", "--gpu", "T4", *store).err
    done = gpubake("pools", "--for", "gpu-operator", *flags, "--registry", note["registry"])
    assert done.code == 0
    assert "mirror" not in done.err.replace(str(tmp_path), "")
    assert "inside.example" in (tmp_path / "out/pools/gpu-operator/drivers.yaml").read_text()
