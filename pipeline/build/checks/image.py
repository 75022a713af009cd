"""Reads the facts of a node image from the files of its disk."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from pipeline.build.checks.capabilities import command_line, kernel_config
from pipeline.build.checks.facts import ImageFacts
from pipeline.build.checks.image_modules import read_feature_modules, read_module_infos
from pipeline.build.checks.kernel import read_kernel
from pipeline.build.checks.linkage import PROGRAM_FOLDERS, read_linkage
from pipeline.errors import BuildError
from pipeline.formats.architecture import Architecture
from pipeline.formats.naming import os_tag
from pipeline.host.process import CommandError
from pipeline.host.sandbox import Emulator, Sandbox
from pipeline.host.tree import Tree
from pipeline.vendors.containerd import format_problems
from pipeline.vendors.in_tree.support import GpuSupport, ImageKernel, judge_gpus
from pipeline.vendors.interface import InTreeDriver, Vendor

_COMPILER = re.compile(r"(.*-linux-gnu-)?(cc|c\+\+|gcc|g\+\+|clang|tcc)(-\d+)?")


def kernel_file(tree: Tree, arch: Architecture) -> bytes:
    """Return the file that holds the disk's kernel. On a signed disk that is the boot program."""
    path = tree.resolve("/efi/vmlinuz") or tree.resolve(f"/efi/EFI/BOOT/{arch.efi_program}")
    if not path:
        raise BuildError(f"the disk has no kernel in /efi, and no {arch.efi_program}")
    return path.read_bytes()


def read_image(
    tree: Tree, vmlinux: bytes, arch: Architecture, emulator: Emulator | None, vendor: Vendor
) -> ImageFacts:
    """Read an image's facts from its files and its uncompressed kernel."""
    kernel, vermagic, exports = read_kernel(vmlinux, arch)
    os_release = dict(re.findall(r'^(\w+)="?([^"\n]*)', tree.text("/etc/os-release"), re.M))
    toolkit_programs = vendor.image_checks.programs(tree)
    programs = [*toolkit_programs, "containerd"]
    versions, failures = _ask_for_versions(Sandbox(tree.root, emulator=emulator), programs)
    toolkit = versions.get(toolkit_programs[0], "") if toolkit_programs else ""
    containerd = versions.get("containerd", "")
    runtime_problems = vendor.image_checks.runtime_problems(tree, toolkit or "0")
    feature_modules, module_exports = read_feature_modules(tree, kernel)
    return ImageFacts(
        kernel=kernel,
        vermagic=vermagic,
        exports=exports,
        os_tag=os_tag(os_release.get("ID", ""), os_release.get("VERSION_ID")),
        containerd=containerd,
        toolkit=toolkit,
        linkage=read_linkage(tree, arch),
        runtime_problems=[*failures, *runtime_problems, *format_problems(tree, containerd)],
        content_problems=list(content_problems(tree, kernel, vendor)),
        feature_modules=feature_modules,
        module_exports=module_exports,
        gpus=read_gpus(tree, kernel, vendor.in_tree) if vendor.in_tree else [],
    )


def read_gpus(tree: Tree, kernel: str, driver: InTreeDriver) -> list[GpuSupport]:
    """Return, for each GPU whose needs are known, whether the image's own driver can run it."""
    modules = read_module_infos(tree, kernel, driver.modules)
    config = kernel_config(tree, kernel)
    return judge_gpus(driver, ImageKernel(tree, kernel, config, command_line(tree), modules))


def content_problems(tree: Tree, kernel: str, vendor: Vendor) -> Iterator[str]:
    """Yield a sentence for each thing in the image that no node should start with."""
    for user in _users_who_can_log_in(tree):
        yield f"user {user} has a password, or needs none"
    for name in tree.glob("/etc/ssh", "ssh_host_*"):
        yield f"{name} is baked in"
    if tree.text("/etc/machine-id").strip() not in ("", "uninitialized"):
        yield "/etc/machine-id is set, so all nodes would share it"
    programs = [name for folder in PROGRAM_FOLDERS for name in tree.glob(folder, "*")]
    for name in programs:
        if _COMPILER.fullmatch(PurePosixPath(name).name):
            yield f"{name} is a compiler"
    yield from vendor.image_checks.content_problems(tree, kernel, programs)


def _users_who_can_log_in(tree: Tree) -> Iterator[str]:
    for file in ("/etc/passwd", "/etc/shadow"):
        for line in tree.text(file).splitlines():
            user, _, rest = line.partition(":")
            password = rest.partition(":")[0]
            if file == "/etc/passwd" and password == "x":
                continue  # It is in /etc/shadow.
            # The marks of a locked account may stand before a hash, which is still a secret.
            has_password = bool(password.strip("!*"))
            needs_no_password = rest.startswith(":")
            if has_password or needs_no_password:
                yield user


def _ask_for_versions(
    sandbox: Sandbox, programs: Sequence[str]
) -> tuple[dict[str, str], list[str]]:
    """Run each program with the image's own libraries. Return their versions, and the failures."""
    versions = {}
    failures = []
    for program in programs:
        try:
            output = sandbox.run([f"/usr/bin/{program}", "--version"], timeout=60)
        except CommandError as error:
            failures.append(f"{program} does not run: {error.message}")
        else:
            match = re.search(r"\d+\.\d+\.\d+", output)
            versions[program] = match[0] if match else ""
    return versions, failures
