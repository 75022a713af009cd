"""The objects that a shoot gets, against the GPU Operator's real chart."""

import json
import os
import subprocess

import pytest
import yaml

from pipeline.errors import InputError
from pipeline.extension.gpus.objects import shoot_objects
from pipeline.extension.gpus.operator_bundle import NETWORK_LABELS
from pipeline.extension.packaging.operator_chart import SHOOT_VALUES, render_operator, with_mirror
from pipeline.extension.settings import LoadedSettings
from tests.extension.test_plan import BOTH, Reconciled, stock_and_own
from tests.support import clusters
from tests.support.fleets import NEW, Release
from tests.support.seed import Landscape, helm, helm_folder, operator_chart
from tests.support.shoots import gpu_config, worker

pytestmark = [pytest.mark.slow, pytest.mark.tools]

SHARED = [
    clusters.T4_POOL | {"time_slices": 4},
    clusters.A100_POOL | {"mig": [{"gpus": "0-3", "layout": "all-balanced"}]},
]


@pytest.fixture
def landscape(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{helm_folder()}:{os.environ['PATH']}")
    return Landscape(tmp_path)


def of_kind(objects, kind):
    return {each["metadata"]["name"]: each for each in objects if each and each["kind"] == kind}


@pytest.mark.parametrize("manifest", [BOTH, stock_and_own()], ids=["own", "stock"])
def test_the_entry_of_pools_gives_what_helm_makes_of_the_values_of_pools(
    bundle, tmp_path, manifest
):
    how = {"source": clusters.source_of(manifest)}
    how["flavor"] = "aws-gardener" if manifest is BOTH else "cloud"
    settings = {"extension": "gpubake"}
    shoot = clusters.Output("gardener", *SHARED, gardener=settings, **how).one("shoot.part.yaml")
    (entry,) = shoot["spec"]["extensions"]
    workers = shoot["spec"]["provider"]["workers"]
    ours = shoot_objects(
        Reconciled(manifest, *workers, config=entry["providerConfig"]).plan, bundle
    )

    by_hand = clusters.Output("gpu-operator", *SHARED, **how)
    values = by_hand.one("values.yaml")
    del values["dcgmExporter"]
    (tmp_path / "values.json").write_text(json.dumps(values | SHOOT_VALUES))
    flags = ("--namespace=kube-system", "--no-hooks", "--values=values.json")
    rendered = helm("template", "gpu-operator", operator_chart(), *flags, cwd=tmp_path)
    theirs = list(yaml.load_all(rendered, yaml.CSafeLoader))

    assert of_kind(ours, "ClusterPolicy") == of_kind(theirs, "ClusterPolicy")
    assert len(of_kind(ours, "ConfigMap")) == 2
    for name, config in of_kind(ours, "ConfigMap").items():
        assert config["data"] == of_kind(theirs, "ConfigMap")[name]["data"]
    written = by_hand.all("drivers.yaml")
    assert of_kind(ours, "NodeFeatureRule") == of_kind(written, "NodeFeatureRule")
    for name, driver in of_kind(written, "NVIDIADriver").items():
        del driver["spec"]["nodeSelector"]
        assert driver["spec"].items() <= of_kind(ours, "NVIDIADriver")[name]["spec"].items()
    assert not of_kind(ours, "DaemonSet"), "the workers have their labels already"


def test_a_pool_that_compiles_its_driver_gets_an_object_that_is_not_precompiled(bundle):
    manifest = Release().stock("1877.23", NEW).fallback(NEW, "gardenlinux0").manifest()
    sharing = {"cache": "/mnt/modules", "secret": "keys"}
    config = gpu_config({"name": "infer", "fallback": "always"}, fallback=sharing)
    done = Reconciled(manifest, worker(image="gardenlinux", version="1877.23.0"), config=config)
    spec = of_kind(shoot_objects(done.plan, bundle), "NVIDIADriver")["gpubake-fallback-infer"][
        "spec"
    ]
    assert (spec["usePrecompiled"], spec["version"], spec["secretEnv"]) == (False, NEW, "keys")


def test_a_pool_that_shares_its_gpus_gets_labels_and_later_loses_them(bundle, tmp_path):
    def labels_written(reconciled):
        (labeller,) = of_kind(shoot_objects(reconciled.plan, bundle), "DaemonSet").values()
        (container,) = labeller["spec"]["template"]["spec"]["containers"]
        script = container["command"][2].replace("/features", str(tmp_path)).partition("trap")[0]
        environment = {entry["name"]: entry["value"] for entry in container["env"]}
        subprocess.run(["/bin/sh", "-c", script], env=environment, check=True)
        return {path.name: path.read_text() for path in tmp_path.iterdir()}

    shared = Reconciled(BOTH, worker(), config=gpu_config({"name": "infer", "timeSlices": 4}))
    assert labels_written(shared) == {"gpubake-pool": "nvidia.com/device-plugin.config=slices-4\n"}
    assert labels_written(Reconciled(BOTH, worker(), before=shared)) == {"gpubake-pool": ""}


def test_every_pod_may_reach_the_api_server_and_none_is_a_hook(bundle):
    pods = [
        each["spec"]["template"] for each in bundle.objects if "template" in each.get("spec", ())
    ]
    assert len(pods) == 4
    assert all(NETWORK_LABELS.items() <= pod["metadata"]["labels"].items() for pod in pods)
    assert NETWORK_LABELS.items() <= bundle.policy["spec"]["daemonsets"]["labels"].items()
    assert not of_kind(bundle.objects, "Job")


def test_a_password_in_the_address_of_any_store_is_noticed(landscape):
    def has_password(**settings):
        landscape.configure(**settings)
        return LoadedSettings.read(landscape.path).has_password

    plain, secret = "https://store.example/gpu", "https://me:secret@store.example/gpu"
    assert has_password(manifest=secret)
    assert has_password(manifest=plain, vendor_manifests={"amd": secret})
    assert not has_password(vendor_manifests={"amd": plain})
    assert has_password(node_manifest=secret)


def test_a_mirror_takes_the_place_of_every_host(bundle, landscape):
    landscape.settings["gpu_operator"]["mirror"] = "mirror.example:5000/copy"
    landscape.configure()
    mirrored = with_mirror(bundle, LoadedSettings.read(landscape.path))
    assert len(mirrored.images()) == len(bundle.images()) >= 7
    assert all(name.startswith("mirror.example:5000/copy/") for name in mirrored.images())
    in_use = [mirrored.policy, *(o for o in mirrored.objects if "Definition" not in o["kind"])]
    assert "nvcr.io" not in json.dumps(in_use)
    assert "registry.k8s.io" not in json.dumps(in_use)


@pytest.mark.parametrize(
    ("change", "values", "words"),
    [
        ({"sha256": "a" * 64}, "", "has the SHA-256"),
        ({"values": "more.yaml"}, "clusterPolicy: {deployCR: false}", "gives no ClusterPolicy"),
        ({"values": "more.yaml"}, "operator: [", "Helm cannot render the chart"),
        ({"chart": "absent.tgz"}, "", "cannot read .*absent.tgz"),
    ],
)
def test_a_chart_that_will_not_do_is_refused(landscape, change, values, words):
    (landscape.folder / "more.yaml").write_text(values)
    landscape.configure(gpu_operator=landscape.settings["gpu_operator"] | change)
    with pytest.raises(InputError, match=words):
        render_operator(LoadedSettings.read(landscape.path))
