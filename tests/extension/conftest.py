import os

import pytest

from pipeline.extension.packaging.operator_chart import render_operator
from pipeline.extension.settings import LoadedSettings
from tests.support import seed as seeds


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    """The real chart of the GPU Operator, rendered."""
    landscape = seeds.Landscape(tmp_path_factory.mktemp("landscape"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{seeds.helm_folder()}:{os.environ['PATH']}")
        return render_operator(LoadedSettings.read(landscape.path))


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with seeds.seed(tmp_path_factory.mktemp("seed")) as running:
        yield running


@pytest.fixture(scope="module")
def account(plane, tmp_path_factory):
    return seeds.account_for(plane, seeds.Landscape(tmp_path_factory.mktemp("landscape")))
