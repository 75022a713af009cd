"""What the picker tells systemd, and how it starts the installer."""

import os
import socket
import sys
import threading
import time

import pytest

from pipeline.node.autodriver import installer, service
from pipeline.node.autodriver.settings import SETTINGS
from pipeline.node.driver.machine import Machine
from pipeline.node.smoke import installer as smoke_installer
from tests.support.fleets import NEW, withdrawn
from tests.support.pickers import offering


def test_the_installer_has_the_mounts_that_smoke_tests_it_under():
    propagation = ("rprivate", "rslave", "rshared")
    assert list(installer.MOUNTS) == [
        (m.inside, m.outside, f"{propagation[m.propagation]}:{'ro' if m.read_only else 'rw'}")
        for m in smoke_installer._MOUNTS
    ]


@pytest.fixture
def systemd(monkeypatch, tmp_path):
    """Returns what the service has told it."""
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setenv("NOTIFY_SOCKET", f"@{tmp_path.name}-{os.getpid()}")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(f"\0{tmp_path.name}-{os.getpid()}")
        yield lambda: listener.recv(4096, socket.MSG_DONTWAIT).decode()


@pytest.mark.parametrize(
    ("absent", "expected"),
    [("sys/bus/pci/devices/0000:00:00.0/vendor", "no NVIDIA GPU"), (SETTINGS, "wrote no /etc")],
)
def test_with_no_gpu_or_no_settings_it_lets_the_kubelet_start(node, systemd, absent, expected):
    (node.root / absent).unlink()
    assert service.main(Machine(node.root)) == 0
    status, ready = systemd().splitlines()
    assert expected in status
    assert ready == "READY=1"
    assert node.server.requests == []


def test_after_an_error_it_tries_again_and_is_not_ready(node, systemd, monkeypatch):
    def sleep(seconds):
        if seconds == 5:
            node.publish(offering(NEW, changes={NEW: withdrawn("one\nREADY=1")}))
        else:
            sys.exit()

    monkeypatch.setattr("pipeline.node.autodriver.service.time.sleep", sleep)
    with pytest.raises(SystemExit):
        service.main(Machine(node.root))
    (first,) = systemd().splitlines()
    (second,) = systemd().splitlines()
    assert "HTTP 404" in first
    assert "is withdrawn" in second


@pytest.mark.parametrize(("asked", "pause"), [("1", 5), ("120", 120), ("86400", 900), ("soon", 5)])
def test_it_waits_as_long_as_the_store_asks(node, systemd, monkeypatch, asked, pause):
    node.server.faults.append((429, {"retry-after": asked}))
    monkeypatch.setattr("pipeline.node.autodriver.service.time.sleep", sys.exit)
    with pytest.raises(SystemExit) as slept:
        service.main(Machine(node.root))
    assert slept.value.code == pause


def retry_until(monkeypatch, is_over):
    """Let the service fail once, and end it when `is_over` says so or has had ten seconds."""
    pause = threading.Event().wait

    def sleep(_):
        for _ in range(1000):
            if is_over():
                break
            pause(0.01)
        sys.exit()

    monkeypatch.setattr("pipeline.node.autodriver.service.time.sleep", sleep)


def timers():
    return [each for each in threading.enumerate() if isinstance(each, threading.Timer)]


def test_past_the_limit_the_kubelet_starts_and_the_tries_go_on(node, systemd, monkeypatch, capsys):
    monkeypatch.setenv("GPUBAKE_KUBELET_WAITS_SECONDS", "1")
    retry_until(monkeypatch, lambda: not timers())
    with pytest.raises(SystemExit):
        service.main(Machine(node.root))
    ready, status = sorted([systemd(), systemd()])
    assert ready == "READY=1"
    assert "HTTP 404" in status
    assert "Trying again" in status
    assert "the kubelet no longer waits" in capsys.readouterr().out


def test_the_limit_counts_from_the_boot(node, systemd, monkeypatch):
    uptime = int(time.clock_gettime(time.CLOCK_BOOTTIME))
    monkeypatch.setenv("GPUBAKE_KUBELET_WAITS_SECONDS", str(uptime + 300))
    retry_until(monkeypatch, lambda: True)
    with pytest.raises(SystemExit):
        service.main(Machine(node.root))
    (timer,) = timers()
    timer.cancel()
    timer.join()
    assert 0 < timer.interval <= 300
    assert "READY" not in systemd()


@pytest.mark.parametrize("given", ["", "5m", "-1"])
def test_without_a_limit_the_kubelet_waits(node, systemd, monkeypatch, capsys, given):
    monkeypatch.setenv("GPUBAKE_KUBELET_WAITS_SECONDS", given)
    retry_until(monkeypatch, lambda: True)
    with pytest.raises(SystemExit):
        service.main(Machine(node.root))
    assert timers() == []
    assert "READY" not in systemd()
    assert ("is not a number of seconds" in capsys.readouterr().out) == bool(given)
