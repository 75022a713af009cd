"""What the value of --package may be, and which versions it takes in."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.audit.package_query import PackageQuery
from pipeline.errors import InputError
from pipeline.formats.attestations.sbom_entries import SbomEntry
from pipeline.vendors.nvidia.sbom import driver_component
from tests.support.sbom_entries import deb, go


@pytest.mark.parametrize(
    ("query", "component", "expected"),
    [
        ("a", deb("a", "1"), True),
        ("A == 1.19", go("a", "1.19.1"), True),
        ("a@1.1", go("a", "1.19.1"), False),
        ("a 1.19.1", go("a", "v1.19.1"), True),
        ("a<=1.19", go("a", "1.19.1"), True),
        ("a>=1.18,<1.20.1,", go("a", "1.20.1"), False),
        ("a<1.9", go("a", "1.10.0"), False),
        ("a<v1.20.0", go("a", "v1.20.0-rc.1"), True),
        ("a<0.1.0", go("a", "v0.0.0-20240101000000-abcdef"), True),
        ("a<1.25.3", go("a", "go1.25.2"), True),
        ("a=2.0.0", go("a", "v2.0.0+incompatible"), True),
        ("a<2.41-12+deb13u1", deb("a", "2.41-12"), True),
        ("a<=2.41-12", deb("a", "2.41-12+deb13u1"), False),
        ("a=2.41", deb("a", "2.41-12+deb13u1"), True),
        ("a<10.1p1", deb("a", "1:10.0p1-7"), True),
        ("a<<1:9", deb("a", "10-1"), True),
        ("a<=1.7.24", deb("a", "1.7.24~ds1-6"), True),
        ("a=1.7.24", deb("a", "1.7.24~ds1-6"), True),
        ("a<1.7.24", deb("a", "1.7.24~rc1-6"), True),
        ("a=1.3.1", deb("a", "1:1.3.dfsg+really1.3.1-1"), True),
        ("a<1:1.3.dfsg+really1.3.1-2", deb("a", "1:1.3.dfsg+really1.3.1-1"), True),
        ("a<1", go("a", "(devel)"), None),
        ("a<=1.2-3", deb("a", "1.2-3+b1"), True),
        ("a<1.2-3+b2", deb("a", "1.2-3+b1"), True),
        ("a>1.2-3+b1", deb("a", "1.2-3+b2"), True),
        ("lvm2>=2.03", deb("a", "2:1.02-2", "&upstream=lvm2&upstream_version=2.03.31-2"), True),
        ("lvm2>=2.03", deb("a", "2:1.02-2", "&upstream=lvm2"), None),
        ("openssh<10.0p1-5", deb("a", "1:10.0p1-7", "&upstream=openssh"), False),
        ("a>=2.03", deb("a", "2:1.02-2", "&upstream=lvm2&upstream_version=2.03.31-2"), False),
        ("nvidia-graphics-drivers<550.163.01-3", driver_component("550.163.01"), None),
        ("nvidia-graphics-drivers<550.164-1", driver_component("550.163.01"), True),
    ],
)
def test_versions_compare_as_advisories_mean_them(query, component, expected):
    assert PackageQuery.parse(query).matches(SbomEntry(**component)) is expected


versions = st.lists(st.integers(0, 12), min_size=3, max_size=3)


@settings(max_examples=60)
@given(versions, versions, st.sampled_from([deb, go]))
def test_plain_versions_compare_as_numbers(held, bound, kind):
    component, text = SbomEntry(**kind("a", ".".join(map(str, held)))), ".".join(map(str, bound))
    answers = [PackageQuery.parse(f"a{sign}{text}").matches(component) for sign in "<=>"]
    assert answers == [held < bound, held == bound, held > bound]


@settings(max_examples=100)
@given(st.text("a1.:-~+<>=!@, v", max_size=10), st.text("1a.:-~+", max_size=6))
def test_any_query_is_refused_or_answered(text, version):
    try:
        query = PackageQuery.parse(f"a{text}")
    except InputError as error:
        refusal = error.message
    else:
        refusal = "--package"
        assert PackageQuery.parse(str(query)) == query
        for kind in (deb, go):
            assert query.matches(SbomEntry(**kind("a", version))) in (True, False, None)
    assert refusal.startswith("--package")


@pytest.mark.parametrize(
    "query",
    [
        "CVE-2026-31431",
        " cve 2026-31431",
        "CVE\u20112026\u201131431",
        "linux<CVE-2026-31431",
        "https://security-tracker.debian.org/tracker/CVE-2026-31431",
        "GHSA-xr7r-f8xq-vfvv",
        "DSA-5900-1",
        "GO-2025-3487",
        "RHSA-2025:1234",
    ],
)
def test_the_id_of_an_advisory_is_refused(query):
    with pytest.raises(InputError, match="is the id of an advisory"):
        PackageQuery.parse(query)


@settings(max_examples=100)
@given(versions, versions, st.sampled_from([">", ">=", "="]), st.sampled_from(["<", "<=", "="]))
def test_just_the_ranges_that_no_version_is_in_are_refused(low, high, above, below):
    text = f"a{above}{'.'.join(map(str, low))},{below}{'.'.join(map(str, high))}"
    is_met_at_one = low == high and "=" in above and "=" in below
    if is_met_at_one or (low < high and (above, below) != ("=", "=")):
        assert len(PackageQuery.parse(text).clauses) == 2
    else:
        with pytest.raises(InputError, match="takes in no version"):
            PackageQuery.parse(text)


@pytest.mark.parametrize("text", ["nvidia-container-toolkit>=1,20", "runc>=1.1.0, 1.2.8"])
def test_a_comma_in_the_place_of_a_dot_clears_no_pool(text):
    with pytest.raises(InputError, match="no sign after a comma"):
        PackageQuery.parse(text)
