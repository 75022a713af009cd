"""`init --from`, held against a model of how gardenlinux-nvidia-installer reads its file."""

import json
from dataclasses import replace
from itertools import product

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from pipeline.errors import InputError
from pipeline.formats.lock import Lock
from pipeline.formats.matrix import Matrix
from pipeline.formats.user_file.document import parse_document
from pipeline.gardenlinux.versions_yaml.convert import import_versions
from pipeline.host import shipped
from pipeline.project.load import load_project
from pipeline.project.plan import make_plan
from tests.support.files import write

SMALL = """\
os_versions:
- 2150.1.0
- '1877.10'
- '1877.1'
kernel_flavour: [cloud, metal]
cpu_arch: [amd64]
nvidia_drivers:
- 580.95.05
- 570.195.03
- 570.86.15
"""
RULE = "excluded_combinations:\n- {os_version_min: '1877.10', driver_version_prefix: '570', "
RULE += "reason: Does not link}\n"


def imported(text):
    return import_versions(parse_document("v.yaml", text.encode()))


def matrix_of(text):
    return parse_document("matrix.yaml", imported(text).text.encode()).validate(Matrix)


@pytest.fixture(scope="module")
def pairs_of():
    """For each pair of the imported matrix, why it is excluded."""
    project = load_project(shipped.MATRICES / "gardenlinux.yaml")

    def pairs(text):
        plan = make_plan(replace(project, matrix=matrix_of(text)), Lock())
        return {
            (p.cell.os.version, p.cell.flavor, p.cell.driver_version): p.excluded_because
            for p in plan.pairs
        }

    return pairs


def test_26_releases_plan_152_pairs(gpubake, here):
    releases = [f"2150.{n}.0" for n in range(11, 0, -1)] + [f"1877.{n}" for n in range(15, 0, -1)]
    text = "os_versions:\n" + "".join(f"- {release}\n" for release in releases)
    text += SMALL[SMALL.index("kernel_flavour") :].replace("570.86.15", "590.44.01")
    write(here, {"versions.yaml": text + RULE.replace("1877.10", "2150.10.0")})
    run = gpubake("init", "--from", "versions.yaml")
    assert run.code == 0
    assert "note" not in run.out

    pairs = json.loads(gpubake("plan", "--json").out)["pairs"]
    assert sum(pair["status"] == "planned" for pair in pairs) == 152
    assert {(p["os_version"], p["driver"], p["reason"]) for p in pairs if p["reason"]} == {
        ("2150.11.0", "570.195.03", "Does not link"),
        ("2150.10.0", "570.195.03", "Does not link"),
    }
    assert list(dict.fromkeys(pair["os_version"] for pair in pairs)) == releases
    # Also for a program that takes 1877.10 for a number.
    written = yaml.safe_load((here / "matrix.yaml").read_text())
    assert written["os"][16] == {"version": "1877.10", "base": "gardenlinux"}
    assert written["images"] is False
    assert written["flavors"] == ["cloud", "metal"]
    assert written["drivers"][0] == {"version": "580.95.05", "source": "nvidia"}


def dotted(*parts, at_least):
    choices = st.tuples(*map(st.sampled_from, parts))
    return st.builds(lambda p, n: ".".join(p[:n]), choices, st.integers(at_least, len(parts)))


MINORS = ["1", "12", "124", "1240", "195", "86"]
DRIVERS = dotted(["570", "575", "580"], MINORS, ["03", "1", "15", "150"], at_least=2)
RELEASES = dotted(["934", "1877", "2150"], ["0", "1", "2", "10"], ["0", "1"], at_least=1)


@st.composite
def peer_files(draw):
    releases = draw(st.lists(RELEASES, min_size=1, max_size=6, unique=True))
    drivers = draw(st.lists(DRIVERS, min_size=1, max_size=6, unique=True))
    lowest = RELEASES | st.sampled_from(releases).map(lambda release: f"{release}.0")
    prefix = st.builds(lambda d, n: d[:n], st.sampled_from(drivers) | DRIVERS, st.integers(1, 11))
    conditions = {"os_version_min": lowest, "driver_version_prefix": prefix}
    rules = draw(st.lists(st.fixed_dictionaries({}, optional=conditions).filter(bool), max_size=3))
    return {
        "os_versions": releases,
        "kernel_flavour": draw(st.sampled_from([["cloud"], ["metal"], ["metal", "cloud"]])),
        "cpu_arch": ["amd64"],
        "nvidia_drivers": drivers,
        "excluded_combinations": [rule | {"reason": f"r{i}"} for i, rule in enumerate(rules)],
    }


def first_reason(rules, release, driver):
    def sortable(version):
        return " ".join(part.zfill(9) for part in version.split("."))

    for rule in rules:
        prefix = rule.get("driver_version_prefix", "")
        is_new_enough = sortable(release) >= sortable(rule.get("os_version_min", "0"))
        if is_new_enough and driver[: len(prefix)] == prefix:
            return rule["reason"]
    return None


@given(peer_files())
def test_the_same_pairs_are_excluded(pairs_of, file):
    grid = product(file["os_versions"], file["kernel_flavour"], file["nvidia_drivers"])
    rules = file["excluded_combinations"]
    assert pairs_of(yaml.safe_dump(file)) == {c: first_reason(rules, c[0], c[2]) for c in grid}


@pytest.mark.parametrize(
    ("prefix", "ranges", "note"),
    [
        ("570", ["570"], ""),
        ("570.", ["570"], ""),
        ("57", [">=570,<=579"], ""),
        ("570.195", ["570.195"], ""),
        ("570.86.15", ["570.86.15"], ""),
        ("570.1", ["570.195.03"], "v.yaml:12: no range means driver_version_prefix 570.1"),
        ("570.2", [], "is left out: it matches none"),
    ],
)
def test_a_prefix_stays_a_range_only_where_one_means_the_same(prefix, ranges, note):
    text = SMALL + RULE.replace("'570'", prefix)
    assert [rule.driver for rule in matrix_of(text).exclude] == ranges
    notes = imported(text).notes
    if note:
        assert len(notes) == 1
        assert note in notes[0]
    else:
        assert notes == ()


def test_a_minimum_with_a_further_zero_is_above_its_release():
    text = SMALL + RULE.replace("1877.10", "1877.10.0")
    assert [rule.os for rule in matrix_of(text).exclude] == ["2150.1.0"]
    assert "os_version_min 1877.10.0" in imported(text).notes[0]


AWKWARD = ['it\'s "so": #3', "one\ntwo: {x}\n- y", "null", "1.10", "a\\n\x85\u2028é😀z", "w " * 200]


@given(st.sampled_from(AWKWARD) | st.text(min_size=1).filter(str.strip))
def test_a_reason_stays_text(reason):
    rule = {"excluded_combinations": [{"os_version_min": "1", "reason": reason}]}
    assert matrix_of(SMALL + yaml.safe_dump(rule)).exclude[0].reason == reason.strip()


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("'", ""),
        lambda text: text.upper().replace("DOES NOT LINK", "Does not link"),
        lambda text: text.replace("\n- ", "\n-\n- ''\n- "),
        lambda text: text.replace("[amd64]", "amd64").replace("- {os", "  {os"),
        lambda text: f"---\n{text}kernel_type:\n---\n",
    ],
)
def test_a_file_as_users_save_it(change):
    assert imported(change(SMALL + RULE)) == imported(SMALL + RULE)


@pytest.mark.parametrize(
    ("old", "new", "note"),
    [
        ("[amd64]", "[arm64, amd64]", "v.yaml:6: arm64 is left out"),
        ("metal]", "metal, metl]", "flavour 'metl' is left out\n  Did you mean 'metal'?"),
        ("cpu_arch", "gvisor_driver_pins: {580.95.05: 580.82.07}\ncpu_arch", "no separate images"),
        ("cpu_arch", "excluded_combination: [1]\ncpu_arch", "mean 'excluded_combinations'?"),
        ("reason", "kernel_flavour: metal, reason", "v.yaml:12: unknown key 'kernel_flavour'"),
        ("- '1877.1'", "- '1877.1'\n- 1877.1", "v.yaml:5: OS version 1877.1 is listed twice"),
        ("- 570.86.15", "- 570.86.15\n- 570.86.15", "driver 570.86.15 is listed twice"),
    ],
)
def test_what_is_left_out_is_named(old, new, note):
    result = imported((SMALL + RULE).replace(old, new))
    assert result.text == imported(SMALL + RULE).text
    assert [note in each for each in result.notes] == [True]


def test_a_rule_without_a_reason_still_excludes(pairs_of):
    text = SMALL + RULE.replace(", reason: Does not link", "")
    assert "gave no reason" in pairs_of(text)["2150.1.0", "cloud", "570.86.15"]
    assert "v.yaml:12: this rule has no reason" in imported(text).notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("- 1877.1", "takes keys and values"),
        (shipped.QUICKSTART.read_text(), "a gpubake matrix already"),
        (SMALL.replace("flavour", "flavor"), "`kernel_flavour` is missing"),
        (SMALL.replace("amd64", "arm64"), "v.yaml:6: `cpu_arch` has nothing"),
        (SMALL.replace("cloud, metal", "rt"), "v.yaml:5: `kernel_flavour` has nothing"),
        (SMALL.replace("2150.1.0", "today"), "v.yaml:2: `os_versions`: 'today' is not"),
        (SMALL.replace("580.95.05", "580"), "not a full driver version"),
        (SMALL + "- 580.95.5", "differ only in zeros"),
        (SMALL + "- 470.256.02\nkernel_type: open", "470.256.02 has none of the modules"),
        (SMALL + RULE.replace("'570'", "'570.*'"), "not the start of a driver version"),
        (SMALL + "excluded_combinations:\n- reason: all", "v.yaml:12: this rule has no condition"),
    ],
    ids=lambda value: value[:20],
)
def test_a_refusal_names_the_cause(text, message):
    with pytest.raises(InputError) as caught:
        imported(text)
    assert message in str(caught.value)


def test_kernel_type_becomes_modules():
    assert matrix_of(SMALL + "kernel_type: [Open]").drivers[0].modules == ("open",)
    assert matrix_of(SMALL + "kernel_type: [open, proprietary]").drivers[0].modules is None


def test_the_first_form_has_lists_for_each_release(pairs_of):
    text = """\
os_versions:
- {name: a, version: 1592.10, kernel_flavour: [cloud], cpu_arch: [amd64, arm64],
   nvidia_drivers: [550.90.07, 570.86.15], kernel_type: [proprietary]}
- {version: 1877.2, kernel_flavour: [cloud, metal], cpu_arch: [amd64], nvidia_drivers: [570.86.15]}
- {version: 1877.3, kernel_flavour: [cloud], cpu_arch: [arm64], nvidia_drivers: [580.95.05]}
"""
    assert {pair for pair, reason in pairs_of(text).items() if not reason} == {
        ("1592.10", "cloud", "550.90.07"),
        ("1592.10", "cloud", "570.86.15"),
        ("1877.2", "cloud", "570.86.15"),
        ("1877.2", "metal", "570.86.15"),
    }
    assert [row.modules for row in matrix_of(text).drivers] == [("proprietary",), None]
    notes = "\n".join(imported(text).notes)
    assert "v.yaml:5: OS version 1877.3 is left out" in notes
    assert "driver 570.86.15 gets each type on all" in notes
