"""These tests download from the real archives, compile real drivers and boot real disks."""

import os
from pathlib import Path

import platformdirs
import pytest

from pipeline.host import shipped
from tests.support.builds import build

FALLBACK_MATRIX = """\
schema: 1
name: stock-nodes
images: false
os:
  - {version: 13.0.0, base: debian-13, kernel: previous}
drivers:
  - {version: 550, source: debian-13, modules: [open], fallback: only}
"""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.real)
            item.add_marker(pytest.mark.xdist_group(_group_of(item)))
    # In a single process the quick tests report first. xdist starts with the largest groups.
    items.sort(key=lambda item: [bool(item.get_closest_marker(m)) for m in ("full", "real")])


def _group_of(item):
    """A group stays on one worker, so what takes long is set up once. Builds share the cache."""
    for fixture in ("debian", "smoked", "kubernetes", "training"):
        if fixture in item.fixturenames:
            return fixture
    return item.path.stem if item.get_closest_marker("full") else "quickstart"


@pytest.fixture(scope="session")
def shared_cache():
    """The user's own, so that a second run of the tests does not compile again."""
    return Path(os.environ.get("GPUBAKE_CACHE") or platformdirs.user_cache_dir("gpubake"))


@pytest.fixture(scope="session")
def build_matrix(tmp_path_factory, shared_cache):
    """Build a matrix in a new folder. Without its text, it is the shipped one of that name."""

    def run(name, text=None):
        text = text or (shipped.MATRICES / f"{name}.yaml").read_text()
        built = build(tmp_path_factory.mktemp(name), shared_cache, {"matrix.yaml": text})
        assert built.code == 0, built.output
        return built

    return run


@pytest.fixture(scope="session")
def quickstart(build_matrix):
    return build_matrix("quickstart")


@pytest.fixture(scope="session")
def smoked(quickstart, shared_cache):
    """The quick start, with real `vm` evidence."""
    done = build(quickstart.folder, shared_cache, task="smoke")
    assert done.code == 0, done.output
    return done


@pytest.fixture(scope="session")
def debian(build_matrix):
    return build_matrix("debian")


@pytest.fixture(scope="session")
def kubernetes(build_matrix):
    return build_matrix("kubernetes")


@pytest.fixture(scope="session")
def training(build_matrix):
    """The shipped EKS image with the feature `efa`."""
    matrix = (shipped.MATRICES / "kubernetes.yaml").read_text()
    return build_matrix("training", matrix.replace("[kvm-kubeadm, aws-eks]", "[aws-eks-efa]"))


@pytest.fixture(scope="session")
def fallback(build_matrix):
    """A fallback installer, from a matrix that does not have the quick start's kernel."""
    return build_matrix("fallback", FALLBACK_MATRIX)
