"""Each way of getting gpubake, up to a build. Only the downloads and compiles are handed in."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from pipeline.host.cache import Cache
from pipeline.host.files import remove_tree
from tests.support import clean_debian
from tests.support.builds import Build, cached_steps
from tests.support.files import REPOSITORY

pytestmark = pytest.mark.full


def hand_in(quickstart, shared_cache, cache):
    results = cached_steps(quickstart, Cache(shared_cache))
    wanted = set()
    for folder in ("blobs", "steps"):
        (cache / folder).mkdir(parents=True)
    for step, outputs in results.items():
        wanted |= {pin.sha256 for pin in (*step.root, *step.pins)}
        if step.kind in ("source", "conftest", "modules", "toolkit", "go-build"):
            shutil.copy(shared_cache / "steps" / step.key(results), cache / "steps")
            wanted |= {blob.sha256 for blob in outputs.values()}
    for sha256 in wanted:
        shutil.copy(shared_cache / "blobs" / sha256, cache / "blobs")


@pytest.fixture
def place(tmp_path):
    """Removed at once, as it takes gigabytes."""
    yield tmp_path
    remove_tree(tmp_path)


@pytest.fixture
def origin(place):
    """A repository with the files of this checkout as they are now."""
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=REPOSITORY, text=True).splitlines():
        (place / "origin" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPOSITORY / name, place / "origin" / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], [*author, "commit", "--message", "All"]):
        subprocess.run(["git", *command], cwd=place / "origin", check=True, capture_output=True)
    return place / "origin"


@pytest.mark.root
@pytest.mark.tools
@pytest.mark.vm
@pytest.mark.parametrize("user", ["root", clean_debian.USER])
def test_the_readme_in_a_clean_debian(user, origin, place, quickstart, shared_cache):
    clean_debian.make(root := place / "debian")
    home = root / ("root" if user == "root" else f"home/{user}")
    origin.rename(home / "origin")
    hand_in(quickstart, shared_cache, home / ".cache/gpubake")
    assert clean_debian.run(root, "root", f"chown -R {user}: ~{user}").returncode == 0

    script = "".join(re.findall(r"```sh\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.S))
    # The real tests would do all this again.
    script = script.replace("./gpubake test ", "./gpubake test --fast ")
    # That is another way to begin, from a file that a clone does not have.
    script = script.replace("./gpubake init --from versions.yaml", "")
    done = clean_debian.run(root, user, f"git clone origin gpubake; cd gpubake\n{script}")

    assert done.returncode == 0, done.stdout[-6000:]
    assert "installing host packages: python3 python3-venv" in done.stdout
    assert Build(home / "gpubake", 0, done.stdout, 0).digests == quickstart.digests
    (pair,) = json.loads((home / "gpubake/store/manifest.json").read_text())["pairs"]
    assert pair["channel"] == "preview"
    assert {run["level"] for run in pair["evidence"]} == {"static", "vm"}


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_gpubake_builds(way, origin, place, quickstart, shared_cache):
    def run(*command, cwd=place):
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stderr

    source = f"git+{origin.as_uri()}"
    if way == "wheel":
        run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", place, cwd=origin)
        (source,) = place.glob("*.whl")
    run(sys.executable, "-m", "venv", "venv")
    run(place / "venv/bin/pip", "install", source)
    remove_tree(origin)
    hand_in(quickstart, shared_cache, place / "cache")

    (project := place / "project").mkdir()
    run(place / "venv/bin/gpubake", "init", cwd=project)
    output = run(place / "venv/bin/gpubake", "build", "--cache", place / "cache", cwd=project)

    built = Build(project, 0, output, 0)
    assert any(step.startswith("image ") for step in built.steps)
    assert built.digests == quickstart.digests
