"""The names that consumers ask for."""

import re


def image_id(name: str, flavor: str, arch: str, os_version: str) -> str:
    return f"{name}-{flavor}-{arch}-{os_version}"


def kernel_label(release: str) -> str:
    """`uname -r` as Node Feature Discovery spells it, and so as the GPU Operator's tag does."""
    return re.sub(r"[^-A-Za-z0-9_.]", "_", release).strip("-_.")


def installer_tag(driver: str, revision: int, kernel_release: str, os_tag: str) -> str:
    version = driver if revision == 1 else f"{driver}-r{revision}"
    return f"{version}-{kernel_label(kernel_release)}-{os_tag}"
