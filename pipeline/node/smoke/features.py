"""The checks that features bring along."""

import subprocess
import tempfile
from pathlib import Path

from pipeline.node.smoke.report import PATIENCE_SECONDS, CheckError, require, wait_for

# Holds the exec.check of each feature, under the feature's name.
CHECKS = Path("/usr/lib/gpubake/checks")


def check_name(feature: str) -> str:
    """The prefix keeps a feature such as `containerd` apart from the check of that name."""
    return f"feature-{feature}"


def own_check(program: Path, seconds: int = PATIENCE_SECONDS) -> str:
    """Run a feature's check, and return its output."""
    # A file and no pipe, since what the check starts in the background would hold a pipe open.
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        process = subprocess.Popen(
            [program], stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd="/"
        )
        try:
            wait_for(lambda: process.poll() is not None, "", seconds)
            ending = f"it exited with status {process.returncode}"
        except CheckError:
            process.kill()
            process.wait()
            ending = f"it did not end within {seconds} s"
        output.seek(0)
        said = output.read().strip()
    require(process.returncode == 0, f"{said} ({ending})" if said else ending)
    return said or ending
