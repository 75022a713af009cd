"""The tutorials in their order, from an empty folder. Made-up artifacts stand for build and smoke.

tests/e2e runs those two tasks on the same matrix.
"""

import re
import shlex

import yaml

from pipeline.smoke.cluster.evidence import REQUIRED_CHECKS
from tests.support import clusters, fleets, releases
from tests.support.files import REPOSITORY

PAGES = ("first-image.md", "first-release.md", "first-pool.md")
BLOCK = re.compile(r"```(\w+)\n(.*?)```", re.S)


def blocks_of(page):
    """Each block's language and text, and the output that is shown right after it."""
    blocks = BLOCK.findall((REPOSITORY / "docs/tutorials" / page).read_text())
    for (language, text), (next_language, next_text) in zip(
        blocks, [*blocks[1:], ("", "")], strict=True
    ):
        yield language, text, next_text if next_language == "text" else ""


def make_output_folder(here, runs):
    made = releases.built(
        here / "dist",
        oses=[("13.0.0", releases.KERNEL)],
        kinds=("open", "proprietary"),
        runs=runs,
        flavor="aws-gardener",
    )
    tables = [driver for driver in clusters.everything().drivers if driver.version == fleets.NEW]
    releases.rewritten(here / "dist", made, drivers=tuple(tables))


def run_command(line, shown, here, gpubake):
    program, *words = shlex.split(line, comments=True)
    if program == "cat":
        assert (here / words[0]).is_file(), line
    if program != "gpubake" or words == ["doctor"]:
        return
    if words == ["build"]:
        make_output_folder(here, runs=())
    elif words == ["smoke"]:
        make_output_folder(here, runs=({"level": "vm"},))
    else:
        done = gpubake(*words)
        if shown.startswith("error: "):
            assert done.code != 0, line
            assert done.err.splitlines()[0] == shown.splitlines()[0]
        else:
            assert done.code == 0, f"{line}\n{done.out}{done.err}"


def test_the_tutorials_work_one_after_the_other(here, gpubake):
    for page in PAGES:
        for language, text, shown in blocks_of(page):
            if language == "yaml" and text.startswith("# pools.yaml\n"):
                (here / "pools.yaml").write_text(text)
            if language == "sh":
                for line in text.replace("\\\n", "").splitlines():
                    run_command(line, shown, here, gpubake)

    (pair,) = releases.published(here / "store")["pairs"]
    assert pair["channel"] == "preview"
    assert (here / "dist/pools/gpu-operator/drivers.yaml").is_file()


def test_the_matrix_shown_is_the_one_that_init_writes(here, gpubake):
    gpubake("init")
    shown = [text for language, text, _ in blocks_of("first-image.md") if language == "yaml"]
    assert shown[0] == (here / "matrix.yaml").read_text()


def test_the_node_tutorial_has_the_shipped_matrix_and_names_every_check():
    """So tests/e2e/test_cluster.py, which builds and tests that matrix, covers the tutorial."""
    blocks = list(blocks_of("first-node.md"))
    (shown,) = (text for language, text, _ in blocks if language == "yaml")
    shipped = yaml.safe_load((REPOSITORY / "matrices/kubernetes.yaml").read_text())
    assert yaml.safe_load(shown) == shipped | {"flavors": ["kvm-kubeadm"]}
    output = "".join(text for _, text, _ in blocks)
    assert tuple(re.findall(r"^passed +(\S+) on ", output, re.M)) == REQUIRED_CHECKS
