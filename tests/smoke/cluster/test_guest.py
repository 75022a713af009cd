"""How the host waits for a guest and talks to it. A script that runs the real agent plays QEMU."""

import socket
import subprocess
import sys
import tarfile
from contextlib import closing

import pytest

from pipeline.errors import HostError
from pipeline.smoke.cluster import guest as guests
from pipeline.smoke.cluster import relay
from pipeline.smoke.cluster.guest import CheckError, ClusterGuest, GuestLostError
from pipeline.smoke.cluster.manager import NodeSetup
from pipeline.smoke.vm import qemu
from tests.support.dists import made_up
from tests.support.files import REPOSITORY

# Its clock runs at the speed in the file `speed`. It never sleeps if there is a file `busy`.
QEMU = f"""
import json, os, pathlib, socket, sys, threading, time
sys.path.insert(0, {str(REPOSITORY)!r})
from pipeline.node.smoke import agent

def serve(server):
    while True:
        with server.accept()[0] as host:
            host.sendall(b'{{"id": "of a command that was given up", "status": 9}}\\n')
            for line in host.makefile("rb"):
                host.sendall(agent.answer_to(line))

pathlib.Path("qemu.pid").write_text(str(os.getpid()))
pathlib.Path("commands.sock").unlink(missing_ok=True)
server = socket.create_server("commands.sock", family=socket.AF_UNIX)
threading.Thread(target=serve, args=(server,), daemon=True).start()
uptime = 1
while not os.path.exists("off"):
    uptime += int(pathlib.Path("speed").read_text() or 0)
    with open("report.log", "a") as port:
        print(json.dumps({{"event": "heartbeat", "uptime": uptime, "failed_units": []}}), file=port)
    while os.path.exists("busy"):
        pass
    time.sleep(0.02)
sys.exit(int(pathlib.Path("off").read_text() or 0))
"""


@pytest.fixture
def prepared(here):
    dist = made_up(here / "dist")
    (image,) = dist.built_manifest().images
    for name in ("guest", "logs"):
        (here / name).mkdir()
    guest = ClusterGuest(image, "tcg", here / "guest", here / "logs")
    forwards = {("169.254.169.254", 80): 1234}
    setup = NodeSetup("node", "", has_seed=False, forwards=forwards)
    guest.prepare(dist.folder / image.file, setup, {"/etc/a": "text", "/opt/b": dist.manifest_path})
    return guest


@pytest.fixture
def guest(prepared, here, monkeypatch):
    monkeypatch.setattr(qemu.VirtualMachine, "command", lambda *_: [sys.executable, "-c", QEMU])
    monkeypatch.setattr(guests, "_POLL_SECONDS", 0.02)
    (here / "guest/speed").write_text("0")
    with closing(prepared):
        prepared.start()
        prepared.wait_for(prepared.uptime, str, pause=0.02)
        yield prepared


def wait_in_vain(guest):
    guest.wait_for(lambda: None, lambda: "nothing came", pause=0.02)


def test_the_guest_reaches_only_its_forwards_and_is_reached_only_from_loopback(prepared, here):
    command = prepared._machine.command("bios")
    (card,) = (command[index + 1] for index, word in enumerate(command) if word == "-nic")
    options = card.split(",")
    assert "restrict=on" in options
    assert [option for option in options if "fwd" in option] == [
        f"hostfwd=tcp:127.0.0.1:{prepared.kubelet_port}-:10250",
        "guestfwd=tcp:169.254.169.254:80-cmd:./python -I -S relay.py 1234",
    ]
    assert not any("CIDATA" in word for word in command)
    with tarfile.open(here / "guest/payload.tar") as payload:
        assert {entry.name: entry.mode for entry in payload} == {"etc/a": 0o644, "opt/b": 0o755}


def test_a_command_gives_its_status_and_output(guest):
    result = guest.run("echo out; echo err >&2; printf '\\377'; exit 3")
    assert (result.status, result.output) == (3, "out\nerr\n\ufffd")
    assert len(guest.output_of("yes | head -n 300000")) == 599999
    with pytest.raises(CheckError, match="`echo no; false` ended with 1: no"):
        guest.output_of("echo no; false")


def test_a_limit_is_on_the_guests_clock(guest, here):
    (here / "guest/speed").write_text("100")
    with pytest.raises(CheckError, match=r"^after 900 s, nothing came"):
        wait_in_vain(guest)


def test_a_guest_that_gets_too_little_time_is_the_hosts_fault(guest, here):
    (here / "guest/busy").touch()
    guest._watchdog._report_limit = 0.2
    with pytest.raises(HostError, match=r"host was too slow.*nothing came"):
        wait_in_vain(guest)


def test_a_guest_that_is_idle_and_silent_has_hung(guest):
    guest._watchdog._idle_limit = 0.1
    with pytest.raises(GuestLostError, match="it hung"):
        wait_in_vain(guest)


@pytest.mark.parametrize(
    ("file", "text", "error", "words"),
    [
        ("console.log", "Kernel panic - not syncing: oops", GuestLostError, "Kernel panic"),
        ("off", "", GuestLostError, "rebooted or powered off by itself"),
        ("off", "1", HostError, "QEMU ended with status 1"),
    ],
)
def test_a_crash_ends_the_wait(guest, here, file, text, error, words):
    (here / "new").write_text(text)
    (here / "new").replace(here / "guest" / file)
    with pytest.raises(error, match=words):
        wait_in_vain(guest)


def test_the_relay_passes_on_an_answer_that_comes_after_the_guest_has_finished():
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = [sys.executable, "-I", "-S", relay.__file__, str(server.getsockname()[1])]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            process.stdin.write(b"question")
            process.stdin.close()
            with server.accept()[0] as client, client.makefile("rb") as asked:
                client.sendall(asked.read() + b" answered")
            assert process.stdout.read() == b"question answered"
