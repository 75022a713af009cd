"""Which tests `gpubake test` runs, and what the suite's own plugin makes of shards and skips."""

import os
import subprocess
import sys

import pytest

from pipeline.host.tasks.test import worker_count
from tests.support.files import REPOSITORY, write

GIB = 1 << 30


@pytest.fixture
def pytest_arguments(gpubake, monkeypatch):
    def run(*flags):
        commands = []
        monkeypatch.setattr(os, "execv", lambda _program, command: commands.append(command))
        assert gpubake("test", *flags).code == 0
        return commands[0][3:]

    return run


@pytest.mark.parametrize(
    ("flags", "markers"),
    [((), "not full"), (("--fast",), "not full and not real and not slow"), (("--full",), "")],
)
def test_the_flags_select_by_marker(pytest_arguments, flags, markers):
    assert pytest_arguments(*flags)[:2] == ["-m", markers]


def test_a_shard_is_passed_on(pytest_arguments):
    assert "--shard=2/6" in pytest_arguments("--full", "--shard", "2/6")


@pytest.mark.parametrize("shard", ["0/2", "3/2", "2", "a/b"])
def test_a_shard_that_does_not_exist_is_refused(gpubake, monkeypatch, shard):
    monkeypatch.setattr(os, "execv", lambda *_: pytest.fail("it started pytest"))
    run = gpubake("test", "--shard", shard)
    assert run.code == 2
    assert "--shard takes K/N" in run.err


@pytest.mark.parametrize(
    ("processors", "memory", "workers"), [(2, 24 * GIB, 2), (16, 16 * GIB, 5), (4, 2 * GIB, 1)]
)
def test_workers_follow_the_processors_as_far_as_memory_allows(processors, memory, workers):
    assert worker_count(processors, memory) == workers


def run_pytest(folder, *flags):
    write(folder, {"pytest.ini": "[pytest]\n"})
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "tests.support.selection", "-q", *flags],
        cwd=folder,
        env={"PYTHONPATH": str(REPOSITORY), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )


@pytest.mark.slow
@pytest.mark.parametrize("workers", [(), ("-p", "xdist", "-n1")], ids=["alone", "xdist"])
@pytest.mark.parametrize(
    "skipping",
    [
        "def test_b(): pytest.skip('no tool')",
        "@pytest.mark.skipif(True, reason='no tool')\ndef test_b(): pass",
        "pytest.skip('no tool', allow_module_level=True)",
    ],
    ids=["call", "marker", "collection"],
)
def test_a_skip_fails_only_on_request(tmp_path, skipping, workers):
    write(tmp_path, {"test_a.py": "def test_a(): pass", "test_b.py": f"import pytest\n{skipping}"})
    assert run_pytest(tmp_path, *workers).returncode == 0
    strict = run_pytest(tmp_path, "--fail-on-skip", *workers)
    assert strict.returncode != 0
    assert "no tool (--fail-on-skip allows no skip)" in strict.stdout


@pytest.mark.slow
def test_shards_hold_each_test_once_and_keep_groups_whole(tmp_path):
    text = (
        "import pytest\n"
        "def test_one(): pass\n"
        "def test_two(): pass\n"
        "@pytest.mark.xdist_group('built')\n"
        "def test_grouped(): pass\n"
    )
    write(tmp_path, {f"test_{name}.py": text for name in "ab"})

    def shard(*flags):
        lines = run_pytest(tmp_path, "--collect-only", "--disable-warnings", *flags).stdout.split()
        return [line for line in lines if "::" in line]

    assert shard("--shard=1/3") == ["test_a.py::test_grouped", "test_b.py::test_grouped"]
    assert shard("--shard=2/3") == ["test_a.py::test_one", "test_a.py::test_two"]
    assert shard("--shard=3/3") == ["test_b.py::test_one", "test_b.py::test_two"]
    assert shard("--shard=3/3", "-k", "one") == ["test_b.py::test_one"]
