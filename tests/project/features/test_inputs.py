"""The keys of info.yaml for what a feature takes from elsewhere."""

import pytest

from pipeline.errors import InputError
from pipeline.formats.feature_inputs import ContainerImage
from tests.support.feature_inputs import write_feature
from tests.support.files import MATRIX, project_of

HASH = "ab" * 32
DIGEST = f"sha256:{HASH}"
AGENT = {
    "name": "agent",
    "version": "1.4.2",
    "url": "https://example.com/agent-$arch.tar.gz",
    "sha256": HASH,
    "to": "/usr/lib/agent",
}
KEYS = {"fingerprints": "A" * 40, "url": "https://example.com/key"}
REPOSITORY = {"name": "apt", "url": "https://example.com/apt", "suite": "stable", "keys": KEYS}


def load(here, flavor="aws-acme", files=None):
    project = project_of(here, f"{MATRIX}flavors: [{flavor}]\n", files)
    return project, {feature.name: feature for feature in project.flavors[flavor]}


def refusal(here, flavor="aws-acme"):
    with pytest.raises(InputError) as error:
        load(here, flavor)
    return str(error.value)


def test_a_file_as_people_type_it(here):
    text = f"""\ufeffType: Element
Downloads:
  -
  - Name: Agent
    version: 1.10
    URL: https://example.com/group%2Fagent/v${{version}}/Agent%2B$arch.TGZ
    sha256: {{x86_64: "SHA256:{HASH.upper()}"}}
    to: /usr//lib/agent/
preload: busybox:1.37@{DIGEST}
repositories:
""".replace("\n", "\r\n")
    project, features = load(here, files={"features/acme/info.yaml": text.encode()})
    (agent,) = features["acme"].inputs.downloads
    assert project.archives["acme.agent"].url == "https://example.com/group%2Fagent"
    assert (agent.kind, agent.path_for("amd64")) == ("tar", "v1.10/Agent+amd64.TGZ")
    assert (agent.sha256_for("amd64"), str(agent.destination_for("amd64"))) == (
        HASH,
        "/usr/lib/agent",
    )
    assert project.archives["oci-docker.io"].url == "https://docker.io"
    assert list(features).index("preload") < list(features).index("acme")


@pytest.mark.parametrize(
    ("given", "names"),
    [
        ("busybox", ["docker.io/library/busybox@"]),
        (
            "index.docker.io/nvidia/cuda:12.4",
            ["docker.io/nvidia/cuda@", "docker.io/nvidia/cuda:12.4"],
        ),
        ("localhost:5000/agent", ["localhost:5000/agent@"]),
        ("R.example:5000/a/b:V1", ["r.example:5000/a/b@", "r.example:5000/a/b:V1"]),
    ],
)
def test_an_image_is_named_as_containerd_names_it(given, names):
    found = ContainerImage.parse(f"{given}@{DIGEST}").names
    assert [name.removesuffix(DIGEST) for name in found] == names


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"sha256": None}, "`sha256` is missing"),
        ({"sha256": "abc"}, "is not a SHA-256"),
        ({"sha256": {"arm64": HASH}}, "download agent has no hash for amd64"),
        ({"to": None}, "agent needs `to`"),
        ({"to": "/usr/../etc"}, "is not a path from the image's root"),
        ({"to": "usr/lib"}, "is not a path from the image's root"),
        ({"to": "/var/run/agent"}, "keeps nothing that the image has in /var/run"),
        ({"url": "https://example.com/agent.deb"}, "remove `to`"),
        ({"url": "https://example.com/agent", "strip": 1}, "is no archive"),
        ({"url": "https://example.com/get?os=linux"}, "it has a query"),
        ({"url": "https://example.com/$os/agent"}, "only `$arch` and `$version`"),
        ({"url": "https://example.com/$arch/../agent"}, "that a lock cannot hold"),
        ({"url": "https://example.com"}, "it names no file"),
        ({"url": "file:///srv/agent"}, "is not an http or https address"),
        ({"name": "kubelet"}, "one of gpubake's own components"),
        ({"dest": "/opt"}, "unknown key 'dest'"),
    ],
)
def test_a_faulty_download_is_refused(here, keys, cause):
    write_feature(here, downloads=[AGENT | keys])
    message = refusal(here)
    assert cause in message
    assert "features/acme/info.yaml:" in message


@pytest.mark.parametrize(
    ("info", "cause"),
    [
        ({"download": [AGENT]}, "Did you mean 'downloads'?"),
        (
            {"downloads": [AGENT], "repositories": [REPOSITORY | {"name": "agent"}]},
            "duplicate name",
        ),
        ({"preload": ["busybox:latest"]}, "has no digest, and a tag can move"),
        ({"preload": [f"https://r.example/a@{DIGEST}"]}, "as a pod names it"),
        ({"preload": [f"r.example/a@{DIGEST[:-1]}"]}, "is not a SHA-256"),
        ({"repositories": [REPOSITORY | {"keys": None}]}, "`keys` is missing"),
        ({"repositories": [REPOSITORY | {"keys": KEYS | {"file": "k"}}]}, "either `url` or `file`"),
        (
            {"repositories": [REPOSITORY | {"keys": KEYS | {"url": None, "file": "k.asc"}}]},
            "there is no features/acme/k.asc",
        ),
        ({"replaces": "curl"}, "`replaces` has no effect"),
    ],
)
def test_other_faults_are_refused(here, info, cause):
    write_feature(here, **info)
    assert cause in refusal(here)


def test_features_that_do_not_go_together_are_refused(here):
    write_feature(here, downloads=[AGENT], preload=[f"busybox@{DIGEST}"])
    write_feature(here, "twin", downloads=[AGENT])
    write_feature(here, "bare", features={"exclude": ["preload"]})
    assert "both have a download agent" in refusal(here, "aws-acme-twin")
    assert "excludes the feature preload" in refusal(here, "aws-acme-bare")


def test_a_check_goes_into_the_image_so_that_an_edit_changes_its_bytes(here):
    def in_image(text):
        write_feature(here, files={"exec.check": text})
        return load(here)[1]["acme"].files["file.include/usr/lib/gpubake/checks/acme"]

    assert in_image(b"true\r\n") == in_image(b"#!/bin/bash\ntrue\n") != in_image(b"false\n")
