import pytest

from tests.support.pickers import Node


@pytest.fixture
def node(here, server):
    return Node(here, server)
