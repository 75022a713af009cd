"""The host's eyes and hands in a guest of the test cluster. It stands alone.

It passes on the journal, reports the guest's clock, and runs the host's commands. All three go
through serial ports, so they work when the guest's network does not.
"""

import json
import subprocess
import threading
import time
from pathlib import Path
from typing import Any

_REPORT = Path("/dev/ttyS1")
_JOURNAL = Path("/dev/virtio-ports/journal")
_COMMANDS = Path("/dev/virtio-ports/commands")
_HEARTBEAT_SECONDS = 10
_POLL_SECONDS = 0.25


def main() -> None:
    while not (_JOURNAL.exists() and _COMMANDS.exists()):
        time.sleep(_POLL_SECONDS)
    with _JOURNAL.open("wb") as journal:
        follow = ["journalctl", "--boot", "--follow", "--no-tail", "--no-hostname"]
        subprocess.Popen([*follow, "--output=short-monotonic"], stdout=journal)
    threading.Thread(target=_send_heartbeats, daemon=True).start()
    _serve_commands()


def _send_heartbeats() -> None:
    while True:
        failed = run("systemctl --failed --no-legend --plain 2>/dev/null", _HEARTBEAT_SECONDS)
        lines = failed["output"].splitlines() if failed["status"] == 0 else []
        heartbeat = {
            "event": "heartbeat",
            "uptime": round(time.monotonic(), 1),
            "failed_units": [line.split()[0] for line in lines if line.strip()],
        }
        _REPORT.write_text(f"\n{json.dumps(heartbeat)}\n")
        time.sleep(_HEARTBEAT_SECONDS)


def _serve_commands() -> None:
    """Answer each line of JSON with one. The host connects anew for each command."""
    with _COMMANDS.open("r+b", buffering=0) as port:
        received = b""
        while True:
            if not (chunk := port.read(1 << 16)):
                # The host is not connected. Nothing can wait for that to change.
                received = b""
                time.sleep(_POLL_SECONDS)
                continue
            *lines, received = (received + chunk).split(b"\n")
            for line in lines:
                answer = memoryview(answer_to(line))
                while answer:
                    answer = answer[port.write(answer) :]


def answer_to(line: bytes) -> bytes:
    """Return nothing for what is no whole request, as when a host was stopped while it wrote."""
    try:
        request = json.loads(line)
    except ValueError:
        return b""
    answer = run(request["script"], request["seconds"]) | {"id": request["id"]}
    return f"\n{json.dumps(answer)}\n".encode()


def run(script: str, seconds: float) -> dict[str, Any]:
    """Run a shell script. Its status is 124 if its time ran out."""
    done = subprocess.run(
        ["timeout", "--kill-after=10", str(seconds), "sh", "-c", script],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    return {"status": done.returncode, "output": done.stdout.decode(errors="replace")}


if __name__ == "__main__":
    main()
