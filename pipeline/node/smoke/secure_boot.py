"""Checks that Secure Boot is enforced, without which a signed module's loading proves nothing."""

from pathlib import Path

from pipeline.node.smoke.cri import Container
from pipeline.node.smoke.report import require

_VARIABLE = Path("/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c")
# nvidia.ko, cut off where its signature begins.
_WITHOUT_SIGNATURE = """
import glob, sys
(path,) = glob.glob(f"/opt/nvidia/modules/{sys.argv[1]}/lib/modules/*/nvidia/nvidia.ko")
module = open(path, "rb").read()
if not module.endswith(b"~Module signature appended~\\n"):
    raise SystemExit("nvidia.ko is not signed")
open("/unsigned.ko", "wb").write(module[: -40 - int.from_bytes(module[-32:-28], "big")])
"""


def enforced() -> str:
    # Four bytes of attributes come first.
    is_on = _VARIABLE.exists() and _VARIABLE.read_bytes()[4:] == b"\1"
    require(is_on, "the firmware has Secure Boot off")
    lockdown = Path("/sys/kernel/security/lockdown").read_text()
    require("[none]" not in lockdown, "the kernel is not locked down")
    return "the firmware enforces Secure Boot, and the kernel is locked down"


def refuses_unsigned_module(pod: Container, module_type: str) -> str:
    pod.run("python3", "-c", _WITHOUT_SIGNATURE, module_type)
    status, output = pod.attempt("insmod", "/unsigned.ko")
    require(
        "Key was rejected" in output, f"insmod of an unsigned copy ended with {status}: {output}"
    )
    return "the kernel rejects an unsigned copy of nvidia.ko"
