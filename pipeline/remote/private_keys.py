"""Private key files, which a password from the environment may protect."""

import os
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

from pipeline.host.files import write_file
from pipeline.model.errors import InputError

PASSWORD_VARIABLE = "GPUBAKE_KEY_PASSWORD"


def load_private_key(name: str, pem: bytes) -> PrivateKeyTypes | None:
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        return serialization.load_pem_private_key(pem, _password() if b"ENCRYPTED" in pem else None)
    if b"BEGIN ENCRYPTED PRIVATE KEY" in pem:
        raise InputError(f"{name} is encrypted", f"Set {PASSWORD_VARIABLE} to its password.")
    return None


def write_key_pair(
    paths: tuple[Path, Path], key: PrivateKeyTypes, public: str
) -> tuple[Path, Path]:
    for path in paths:
        if path.exists():
            raise InputError(f"{path} exists", "It was left as it is. Pass another folder.")
    password = _password()
    pem = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(password)
        if password
        else serialization.NoEncryption(),
    )
    mask = os.umask(0o077)
    try:
        write_file(paths[0], pem.decode())
    finally:
        os.umask(mask)
    write_file(paths[1], public)
    return paths


def _password() -> bytes | None:
    return os.environb.get(PASSWORD_VARIABLE.encode()) or None
