"""Runs a program in a root of locked packages, cut off from the host and the network.

Root and an ordinary user get the same sandbox, a user namespace with a full range of ids, and
so the same results.
"""

import json
import os
import pwd
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.errors import HostError
from pipeline.formats.architecture import Architecture
from pipeline.host import process

ID_COUNT = 65536
_NETWORK_FILES = ("/etc/hosts", "/etc/nsswitch.conf", "/etc/resolv.conf", "/etc/ssl/certs")
# The start of a 64-bit, little-endian ELF file, up to its type and its machine.
ELF_START = struct.Struct("<7s9xHH")
ELF_MAGIC = b"\x7fELF\x02\x01\x01"
ELF_PROGRAM = 2
# The bits of that start which a program for the machine must match. The last bit of the type is
# left out, as it only says whether the program is position-independent.
_ELF_MASK = ELF_START.pack(b"\xff" * len(ELF_MAGIC), 0xFFFE, 0xFFFF)


@dataclass(frozen=True)
class Emulator:
    """A static program that runs the programs of another architecture, such as qemu-user."""

    arch: Architecture
    program: Path
    # An empty folder. binfmt_misc is mounted on it in the sandbox's namespace, never in the host's.
    mount_point: Path

    def register(self, pid: int) -> None:
        """Have the kernel use the emulator in the user namespace of that process, and only there.

        From Linux 6.7 on, each user namespace can have a binfmt_misc of its own. An older kernel
        refuses the mount, so the host's is never written.
        """
        magic = ELF_START.pack(ELF_MAGIC, ELF_PROGRAM, self.arch.elf_machine)
        # F opens the emulator now, so that it also serves in a chroot. P keeps a program's argv[0].
        # The emulator is passed as an open file, since its path could hold the rule's separator.
        rule = f":emulator:M::{_escape(magic)}:{_escape(_ELF_MASK)}:/dev/fd/3:FP"
        script = 'mount -n -t binfmt_misc none "$1"; printf %s "$3" 3<"$2" >"$1/register"'
        enter = ["nsenter", f"--target={pid}", "--user", "--mount", "--preserve-credentials"]
        process.run([*enter, "sh", "-ec", script, "sh", self.mount_point, self.program, rule])


@dataclass(frozen=True)
class Sandbox:
    """What a program may see and do.

    `read` and `write` map paths inside to paths outside. Only /usr comes from `root`.
    """

    root: Path
    read: Mapping[str, Path] = field(default_factory=dict)
    write: Mapping[str, Path] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    network: bool = False
    # May mount, chroot and give files away, inside its namespaces.
    privileged: bool = False
    emulator: Emulator | None = None

    def run(self, argv: Sequence[str], *, log: Path | None = None, timeout: float = 600) -> str:
        """Run a program in the sandbox, as `process.run` does outside."""
        # bwrap writes its child's pid to the info pipe. It then waits for a byte on the gate pipe,
        # which gives us time to map the child's ids.
        info_read, info_write = os.pipe()
        gate_read, gate_write = os.pipe()
        with (
            os.fdopen(info_read, "rb") as info,
            os.fdopen(info_write, "wb") as info_end,
            os.fdopen(gate_read, "rb"),
            os.fdopen(gate_write, "wb", buffering=0) as gate,
        ):

            def map_ids_and_go() -> None:
                info_end.close()
                # No report means that bwrap has failed, and its own message says why.
                if report := info.read():
                    pid = json.loads(report)["child-pid"]
                    _map_ids(pid)
                    if self.emulator:
                        self.emulator.register(pid)
                    gate.write(b"1")

            handshake = ["--info-fd", str(info_write), "--userns-block-fd", str(gate_read)]
            return process.run(
                ["bwrap", *handshake, *self._options(), "--", *argv],
                env={"HOME": "/tmp", "LC_ALL": "C", "TZ": "UTC", **self.env},
                log=log,
                timeout=timeout,
                pass_fds=(info_write, gate_read),
                started=map_ids_and_go,
            )

    def _options(self) -> list[str | Path]:
        options: list[str | Path] = ["--die-with-parent", "--unshare-all", "--unshare-user"]
        options += ["--hostname", "localhost", "--chdir", "/", "--cap-drop", "ALL"]
        options += ["--cap-add", "ALL" if self.privileged else "CAP_DAC_OVERRIDE"]
        options += ["--ro-bind", self.root / "usr", "/usr", "--dev", "/dev", "--proc", "/proc"]
        options += ["--tmpfs", "/tmp", "--tmpfs", "/target"]
        for name in ("bin", "sbin", "lib", "lib64"):
            options += ["--symlink", f"usr/{name}", f"/{name}"]
        if self.network:
            options.append("--share-net")
            for name in _NETWORK_FILES:
                options += ["--ro-bind-try", name, name]
        if self.emulator:
            # The kernel forgets the emulator once its binfmt_misc is mounted nowhere.
            options += ["--ro-bind", self.emulator.mount_point, "/binfmt_misc"]
            options += ["--setenv", "QEMU_CPU", self.emulator.arch.qemu.user_cpu]
        for inside, outside in self.write.items():
            options += ["--bind", outside, inside]
        for inside, outside in self.read.items():
            options += ["--ro-bind", outside, inside]
        return options


def subordinate_ids(kind: str) -> int:
    """Return the first of this user's extra user ids (`uid`) or group ids (`gid`)."""
    try:
        user = pwd.getpwuid(os.geteuid())
    except KeyError:
        raise HostError(
            f"user {os.geteuid()} has no entry in /etc/passwd, which the sandbox needs",
            "Add one with useradd, or run as a user who has one.",
        ) from None
    table = Path(f"/etc/sub{kind}")
    lines = table.read_text().splitlines() if table.exists() else []
    for line in lines:
        owner, *numbers = line.strip().split(":")
        if owner in (user.pw_name, str(user.pw_uid)) and int(numbers[1]) >= ID_COUNT - 1:
            return int(numbers[0])
    raise HostError(
        f"{table} gives {user.pw_name} no range of {ID_COUNT} ids, which the image's files need",
        "Pick a free range: sudo usermod --add-subuids 200000-265535 "
        f"--add-subgids 200000-265535 {user.pw_name}",
    )


def _map_ids(pid: int) -> None:
    """Give the user namespace of a new sandbox its user and group ids."""
    for kind, own_id in (("uid", os.geteuid()), ("gid", os.getegid())):
        if os.geteuid() == 0:
            # Map every id that we have to itself. In a container, that is not all ids.
            lines = []
            for line in Path(f"/proc/self/{kind}_map").read_text().splitlines():
                first, _, count = line.split()
                lines.append(f"{first} {first} {count}\n")
            Path(f"/proc/{pid}/{kind}_map").write_text("".join(lines))
        else:
            # Each range is the first id inside, the first id outside, and a count.
            root = (0, own_id, 1)
            others = (1, subordinate_ids(kind), ID_COUNT - 1)
            process.run([f"new{kind}map", str(pid), *map(str, (*root, *others))])


def _escape(content: bytes) -> str:
    return "".join(f"\\x{byte:02x}" for byte in content)
