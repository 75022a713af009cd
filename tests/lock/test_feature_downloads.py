"""A feature's `downloads`, from info.yaml to the files for an image, with a server on loopback."""

import json
import shutil

import pytest

from pipeline.build.output.attestations import image_attestations
from pipeline.errors import BuildError, HostError
from pipeline.formats.attestations.sbom import Inventory
from pipeline.host.cache import Cache
from tests.support.feature_inputs import (
    packed_files,
    sha256,
    steps_of,
    tar_of,
    write_feature,
)
from tests.support.files import edit

PROGRAM = b"#!/bin/sh\necho agent\n"
ARCHIVE = tar_of({"agent-1.4.2/bin/agent": {"content": PROGRAM, "mode": 0o4775}}, "w:gz")


@pytest.fixture
def agent(archive, server, here):
    """The function serves a file, and writes a feature that downloads it."""
    edit(here, "[kvm]", "[kvm-acme]")

    def offer(content=ARCHIVE, file="agent-$arch.tar.gz", **keys):
        server.put(f"releases/v1.4.2/{file.replace('$arch', 'amd64')}", content)
        entry = {
            "name": "agent",
            "version": "1.4.2",
            "url": f"{server.url}/releases/v$version/{file}",
            "sha256": {"amd64": sha256(content)},
            "to": "/usr/lib/agent",
        }
        write_feature(here, downloads=[entry | keys])

    return offer


def test_it_is_pinned_placed_and_listed(agent, gpubake, here, cache):
    agent(strip=1)
    assert gpubake("plan").code == 0
    assert gpubake("lock").code == 0
    _, lock, image = steps_of(here)
    pin = lock.downloads["acme.agent/amd64"].file
    assert (pin.archive, pin.path) == ("acme.agent", "v1.4.2/agent-amd64.tar.gz")
    assert "127.0.0.1" not in lock.render()

    ((name, (entry, content)),) = packed_files(here, cache).items()
    assert (name, entry.mode, content) == ("usr/lib/agent/bin/agent", 0o755, PROGRAM)

    assert image.spec.components == {"agent": "1.4.2"}
    made = image_attestations(image, "0" * 64, Inventory(packages=[], go_modules=[]))
    sbom = json.loads(made.sbom)
    (listed,) = [entry for entry in sbom["components"] if entry["name"] == "agent"]
    assert listed["purl"] == "pkg:generic/agent@1.4.2"
    assert listed["hashes"][0]["content"] == sha256(ARCHIVE)
    # So `audit` does not take the SBOM's silence on what the archive holds for a fact.
    assert sbom["metadata"]["properties"][0]["value"] == "acme"
    assert "acme.agent/v1.4.2/agent-amd64.tar.gz" in made.provenance


def test_it_leaves_the_other_sections_alone_and_goes_with_its_key(agent, gpubake, here):
    write_feature(here)
    gpubake("lock")
    before = (here / "matrix.lock").read_text()
    assert "downloads" not in before
    agent()
    assert "downloads acme.agent/amd64: not locked" in gpubake("build").err
    assert gpubake("lock").code == 0
    write_feature(here)
    assert gpubake("lock").code == 0
    assert (here / "matrix.lock").read_text() == before


@pytest.mark.parametrize("task", ["lock", "build"])
def test_a_wrong_hash_stops_everything(agent, gpubake, here, task):
    agent(sha256="ab" * 32)
    run = gpubake(task)
    assert run.code == 2
    assert "features/acme/info.yaml: download agent has the wrong hash" in run.err
    assert f"has SHA-256 {sha256(ARCHIVE)}" in run.err
    assert not (here / "matrix.lock").exists()
    assert not (here / "dist").exists()


def test_a_new_version_with_the_old_hash_is_not_taken_from_the_cache(agent, gpubake, server):
    agent()
    gpubake("lock")
    agent(version="1.5.0")
    assert "version was 1.4.2 and is now 1.5.0" in gpubake("build").err
    missing = gpubake("lock")
    assert missing.code == 2
    assert "v1.5.0/agent-amd64.tar.gz: HTTP 404" in missing.err
    server.put("releases/v1.5.0/agent-amd64.tar.gz", b"newer")
    assert "has the wrong hash" in gpubake("lock").err


def test_a_mirror_or_the_cache_serves_it_and_other_bytes_are_refused(
    agent, gpubake, here, server, cache, tmp_path, monkeypatch
):
    agent()
    shutil.move(server.folder / "releases", server.folder / "mirror")
    edit(here, "schema: 1", f"schema: 1\nmirrors: {{acme.agent: {server.url}/mirror}}")
    assert gpubake("lock").code == 0
    assert packed_files(here, Cache(tmp_path / "empty"))

    server.put("other/v1.4.2/agent-amd64.tar.gz", b"other")
    monkeypatch.setenv("GPUBAKE_MIRROR_ACME_AGENT", f"{server.url}/other")
    with pytest.raises(HostError, match="wrong checksum"):
        packed_files(here, Cache(tmp_path / "empty too"))
    server.requests.clear()
    assert packed_files(here, cache)
    assert server.requests == []


def test_a_file_gets_a_path_and_a_mode(agent, gpubake, here, cache):
    def placed(content, **keys):
        agent(content, "tool", **keys)
        assert gpubake("lock").code == 0
        ((name, (entry, _)),) = packed_files(here, cache).items()
        return name, entry.mode

    assert placed(PROGRAM, to="/usr/bin/agent") == ("usr/bin/agent", 0o755)
    assert placed(b"a setting", to="/etc/agent/") == ("etc/agent/tool", 0o644)
    assert placed(ARCHIVE, format="tar", strip=2, to="/opt") == ("opt/agent", 0o755)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (tar_of({"../../etc/motd": b""}), "would be written outside /usr/lib/agent"),
        (b"<html>Sign in</html>", "cannot be read as a tar file"),
    ],
    ids=["escape", "no archive"],
)
def test_a_bad_archive_fails_its_step(agent, gpubake, here, cache, content, cause):
    agent(content)
    gpubake("lock")
    with pytest.raises(BuildError, match=cause):
        packed_files(here, cache)
