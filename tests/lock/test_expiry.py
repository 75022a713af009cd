"""`doctor` and `update` on keys and certificates that expire, with real ones on loopback."""

import json
import subprocess
from datetime import timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from pipeline.vendors.nvidia.pins import toolkit
from tests.support.archive import Archive
from tests.support.files import edit, write
from tests.support.locking import MATRIX
from tests.support.openpgp import TODAY, SignsWith, day

KEY_PACKAGE = "package: {archive: debian, suite: stable, name: keys, file: keyring.gpg}"
CA = "features/acme/file.include/usr/local/share/ca-certificates/acme.crt"


@pytest.fixture
def sign_archive(archive, gpg, server, here):
    """Pin these keys in the matrix, and sign the archive with some of them or their subkeys."""

    def sign(*, pinned, signing):
        server.put("keyring.gpg", gpg.export())
        archive.publish(SignsWith(gpg, signing))
        write(here, {"matrix.yaml": MATRIX.format(url=server.url, fingerprint=", ".join(pinned))})
        edit(here, KEY_PACKAGE, f"url: {server.url}/keyring.gpg")

    return sign


@pytest.fixture
def doctor(gpubake):
    """Return whether the check of that name is fine, and its detail."""

    def run(name, *flags):
        done = gpubake("doctor", "--json", *flags)
        assert done.code == 0, done.out + done.err
        (check,) = (each for each in json.loads(done.out)["checks"] if each["name"] == name)
        return check["ok"], check["detail"]

    return run


def apt_verifies_with_sqv():
    """Unlike gpgv, sqv takes a signature that was made before its key expired."""
    depends = ["dpkg-query", "--show", "--showformat=${Depends}", "apt"]
    return "sqv" in subprocess.check_output(depends, text=True)


def certificate(days):
    key = rsa.generate_private_key(65537, 2048)
    name = x509.Name.from_rfc4514_string("CN=acme")
    valid = (TODAY - timedelta(1000), TODAY + timedelta(days))
    made = x509.CertificateBuilder(name, name, key.public_key(), 1, *valid)
    return made.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def test_doctor_and_update_warn_until_the_key_is_extended(
    gpubake, gpg, sign_archive, doctor, monkeypatch
):
    monkeypatch.setattr(toolkit, "module_versions", lambda *arguments: ["1.20.2"])
    key = gpg.key(89)
    sign_archive(pinned=[key], signing=[key])
    warning = f"key of debian: {key} expires on {day(89)}"
    assert f"note    {warning}\n        Past that date" in gpubake("doctor").out
    done = gpubake("update")
    assert done.code == 0
    assert f"warning: {warning}. Past that date" in done.err
    assert warning in done.out.replace("\\", ""), "the pull request shows it"

    gpg.extend(key, 91)
    sign_archive(pinned=[key], signing=[key])
    assert doctor("key of debian") == (True, f"{key} expires on {day(91)}")
    done = gpubake("update")
    assert "key of debian" not in done.out + done.err


def test_the_subkey_that_signs_counts_and_not_its_successor(gpg, sign_archive, doctor):
    key = gpg.key(None)
    current, successor = gpg.subkey(key, 30), gpg.subkey(key, 700)
    sign_archive(pinned=[key], signing=[current])
    assert doctor("key of debian") == (False, f"subkey of {key} expires on {day(30)}")
    sign_archive(pinned=[key], signing=[successor])
    assert doctor("key of debian") == (True, f"subkey of {key} expires on {day(700)}")


def test_an_old_key_that_has_expired_is_no_matter_beside_a_good_one(
    gpubake, gpg, sign_archive, doctor
):
    old, new = gpg.key(-5), gpg.key(None)
    for signing in ([new], [old, new]):
        sign_archive(pinned=[old, new], signing=signing)
        assert doctor("key of debian") == (True, f"{new} does not expire")
    assert gpubake("lock").code == 0, "apt agrees"


def test_a_good_key_that_is_unused_or_not_pinned_hides_nothing(gpubake, gpg, sign_archive, doctor):
    old, new = gpg.key(-5), gpg.key(None)
    for pinned, signing in (([old, new], [old]), ([old], [old, new])):
        sign_archive(pinned=pinned, signing=signing)
        assert doctor("key of debian") == (False, f"{old} expired on {day(-5)}")
    done = gpubake("update")
    assert done.code == (0 if apt_verifies_with_sqv() else 3)
    assert f"{old} expired on {day(-5)}" in done.err


def test_a_features_flat_repository_with_a_detached_signature_is_checked(
    archive, gpg, server, here, doctor
):
    key = gpg.key(10)
    Archive(server, None, "vendor").publish(SignsWith(gpg, [key]), suite=None)
    (server.folder / "vendor/InRelease").unlink()
    server.put("vendor/Release.gpg", SignsWith(gpg, [key]).sign("Suite: ./\n", "--detach-sign"))
    repository = {"name": "vendor", "url": f"{server.url}/vendor", "suite": "./"}
    repository["keys"] = {"fingerprints": key, "file": "vendor.asc"}
    info = json.dumps({"type": "element", "repositories": [repository]})
    keyring = gpg.export("--armor", key)
    write(here / "features/acme", {"info.yaml": info, "vendor.asc": keyring})
    edit(here, "[kvm]", "[kvm-acme]")
    assert doctor("key of acme.vendor") == (False, f"{key} expires on {day(10)}")


def test_what_cannot_be_read_is_not_called_fine(gpg, sign_archive, server, doctor):
    key, stranger = gpg.key(None), gpg.key(None)
    unknown = "expiry not checked: "
    sign_archive(pinned=[key], signing=[stranger])
    assert doctor("key of debian") == (False, f"{unknown}no pinned key has signed stable")
    server.put("keyring.gpg", b"<html>Log in</html>")
    assert doctor("key of debian")[1].endswith("it is not OpenPGP")
    (server.folder / "keyring.gpg").unlink()
    assert doctor("key of debian")[1].startswith(f"{unknown}cannot get an archive's keys")

    server.requests.clear()
    assert doctor("archive keys", "--offline") == (False, "expiry not checked")
    assert server.requests == []


def test_the_secure_boot_certificate_is_checked(gpubake, archive, here, doctor):
    name = "Secure Boot certificate"
    gpubake("keygen", "--secure-boot", "--to", ".")
    edit(here, "schema: 1", "schema: 1\nsecure_boot: {certificate: secure-boot.crt}")
    assert doctor(name, "--offline") == (True, "secure-boot.crt does not expire")
    write(here, {"secure-boot.crt": certificate(60)})
    assert doctor(name, "--offline") == (False, f"secure-boot.crt expires on {day(60)}")


def test_a_features_ca_counts_by_its_first_certificate_to_expire(archive, here, doctor):
    write(here, {"features/acme/info.yaml": "type: element\n"})
    edit(here, "[kvm]", "[kvm-acme]")
    write(here, {CA: certificate(700) + certificate(-1)})
    assert doctor("CA certificate", "--offline") == (False, f"{CA} expired on {day(-1)}")
    write(here, {CA: "no certificate"})
    assert "is no certificate in PEM" in doctor("CA certificate", "--offline")[1]
