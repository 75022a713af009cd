"""Reads what a node must know of its cluster from the pools file, and the files that it names."""

import base64
import re
from contextlib import suppress

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from pipeline.errors import InputError
from pipeline.formats.user_file.document import Place
from pipeline.pools.exporters.user_data import EksCluster, KubeadmCluster, ca_hashes
from pipeline.pools.pools_file import LoadedPoolsFile

_BOOTSTRAP_TOKEN = r"[a-z0-9]{6}\.[a-z0-9]{16}"
_EKS_NAME = r"[0-9A-Za-z][\w-]*"


def eks_cluster(pools_file: LoadedPoolsFile) -> EksCluster:
    name, settings = pools_file.file.cluster, pools_file.file.eks
    if not settings:
        raise pools_file.error(
            ("eks",),
            "nodes need the cluster's endpoint, and the file has no `eks` section",
            "Set `endpoint`, `certificate_authority` and `service_cidr` under `eks`.",
        )
    if not name:
        raise pools_file.error((), "EKS needs the cluster's name", "Set `cluster`.")
    if not re.fullmatch(_EKS_NAME, name):
        message = f"{name} is not the name of an EKS cluster"
        raise pools_file.error(("cluster",), message, "Use letters, digits, - and _.")
    authority = _certificates(
        pools_file, ("eks", "certificate_authority"), settings.certificate_authority
    )
    return EksCluster(name, settings.endpoint, authority, settings.service_cidr)


def kubeadm_cluster(pools_file: LoadedPoolsFile) -> KubeadmCluster:
    settings = pools_file.file.kubeadm
    if not settings:
        raise pools_file.error(
            ("kubeadm",),
            "nodes need the cluster's endpoint, and the file has no `kubeadm` section",
            "Set `endpoint`, `certificate_authority` and `token_file` under `kubeadm`.",
        )
    hashes = list(settings.ca_hash)
    if name := settings.certificate_authority:
        hashes = ca_hashes(_certificates(pools_file, ("kubeadm", "certificate_authority"), name))
    token = token_script = None
    if name := settings.token_file:
        token = _token(pools_file, name)
    if name := settings.token_script:
        token_script = read_script(pools_file, ("kubeadm", "token_script"), name)
    return KubeadmCluster(settings.endpoint, hashes, token, token_script, settings.cloud_controller)


def read_script(pools_file: LoadedPoolsFile, place: Place, name: str) -> str:
    """Return a script of the user's, with Unix line ends."""
    script = pools_file.read_beside(place, name)
    if not script.startswith("#!"):
        hint = "Begin it with a line such as #!/bin/sh."
        raise pools_file.error(place, f"{name} is not a script", hint)
    return script


def _token(pools_file: LoadedPoolsFile, name: str) -> str:
    place = ("kubeadm", "token_file")
    token = pools_file.read_beside(place, name).strip()
    if not re.fullmatch(_BOOTSTRAP_TOKEN, token):
        hint = "Save what `kubeadm token create` prints, and nothing else."
        raise pools_file.error(place, f"{name} does not hold a bootstrap token", hint)
    return token


def _certificates(pools_file: LoadedPoolsFile, place: Place, name: str) -> bytes:
    """Return a file's certificates in PEM form, and nothing else of it: it may also hold a key.

    The file may be in base64, as a kubeconfig and `aws eks describe-cluster` have it.
    """
    text = pools_file.read_beside(place, name)
    pem = text.encode()
    if "-----BEGIN" not in text:
        with suppress(ValueError):
            pem = base64.b64decode(text)
    try:
        certificates = x509.load_pem_x509_certificates(pem)
        for certificate in certificates:
            _require_authority(certificate)
    except InputError as error:
        raise pools_file.error(place, f"{name} {error.message}", error.hint) from None
    except ValueError:
        hint = "Save the cluster's CA certificate in it, in PEM form or as base64 of that."
        raise pools_file.error(place, f"{name} holds no readable certificate", hint) from None
    return b"".join(certificate.public_bytes(Encoding.PEM) for certificate in certificates)


def _require_authority(certificate: x509.Certificate) -> None:
    for extension in certificate.extensions:
        if isinstance(extension.value, x509.BasicConstraints) and not extension.value.ca:
            raise InputError(
                f"holds the certificate of {certificate.subject.rfc4514_string()}, which is no CA",
                "Name the certificate of the cluster's CA, such as ca.crt.",
            )
