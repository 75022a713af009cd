"""A secret that is typed in the wrong place is refused, and is not repeated into a log."""

import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.signing.envelopes import generate_keys
from pipeline.text.secrets import quoted, without_secrets
from tests.support.clusters import EKS, KUBEADM, T4_POOL, cluster_files, manifest_with, signed_store
from tests.support.files import MATRIX, write

SECRET = "s3cr3t0123456789"
TOKEN = f"abcdef.{SECRET}"
# So long that a quotation of it is cut inside the token.
JOIN_COMMAND = f"kubeadm join {'a' * 30}.example:6443 --token {TOKEN}"
BY_SCRIPT = KUBEADM | {"token_file": None}


def shows(run, secret):
    """Whether the output has any eight characters of the secret in a row."""
    return any(secret[n : n + 8] in run.out + run.err for n in range(len(secret) - 7))


@pytest.mark.parametrize(
    ("consumer", "settings"),
    [
        ("kubeadm", {"kubeadm": KUBEADM | {"token_file": TOKEN}}),
        ("kubeadm", {"kubeadm": KUBEADM | {"token_file": TOKEN[:-1]}}),
        ("kubeadm", {"kubeadm": KUBEADM | {"token_file": f"\u201c{TOKEN}\u201d"}}),
        ("kubeadm", {"kubeadm": KUBEADM | {"token_file": SECRET * 20}}),
        ("kubeadm", {"kubeadm": BY_SCRIPT | {"token_script": f"echo {TOKEN}"}}),
        ("kubeadm", {"kubeadm": KUBEADM | {"certificate_authority": SECRET}}),
        ("kubeadm", {"kubeadm": KUBEADM | {"endpoint": JOIN_COMMAND}}),
        ("kubeadm", {"kubeadm": KUBEADM | {"certificate_authority": None, "ca_hash": TOKEN}}),
        ("kubeadm", {"kubeadm": f"--token {TOKEN}"}),
        ("eks", {"eks": EKS | {"endpoint": f"https://me:{SECRET}@api.example"}}),
        ("karpenter", {"karpenter": {"role": "r", "join_script": f"#!/bin/sh\nlogin {SECRET}"}}),
        ("device-plugin", {"autodriver": {"registry_auth_file": f"me:{SECRET}"}}),
        ("device-plugin", {"autodriver": {"manifest": f"https://me:#{SECRET * 6}@store.example"}}),
        ("gpu-operator", {"pull_secret": f"eyJhdXRocyI6eyJ{SECRET}=="}),
    ],
)
def test_in_a_pools_file(gpubake, here, consumer, settings):
    cluster_files(here)
    flavors = ("aws-eks-k8s134", "aws-kubeadm-k8s134", "aws-site", "aws-autodriver")
    key = signed_store(here / "store", manifest_with(*flavors))
    usual = {"schema": 1, "cluster": "gpu", "region": "us-east-1", "pools": [T4_POOL]}
    if consumer == "karpenter":
        usual["flavor"] = "aws-site"
    write(here, {"pools.yaml": json.dumps(usual | settings, ensure_ascii=False)})
    run = gpubake("pools", f"--for={consumer}", "--manifest=store", f"--public-key={key}")
    (section,) = settings.values()
    keys = [*settings, *(section if isinstance(section, dict) else ())]
    assert run.code == 2
    assert any(f"`{key}`" in run.err for key in keys)
    assert not shows(run, SECRET)


@pytest.fixture
def pasted(here):
    """A private key, in the forms in which a CI system holds one."""
    pem = generate_keys(here / "keys")[0].read_text()
    body = "".join(pem.splitlines()[1:-1])
    return {"pem": pem, "base64": base64.b64encode(pem.encode()).decode(), "body": body}


def shows_key(run, pasted):
    # Every key of its kind begins alike.
    return shows(run, pasted["body"][48:]) or shows(run, pasted["base64"][104:-40])


@pytest.mark.parametrize("form", ["pem", "base64", "body"])
@pytest.mark.parametrize("place", ["key", "public_key"])
def test_a_key_in_place_of_its_file(gpubake, here, pasted, place, form):
    command = ("withdraw", "--os=1", "--reason=r", "--to=store")
    other = ("--key=keys/signing.key",) if place == "public_key" else ()
    write(here, {"matrix.yaml": MATRIX})
    by_flag = gpubake(*command, *other, f"--{place}={pasted[form]}")
    write(here, {"matrix.yaml": f"{MATRIX}publish: {json.dumps({place: pasted[form]})}\n"})
    by_matrix = gpubake(*command, *other)
    for run in (by_flag, by_matrix):
        assert run.code
        assert "key" in run.err
        assert not shows_key(run, pasted)


@pytest.mark.parametrize("form", ["pem", "base64", "body"])
def test_a_key_in_place_of_a_certificate(gpubake, here, pasted, form):
    section = json.dumps({"certificate": pasted[form]})
    write(here, {"matrix.yaml": f"{MATRIX}secure_boot: {section}\n"})
    run = gpubake("plan")
    assert run.code == 2
    assert not shows_key(run, pasted)


@pytest.mark.parametrize("form", ["pem", "base64"])
@pytest.mark.parametrize("before", [(), ("--matrix",)])
def test_a_key_where_no_key_belongs(gpubake, pasted, before, form):
    run = gpubake("plan", *before, pasted[form])
    assert run.code
    assert not shows_key(run, pasted)


def test_a_missing_key_file_is_still_named(gpubake):
    command = ("withdraw", "--os=1", "--reason=r", "--to=store", "--key")
    assert "cannot read keys/gone.key: No such file" in gpubake(*command, "keys/gone.key").err


@pytest.mark.parametrize(
    "text",
    [
        "cannot read gpu-node-aws-amd64-13.1.0.raw",
        "http://127.0.0.1:5000/pause@sha256:0123",
        "https://registry.example/pause:3.10@sha256:0123",
        "docker.internalregistry/driver",
    ],
)
def test_other_text_is_left_alone(text):
    assert without_secrets(text) == text


@given(st.integers(0, 90), st.sampled_from([TOKEN, f"https://me:{SECRET}@a"]))
def test_no_cut_leaves_part_of_a_secret(padding, secret):
    assert SECRET[:3] not in quoted(f"{'x' * padding} {secret}")
