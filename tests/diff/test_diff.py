import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from pipeline.diff.notes import successions
from pipeline.diff.packages import differences
from tests.support.files import REPOSITORY
from tests.support.fleets import MARKUP, NEW, OLD, Release, eventful
from tests.support.releases import built, with_fallback

TEXT = """\
gpu-node: OS version 13.1.0 to 13.2.0
Compared: aws/amd64, kvm/amd64.
Only in 13.2.0: metal/amd64.

Kernel: 1 changed
  kernel: from 6.12.107+deb13-cloud-amd64 to 6.12.117+deb13-cloud-amd64

Components: 1 changed
  nvidia-container-toolkit: from 1.20.2 to 1.21.0

Drivers: no change

Supported GPUs: no change

Features and settings: 1 changed
  features/agent is new [kvm/amd64]

CVEs: not assessed
  Unknown: there is no scan

Packages: 4 changed
  bash: from 5.2-1 to 5.2-2
  linux-image-*: from 6.12.107-1 to 6.12.117-1
  nano: removed (was 8) [aws/amd64]
  curl: added (8.1) [kvm/amd64]
"""


def names(entries):
    return [entry["name"] for entry in entries]


def test_what_flavors_agree_on_is_said_once(build, diff):
    build.image("13.1.0", "aws", {"nano": "8"}).image("13.1.0", "kvm")
    newer = {"bash": "5.2-2"}
    build.image("13.2.0", "aws", newer, toolkit="1.21.0").image("13.2.0", "metal")
    agent = {"features/agent": "1"}
    build.image("13.2.0", "kvm", newer | {"curl": "8.1"}, inputs=agent, toolkit="1.21.0")
    done = diff()
    assert done.out == TEXT
    assert "pass --feeds" in done.err

    document = diff("--json")
    assert document["packages"][-1] == {
        "name": "curl",
        "old": None,
        "new": "8.1",
        "only": ["kvm/amd64"],
    }
    assert (document["gpus"], document["cves_fixed"], document["cves_gained"]) == ([], None, None)


def test_two_drivers_differ_in_gpus_patches_and_packages(build, diff):
    build.installer(OLD, packages={"libcuda1": "470-1"}, inputs={"patches/a.patch": "1"})
    build.installer(NEW, packages={"libcuda1": "550-1"})
    text = diff(old="470", new=f" {NEW} ").out
    for line in (
        f"gpu-node: driver {OLD} to {NEW}",
        "CUDA up to: from 11.4 to 12.4",
        "Tesla K80 (10de:102d): removed (was proprietary)",
        "Tesla T4 (10de:1eb8): from proprietary to open, proprietary",
        "NVIDIA H100 80GB HBM3 (10de:2330): added (open, proprietary)",
        "patches/a.patch is no longer used",
        "libcuda1: from 470-1 to 550-1",
    ):
        assert line in text
    assert "Kernel" not in text


def test_a_version_means_its_first_revision_and_a_branch_its_newest(build, diff):
    build.installer(NEW).installer(NEW, revision=2, packages={"bash": "2"})
    document = diff("--json", old=NEW, new="550")
    assert (document["old"], document["new"]) == (NEW, f"{NEW}-r2")
    assert names(document["packages"]) == ["bash"]


def test_versions_that_share_no_kernel_or_kubernetes_are_still_compared(build, diff):
    build.installer(OLD, os_version="13.1.0").installer(NEW, os_version="13.2.0")
    assert names(diff("--json", old=OLD, new=NEW)["kernel"]) == ["kernel"]
    build.image("14.1.0", "aws-eks-k8s133").image("14.2.0", "aws-eks-k8s134")
    (compared,) = diff("--json", old="14.1.0", new="14.2.0")["compared"]
    assert compared == "aws-eks-k8s134/amd64 (was aws-eks-k8s133/amd64)"


def test_a_flavor_that_gains_a_feature_is_compared_under_its_new_name(build, diff):
    build.image("13.1.0", "aws-eks").image("13.2.0", "aws-kops")
    build.image("13.2.0", "aws-eks-efa", inputs={"features/efa": "1"})
    document = diff("--json")
    assert document["compared"] == ["aws-eks-efa/amd64 (was aws-eks/amd64)"]
    assert (document["old_only"], document["new_only"]) == ([], ["aws-kops/amd64"])
    assert names(document["features"]) == ["features/efa"]


def test_a_kernel_that_was_built_again_under_its_name_is_a_change(build, diff, monkeypatch):
    monkeypatch.setattr("tests.support.fleets.KERNELS", {"13.1.0": "6.12.1", "13.2.0": "6.12.1"})
    build.image("13.1.0").image(
        "13.2.0", "aws", {"linux-image-6.12.1+deb13-cloud-amd64": "6.12.1-2"}
    )
    assert "Kernel: 1 changed\n  linux-image-*: from 6.12.1-1 to 6.12.1-2" in diff().out


@pytest.mark.parametrize("content", [None, "{}"])
def test_a_lost_sbom_is_unknown_and_not_no_change(build, diff, content):
    build.image("13.1.0").image("13.2.0")
    file = build.folder / "sbom/13.1.0-aws.json"
    file.write_text(content) if content else file.unlink()
    assert diff("--json")["packages"] is None
    assert "Packages: unknown\n  Unknown: the SBOM of 13.1.0 is" in diff().out


def test_one_flavor_s_missing_sbom_limits_what_is_said_of_it(build, diff):
    build.image("13.1.0").image("13.2.0").image("13.1.0", "kvm").image("13.2.0", "kvm", sbom=None)
    assert diff().out.endswith(
        "Packages: 1 changed, as far as is known\n"
        "  linux-image-*: from 6.12.107-1 to 6.12.117-1 [aws/amd64]\n"
        "  Unknown: 13.2.0 has no SBOM [kvm/amd64]\n"
    )


def test_of_stock_nodes_only_the_kernel_is_compared(build, diff):
    build.release.stock("1877.9", NEW, like="13.1.0").stock("1877.10", NEW, like="13.2.0")
    document = diff("--json", old="1877.9", new="1877.10")
    assert names(document["kernel"]) == ["kernel"]
    assert document["components"] is document["features"] is document["packages"] is None


def test_a_package_s_name_is_text_in_markdown(build, diff):
    build.image("13.1.0").image("13.2.0", "aws", {MARKUP: "1"})
    html = MarkdownIt().render(diff("--format", "Markdown").out)
    assert "<h2>Packages: 2 changed</h2>" in html
    assert "<li>&lt;/script&gt;&lt;img src=x" in html
    assert not [tag for tag in ("<img", "<em>", "<a ", "<code>") if tag in html]


def test_a_published_version_is_compared_with_one_that_is_only_built(gpubake, here):
    gpubake("keygen", "--to", "keys")
    built(here / "dist")
    assert gpubake("publish", "--to", "store", "--key", "keys/signing.key").code == 0
    built(here / "dist", oses=[("13.1.1", "6.12.200+deb13-cloud-amd64")], libc="2.42")
    flags = ("--old", "13.1.0", "--new", "13.1.1", "--manifest", "store")
    assert "is no OS version or driver" in gpubake("diff", *flags).err
    done = gpubake("diff", *flags, "--public-key", "keys/signing.pub", "--built", "--json")
    assert names(json.loads(done.out)["packages"]) == ["libc6"]


def test_a_store_of_the_first_release_is_read(gpubake):
    flags = ("--manifest", REPOSITORY / "tests/formats/1", "--old", "13.3.0", "--new", "13.3.0")
    done = gpubake("diff", *flags, "--built", "--out", REPOSITORY / "tests/formats/1")
    assert done.code == 0
    assert "Components: no change" in done.out


@pytest.mark.parametrize(
    ("old", "new", "flags", "message"),
    [
        ("13.1", "13.2.0", (), "Did you mean '13.1.0'"),
        ("13.1.0", "550", (), "one is an OS version and one a driver"),
        ("550", NEW, (), f"both mean {NEW}"),
        ("13.1.0", "13.3.0", (), "have nothing to compare"),
        ("13.1.0", " ", (), "--new"),
        ("13.1.0", "13.2.0", ("--built",), "Name the store"),
        ("13.1.0", "13.2.0", ("--format", "json"), "Pass --json"),
        ("13.1.0", "13.2.0", ("--format", "md", "--json"), "both want stdout"),
        ("13.1.0", "13.2.0", ("--feeds", "nowhere"), "is not a folder"),
    ],
)
def test_bad_flags_are_named(build, diff, old, new, flags, message):
    build.image("13.1.0").image("13.2.0").image("13.3.0", "kvm")
    done = diff(*flags, old=old, new=new, expect=2)
    assert done.out == ""
    assert message in done.err


def test_each_release_follows_the_newest_earlier_one_that_it_can_be_compared_with():
    def followed(release):
        return [(old.version, new.version) for old, new in successions(release.manifest(), None)]

    assert followed(eventful())[2:] == [
        (OLD, "535.261.03"),
        ("535.261.03", NEW),
        (NEW, f"{NEW}-r2"),
    ]
    release = (
        Release().built("13.10.0", NEW).built("13.9.1", NEW, flavor="kvm").built("13.9.0", NEW)
    )
    assert followed(release) == [("13.9.0", "13.10.0")]


TABLES = st.dictionaries(st.sampled_from("abcd"), st.sampled_from("12"))


@given(TABLES, TABLES)
def test_the_differences_turn_the_old_table_into_the_new(old, new):
    changes = differences(old, new)
    applied = old | {change.name: change.new for change in changes}
    assert {name: value for name, value in applied.items() if value} == new
    assert all(change.old == old.get(change.name) != change.new for change in changes)


def test_each_architecture_is_compared_with_itself(build, diff):
    build.image("13.1.0").image("13.2.0").image("13.3.0")
    build.release.on("arm64")
    build.image("13.2.0").image("13.3.0", packages={"bash": "5.3-1"})
    assert diff("--json")["new_only"] == ["aws/arm64"]

    changes = diff("--json", old="13.2.0", new="13.3.0")
    assert changes["compared"] == ["aws/amd64", "aws/arm64"]
    (bash,) = (each for each in changes["packages"] if each["name"] == "bash")
    assert bash["only"] == ["aws/arm64"]


def test_a_fallback_installer_that_comes_or_goes_is_a_change(build, diff):
    build.installer(NEW).installer(NEW, revision=2).installer(NEW, revision=3)
    build.fallback(NEW, revision=2)
    added = diff(old=NEW, new=f"{NEW}-r2").out
    assert f"Fallback installers: 1 changed\n  {NEW}-r2-debian13: added (sha256:" in added
    assert f"{NEW}-r2-debian13: removed (was sha256:" in diff(old=f"{NEW}-r2", new="550").out
    assert diff("--json", old=NEW, new="550")["fallbacks"] == []


def test_what_differs_in_the_fallback_installers_alone_is_said_of_them(build, diff):
    build.installer(NEW).fallback(NEW).installer(NEW, revision=2)
    build.fallback(NEW, 2, {"bash": "2"}, {"patches/a.patch": "1"}, module_types=["open"])
    text = diff(old=NEW, new="550").out
    for line in (
        "module types: from open, proprietary to open",
        "Tesla T4 (10de:1eb8): from open, proprietary to open",
        "patches/a.patch is new",
        "bash: from 1 to 2",
    ):
        assert f"  {line} [fallback-amd64/debian13]\n" in text


def test_a_driver_with_only_a_fallback_installer_is_compared_and_has_no_notes(build, diff):
    build.installer(OLD).fallback(NEW).fallback(NEW, 2, {"bash": "2"})
    assert names(diff("--json", old=NEW, new="550")["packages"]) == ["bash"]
    assert [each["new"] for each in diff("--json", old=OLD, new=NEW)["kernel"]] == ["any"]
    assert not list(successions(build.release.manifest(), None))


def test_a_build_adds_or_changes_a_store_s_fallback_installers_and_removes_none(gpubake, here):
    def changed(version):
        flags = ("--manifest", "store", "--public-key", "keys/signing.pub", "--built", "--json")
        done = gpubake("diff", "--old", version, "--new", version, *flags)
        entries = json.loads(done.out)["fallbacks"]
        return {each["name"]: (bool(each["old"]), bool(each["new"])) for each in entries}

    dist = here / "dist"
    gpubake("keygen", "--to", "keys")
    with_fallback(dist, built(dist))
    assert gpubake("publish", "--to", "store", "--key", "keys/signing.key").code == 0
    with_fallback(dist, built(dist), libc="2.42")
    assert changed("550") == changed("13.1.0") == {f"{NEW}-debian13": (True, True)}
    with_fallback(dist, built(dist), driver=OLD)
    assert changed("550") == {}
    assert changed("13.1.0") == {f"{OLD}-debian13": (False, True)}
