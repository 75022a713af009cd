"""NVIDIA's real charts judge the list of images, the mirror, the MIG layouts and DRA's values."""

import re

import pytest
import yaml

from pipeline.errors import InputError
from pipeline.formats import mig
from pipeline.resolve.hardware import Hardware
from tests.support import gpu_stack
from tests.support.clusters import A100_POOL, REGISTRY, T4_POOL, Output
from tests.support.files import write
from tests.support.seed import helm, operator_chart

pytestmark = [pytest.mark.slow, pytest.mark.tools]

MIRROR = "mirror.example:5000/copy"
# The parts of a ClusterPolicy or a GPUCluster that run only for virtual machines, or never here.
IDLE = re.compile("vgpu|vfio|andbox|kata|ccManager|^driver$|gds|gdrcopy")


def rendered(chart, output, folder):
    write(folder, {"values.yaml": output.files["values.yaml"]})
    flags = ("--values=values.yaml", "--api-versions=resource.k8s.io/v1/DeviceClass")
    text = helm("template", "gpu", chart, "--namespace=gpu-operator", *flags, cwd=folder)
    return [content for content in yaml.load_all(text, yaml.CSafeLoader) if content]


def images_in(objects):
    images = set()
    for content in objects:
        spec = content.get("spec", {})
        if content["kind"] in ("ClusterPolicy", "GPUCluster"):
            for name, part in spec.items():
                if "image" in part and part.get("enabled", True) and not IDLE.search(name):
                    images.add(f"{part['repository']}/{part['image']}:{part['version']}")
        pod = spec.get("template", {}).get("spec", {})
        for container in (*pod.get("initContainers", ()), *pod.get("containers", ())):
            images.add(container["image"])
            variables = container.get("env") or ()
            images.update(each["value"] for each in variables if each["name"].endswith("_IMAGE"))
    return images


def listed(output):
    assert "NOT COMPLETE" not in output.files["images.txt"]
    lines = [line for line in output.files["images.txt"].splitlines() if line[0] != "#"]
    return dict(line.split() for line in lines)


@pytest.mark.parametrize(
    ("consumer", "pool"), [("gpu-operator", A100_POOL | {"mig": "all-1g.5gb"}), ("dra", T4_POOL)]
)
def test_the_list_has_what_the_operator_pulls_from_the_mirror(trained, tmp_path, consumer, pool):
    charts = {"gpu_operator": str(operator_chart())}
    output = trained(consumer, pool, mirror=MIRROR, charts=charts)
    objects = rendered(operator_chart(), output, tmp_path)
    kinds = {content["kind"] for content in objects} & {"ClusterPolicy", "GPUCluster"}
    assert kinds == {"GPUCluster" if consumer == "dra" else "ClusterPolicy"}

    driver = output.one("drivers.yaml")["spec"]
    tag = output.nodes[pool["name"]]["installer"]
    installer = f"{driver['repository']}/{driver['image']}:{tag}"
    test_image = output.one("test-pods.yaml")["spec"]["containers"][0]["image"]
    places = listed(output)
    assert set(places.values()) == images_in(objects) | {installer, test_image}
    assert all(place.startswith(f"{MIRROR}/") for place in places.values())
    assert places[f"{REGISTRY}:{tag}"] == installer
    assert places["docker.io/library/python:3.13-slim"] == test_image


def test_the_device_plugin_too_and_its_daemon_for_mps(tmp_path):
    source = gpu_stack.source(gpu_stack.DEVICE_PLUGIN) / "deployments/helm/nvidia-device-plugin"
    helm("package", source, f"--destination={tmp_path}")
    (chart,) = tmp_path.glob("*.tgz")
    pool = T4_POOL | {"mps": 2}
    output = Output("device-plugin", pool, mirror=MIRROR, charts={"device_plugin": str(chart)})
    objects = rendered(chart, output, tmp_path)
    assert images_in(objects) < set(listed(output).values())
    (daemon,) = (each for each in objects if each["metadata"]["name"].endswith("control-daemon"))
    selector = daemon["spec"]["template"]["spec"]["nodeSelector"]
    assert selector.items() <= output.nodes["infer"]["labels"].items()


def test_with_no_chart_or_a_wrong_one_nothing_is_claimed(tmp_path):
    assert "NOT COMPLETE" in Output("gpu-operator", T4_POOL).files["images.txt"]
    (tmp_path / "cut.tgz").write_bytes(operator_chart().read_bytes()[:5000])
    for consumer, charts, words in (
        ("gpu-operator", {}, "`mirror` needs the chart gpu-operator"),
        ("gpu-operator", {"gpu_operator": str(tmp_path / "cut.tgz")}, "not a whole Helm chart"),
        ("device-plugin", {"device_plugin": str(operator_chart())}, "not nvidia-device-plugin"),
    ):
        with pytest.raises(InputError, match=words):
            Output(consumer, T4_POOL, mirror=MIRROR, charts=charts)


def test_every_layout_of_the_operators_default_configuration_is_known():
    file = gpu_stack.source(gpu_stack.OPERATOR) / "assets/state-mig-manager/0400_configmap.yaml"
    defaults = yaml.safe_load(yaml.safe_load(file.read_text())["data"]["config.yaml"])
    hardware = Hardware.shipped()
    offers = [hardware.gpu_with_id(row.pci_id).mig_profiles for row in hardware.table.gpus]
    unknown = set()
    for name, entries in defaults["mig-configs"].items():
        for devices in filter(None, (entry.get("mig-devices") for entry in entries)):
            layout = mig.MigGroup(layout=name).layout
            having = [offer for offer in offers if devices.keys() <= offer.keys()]
            if not any(mig.devices_of(layout, offer) == devices for offer in having):
                unknown.add(name)
    # No entry of that file says which GPU has these.
    assert unknown == {"all-3g.95gb", "all-4g.95gb", "all-7g.189gb"}
