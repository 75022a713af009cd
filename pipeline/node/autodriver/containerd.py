"""The node's containerd, and the installers that it holds."""

import os
import subprocess
import tty
from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.node.autodriver.addresses import Login, Repository
from pipeline.node.autodriver.errors import PickError

# The kubelet sees only k8s.io, so it neither collects this image nor stops this container.
_NAMESPACE = "gpubake"
_HOSTS = "/etc/containerd/certs.d"
_PATIENCE_SECONDS = 300
_PULL_SECONDS = 1800


def ctr(*words: str, stdin: int = subprocess.DEVNULL, seconds: int = _PATIENCE_SECONDS) -> str:
    command, name = ["ctr", "--namespace", _NAMESPACE, *words], f"ctr {' '.join(words[:2])}"
    try:
        done = subprocess.run(
            command, stdin=stdin, capture_output=True, text=True, errors="replace", timeout=seconds
        )
    except subprocess.TimeoutExpired:
        raise PickError(f"{name} did not end in {seconds} s") from None
    if done.returncode:
        last = "".join((done.stderr or done.stdout).strip().splitlines()[-1:])
        raise PickError(f"{name}: {last.removeprefix('ctr: ')[-500:]}")
    return done.stdout


def local_image(digest: str) -> str | None:
    """From whichever registry it came."""
    return next((name for name in _images() if name.endswith(f"@{digest}")), None)


def pull(repository: Repository, digest: str, login: Login | None) -> str:
    name = f"{repository.reference}@{digest}"
    options = [f"--hosts-dir={_HOSTS}"]
    options += ["--plain-http"] if repository.is_plain_http else []
    options += [f"--user={login.user}"] if login else []
    try:
        with _typed(login.password if login else "") as terminal:
            ctr("images", "pull", *options, name, stdin=terminal, seconds=_PULL_SECONDS)
    except PickError as error:
        raise PickError(f"{error}; check `registry` and `registry_auth`") from None
    # containerd does not flush what it unpacks, and would trust it after a power cut.
    os.sync()
    return name


def remove_images_but(kept: str) -> None:
    if others := [name for name in _images() if name != kept]:
        ctr("images", "delete", *others)


def _images() -> list[str]:
    return ctr("images", "list", "--quiet").split()


@contextmanager
def _typed(password: str) -> Iterator[int]:
    """ctr takes a password only from a terminal or from its command line, which all can read."""
    keyboard, terminal = os.openpty()
    try:
        tty.setraw(terminal)
        os.write(keyboard, f"{password}\n".encode())
        yield terminal
    finally:
        os.close(terminal)
        os.close(keyboard)
