"""A store that a later release wrote, with an evidence level and a channel that are new."""

import json
from datetime import UTC, datetime

import jsonschema
import pytest

from pipeline.formats.manifest import Manifest, json_schema
from pipeline.publish.channels import nodes_out_of_service
from pipeline.publish.retention import retire
from tests.support import fleets
from tests.support.files import write
from tests.support.releases import built, contents, published, write_by_hand

OSES = [(version, fleets.kernel_of(version)) for version in ("13.1.0", "13.2.0")]
WRITER = ("--to", "store", "--key", "keys/signing.key")
READER = ("--manifest", "store", "--public-key", "keys/signing.pub")
RESOLVE = ("resolve", "--gpu=T4", "--channel=deprecated", "--json", *READER)


@pytest.fixture
def rewrite(gpubake, here):
    """Publishes two OS versions. The function changes the manifest as a later writer would."""
    built(here / "dist", OSES)
    gpubake("keygen", "--to", "keys")
    assert gpubake("publish", *WRITER).code == 0

    def change(edit):
        manifest = published(here / "store")
        edit(manifest)
        write_by_hand(here, manifest | {"serial": manifest["serial"] + 1})
        return manifest

    return change


def add_soak_runs(manifest, result="passed"):
    """Two runs that differ only in a field that this release does not know."""
    for pair in manifest["pairs"]:
        run = pair["evidence"][0] | {"level": "soak", "result": result, "gpu_model": "T4"}
        pair["evidence"] += [run | {"consumer": name} for name in ("kops", "gardener")]


def move_newest_to_canary(manifest):
    manifest["pairs"][-1]["channel"] = "canary"


def test_the_schema_takes_them(rewrite):
    manifest = rewrite(add_soak_runs)
    move_newest_to_canary(manifest)
    jsonschema.validate(manifest, json_schema())


@pytest.mark.parametrize("result", ["passed", "failed"])
def test_an_unknown_level_changes_no_answer(gpubake, here, rewrite, result):
    node = fleets.node("a", os_version="13.1.0", driver="550", labels={"gpubake/image": "node"})
    write(here, {"nodes.json": fleets.node_list(node)})
    audit = ("audit", "--nodes=nodes.json", "--channel=preview", "--json", *READER)
    questions = (RESOLVE, audit, ("promote", "--driver=550", *WRITER))
    before = [gpubake(*question) for question in questions]
    assert [answer.code for answer in before] == [0, 0, 1]

    rewrite(lambda manifest: add_soak_runs(manifest, result))
    assert [gpubake(*question) for question in questions] == before
    assert gpubake("report", "--to=report.md", *READER).code == 0


def test_a_pair_in_an_unknown_channel_is_never_served(gpubake, rewrite):
    assert json.loads(gpubake(*RESOLVE).out)["os_version"] == "13.2.0"
    rewrite(move_newest_to_canary)
    assert json.loads(gpubake(*RESOLVE).out)["os_version"] == "13.1.0"

    refused = gpubake(*RESOLVE, "--os=13.2.0")
    assert refused.code == 1
    assert "does not know the canary channel" in refused.err


def test_writers_keep_them(gpubake, here, rewrite):
    def add_both(manifest):
        add_soak_runs(manifest)
        move_newest_to_canary(manifest)

    later = rewrite(add_both)["pairs"][-1]
    for task in (
        ("repair",),
        ("publish",),
        ("promote", "--driver=550", "--override=urgent"),
        ("withdraw", "--os=13.1.0", "--reason=old"),
        ("prune", "--older-than=0", "--apply"),
    ):
        done = gpubake(*task, *WRITER)
        assert done.code == 0, done.err
        assert published(here / "store")["pairs"][-1] == later, task
    assert published(here / "store")["pairs"] == [later]
    assert (here / "store" / published(here / "store")["images"][0]["download"]["file"]).exists()


def test_an_unknown_channel_counts_as_in_service(here, rewrite):
    """So its image is neither retired for its age nor given a last day."""
    document = published(here / "store")
    old = document["pairs"][0]
    now = datetime.now(UTC)
    document["pairs"][1]["kernel"] = old["kernel"]
    assert retire(Manifest.model_validate(document), 1, (), now).retired_os_versions == {"13.1.0"}

    document["pairs"].append(old | {"channel": "canary", "flavor": "kvm"})
    manifest = Manifest.model_validate(document)
    assert retire(manifest, 1, (), now) == manifest

    old["channel"] = "deprecated"
    assert nodes_out_of_service(Manifest.model_validate(document)) == set()


def test_a_pair_in_an_unknown_channel_can_be_withdrawn(gpubake, here, rewrite):
    rewrite(move_newest_to_canary)
    assert gpubake("withdraw", "--os=13.2.0", "--reason=CVE", *WRITER).code == 0
    assert published(here / "store")["pairs"][-1]["channel"] == "deprecated"


def test_every_writer_refuses_a_need_that_it_does_not_know(gpubake, here, rewrite):
    assert "writer_needs" not in published(here / "store")
    rewrite(lambda manifest: manifest.update(writer_needs=["cloud-images"]))
    before = contents(here / "store")
    for task in (
        ("publish",),
        ("promote", "--driver=550", "--override=urgent"),
        ("promote", "--driver=550", "--restore"),
        ("withdraw", "--os=13.1.0", "--reason=old"),
        ("prune", "--older-than=0", "--apply"),
        ("repair",),
    ):
        done = gpubake(*task, *WRITER)
        assert done.code == 2, task
        assert "needs a writer that knows cloud-images" in done.err
    assert contents(here / "store") == before


def test_a_mirror_leaves_out_the_artifacts_of_an_unknown_channel(gpubake, here, rewrite):
    known, unknown = rewrite(move_newest_to_canary)["images"]
    assert gpubake("repair", *WRITER).code == 0
    key = ("--public-key", "keys/signing.pub")
    assert gpubake("mirror", "--from=store", "--to=copy", "--channel=deprecated", *key).code == 0
    assert (here / "copy" / known["download"]["file"]).exists()
    assert not (here / "copy" / unknown["download"]["file"]).exists()
    assert gpubake("verify", "--from=copy", *key).code == 0
