import signal
import socket
import threading
from datetime import UTC, datetime

import pytest

from pipeline.errors import HostError
from pipeline.formats.catalog import Archive
from pipeline.formats.digests import sha256_of_bytes
from pipeline.formats.lock import Pin
from pipeline.host.mirrors import Mirrors, pick_apt_mirror

PATH = "pool/main/a_1+b~c_amd64.deb"
PIN = Pin(
    name="a", version="1", archive="debian", path=PATH, size=4, sha256=sha256_of_bytes(b"good")
)
LOCKED_AT = datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)


def mirrors_of(named=None, **fields):
    keys = {"fingerprints": "A" * 40, "url": "http://127.0.0.1:1/key"}
    return Mirrors({"debian": Archive(keys=keys, **fields)}, named or {})


@pytest.fixture
def dead_url():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture
def fetch(workspace):
    def fetch_from(*urls):
        workspace.downloader.fetch([PIN], lambda pin: urls)
        return workspace.cache.blob_path(PIN.sha256).read_bytes()

    return fetch_from


def test_a_present_file_needs_no_mirror(server, fetch):
    server.put(PATH, b"good")
    assert fetch(server.url) == fetch() == b"good"
    assert len(server.requests) == 1


@pytest.mark.parametrize("fault", [503, "cut"])
def test_a_passing_fault_is_ridden_out(server, fetch, fault):
    server.put(PATH, b"good")
    server.faults.append(fault)
    assert fetch(server.url) == b"good"


@pytest.mark.parametrize(
    ("content", "cause"), [(b"evil", "wrong checksum"), (b"longer", "more than 4")]
)
def test_other_bytes_never_enter_the_cache(server, fetch, cache, content, cause):
    server.put(PATH, content)
    with pytest.raises(HostError, match=f"cannot download a 1: .*{cause}"):
        fetch(server.url)
    assert list(cache.folder.glob("blobs/*")) == []


def test_a_dead_mirror_is_named_without_its_password(fetch, dead_url):
    with pytest.raises(HostError, match=r"(?s)Connection refused.*GPUBAKE_MIRROR_DEBIAN") as error:
        fetch(dead_url.replace("://", "://me:secret@"))
    assert dead_url in str(error.value)
    assert "secret" not in str(error.value)


def test_no_proxy_also_holds_for_apts_proxy(server, fetch, dead_url, monkeypatch):
    server.put(PATH, b"good")
    monkeypatch.setattr(Mirrors, "apt_proxies", {"http": dead_url})
    with pytest.raises(HostError, match="Connection refused"):
        fetch(server.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert fetch(server.url) == b"good"


def test_a_silent_mirror_does_not_hold_up_ctrl_c(fetch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        main = threading.main_thread().ident
        previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
        held = []

        def press_once_connected():
            held.append(silent.accept()[0])
            signal.pthread_kill(main, signal.SIGUSR1)

        threading.Thread(target=press_once_connected).start()
        with pytest.raises(KeyboardInterrupt):
            fetch(f"http://127.0.0.1:{silent.getsockname()[1]}")
        signal.signal(signal.SIGUSR1, previous)
        held[0].close()


def test_a_damaged_download_is_fetched_again(server, fetch, cache):
    server.put(PATH, b"good")
    fetch(server.url)
    cache.blob_path(PIN.sha256).unlink()
    cache.blob_path(PIN.sha256).write_bytes(b"rot")
    assert fetch(server.url) == b"good"


@pytest.mark.parametrize("stamp", ["20260102T030405Z", "20260103T030405Z"])
def test_a_file_that_left_the_mirror_comes_from_the_snapshot(server, fetch, stamp):
    server.put(f"snapshot/{stamp}/{PATH}", b"good")
    mirrors = mirrors_of({"debian": f"{server.url}/mirror"}, snapshot=f"{server.url}/snapshot")
    assert fetch(*mirrors.for_download("debian", LOCKED_AT)) == b"good"
    assert server.requests[0].startswith("/mirror/")


def test_which_mirror_is_used(here, monkeypatch):
    (here / "sources.list").write_text("deb http://apt.invalid/debian stable-updates main\n")
    settings = {
        "Etc::SourceList": here / "sources.list",
        "Etc::SourceParts": here,
        "State": here,
        "Cache": here,
    }
    (here / "apt.conf").write_text("".join(f'Dir::{k} "{v}";\n' for k, v in settings.items()))
    monkeypatch.setenv("APT_CONFIG", str(here / "apt.conf"))

    def chosen(named=None, **fields):
        return mirrors_of(named, snapshot="http://snapshot.invalid", **fields).for_locking(
            "debian", LOCKED_AT
        )

    named = {"debian": "http://matrix.invalid"}
    assert chosen() == "http://snapshot.invalid/20260102T030405Z"
    assert chosen(apt_label="Debian") == "http://apt.invalid/debian"
    assert chosen(named, apt_label="Debian") == "http://matrix.invalid"
    monkeypatch.setenv("GPUBAKE_MIRROR_DEBIAN", "http://environment.invalid/")
    assert chosen(named, apt_label="Debian") == "http://environment.invalid"


@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        (
            "Vendor|http://v.invalid/debian/|stable\nDebian|http://d.invalid/x/|stable",
            "http://d.invalid/x",
        ),
        ("$(LABEL)|http://v.invalid/debian/|stable", None),
        ("Ubuntu|http://u.invalid/ubuntu/|noble-updates", None),
        ("Debian|cdrom://disc/|stable", None),
    ],
)
def test_only_debians_own_archive_is_taken_from_apt(targets, expected):
    assert pick_apt_mirror(targets, "debian", "Debian") == expected


def test_a_mirror_list_as_on_debians_cloud_images(tmp_path):
    (tmp_path / "list").write_text("# comment\nhttps://cloud.invalid/debian\n")
    target = f"Debian|mirror+file:{tmp_path}/list/|stable"
    assert pick_apt_mirror(target, "debian", "Debian") == "https://cloud.invalid/debian"
