"""A feature's own repository and downloaded packages, with the real apt."""

import pytest

from tests.support.archive import Archive, deb
from tests.support.feature_inputs import sha256, steps_of, write_feature
from tests.support.files import edit

pytestmark = pytest.mark.slow

AGENT = {"pkg.include": "acme-agent\n"}


@pytest.fixture
def vendor(archive, server, signers, here):
    """A second archive, with another key. The base has `curl` 1 and `libspare` 1."""
    edit(here, "[kvm]", "[kvm-acme]")
    archive.add("libspare")
    archive.publish()
    return Archive(server, signers[1], "vendor")


@pytest.fixture
def lock(vendor, gpubake, here):
    """The function publishes the vendor's archive, and locks a feature that uses it."""

    def run(files=AGENT, keys=None, **info):
        vendor.publish()
        entry = {"name": "apt", "suite": "stable", **vendor.definition}
        entry["keys"] = keys or entry["keys"]
        write_feature(here, files=files, repositories=[entry], **info)
        return gpubake("lock")

    return run


def pinned(here):
    (section,) = steps_of(here)[1].images.values()
    return {pin.name: f"{pin.version} from {pin.archive}" for pin in section.pins()}


def test_its_packages_come_with_their_dependencies_and_replace_nothing(vendor, lock, here):
    vendor.add("acme-agent", Depends="libacme, libspare, curl")
    vendor.add("libacme")
    for rival in ("curl", "libspare", "kmod", "linux-image-6.12.107+deb13-cloud-amd64"):
        vendor.add(rival, "9")
    vendor.add("uninvited", Essential="yes")
    run = lock()
    assert run.code == 0, run.err
    own = {name for name, origin in pinned(here).items() if origin != "1 from debian"}
    assert own == {"acme-agent", "libacme", "essential-thing"}
    assert pinned(here)["acme-agent"] == "1 from acme.apt"
    text = (here / "matrix.lock").read_text()
    assert f"acme.apt {vendor.signer.fingerprint}" in text
    assert text.count('"archive": "acme.apt"') == 2
    assert "127.0.0.1" not in text


@pytest.mark.parametrize(
    ("fields", "files"),
    [
        ({"Depends": "curl (>= 9)"}, AGENT),
        ({}, {"pkg.include": "acme-agent\ncurl=9\n"}),
    ],
    ids=["dependency", "version"],
)
def test_a_package_of_the_base_is_replaced_only_on_request(vendor, lock, here, fields, files):
    vendor.add("acme-agent", **fields)
    vendor.add("curl", "9")
    refused = lock(files)
    assert refused.code == 2
    assert "curl" in refused.err
    assert "list it under `replaces`" in refused.err
    assert lock(files, replaces="curl").code == 0
    assert pinned(here)["curl"] == "9 from acme.apt"


def test_an_older_version_can_replace_one_too(vendor, lock, here):
    vendor.add("curl", "0.9")
    assert lock({}, replaces="curl").code == 0
    assert pinned(here)["curl"] == "0.9 from acme.apt"


def test_nor_does_a_package_of_another_name_push_one_out_unasked(archive, vendor, lock, here):
    archive.add("needs-spare", Depends="libspare")
    archive.publish()
    vendor.add("acme-agent", Provides="libspare", Conflicts="libspare")
    files = {"pkg.include": "acme-agent\nneeds-spare\n"}
    assert "list it under `replaces`" in lock(files).err
    assert lock(files, replaces="libspare").code == 0
    assert "libspare" not in pinned(here)
    assert "`replaces` libspar, which is no package" in lock(files, replaces="libspar").err


def test_only_the_named_key_may_sign(vendor, lock, gpubake, signers):
    vendor.add("acme-agent")
    files = AGENT | {"acme.gpg": signers[0].keyring + signers[1].keyring}
    assert lock(files, {"fingerprints": signers[1].fingerprint, "file": "acme.gpg"}).code == 0
    assert "acme.gpg" not in gpubake("plan").err
    refused = lock(files, {"fingerprints": signers[0].fingerprint, "file": "acme.gpg"})
    assert refused.code == 3
    assert "cannot get a signed index" in refused.err


def test_it_has_a_mirror_and_its_removal_makes_the_lock_stale(
    vendor, lock, gpubake, here, server, monkeypatch
):
    vendor.add("acme-agent")
    (server.folder / "mirror").symlink_to("vendor")
    monkeypatch.setenv("GPUBAKE_MIRROR_ACME_APT", f"{server.url}/mirror")
    assert lock().code == 0
    assert not [path for path in server.requests if path.startswith("/vendor/")]
    write_feature(here)
    assert "feature_repositories lost acme.apt stable main" in gpubake("build").err


def test_it_may_be_another_suite_on_the_bases_server(archive, vendor, gpubake, here):
    backports = Archive(archive.server, archive.signer)
    backports.add("curl", "9")
    backports.publish(suite="backports")
    entry = {"name": "backports", "suite": "backports", **backports.definition}
    write_feature(here, repositories=[entry], replaces="curl")
    run = gpubake("lock")
    assert run.code == 0, run.err
    assert pinned(here)["curl"] == "9 from debian"


@pytest.fixture
def lock_deb(vendor, server, gpubake, here):
    def run(replaces=None, content=None, **fields):
        fields = {"Package": "acme-agent", "Version": "1.4.2-1", "Architecture": "amd64"} | fields
        content = content or deb("".join(f"{key}: {text}\n" for key, text in fields.items()), {})
        server.put("agent.deb", content)
        url = f"{server.url}/agent.deb"
        entry = {"name": "agent", "version": "1.4.2", "url": url, "sha256": sha256(content)}
        write_feature(here, downloads=[entry], replaces=replaces)
        return gpubake("lock")

    return run


def test_a_downloaded_package_is_installed_with_its_dependencies(lock_deb, here):
    run = lock_deb(Depends="libspare")
    assert run.code == 0, run.err
    assert pinned(here)["acme-agent"] == "1.4.2-1 from acme.agent"
    assert pinned(here)["libspare"] == "1 from debian"
    image = steps_of(here)[2]
    assert image.spec.components == {"agent": "1.4.2"}
    assert "acme-agent" in [pin.name for pin in image.disk.needs["packages"].pins]


def test_a_downloaded_package_replaces_one_of_the_base_only_on_request(lock_deb, here):
    assert "curl 1.4.2-1 from acme.agent would replace" in lock_deb(Package="curl").err
    assert lock_deb(Package="curl", replaces="curl").code == 0
    assert pinned(here)["curl"] == "1.4.2-1 from acme.agent"


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"Depends": "libnowhere"}, "libnowhere"),
        ({"Architecture": "arm64"}, "is a package for arm64, not amd64"),
        ({"Version": "1.5.0"}, "`version: 1.4.2`, and the package is acme-agent 1.5.0"),
        ({"content": b"<html>"}, "download agent is not a Debian package"),
    ],
)
def test_a_package_that_does_not_fit_is_refused(lock_deb, keys, cause):
    run = lock_deb(**keys)
    assert run.code == 2
    assert cause in run.err
