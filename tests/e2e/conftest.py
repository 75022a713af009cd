"""These tests download from the real archives, compile real drivers and boot real disks."""

import os
from pathlib import Path

import platformdirs
import pytest

from pipeline.host import shipped
from tests.support.builds import build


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
def quickstart(tmp_path_factory, shared_cache):
    folder = tmp_path_factory.mktemp("quickstart")
    built = build(folder, shared_cache, {"matrix.yaml": shipped.QUICKSTART.read_text()})
    assert built.code == 0, built.output
    return built


@pytest.fixture(scope="session")
def smoked(quickstart, shared_cache):
    """The quick start, with real `vm` evidence."""
    done = build(quickstart.folder, shared_cache, task="smoke")
    assert done.code == 0, done.output
    return done


@pytest.fixture(scope="session")
def debian(tmp_path_factory, shared_cache):
    matrix = (shipped.MATRICES / "debian.yaml").read_text()
    built = build(tmp_path_factory.mktemp("debian"), shared_cache, {"matrix.yaml": matrix})
    assert built.code == 0, built.output
    return built


@pytest.fixture(scope="session")
def kubernetes(tmp_path_factory, shared_cache):
    matrix = (shipped.MATRICES / "kubernetes.yaml").read_text()
    built = build(tmp_path_factory.mktemp("kubernetes"), shared_cache, {"matrix.yaml": matrix})
    assert built.code == 0, built.output
    return built


@pytest.fixture(scope="session")
def training(tmp_path_factory, shared_cache):
    """The shipped EKS image with the feature `efa`."""
    matrix = (shipped.MATRICES / "kubernetes.yaml").read_text()
    files = {"matrix.yaml": matrix.replace("[kvm-kubeadm, aws-eks]", "[aws-eks-efa]")}
    built = build(tmp_path_factory.mktemp("training"), shared_cache, files)
    assert built.code == 0, built.output
    return built
