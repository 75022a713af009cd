"""`--runner docker` on Debian's engine, with a base image made from the host's mirror."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from pipeline.formats.lock import Lock
from pipeline.host.files import remove_tree
from tests.support.builds import Build
from tests.support.engine import address_of, docker_engine, import_debian
from tests.support.files import MATRIX, REPOSITORY, write

pytestmark = [
    pytest.mark.full,
    pytest.mark.docker,
    pytest.mark.root,
    pytest.mark.tools,
]

USER = 54321
SECRET = "not-for-the-image"
# Python may lie where only root can go. The mounts are this process's own.
_AS_A_USER = f"""
mount --bind "$1" "$0/python"
mount --bind "$2" "$0/packages"
shift 2
export HOME="$0/home" LD_LIBRARY_PATH="$0/python/lib" PYTHONPATH="$0/checkout:$0/packages"
exec setpriv --reuid {USER} --regid {USER} --groups "$(stat -c %g "${{DOCKER_HOST#unix://}}")" \\
    "$0/python/bin/python{sysconfig.get_python_version()}" "$@"
"""


def as_a_user(folder):
    for name in ("python", "packages"):
        (folder / name).mkdir(exist_ok=True)
    places = (folder, sys.base_prefix, sysconfig.get_path("purelib"))
    return ("unshare", "--mount", "sh", "-ec", _AS_A_USER, *places)


class Runner:
    def __init__(self, engine):
        self.engine = engine
        self.env = os.environ | {
            "DOCKER_HOST": address_of(engine),
            "GPUBAKE_BUILDER_BASE": import_debian(engine, "debian-base"),
            "GPUBAKE_RUNNER": "docker",
            "GPUBAKE_KEY_PASSWORD": SECRET,
            "PIP_TRUSTED_HOST": SECRET,
            "PYTHONPATH": str(REPOSITORY),
        }

    def start(self, folder, *arguments, python=(sys.executable,), **env):
        return subprocess.Popen(
            [*python, "-m", "pipeline.cli", *map(str, arguments)],
            cwd=folder,
            env=self.env | {"GPUBAKE_CACHE": str(folder / "cache")} | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments, **how):
        with self.start(*arguments, **how) as process:
            out, err = process.communicate()
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def containers(self):
        return self.engine.api.containers(all=True)


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    with docker_engine() as engine:
        made = Runner(engine)
        first = made.run(tmp_path_factory.mktemp("first"), "doctor", "--offline")
        assert first.returncode == 0, first.stdout + first.stderr
        assert "make the builder image" in first.stderr
        yield made


@pytest.fixture
def open_folder():
    """Outside pytest's folders, which are closed to other users."""
    folder = Path(tempfile.mkdtemp(prefix="gpubake docker's "))
    yield folder
    remove_tree(folder)


def test_a_user_gets_the_native_digests(runner, quickstart, shared_cache, open_folder):
    work, project, cache = (open_folder / name for name in ("work", "project", "cache"))
    write(project, quickstart.inputs())
    for folder in (work, cache / "blobs"):
        folder.mkdir(parents=True)
    for name in ("pipeline", "images", "matrices"):
        shutil.copytree(REPOSITORY / name, open_folder / "checkout" / name)
    lock = Lock.model_validate_json(quickstart.inputs()["matrix.lock"])
    for sha256 in {pin.sha256 for _, _, section in lock.sections() for pin in section.pins()}:
        shutil.copyfile(shared_cache / "blobs" / sha256, cache / "blobs" / sha256)
    for path in (open_folder, *open_folder.rglob("*")):
        os.chown(path, USER, USER)

    flags = ("--matrix", "../project/matrix.yaml", "--out", open_folder / "dist", "--cache", cache)
    done = runner.run(work, "build", *flags, "--json", python=as_a_user(open_folder))

    assert done.returncode == 0, done.stderr
    built = Build(open_folder, done.returncode, done.stderr, 0)
    assert json.loads(done.stdout) == built.manifest
    assert any("modules" in step for step in built.steps), built.steps
    assert built.digests == quickstart.digests
    written = [*built.dist.rglob("*"), *cache.rglob("*")]
    assert {(path.lstat().st_uid, path.lstat().st_gid) for path in written} == {(USER, USER)}
    assert runner.containers() == []


def test_the_image_is_made_once_and_keeps_no_settings(runner, tmp_path):
    mirror = "http://127.0.0.1:1/m"
    again = runner.run(tmp_path, "doctor", "--offline", "--json", GPUBAKE_MIRROR_DEBIAN=mirror)
    assert again.returncode == 0
    assert again.stderr == ""
    details = {check["name"]: check["detail"] for check in json.loads(again.stdout)["checks"]}
    assert details["mirror of debian"] == mirror
    (image,) = runner.engine.images.list("gpubake-builder")
    assert not any(SECRET.encode() in chunk for chunk in image.save())


def test_exit_codes_pass_through(runner, tmp_path):
    write(tmp_path, {"matrix.yaml": MATRIX})
    refused = runner.run(tmp_path, "build", "--json", "--os", "14")
    assert refused.returncode == 2
    assert refused.stdout == ""
    assert "--os 14 is not in the matrix" in refused.stderr
    offline = runner.run(tmp_path, "lock", GPUBAKE_MIRROR_DEBIAN="http://127.0.0.1:1/debian")
    assert offline.returncode == 3
    assert "127.0.0.1:1" in offline.stderr


def test_a_base_that_is_not_debian_13(runner, tmp_path):
    container = runner.engine.containers.run(
        "debian-base", ["sed", "-i", "s/13/12/", "/etc/os-release"], detach=True, network="none"
    )
    container.wait()
    container.commit("older")
    container.remove()
    done = runner.run(tmp_path, "doctor", GPUBAKE_BUILDER_BASE="older")
    assert done.returncode == 3
    assert runner.containers() == []
    assert "not Debian 13" in done.stderr


@contextmanager
def waiting_for_a_mirror(runner, folder):
    write(folder, {"matrix.yaml": MATRIX})
    with socket.create_server(("127.0.0.1", 0)) as mirror:
        mirror.settimeout(600)
        address = f"http://127.0.0.1:{mirror.getsockname()[1]}/debian"
        env = {"GPUBAKE_MIRROR_DEBIAN": address, "no_proxy": "127.0.0.1"}
        # Tests that run in the background inherit an ignored SIGINT.
        python = ("env", "--default-signal=INT", sys.executable)
        with runner.start(folder, "lock", python=python, **env) as process, ExitStack() as stack:
            stack.callback(process.kill)
            stack.enter_context(mirror.accept()[0])
            (container,) = runner.containers()
            assert SECRET not in json.dumps(runner.engine.api.inspect_container(container))
            yield process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_is_left_after_a_signal(runner, tmp_path, number):
    with waiting_for_a_mirror(runner, tmp_path) as process:
        process.send_signal(number)
        _, err = process.communicate(timeout=120)
        if number != signal.SIGKILL:
            assert process.returncode == 130
            assert err.count("interrupted") == 1
            assert runner.containers() == []
        deadline = time.monotonic() + 100
        while runner.containers() and time.monotonic() < deadline:
            time.sleep(0.2)
        assert runner.containers() == []
    assert [*(tmp_path / "cache/tmp").iterdir(), *(tmp_path / "cache").glob(".*")] == []


def test_an_installed_wheel_beside_libraries_of_another_python(runner, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=REPOSITORY, check=True, capture_output=True)
    shutil.unpack_archive(*tmp_path.glob("*.whl"), tmp_path / "site", "zip")
    shutil.copytree(
        f"{sysconfig.get_path('purelib')}/pydantic_core", tmp_path / "site/pydantic_core"
    )
    done = runner.run(tmp_path, "doctor", "--offline", PYTHONPATH=str(tmp_path / "site"))
    assert done.returncode == 0
    assert done.stderr == ""
