"""A self-picking Grace machine never loads the proprietary modules."""

import pytest

from pipeline.publish.table_rows import with_tables
from tests.support.files import write
from tests.support.fleets import GH200, NEW, T4G, Release, kernel_of, withdrawn
from tests.support.pickers import FLAVOR, OS

R580 = "580.95.05"


@pytest.fixture
def arm_node(node):
    identity = f'IMAGE_ID=gpu-node\nIMAGE_VERSION="{OS}"\nVARIANT_ID={FLAVOR}-arm64\n'
    kernel = kernel_of(OS, "arm64")
    write(node.root, {"etc/os-release": identity, "proc/sys/kernel/osrelease": kernel})
    return node


def publish(node, made):
    made.fields["for_nodes"] = with_tables({}, made.manifest()).for_nodes
    node.publish(made)


def with_both(**of_580):
    made = Release().on("arm64").built(OS, NEW, flavor=FLAVOR)
    return made.built(OS, R580, flavor=FLAVOR, **of_580)


def test_it_refuses_a_driver_that_would_load_them(arm_node):
    arm_node.plug(GH200)
    publish(arm_node, with_both(**withdrawn()))
    assert f"{NEW} has a known fault: NVIDIA supports only the open modules" in arm_node.refusal()


def test_it_takes_a_driver_that_loads_the_open_ones(arm_node):
    arm_node.plug(GH200)
    publish(arm_node, with_both())
    assert arm_node.boot() == R580


def test_another_arm_machine_may_load_them(arm_node):
    arm_node.plug(T4G)
    publish(arm_node, with_both(**withdrawn()))
    assert arm_node.boot() == NEW


def test_a_release_without_arm64_needs_no_such_row():
    made = Release().built(OS, NEW, flavor=FLAVOR)
    assert with_tables({}, made.manifest()).for_nodes == {}
