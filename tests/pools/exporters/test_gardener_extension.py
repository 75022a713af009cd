"""What `pools --for gardener` writes for a landscape that has gpubake's extension."""

import pytest

from pipeline.errors import InputError
from pipeline.formats.extension.provider_config import parse_gpu_config, parse_node_config
from tests.support.clusters import A100_POOL, T4_POOL, Output, manifest_with, source_of

WITH_EXTENSION = {"extension": "gpubake", "image_name": "gpu-node"}


def test_the_entry_has_the_pools_settings_and_no_label_names_a_driver():
    pools = (T4_POOL | {"driver": "535", "time_slices": 2}, A100_POOL | {"mig": "all-1g.5gb"})
    output = Output("gardener", *pools, gardener=WITH_EXTENSION, pull_secret="pull")
    spec = output.one("shoot.part.yaml")["spec"]
    (entry,) = spec["extensions"]
    config = parse_gpu_config(entry["providerConfig"])
    assert entry["type"] == "gpubake"
    assert (config.pull_secret, config.mig_strategy) == ("pull", "single")
    assert (config.pool("infer").driver, config.pool("infer").time_slices) == ("535", 2)
    assert config.pool("train").driver is None
    assert config.pool("train").mig[0].layout == "all-1g.5gb"
    assert not any("gpubake/driver" in worker["labels"] for worker in spec["provider"]["workers"])
    assert "controllerregistration.yaml" not in output.files


def test_a_machine_of_the_pools_file_is_described_to_the_extension():
    rows = [{"name": "own.large", "gpu": "Tesla T4", "gpus": 2}]
    pool = T4_POOL | {"machine": "own.large"}
    output = Output("gardener", pool, gardener=WITH_EXTENSION, extra_machines=rows)
    (entry,) = output.one("shoot.part.yaml")["spec"]["extensions"][0]["providerConfig"]["pools"]
    assert (entry["gpu"], entry["gpus"]) == ("10de:1eb8", 2)


def test_nodes_can_pick_their_driver():
    source = source_of(manifest_with("aws-gardener-autodriver"))
    output = Output("gardener device-plugin", T4_POOL, gardener=WITH_EXTENSION, source=source)
    spec = output.one("shoot.part.yaml")["spec"]
    (worker,) = spec["provider"]["workers"]
    assert parse_node_config(worker["machine"]["image"]["providerConfig"]).pick_driver
    assert "extensions" not in spec
    assert not [name for name in output.files if name.startswith("user-data")]


@pytest.mark.parametrize(
    ("consumers", "settings", "words"),
    [
        ("gardener gpu-operator", WITH_EXTENSION, "must not have two"),
        ("gardener device-plugin", {"extension": "gpubake"}, "a name of your own"),
        ("gardener device-plugin", {}, "Gardener writes all of a node's user data"),
    ],
)
def test_what_could_not_work_is_refused(consumers, settings, words):
    with pytest.raises(InputError, match=words):
        Output(consumers, T4_POOL, gardener=settings)


def test_each_shoot_has_its_own_profile():
    names = []
    for shoot in ("canary", "live"):
        output = Output("gardener", T4_POOL, gardener={"shoot": shoot})
        names.append(output.one("namespacedcloudprofile.yaml")["metadata"]["name"])
        assert output.one("shoot.part.yaml")["spec"]["cloudProfile"]["name"] == names[-1]
        assert "gardener.shoot" not in output.warnings
    assert names == ["aws-gpubake-canary", "aws-gpubake-live"]
    assert "would replace aws-gpubake" in Output("gardener", T4_POOL).warnings
