"""`publish --cloud-image`. tests/clouds/test_table.py has what holds for every cloud."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from pipeline.clouds.azure.images import definition_and_version
from pipeline.clouds.gcp.images import image_name
from pipeline.formats.manifest import CloudImage
from pipeline.publish import writer_needs
from pipeline.publish.other_clouds.entries import with_entry
from pipeline.publish.other_clouds.stated import parse_statement, with_statements
from tests.support.releases import KERNEL, NEXT_KERNEL, built, published

TWO_OSES = (("13.1.0", KERNEL), ("13.2.0", NEXT_KERNEL))
IN_GCP = "projects/acme/global/images"
GALLERY = (
    "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/nodes"
    "/providers/Microsoft.Compute/galleries/gpu"
)
UUID = "0f8fad5b-d9cb-469f-a165-70867728950e"


def stating(*texts):
    return [word for text in texts for word in ("--cloud-image", text)]


def ids_by_version(store):
    return {
        image["os_version"]: [entry["id"] for entry in image.get("cloud_images", ())]
        for image in published(store)["images"]
    }


def test_the_names_from_convert_tell_several_images_apart(run, dist, store):
    old, new = (
        f"{IN_GCP}/{image_name(each)}" for each in built(dist, TWO_OSES, flavor="gcp").images
    )
    run("publish", *stating(f"gcp={new}", f"gcp={old}"))
    assert ids_by_version(store) == {"13.1.0": [old], "13.2.0": [new]}
    assert "nothing to change" in run("publish", *stating(f"gcp={new}")).out
    assert "nothing to change" in run("publish").out


def test_a_name_of_ones_own_needs_its_image_among_several(run, dist, store):
    _, new = built(dist, TWO_OSES, flavor="gcp").images
    assert "Say which" in run("publish", *stating(f"gcp={IN_GCP}/mine"), expect=2).err
    assert not store.exists()
    run("publish", *stating(f"gcp={IN_GCP}/mine@{new.id}"))
    run("publish", "--os", "13.1.0", *stating(f"gcp={IN_GCP}/older"))
    assert ids_by_version(store) == {"13.1.0": [f"{IN_GCP}/older"], "13.2.0": [f"{IN_GCP}/mine"]}


def test_a_published_release_gets_its_image_later_without_the_build(run, dist, store):
    _, new = built(dist, TWO_OSES, flavor="azure").images
    run("publish")
    shutil.rmtree(dist)
    image_id = "{}/images/{}/versions/{}".format(GALLERY, *definition_and_version(new))
    assert "record" in run("publish", *stating(f"azure={image_id}"), "--dry-run").out
    assert published(store)["serial"] == 1
    run("publish", *stating(f"azure={image_id}"))
    assert ids_by_version(store) == {"13.1.0": [], "13.2.0": [image_id]}


@pytest.mark.parametrize(
    ("flavor", "typed", "recorded"),
    [
        ("gcp", f" GCP = https://www.googleapis.com/compute/v1/{IN_GCP}/a ", f"{IN_GCP}/a"),
        ("openstack", f"openstack/RegionOne={UUID.upper()}", UUID),
        (
            "azure",
            "azure=/communityGalleries/gpu-1a/images/Mine/versions/1.0.0",
            "/CommunityGalleries/gpu-1a/Images/Mine/Versions/1.0.0",
        ),
    ],
)
def test_an_id_is_recorded_as_its_cloud_spells_it(run, dist, store, flavor, typed, recorded):
    built(dist, flavor=flavor)
    run("publish", *stating(typed))
    assert ids_by_version(store) == {"13.1.0": [recorded]}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"{IN_GCP}/mine", "is not CLOUD[/REGION]=ID"),
        (f"gpc={IN_GCP}/mine", "does not take the cloud 'gpc'"),
        ("aws/us-east-1=ami-0123456789abcdef0", "--ami-region"),
        ("gcp=mine", "One looks like projects/"),
        (f"gcp={IN_GCP}/family/mine", "is not the id of an image"),
        (f"gcp={IN_GCP}/mine-13.1.0", "is not the id of an image"),
        ("gcp=projects//global/images/mine", "is not the id of an image"),
        (f"gcp={UUID}", "It looks like one of openstack"),
        (f"azure={GALLERY}/images/mine/versions/latest", "is not the id of an image"),
        (f"azure={GALLERY}/images/mine/versions/1.2.2147483648", "is not the id of an image"),
        (f"gcp/europe-west4={IN_GCP}/mine", "Write gcp=ID"),
        (f"openstack={UUID}", "Write openstack/REGION=ID"),
        (f"openstack/={UUID}", "is not the name of a region"),
        (f"openstack/RegionOne={UUID}", "no flavor has the feature openstack"),
        (f"openstack/RegionOne={UUID}@node-gcp-amd64-13.1.0", "has no feature openstack"),
        (f"gcp={IN_GCP}/node-gcp-amd64-13-1-0-00000000", "another build of one"),
        (f"gcp={IN_GCP}/mine@node-gcp-amd64-13.1.1", "Did you mean 'node-gcp-amd64-13.1.0'"),
    ],
)
def test_a_wrong_id_is_refused_before_anything_is_sent(run, dist, store, text, words):
    built(dist, flavor="gcp")
    assert words in run("publish", *stating(text), expect=2).err
    assert not store.exists()


def test_an_id_cannot_stand_for_another_image(run, dist, store):
    (old,) = built(dist, flavor="gcp").images
    run("publish", *stating(f"gcp={IN_GCP}/mine"))
    (new,) = built(dist, TWO_OSES[1:], flavor="gcp").images
    for texts, words in [
        ([f"gcp={IN_GCP}/mine"], f"is recorded for {old.id}"),
        ([f"gcp={IN_GCP}/{image_name(old)}@{new.id}"], f"is what `convert` calls {old.id}"),
        ([f"gcp={IN_GCP}/one", f"gcp={IN_GCP}/two"], "two ids"),
    ]:
        assert words in run("publish", *stating(*texts), expect=2).err
    assert published(store)["serial"] == 1


def test_a_gallery_version_of_another_os_version_is_refused(run, dist):
    built(dist, flavor="azure")
    text = f"azure={GALLERY}/images/node-azure-amd64/versions/13.2.0"
    assert "another image" in run("publish", *stating(text), expect=2).err


def test_a_replaced_id_is_not_dropped_in_silence(run, dist, store):
    built(dist, flavor="gcp")
    run("publish", *stating(f"gcp={IN_GCP}/first"))
    warning = run("publish", *stating(f"gcp={IN_GCP}/second")).err
    assert "gcloud compute images delete first --project acme" in warning
    assert ids_by_version(store) == {"13.1.0": [f"{IN_GCP}/second"]}


def test_a_name_of_ones_own_adds_to_what_the_image_has(run, dist, store):
    built(dist, flavor="azure")
    first, second, third = (f"{GALLERY}{n}/images/mine/versions/1.0.0" for n in range(3))
    expires = str(datetime.now(UTC).date() + timedelta(days=90))
    run("publish", *stating(f"azure/eastus={first}"), "--expires", expires)
    done = run("publish", *stating(f"azure/uksouth={second}", f"azure/westus={third}"))
    assert ids_by_version(store) == {"13.1.0": [first, second, third]}
    assert published(store)["images"][0]["expires"] == expires
    assert "delete" not in done.err


def test_azures_letter_case_makes_no_other_image_or_region(run, dist, store):
    built(dist, flavor="azure")
    image_id = f"{GALLERY}/images/mine/versions/1.0.0"
    run("publish", *stating(f"azure/WestEurope={image_id}"))
    again = run("publish", *stating(f"azure/westeurope={image_id.replace('nodes', 'NODES')}"))
    assert "nothing to change" in again.out
    assert "delete" not in again.err
    (image,) = published(store)["images"]
    assert [entry["region"] for entry in image["cloud_images"]] == ["westeurope"]


@pytest.mark.parametrize(
    ("later", "may_be_same"),
    [
        ("/CommunityGalleries/gpu-1a/Images/Mine/Versions/1.0.0", True),
        ("/CommunityGalleries/gpu-1a/Images/mine/Versions/1.0.1", False),
        (f"{GALLERY}2/images/mine/versions/1.0.0", False),
    ],
)
def test_the_user_is_not_told_to_delete_the_image_behind_a_new_id(run, dist, later, may_be_same):
    built(dist, flavor="azure")
    run("publish", *stating(f"azure={GALLERY}/images/mine/versions/1.0.0"))
    warning = run("publish", *stating(f"azure={later}")).err
    assert ("may be the very image that is still named" in warning) == may_be_same


def test_stating_the_id_of_an_upload_leaves_it_an_upload(dist):
    manifest = built(dist, flavor="openstack")
    upload = CloudImage(cloud="openstack", region="One", id=UUID, origin="uploaded", profile="site")
    images = (with_entry(manifest.images[0], upload),)
    manifest = manifest.model_copy(update={"images": images})
    statement = parse_statement(f"openstack/One={UUID}")
    assert with_statements(manifest, [statement], images, uploader=None) == manifest


def test_a_prune_that_was_stopped_leaves_the_command_to_the_next(run, dist, store, monkeypatch):
    built(dist, flavor="gcp")
    run("publish", *stating(f"gcp={IN_GCP}/mine"))
    run("withdraw", "--os", "13.1.0", "--reason", "old")

    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("pipeline.publish.prune.Prune._delete_artifacts", stop)
        run("prune", "--older-than", "0", "--apply", expect=None)
    assert published(store)["images"] == []
    assert published(store)["writer_needs"] == ["cloud-images:gcp"]

    (left,) = json.loads(run("prune", "--apply", "--json").out)["cloud_images_to_delete"]
    assert left["command"] == "gcloud compute images delete mine --project acme"


def test_repair_names_the_images_of_a_history_that_it_gives_up(run, dist, store, here):
    built(dist, flavor="gcp")
    run("publish")
    shutil.copytree(store, here / "other")
    run("publish", "--to", "other", *stating(f"gcp={IN_GCP}/mine"))
    run("withdraw", "--os", "13.1.0", "--reason", "one")
    run("withdraw", "--os", "13.1.0", "--reason", "two")
    shutil.copy(here / "other/manifest.dsse.json", store)
    assert "gcloud compute images delete mine" in run("repair", "--serial", "9").err


def test_a_writer_that_does_not_know_the_cloud_changes_nothing(run, dist, store, monkeypatch):
    built(dist, flavor="gcp")
    run("publish", *stating(f"gcp={IN_GCP}/mine"))
    monkeypatch.setattr(writer_needs, "KNOWN_NEEDS", frozenset({"gate"}))
    assert "knows cloud-images:gcp" in run("prune", "--apply", expect=2).err
    run("verify")
