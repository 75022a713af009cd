import json
import subprocess
import sys

import pytest

from pipeline.host import shipped
from tests.support.files import MATRIX, REPOSITORY, project_of, stand_in_lock, write


def test_init_then_plan(gpubake, here):
    assert gpubake("init").code == 0
    assert sorted(path.name for path in here.iterdir()) == [
        ".gitignore",
        "matrix.schema.json",
        "matrix.yaml",
    ]
    assert "note: matrix.lock: not made yet" in gpubake("plan").out


def test_init_overwrites_nothing(gpubake, here):
    write(here, {"matrix.yaml": "mine"})
    assert gpubake("init").code == 2
    assert (here / "matrix.yaml").read_text() == "mine"


def test_plan_needs_no_lock_and_writes_nothing(gpubake, here):
    write(here, {"matrix.yaml": MATRIX + "exclude: [{os: 13.1.0, driver: 535, reason: '[b]why'}]"})
    plan = json.loads(gpubake("plan", "--json").out)
    assert plan["pairs"][0] == {
        "os_version": "13.1.0",
        "flavor": "aws-gardener",
        "arch": "amd64",
        "kernel": None,
        "driver": "535",
        "status": "excluded",
        "reason": "[b]why",
    }
    assert [pair["status"] for pair in plan["pairs"][1:]] == ["planned"] * 3
    assert [step["status"] for step in plan["steps"] if step["kind"] == "modules"] == [
        "to-build"
    ] * 5
    assert [path.name for path in here.parent.rglob("*")] == ["project", "matrix.yaml"]


def test_a_shipped_matrix_is_found_from_anywhere(gpubake):
    arguments = "--matrix", "matrices/debian.yaml", "--driver", "470", "--driver", "550"
    assert len(json.loads(gpubake("plan", "--json", *arguments).out)["pairs"]) == 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["biuld"], "Did you mean 'build'?"),
        (["plan", "--jsno"], "Did you mean '--json'?"),
        (["plan", "--matrix"], "--help"),
        (["plan", "--matrix", "matrx.yaml"], "Did you mean 'matrix.yaml'?"),
        (["plan", "--matrix", "."], "Is a directory"),
        (["plan", "--os", "13.1"], "Did you mean '13.1.0'?"),
        (["build", "--os", "14"], "--os 14 is not in the matrix"),
        (["build", "--jobs", "many"], "--jobs takes a number"),
        (["build", "--out", "matrix.yaml"], "is not a folder"),
        (["build", "--dry"], "no dry run"),
    ],
)
def test_bad_flags_exit_with_2(gpubake, here, arguments, message):
    write(here, {"matrix.yaml": MATRIX})
    run = gpubake(*arguments)
    assert run.code == 2
    assert run.out == ""
    assert message in run.err


@pytest.mark.parametrize(
    "task", ["convert", "diff", "init", "keygen", "lock", "merge", "pools", "report"]
)
def test_a_task_with_no_dry_run_refuses_invokes_dry(gpubake, here, task):
    run = gpubake(task, "--dry")
    assert run.code == 2
    assert "no dry run" in run.err
    assert list(here.iterdir()) == []


def test_a_task_that_only_reads_accepts_invokes_dry(gpubake, here):
    assert gpubake("plan", "--dry").code == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"schema": 1', '"schema": 2', "Upgrade gpubake"),
        ('"tools": {', '<<<<<<< HEAD\n"tools": {', "line 3"),
        ('"path": "none"', '"path": "../../etc"', "not a relative path"),
        ('"kernel": "debian-13/6.12.107/0"', '"kernel": "x"', "not locked"),
    ],
)
def test_a_damaged_lock(gpubake, here, old, new, message):
    write(here, {"matrix.lock": stand_in_lock(project_of(here)).render().replace(old, new)})
    run = gpubake("plan")
    assert run.code == 2
    assert message in run.err


def test_a_lock_saved_on_windows(gpubake, here):
    text = stand_in_lock(project_of(here)).render()
    write(here, {"matrix.lock": b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()})
    assert json.loads(gpubake("plan", "--json").out)["notes"] == []


def test_doctor_names_what_is_missing(gpubake, monkeypatch):
    assert gpubake("doctor", "--offline").code == 0
    monkeypatch.setattr("pipeline.host.prerequisites.SYSTEM_PATH", "/nowhere")
    run = gpubake("doctor", "--json")
    assert run.code == 3
    assert "sudo apt-get install bubblewrap" in [c["fix"] for c in json.loads(run.out)["checks"]]


def test_invoke_finds_the_tasks():
    command = [sys.executable, "-m", "invoke", "--list", "--list-format", "json"]
    listing = json.loads(subprocess.check_output(command, cwd=REPOSITORY))
    names = {task["name"] for task in listing["tasks"]}
    assert names >= {"build", "doctor", "init", "lock", "plan", "smoke", "sweep", "test"}


def test_the_wheel_carries_its_data(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=REPOSITORY, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-compile",
        "--target",
        site,
    ]
    subprocess.run([*install, wheel], check=True, capture_output=True)

    def listing(folder):
        return {p.relative_to(folder): p.stat().st_mode & 0o100 for p in folder.rglob("*")}

    assert listing(site / "pipeline/data/images") == listing(shipped.IMAGES)
    command = [site / "bin/gpubake", "plan", "--json", "--cache", "cache"]
    plan = json.loads(subprocess.check_output(command, cwd=tmp_path, env={"PYTHONPATH": str(site)}))
    assert plan["notes"][0].startswith("dist/quickstart.lock")
