"""`extension-build`, and the image that it makes, run as its chart says."""

import base64
import json
import os
import re
import shutil
import subprocess

import pytest
import yaml

from pipeline.formats.oci_repository import OciRepository
from pipeline.host.retries import poll_until
from pipeline.stores.oci.registry import Registry
from tests.support import gardener
from tests.support import seed as seeds
from tests.support.builds import gpubake
from tests.support.server import Server
from tests.support.shoots import NEW, NEW_OS, OWN_IMAGE, gpu_config, manifest_with, worker

pytestmark = [pytest.mark.full, pytest.mark.tools]


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with seeds.seed(tmp_path_factory.mktemp("seed")) as running:
        yield running


@pytest.fixture(scope="module")
def landscape(plane, tmp_path_factory):
    folder = tmp_path_factory.mktemp("landscape")
    with Server(folder / "served") as store, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{seeds.helm_folder()}:{os.environ['PATH']}")
        made = seeds.Landscape(folder, store, repository=f"{plane.registry}/gpubake")
        made.publish(manifest_with((NEW_OS, NEW)))
        yield made


def build(folder, cache, *flags, **how):
    done = gpubake(folder, "extension-build", "--json", f"--cache={cache}", *flags, **how)
    assert done.code == 0, done.output
    return json.loads(done.output[done.output.index("{\n") :])


@pytest.fixture(scope="module")
def built(landscape, shared_cache):
    dry = build(landscape.folder, shared_cache, "--push", "--dry-run")
    assert not in_registry(dry["image"])
    return build(landscape.folder, shared_cache, "--push")


def in_registry(reference):
    """The manifest that the registry has under a reference's tag, which must have its digest."""
    name, tag, digest = re.fullmatch(r"(.+):(.+)@(.+)", reference).groups()
    registry = Registry(OciRepository.parse(name))
    assert registry.digest_of(tag) in (None, digest)
    return json.loads(registry.manifest(tag) or "null")


def test_the_image_starts_as_its_chart_says_and_serves_a_shoot(plane, landscape, built, tmp_path):
    out = landscape.folder / "dist/extension"
    registered = yaml.safe_load((out / "registration.yaml").read_text())
    deployment = registered["spec"]["deployment"]["extension"]
    chart = f"oci://{deployment['helm']['ociRepository']['ref']}"
    seeds.helm("pull", chart, "--plain-http", f"--destination={tmp_path}")
    (archive,) = tmp_path.glob("*.tgz")
    namespace, objects, token = seeds.install_chart(plane, archive, deployment["values"])
    by_name = {(each["kind"], each["metadata"]["name"]): each for each in objects}
    pod = by_name["Deployment", "gpubake-extension"]["spec"]["template"]["spec"]
    # The namespace admits only pods that meet the restricted standard.
    plane.api.apply(
        {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 1}
        | {"metadata": {"name": pod["priorityClassName"]}}
    )
    content = {"metadata": {"name": "trial"}, "spec": pod}
    pods = f"/api/v1/namespaces/{namespace}/pods?dryRun=All"
    # Admission refuses it until its own cache has the PriorityClass.
    answer = poll_until(
        lambda: plane.api.request("POST", pods, allow=403, json=content),
        lambda response: response.ok,
        pause_seconds=0.5,
        timeout_seconds=60,
    )
    assert answer.ok, answer.text

    (container,) = pod["containers"]
    assert container["image"] == built["image"]
    manifest = in_registry(container["image"])
    blobs = out / "oci/blobs"
    config = json.loads((blobs / manifest["config"]["digest"].replace(":", "/")).read_text())[
        "config"
    ]
    root = tmp_path / "root"
    account = root / "var/run/secrets/kubernetes.io/serviceaccount"
    root.mkdir()
    for layer in manifest["layers"]:
        subprocess.run(
            ["tar", "-xf", blobs / layer["digest"].replace(":", "/"), "-C", root], check=True
        )
    for folder in (account, root / "etc/gpubake"):
        folder.mkdir(parents=True)
    for name, text in by_name["Secret", "gpubake-extension"]["data"].items():
        (root / "etc/gpubake" / name).write_bytes(base64.b64decode(text))
    (account / "token").write_text(token)
    (account / "namespace").write_text(namespace)
    shutil.copyfile(plane.folder / "ca.crt", account / "ca.crt")

    user, group = config["User"].split(":")
    assert user != "0"
    command = ["bwrap", "--die-with-parent", "--unshare-user", "--uid", user, "--gid", group]
    command += ["--ro-bind", root, "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
    arguments = [word.replace("$(POD_IP)", "127.0.0.1") for word in container["args"]]
    # Any free port will do.
    arguments = [re.sub(r"--port=\d+", "--port=0", word) for word in arguments]
    environment = dict(entry.split("=", 1) for entry in config["Env"])
    environment |= {
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(plane.api_port),
    }
    command += [*config["Entrypoint"], *arguments]
    with seeds.ExtensionProcess(command, environment, tmp_path / "log") as process:
        shoot = seeds.SeedShoot(plane.api, worker(), worker("unserved"))
        shoot.ask(providerConfig=gpu_config({"name": "unserved", "cuda": 13}))
        user_data = shoot.ask(kind="OperatingSystemConfig", type=OWN_IMAGE, purpose="provision")
        assert gardener.why_unready(shoot.wait_until_ready()) == ""
        shoot.wait_until_ready(user_data)
        assert shoot.drivers() == {"infer": NEW}
        seeds.wait_for(lambda: "offers CUDA 12.4" in shoot.condition.get("message", ""), "a reason")
        assert process.get(container["readinessProbe"]["httpGet"]["path"]).ok
        assert process.get(container["livenessProbe"]["httpGet"]["path"]).ok
        assert "WARNING" not in process.log.read_text()


def test_gardener_accepts_both_kinds_of_registration(landscape, built):
    for name in ("registration.yaml", "controllerregistration.yaml"):
        for content in yaml.safe_load_all((landscape.folder / "dist/extension" / name).read_text()):
            assert gardener.faults_of(content) == []


def test_another_folder_cache_and_umask_give_the_same_bytes(landscape, built, tmp_path):
    for name in ("extension.yaml", "extension.lock"):
        shutil.copy(landscape.folder / name, tmp_path)
    shutil.copytree(landscape.folder / "keys", tmp_path / "keys")
    again = build(tmp_path, tmp_path / "cache", wrapper=["sh", "-c", 'umask 077; exec "$@"', "sh"])
    assert (again["image"], again["chart"]) == (built["image"], built["chart"])
