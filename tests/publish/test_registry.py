"""Against a real registry, with cosign and skopeo as judges."""

import base64
import json
import subprocess

import pytest
import requests
from werkzeug.wrappers import Response

from pipeline.formats.digests import sha256_of_bytes
from pipeline.stores.folder import FolderStore
from tests.support import tools
from tests.support.files import write
from tests.support.registry import PASSWORD, REFRESH_TOKEN, USER, LocalRegistry
from tests.support.releases import KERNEL, NEXT_KERNEL, built, contents, published, tag

pytestmark = [pytest.mark.slow, pytest.mark.tools]

SECOND = (("13.2.0", NEXT_KERNEL),)


@pytest.fixture
def to_registry(registry):
    return "--registry", f"{registry.host}/gpu/driver"


def retag(registry, source, name):
    url = f"http://{registry.host}/v2/gpu/driver/manifests"
    kind = "application/vnd.oci.image.manifest.v1+json"
    content = requests.get(f"{url}/{source}", headers={"Accept": kind}).content
    requests.put(f"{url}/{name}", content, headers={"Content-Type": kind}).raise_for_status()


def test_a_second_kernel_sends_only_its_modules_and_small_documents(
    run, dist, store, registry, to_registry
):
    built(dist)
    run("publish", *to_registry)
    registry.requests.clear()
    run("publish", *to_registry)
    assert registry.writes == []

    before = contents(store)
    built(dist, SECOND)
    run("publish")
    second = published(store)["installers"][1]
    document, config, _, _, modules = second["blobs"]
    sent = [config, modules, *second["signature"][1:]]
    assert sorted(registry.uploaded()) == sorted(f"sha256:{file['sha256']}" for file in sent)
    new_blobs = {name for name in contents(store).keys() - before.keys() if "blobs" in name}
    assert new_blobs == {file["file"] for file in (*sent, document, second["signature"][0])}
    tags = registry.tags("gpu/driver")
    assert tags[second["tag"]] == tags[tag("550", NEXT_KERNEL)] == second["digest"]
    run("verify")


def test_skopeo_reads_both_places_unchanged(run, dist, store, to_registry):
    digest = built(dist).installers[0].digest
    run("publish", *to_registry)
    for name in (f"oci:{store}/oci:{tag()}", f"docker://{to_registry[1]}:{tag('550')}"):
        flags = ("--src-tls-verify=false", "--preserve-digests")
        subprocess.run(["skopeo", "copy", "-q", *flags, name, "dir:pulled"], check=True)
        assert sha256_of_bytes((dist.parent / "pulled/manifest.json").read_bytes()) == digest[7:]


@pytest.mark.parametrize("version", ["2.5.0", pytest.param("3.0.4", marks=pytest.mark.full)])
def test_cosign_accepts_what_is_signed_and_nothing_else(
    run, dist, store, here, registry, to_registry, version
):
    program = tools.conda(f"cosign={version}") / "cosign"

    def accepts(command, *arguments):
        flags = ("--key", "keys/signing.pub", "--insecure-ignore-tlog")
        done = subprocess.run(
            [program, command, *flags, *arguments], capture_output=True, text=True
        )
        assert done.returncode == 0 or "signature" in done.stderr, done.stderr
        return done.returncode == 0

    built(dist, drivers=("535.1", "550.163.01"))
    run("publish", *to_registry)
    other, installer = published(store)["installers"]
    assert accepts("verify", f"{to_registry[1]}:{tag()}")
    # Another image, with this one's signature.
    retag(registry, f"sha256-{other['digest'][7:]}.sig", f"sha256-{installer['digest'][7:]}.sig")
    assert not accepts("verify", f"{to_registry[1]}:{tag()}")
    assert "no signature by that key" in run("verify", expect=1).out
    run("publish")
    assert accepts("verify", f"{to_registry[1]}:{tag()}")

    envelope = json.loads((store / "manifest.dsse.json").read_text())
    kind, payload = envelope["payloadType"], base64.b64decode(envelope["payload"])
    head = f"DSSEv1 {len(kind)} {kind} {len(payload)} ".encode()
    write(here, {"dsse.sig": envelope["signatures"][0]["sig"]})
    for signature, start in (("store/manifest.json.sig", b""), ("dsse.sig", head)):
        write(here, {"same": start + payload, "changed": start + payload.replace(b"550", b"551")})
        assert accepts("verify-blob", "--signature", signature, "same")
        assert not accepts("verify-blob", "--signature", signature, "changed")

    (image,) = published(store)["images"]
    flags = ("--type", "slsaprovenance1", "--signature", store / image["provenance"]["file"])
    assert accepts("verify-blob-attestation", *flags, dist / image["file"])


def test_verify_names_a_moved_tag_and_a_changed_layer(run, dist, store, registry, to_registry):
    built(dist, drivers=("535.1", "550.163.01"))
    run("publish", *to_registry)
    retag(registry, tag("535.1"), tag())
    layer = published(store)["installers"][0]["blobs"][-1]["sha256"]
    registry.blob_path(layer).write_bytes(registry.blob_path(layer).read_bytes()[::-1])
    report = run("verify", expect=1).out
    assert f"{tag()} has moved" in report
    assert f"blob sha256:{layer} of {to_registry[1]} has changed" in report
    assert "skipped" in run("verify", "--skip", "registry").out

    registry.blob_path(layer).unlink()
    run("publish", *to_registry)
    run("verify")


def test_a_full_version_tag_never_moves(run, dist, here, registry, to_registry):
    digest = built(dist).installers[0].digest
    run("publish", *to_registry)
    built(dist, libc="2.42")
    assert "revision: 2" in run("publish", "--to", "other", *to_registry, expect=1).err
    assert registry.tags("gpu/driver")[tag()] == digest
    assert not (here / "other").exists()


def test_of_two_rivals_for_a_tag_one_wins_everywhere(
    run, dist, here, registry, to_registry, monkeypatch
):
    built(dist)
    winner = built(here / "rival", libc="2.42").installers[0].digest
    swap, waiting = FolderStore.swap, [True]

    def overtaken(self, *arguments):
        if waiting and waiting.pop():
            run("publish", "--out", "rival", *to_registry)
        swap(self, *arguments)

    monkeypatch.setattr(FolderStore, "swap", overtaken)
    assert "never moves" in run("publish", *to_registry, expect=1).err
    assert registry.tags("gpu/driver")[tag()] == winner
    run("verify")


def test_a_registry_added_later_gets_every_installer(run, dist, registry, to_registry):
    built(dist)
    run("publish")
    built(dist, SECOND)
    run("publish", *to_registry, "--dry-run")
    assert registry.writes == []
    run("publish", *to_registry)
    assert {tag(), tag(kernel=NEXT_KERNEL)} < set(registry.tags("gpu/driver"))


def test_tags_follow_withdraw_and_prune(run, dist, registry, to_registry):
    old, new = built(dist, drivers=("550.90.07", "550.163.01")).installers
    run("publish", *to_registry)
    assert registry.tags("gpu/driver")[tag("550")] == new.digest
    run("withdraw", "--driver", new.driver, "--reason", "Xid")
    run("prune", "--older-than", "0", "--apply")
    tags = registry.tags("gpu/driver")
    assert set(tags) == {old.tag, tag("550"), "gpubake-owner", f"sha256-{old.digest[7:]}.sig"}
    assert tags[tag("550")] == old.digest
    run("verify")


def test_a_registry_that_does_not_delete_is_named(run, dist, tmp_path):
    built(dist)
    with LocalRegistry(tmp_path / "r").running(deletes=False) as registry:
        run("publish", "--registry", registry.host)
        run("withdraw", "--driver", "550", "--reason", "old")
        assert "does not delete" in run("prune", "--older-than", "0", "--apply").err


def test_a_user_who_may_not_delete_still_prunes_the_store(run, dist, store, registry, to_registry):
    built(dist, drivers=("535.1", "550.1"))
    run("publish", *to_registry)
    registry.gate = lambda *_: Response(status=403)
    assert "is published" in run("withdraw", "--driver", "550", "--reason", "old", expect=3).err
    assert json.loads((store / "manifest.json").read_text()) == published(store)
    registry.gate = lambda asked, work: Response(status=403) if asked.method == "DELETE" else work()
    assert "does not delete" in run("prune", "--older-than", "0", "--apply").err
    assert "pruning" not in published(store)
    assert len(list(store.glob("sboms/*"))) == 2


def test_a_repository_serves_one_store_wherever_that_moves(run, dist, store, here, to_registry):
    built(dist)
    run("publish", *to_registry)
    assert "another store" in run("publish", "--to", "staging", *to_registry, expect=2).err
    assert "another store" in run("mirror", *to_registry, "--channel", "preview", expect=2).err
    store.rename(here / "moved")
    built(dist, SECOND)
    run("publish", "--to", "moved", *to_registry)


def test_private_does_not_speak_for_a_remembered_registry(run, dist, registry, to_registry):
    built(dist)
    run("publish", *to_registry)
    built(dist, drivers=("535.1",), kinds=("proprietary",))
    assert to_registry[1] in run("publish", "--private", expect=2).err
    assert tag("535.1") not in registry.tags("gpu/driver")
    run("publish", "--private", *to_registry)


@pytest.mark.parametrize("folder", [("--to", "copy"), ()])
def test_a_mirror_in_a_registry(run, dist, store, registry, folder):
    built(dist, (("13.1.0", KERNEL), *SECOND))
    run("publish")
    run("promote", "--os", "13.2.0", "--override", "test")
    flags = (*folder, "--registry", f"{registry.host}/inside")
    run("mirror", *flags)
    registry.requests.clear()
    run("mirror", *flags)
    assert registry.writes == []
    tags = registry.tags("inside")
    assert tag("550", NEXT_KERNEL) in tags
    assert tag() not in tags
    report = run("verify", "--from", folder[1] if folder else f"oci://{registry.host}/inside").out
    assert f"skipped     {tag()}: not in channel supported" in report


def test_passing_trouble_is_ridden_out(run, dist, registry, to_registry):
    built(dist)
    seen = set()

    def busy_at_first(request, work):
        key = request.method, request.args.get("digest", request.path)
        is_new = key not in seen and request.method != "POST"
        seen.add(key)
        return Response(status=503) if is_new else work()

    registry.gate = busy_at_first
    run("publish", *to_registry)
    run("verify")


def test_a_registry_that_loses_an_installer_stops_the_release(
    run, dist, store, registry, to_registry
):
    built(dist)
    registry.gate = lambda request, work: (
        Response(status=201) if request.method == "PUT" and tag() in request.path else work()
    )
    assert "cannot be read back" in run("publish", *to_registry, expect=3).err
    assert list(store.glob("images/*")) == []
    assert list(store.glob("manifest*")) == []


HELPER = """#!/bin/sh
read -r host; echo '{"Username": "%s", "Secret": "%s"}'
"""


@pytest.mark.parametrize(
    ("auth", "source"),
    [("basic", "file"), ("basic", "helper"), ("token", "file"), ("token", "refresh")],
)
def test_credentials_come_from_docker(run, dist, here, tmp_path, monkeypatch, auth, source):
    built(dist)
    with LocalRegistry(tmp_path / "r").running(auth) as registry:
        flags = ("--registry", registry.host)
        assert f"docker login {registry.host}" in run("publish", *flags, expect=3).err
        pair = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        config = {"auths": {registry.host: {"auth": pair}}}
        if source != "file":
            config = {"credHelpers": {registry.host: "test"}}
            write(here, {"docker/config.json": json.dumps(config)})
            assert "credential helper" in run("publish", *flags, expect=3).err
            login = (USER, PASSWORD) if source == "helper" else ("<token>", REFRESH_TOKEN)
            write(here, {"bin/docker-credential-test": HELPER % login})
            (here / "bin/docker-credential-test").chmod(0o755)
            monkeypatch.setenv("PATH", str(here / "bin"), prepend=":")
        write(
            here, {"docker/config.json": json.dumps(config), ".netrc": "default login a password b"}
        )
        done = [run("publish", *flags), run("verify")]
    files = [p.read_text(errors="replace") for p in (here / "store").rglob("*") if p.is_file()]
    seen = "".join([*(each.out + each.err for each in done), *files])
    key = (here / "keys/signing.key").read_text().splitlines()[1]
    assert [secret for secret in ("s3cret", pair, key) if secret in seen] == []


def test_ecr_gets_its_repository_and_its_token_from_boto3(run, dist, aws, tmp_path, monkeypatch):
    built(dist)
    host, ecr = "123456789012.dkr.ecr.us-east-1.amazonaws.com", aws.client("ecr")
    token = ecr.get_authorization_token()["authorizationData"][0]["authorizationToken"]
    login = base64.b64decode(token).decode().split(":")
    with LocalRegistry(tmp_path / "r").running("basic", login) as registry:
        monkeypatch.setattr("pipeline.stores.oci.registry._API_HOSTS", {host: registry.host})
        for _ in range(2):
            run("publish", "--registry", f"http://{host}/gpu/driver")
    assert [r["repositoryName"] for r in ecr.describe_repositories()["repositories"]] == [
        "gpu/driver"
    ]
    assert aws.calls.count("ecr:CreateRepository") == 1


@pytest.mark.parametrize("target", ["/blobs/uploads/", "/manifests/"])
@pytest.mark.parametrize(("times", "code"), [(1, 0), (1000, 3)])
def test_a_refused_digest_is_tried_again(run, dist, registry, to_registry, target, times, code):
    error = {"code": "DIGEST_INVALID", "message": "provided digest did not match uploaded content"}
    refused = []

    def refuse(request, work):
        if request.method != "PUT" or target not in request.path or len(refused) == times:
            return work()
        refused.append(request.get_data())
        return Response(json.dumps({"errors": [error]}), 400, content_type="application/json")

    built(dist)
    registry.gate = refuse
    result = run("publish", *to_registry, expect=code)
    assert refused
    assert code == 0 or "DIGEST_INVALID" in result.err
