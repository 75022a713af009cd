"""The manual's commands, as written but for their example addresses, on a made-up release."""

import re
import shlex
import shutil

import pytest
import yaml

from pipeline.cli.tasks import namespace
from pipeline.host import shipped
from pipeline.signing.envelopes import generate_keys
from pipeline.smoke.evidence import REQUIRED_CHECKS
from tests.support import clusters, fleets, releases
from tests.support.aws_launches import report
from tests.support.feeds import PlantedFeeds
from tests.support.files import MANUAL, MATRIX, write
from tests.support.kms import create_key

pytestmark = pytest.mark.slow

# These need archives, compilers or guests, or a real plan's shards. tests/e2e runs them.
ONLY_PARSED = re.compile(
    r"(build|doctor|export-feature|extension-\w+|lock|merge|test|bench|update)\b"
    r"|smoke(?!.* ec2)|.*\bSTORE\b"
    # This needs feeds and real SBOMs. tests/audit/test_advisories.py runs the how-to's.
    r"|audit .*--cve"
    # This needs a build for AMD. tests/e2e/test_in_tree.py runs it.
    r"|resolve --gpu MI300X$"
    # These need a store for AMD. The files named test_other_vendors.py run them.
    r"|.*s3://acme/amd"
    # These need images for other clouds, or Glance. tests/clouds and tests/publish run them.
    r"|convert|publish .*--(cloud-image|openstack-cloud)"
)
# The docs show these as having no answer, or as finding withdrawn or unserved nodes.
ENDS_WITH_1 = re.compile(
    r"operations.md: (resolve --gpu B200|audit --nodes \S+ --manifest)|audit.md: .* --kubernetes"
    # No feed covers the made-up SBOMs.
    r"|scan.md: scan --fail-on"
)
LOCAL_TASKS = {"cache", "init", "keygen", "plan"}
READING_TASKS = {"audit", "diff", "pools", "report", "resolve"}
OSES = {"13.1.0": "13.1.0", "13.2.0": "13.2.0", "13.2.1": "13.2.0", "13.3.0": "13.3.0"}
FLAVORS = {"device-plugin": "aws-autodriver", "gardener": "aws-gardener", "kops": "aws-kops"}
# One made-up image joins in both ways, so that these pages share a release.
WITH_KUBELET = "aws-eks-kubeadm-k8s134"
FLAVORS |= dict.fromkeys(("cluster-api", "eks", "karpenter", "kubeadm"), WITH_KUBELET)
SETTINGS = """
publish:
  to: s3://acme/gpu
  key: signing.key
  private: true
"""
PEER_FILE = """
os_versions: ['1877.10']
kernel_flavour: [cloud]
cpu_arch: [amd64]
nvidia_drivers: [580.82.07]
"""


def commands_of(page):
    """The arguments of each call of gpubake."""
    script = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.S)).replace("\\\n", "")
    for rest in re.findall(r"^ *(?:\./)?gpubake (.*)", script, re.M):
        yield shlex.split(re.split(r" (?:>|&&) ", rest)[0], comments=True)


def in_full(driver):
    """The oldest branch, with the further GPUs that the docs name."""
    if driver.version != fleets.OLD:
        return driver
    names = clusters.MORE_GPUS | {"10de:1023": "Tesla K40m"}
    more = [driver.gpus[0].model_copy(update={"pci_id": i, "name": n}) for i, n in names.items()]
    return driver.model_copy(update={"gpus": (*driver.gpus, *more)})


def write_team_folder(here, flavor):
    """A team's matrix, keys and output folder, with everything built and tested."""
    made = releases.built(
        here / "dist",
        oses=[(version, fleets.kernel_of(like)) for version, like in OSES.items()],
        drivers=(fleets.OLD, clusters.MIDDLE, fleets.NEW),
        kinds=("proprietary",),
        runs=({"level": "vm"}, {"level": "gpu"}),
        flavor=flavor,
    )
    tables = tuple(map(in_full, clusters.everything().drivers))
    images = tuple(
        image.model_copy(update=clusters.kubelet_fields(flavor)) for image in made.images
    )
    releases.rewritten(here / "dist", made, drivers=tables, images=images)
    generate_keys(here)
    shutil.copy(here / "signing.key", here / "old.key")
    generate_keys(here / "next")[0].rename(here / "new.key")
    clusters.cluster_files(here)
    # Only the operator sets MIG up.
    pools = re.sub(r", mig: [\w.-]+", "", (shipped.MATRICES / "pools.yaml").read_text())
    if flavor == WITH_KUBELET:
        sections = {"cluster": "gpu", "eks": clusters.EKS, "kubeadm": clusters.KUBEADM}
        pools = yaml.safe_dump(yaml.safe_load(pools) | sections)
    node = fleets.node("a", labels={"gpubake/image": "node"})
    files = {"nodes.json": fleets.node_list(node), "versions.yaml": PEER_FILE}
    files |= dict.fromkeys(("eu.json", "us.json"), files["nodes.json"])
    write(here, files | {"matrix.yaml": MATRIX + SETTINGS, "pools.yaml": pools})
    return made


def release_everything(gpubake, made, host):
    """Publish, promote and mirror all that was made."""
    drivers = [f"--driver={driver.branch}" for driver in made.drivers]
    publish = ["publish", f"--registry={host}/acme/driver", "--ami-region=us-east-1", "--private"]
    mirror = ["mirror", "--from=s3://acme/gpu", "--public-key=signing.pub", "--to=../served"]
    for command in (publish, ["promote", *drivers], [*mirror, "--private"]):
        done = gpubake(*command)
        assert done.code == 0, done.err


def runnable(page):
    return [words for words in commands_of(page) if not ONLY_PARSED.match(" ".join(words))]


def test_every_command_has_the_flags_shown():
    flags_of = {context.name: context.flag_names() for context in namespace.to_contexts()}
    for page in MANUAL:
        for task, *words in commands_of(page):
            assert {word for word in words if word.startswith("--")} <= {*flags_of[task]}, page


def words_of(page):
    return {word for words in commands_of(page) for word in words}


def flavor_of(page):
    return FLAVORS[min(words_of(page) & FLAVORS.keys(), default="gardener")]


def runs_only(page, tasks):
    return all(words[0] in tasks for words in runnable(page))


def needs_a_release(page):
    return "--manifest" in words_of(page) or not runs_only(page, LOCAL_TASKS)


def groups_of_pages():
    """The pages that can share a release, which takes long to make. The others are each alone."""
    groups = {}
    for page in MANUAL:
        # The tutorials build on each other, so test_tutorials.py runs them together.
        # tests/e2e/test_cve_morning.py does the same for its page.
        if not runnable(page) or page.parent.name == "tutorials" or page.name == "cve-morning.md":
            continue
        name = f"readers of {flavor_of(page)}" if runs_only(page, READING_TASKS) else page.name
        groups.setdefault(name, []).append(page)
    return [pytest.param(pages, id=name) for name, pages in groups.items()]


@pytest.mark.parametrize("pages", groups_of_pages())
def test_the_commands_of_a_page_run(
    pages, here, gpubake, cloud, registry, server, monkeypatch, tmp_path
):
    monkeypatch.setenv("HOME", str(here))
    monkeypatch.setattr("pipeline.clouds.aws.amis.BLOCKS_PER_GIB", 2)
    cloud.blocks_per_gib = 2
    passed = [
        {"event": "check", "name": n, "passed": True, "detail": ""} for n in REQUIRED_CHECKS["gpu"]
    ]
    cloud.on_launch = lambda launch: report(launch, passed)
    for bucket in ("acme", "my-staging", "my-store"):
        cloud.client("s3").create_bucket(Bucket=bucket)
    create_key(cloud)
    PlantedFeeds().serve(server, monkeypatch)
    made = write_team_folder(here, flavor_of(pages[0]))
    if needs_a_release(pages[0]):
        release_everything(gpubake, made, registry.host)
    addresses = {
        r"https://[\w.]*example\.com/[\w-]+": server.url,
        r"registry\.(example\.com|inside\.example)": registry.host,
        r"^/(media|srv)/": r"\1/",
    }

    for page in pages:
        # A copy for each page, so that none relies on a file that another has written.
        folder = shutil.copytree(here, tmp_path / f"for-{page.stem}")
        monkeypatch.chdir(folder)
        run_commands(page, folder, gpubake, addresses)


def run_commands(page, folder, gpubake, addresses):
    if "keygen" not in page.read_text():
        generate_keys(folder / "keys")
    for words in runnable(page):
        line = f"{page.name}: {' '.join(words)}"
        for example, own in addresses.items():
            words = [re.sub(example, own, word) for word in words]
        if words[0] == "init":
            (folder / "matrix.yaml").unlink()
        done = gpubake(*words)
        expected = 1 if ENDS_WITH_1.match(line) else 0
        assert done.code == expected, f"{line}\n{done.out}{done.err}"
