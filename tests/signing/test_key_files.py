"""Keys and passwords as people save and paste them."""

import base64
import contextlib
import errno
import json
import textwrap
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from hypothesis import given
from hypothesis import strategies as st

from pipeline.errors import InputError
from pipeline.signing.envelopes import PublicKey, SigningKey
from pipeline.signing.private_keys import PASSWORD_VARIABLE

KEY = ec.derive_private_key(7, ec.SECP256R1())


def pem_of(key, password=None, form=serialization.PrivateFormat.PKCS8):
    encryption = serialization.NoEncryption()
    if password:
        encryption = serialization.BestAvailableEncryption(password)
    return key.private_bytes(serialization.Encoding.PEM, form, encryption).decode()


PRIVATE = pem_of(KEY)
PUBLIC = SigningKey(KEY).public.pem


@pytest.mark.parametrize(
    "pasted",
    [
        lambda pem: textwrap.indent(pem, "    "),
        lambda pem: textwrap.indent(pem, "\u00a0\u00a0"),
        lambda pem: pem.replace("\n", " "),
        lambda pem: pem.replace("\n", ""),
        lambda pem: pem.replace("\n", " \r\n\r\n"),
        lambda pem: f"```\n{pem}```",
        json.dumps,
    ],
)
def test_a_pasted_key_is_the_same_key(pasted):
    assert SigningKey.parse("k", pasted(PRIVATE).encode()).public.pem == PUBLIC
    assert PublicKey.parse("k", pasted(PUBLIC).encode()).pem == PUBLIC


@pytest.mark.parametrize(
    ("kind", "text", "cause"),
    [
        (SigningKey, "\n", "it is empty"),
        (SigningKey, PUBLIC, "it is a public key"),
        (PublicKey, PRIVATE, "it is a private key"),
        (SigningKey, PRIVATE[:100], "cut short"),
        (SigningKey, pem_of(KEY, b"x")[:100], "cut short"),
        (SigningKey, PRIVATE.replace("-----", "\u2014\u2013"), "five plain dashes"),
        (SigningKey, base64.b64encode(PRIVATE.encode()).decode(), "still in base64"),
        (SigningKey, pem_of(KEY, form=serialization.PrivateFormat.OpenSSH), "an OpenSSH key"),
        (SigningKey, pem_of(ed25519.Ed25519PrivateKey.from_private_bytes(bytes(32))), "Ed25519"),
        (SigningKey, pem_of(ec.derive_private_key(7, ec.SECP384R1())), "secp384r1"),
        (SigningKey, PRIVATE * 2, "holds 2 keys"),
        (PublicKey, PUBLIC * 2, "holds 2 keys"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_the_wrong_file_is_named_for_what_it_is(kind, text, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        kind.parse("k", text.encode())
    assert PRIVATE.splitlines()[1] not in str(refusal.value)


@given(st.integers(0, len(PRIVATE)), st.integers(0, 8), st.binary(max_size=4))
def test_a_damaged_key_gives_a_key_or_a_message(start, length, noise):
    damaged = PRIVATE.encode()[:start] + noise + PRIVATE.encode()[start + length :]
    with contextlib.suppress(InputError):
        key = SigningKey.parse("k", damaged)
        assert key.public.accepts(key.sign(b"x"), b"x")


@pytest.mark.parametrize(
    ("made_with", "given_as"), [("pw", "pw"), ("pw", "pw\r\n"), ("pw\n", "pw\n"), (" pw", " pw")]
)
@pytest.mark.parametrize("form", ["PKCS8", "TraditionalOpenSSL"])
def test_a_password_opens_its_key(monkeypatch, made_with, given_as, form):
    monkeypatch.setenv(PASSWORD_VARIABLE, given_as)
    pem = pem_of(KEY, made_with.encode(), getattr(serialization.PrivateFormat, form))
    assert SigningKey.parse("k", pem.encode()).public.pem == PUBLIC


@pytest.mark.parametrize(
    ("password", "message"),
    [("", "k is encrypted\n.*Set GPUBAKE"), ("no", "password is wrong"), ("pw ", "with a space")],
)
def test_a_wrong_password_is_told_from_a_missing_one(monkeypatch, password, message):
    monkeypatch.setenv(PASSWORD_VARIABLE, password)
    with pytest.raises(InputError, match=message):
        SigningKey.parse("k", pem_of(KEY, b"pw").encode())


@pytest.mark.parametrize(
    ("content", "cause"),
    [(PUBLIC.encode("utf-16"), "not UTF-8 text"), (b"ssh-ed25519 AAAA me", "an OpenSSH key")],
)
def test_a_key_in_another_form_is_named(content, cause):
    with pytest.raises(InputError, match=cause):
        PublicKey.parse("k", content)


def test_keygen_refuses_an_endless_password(gpubake, here, monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, "x" * 2000)
    run = gpubake("keygen", "--to", "keys")
    assert run.code == 2
    assert "the limit" in run.err
    assert list(here.iterdir()) == []


def test_keygen_says_that_a_blank_password_protects_nothing(gpubake, monkeypatch):
    assert gpubake("keygen", "--to", "a").err == ""
    monkeypatch.setenv(PASSWORD_VARIABLE, "")
    assert "is not encrypted" in gpubake("keygen", "--to", "b").err


def test_keygen_runs_again_after_a_full_disk(gpubake, here, monkeypatch):
    write_bytes = Path.write_bytes

    def filling(path, content):
        if "signing.pub" in path.name:
            raise OSError(errno.ENOSPC, "full")
        write_bytes(path, content)

    with monkeypatch.context() as full:
        full.setattr(Path, "write_bytes", filling)
        assert gpubake("keygen", "--to", "keys").code == 3
    assert gpubake("keygen", "--to", "keys").code == 0
