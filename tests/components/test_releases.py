"""Which releases of a module are tried, and in which order."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.components.releases import nearest, within

RELEASES = ["1.3.9", "1.4.1", "1.4.2", "1.4.9", "1.4.10", "1.6.0", "1.6.1", "1.40.0"]
VERSIONS = st.builds("1.{}.{}".format, st.integers(0, 12), st.integers(0, 12))


def test_a_series_means_its_newest_release_by_number():
    assert within("1.4", RELEASES) == ["1.4.10", "1.4.9", "1.4.2", "1.4.1"]


@pytest.mark.parametrize(
    ("target", "order"),
    [
        ("1.4.3", "1.4.10 1.4.9 1.4.2 1.4.1 1.6.1 1.40.0 1.3.9"),
        ("1.6", "1.6.1 1.6.0 1.40.0 1.4.10 1.3.9"),
        ("1.5", "1.6.1 1.40.0 1.4.10 1.3.9"),
    ],
)
def test_the_nearest_release_is_of_the_same_series_and_else_a_later_one(target, order):
    assert nearest(target, RELEASES) == order.split()


@given(VERSIONS, st.lists(VERSIONS))
def test_each_listed_series_is_tried_whatever_the_listings_order(target, listed):
    order = nearest(target, listed)
    assert {each.rpartition(".")[0] for each in order} == {v.rpartition(".")[0] for v in listed}
    assert len(order) == len(set(order))
    assert set(order) <= set(listed)
    assert order == nearest(target, reversed(listed))
