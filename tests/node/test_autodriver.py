"""What a node picks, on made-up /sys trees and a signed store. It runs in a guest: tests/real."""

import base64
import json
import os
import socket
import subprocess
import sys

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline import api
from pipeline.build.graph import Graph
from pipeline.build.scheduler import with_needs
from pipeline.model import layout
from pipeline.model.errors import InputError
from pipeline.model.plan import make_plan
from pipeline.model.repository import Repository
from pipeline.node.autodriver import addresses, containerd, installer, release, service
from pipeline.node.autodriver.choice import Wish, choose
from pipeline.node.autodriver.errors import PickError
from pipeline.node.autodriver.memory import MEMORY
from pipeline.node.autodriver.picker import pick
from pipeline.node.autodriver.settings import SETTINGS
from pipeline.node.driver.machine import Machine, PciDevice
from pipeline.node.smoke import installer as smoke_installer
from pipeline.project import shipped
from pipeline.project.features import load_features, stage
from pipeline.remote.signing import PublicKey, SigningKey, seal
from tests.support.files import MATRIX, project_of, stand_in_lock, write
from tests.support.fleets import A100, H100, K80, NEW, OLD, T4, V100, Release, kernel_of, withdrawn

OS, FLAVOR, MIDDLE = "13.2.0", "aws-autodriver", "535.261.03"
KEY, OTHER_KEY, P384 = (
    SigningKey(ec.derive_private_key(secret, curve))
    for secret, curve in ((1234, ec.SECP256R1()), (5678, ec.SECP256R1()), (9, ec.SECP384R1()))
)


def offering(*drivers, serial=7, changes=None, **fields):
    made = Release(serial=serial, **fields)
    for driver in drivers:
        made.built(OS, driver, flavor=FLAVOR, **(changes or {}).get(driver, {}))
    return made


class Node:
    def __init__(self, root, server):
        self.root, self.server = root, server
        identity = f'IMAGE_ID=gpu-node\nIMAGE_VERSION="{OS}"\nVARIANT_ID={FLAVOR}-amd64\n'
        write(root, {"etc/os-release": identity, "proc/sys/kernel/osrelease": kernel_of(OS)})
        self.plug(T4)
        self.set()

    def plug(self, *gpus):
        for slot, (pci_id, _) in enumerate(gpus):
            files = {"vendor": "0x10de", "device": f"0x{pci_id[5:]}", "class": "0x030200"}
            write(self.root / f"sys/bus/pci/devices/0000:00:{slot:02}.0", files)

    def set(self, **more):
        usual = {"manifest": self.server.url, "public_keys": [KEY.public.pem]}
        write(self.root, {SETTINGS: json.dumps(usual | more)})

    def publish(self, made, keys=(KEY,)):
        envelope = seal(layout.PAYLOAD_TYPE, made.manifest().render().encode(), keys)
        self.server.put(layout.POINTER, envelope)
        return envelope

    def boot(self):
        picked = pick(Machine(self.root))
        picked.keep()
        return picked.choice.offer.version

    def refusal(self):
        with pytest.raises(PickError) as refused:
            self.boot()
        return str(refused.value)


@pytest.fixture
def node(here, server):
    return Node(here, server)


@pytest.mark.parametrize(
    ("gpus", "driver", "kind"),
    [([K80], OLD, "proprietary"), ([H100], NEW, "proprietary"), ([K80, A100], OLD, "proprietary")],
)
def test_it_takes_the_newest_that_fits(node, gpus, driver, kind):
    made = offering(MIDDLE, NEW, OLD)
    node.publish(made)
    node.plug(*gpus)
    picked = pick(Machine(node.root))
    assert picked.choice.offer.digest == made.installer(OS, driver)["digest"]
    assert picked.choice.module_type == kind
    assert picked.repository().reference == made.fields["registry"]


def test_only_the_pairs_of_its_own_image_and_kernel_count(node):
    node.publish(offering(OLD).built("13.3.0", NEW, flavor=FLAVOR).built(OS, NEW, flavor="aws"))
    assert node.boot() == OLD
    write(node.root, {"proc/sys/kernel/osrelease": "6.1.0"})
    assert f"{OLD} is for kernel {kernel_of(OS)}, not 6.1.0" in node.refusal()


def test_pairs_for_stock_nodes_are_not_its_own(node):
    node.publish(offering(OLD, schema=2).stock(OS, NEW))
    assert node.boot() == OLD


@pytest.mark.parametrize("signer", [None, "b" * 64])
def test_a_signed_image_takes_only_installers_of_its_key(node, signer):
    made = offering(NEW).built(OS, NEW, flavor=FLAVOR, revision=2)
    made.image(OS, FLAVOR, signed_by="a" * 64)
    made.installer(OS, NEW, 2, signed_by=signer)
    node.publish(made)
    assert f"{NEW}-r2 is not signed with this image's Secure Boot key" in node.refusal()
    made.installer(OS, NEW, signed_by="a" * 64)
    node.publish(made)
    assert node.boot() == NEW


def test_with_nvswitches_it_moves_to_an_installer_that_can_start_them(node):
    made = offering(OLD, MIDDLE, NEW)
    made.installer(OS, OLD, fabric=["fabricmanager", "nvlsm"])
    made.installer(OS, MIDDLE, fabric=["fabricmanager"])
    node.publish(made)
    assert node.boot() == NEW
    devices = node.root / "sys/bus/pci/devices"
    write(devices / "0000:01:00.0", {"vendor": "0x10de", "device": "0x22a3", "class": "0x068000"})
    assert node.boot() == MIDDLE
    write(devices / "0000:02:00.0", {"vendor": "0x15b3", "class": "0x020700", "vpd": "SW_MNG"})
    assert node.boot() == OLD
    node.set(driver=MIDDLE)
    assert f"{MIDDLE} has no nvlsm" in node.refusal()


def test_a_refusal_has_a_reason_for_each_driver(node):
    changes = {MIDDLE: {"channel": "preview"}, NEW: withdrawn("a CVE")}
    node.publish(offering(OLD, MIDDLE, NEW, changes=changes))
    node.plug(H100)
    assert (
        f"{MIDDLE} is in channel preview, not supported; {OLD} does not support GPU 10de:2330; "
        f"{NEW} is withdrawn (a CVE)"
    ) in node.refusal()


@settings(max_examples=100)
@given(
    st.dictionaries(
        st.tuples(st.sampled_from([OLD, "550.90.07", NEW, "580.95.05"]), st.integers(1, 2)),
        st.tuples(
            st.sampled_from(
                [{"channel": "supported"}, {"channel": "preview"}, withdrawn()],
            ),
            st.sampled_from([["open"], ["proprietary"], ["open", "proprietary"]]),
        ),
        min_size=3,
    ),
    st.lists(st.sampled_from([T4, V100, H100, K80]), min_size=1, max_size=2),
    st.sampled_from(release.CHANNELS),
    st.sampled_from([None, None, "550", "550.9", NEW, f"{NEW}-r1", "580-r2"]),
)
def test_a_new_node_gets_what_resolve_says(pairs, gpus, channel, pin):
    made = Release().built("13.3.0", NEW, flavor=FLAVOR)
    for (driver, revision), (state, kinds) in pairs.items():
        made.installer(OS, driver, revision, module_types=kinds)
        made.built(OS, driver, flavor=FLAVOR, revision=revision, **state)
    manifest, ids = made.manifest(), [pci_id for pci_id, _ in gpus]
    try:
        answer = api.resolve(
            manifest, pci_ids=ids, os_version=OS, flavor=FLAVOR, channel=channel, driver=pin
        )
        expected = answer.installer.digest, answer.module_type
    except api.NothingFits:
        expected = None

    image = release.Image("gpu-node", made.image(OS, FLAVOR)["id"])
    offered = release.Release.parse("manifest", manifest.render().encode(), image)
    wish = Wish([PciDevice("", pci_id) for pci_id in ids], kernel_of(OS), channel, pin)
    try:
        choice = choose(offered, wish, None)
        found = choice.offer.digest, choice.module_type
    except PickError:
        found = None
    assert found == expected


def test_it_keeps_its_choice_until_that_is_withdrawn(node):
    node.publish(offering(MIDDLE))
    assert node.boot() == MIDDLE
    node.publish(offering(MIDDLE, NEW, serial=8))
    assert node.boot() == MIDDLE
    node.publish(offering(MIDDLE, NEW, serial=9, changes={MIDDLE: withdrawn()}))
    assert node.boot() == NEW
    node.publish(
        offering(MIDDLE, NEW, serial=10, changes=dict.fromkeys((MIDDLE, NEW), withdrawn()))
    )
    assert "is withdrawn" in node.refusal()
    node.server.faults.append(503)
    assert "is withdrawn" in node.refusal()


def test_a_withdrawn_choice_gives_way_even_where_the_channel_allows_it(node):
    node.set(channel="deprecated")
    node.publish(offering(MIDDLE, NEW))
    assert node.boot() == NEW
    node.publish(offering(MIDDLE, NEW, serial=8, changes={NEW: withdrawn()}))
    assert node.boot() == MIDDLE


def test_a_new_pin_other_gpus_or_a_prune_make_it_choose_again(node):
    node.publish(offering(OLD, MIDDLE, NEW))
    node.set(driver=535)
    assert node.boot() == MIDDLE
    node.set()
    assert node.boot() == NEW
    node.plug(K80)
    assert node.boot() == OLD
    node.plug(T4)
    assert node.boot() == OLD
    node.publish(offering(MIDDLE, serial=8))
    assert node.boot() == MIDDLE


@pytest.mark.parametrize("fault", [503, 404, "cut"])
def test_a_store_that_is_down_stops_only_a_new_node(node, fault, capsys):
    node.publish(offering(NEW))
    node.server.faults.append(fault)
    assert ("cut short" if fault == "cut" else f"HTTP {fault}") in node.refusal()
    assert node.boot() == NEW
    node.server.faults.append(fault)
    assert node.boot() == NEW
    assert "Going on with serial 7" in capsys.readouterr().out


def test_a_silent_store_is_given_up(node, monkeypatch):
    monkeypatch.setattr("pipeline.node.autodriver.download.SILENCE_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        node.set(manifest=f"http://127.0.0.1:{silent.getsockname()[1]}")
        assert "timed out" in node.refusal()


def test_an_older_serial_cannot_bring_a_withdrawn_driver_back(node, capsys):
    node.publish(offering(MIDDLE, NEW, serial=8, changes={NEW: withdrawn()}))
    assert node.boot() == MIDDLE
    node.publish(offering(MIDDLE, NEW, serial=7))
    node.set(driver="550")
    assert "is withdrawn" in node.refusal()
    assert "has serial 7, and this node has seen 8" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("keys", "name"), [([OTHER_KEY], "gpu-node"), ([KEY], "other")], ids=["key", "name"]
)
def test_a_refused_manifest_does_not_raise_the_serial(node, keys, name):
    node.publish(offering(MIDDLE))
    node.boot()
    node.publish(offering(NEW, serial=99, name=name), keys)
    assert node.boot() == MIDDLE
    node.publish(offering(NEW, serial=8))
    assert node.boot() == NEW


def test_one_known_signature_is_enough(node):
    node.publish(offering(NEW), [OTHER_KEY])
    assert f"no valid signature by key {KEY.public.id[:12]}" in node.refusal()
    node.set(public_keys=[KEY.public.pem, OTHER_KEY.public.pem.replace("\n", "\r\n")])
    assert pick(Machine(node.root)).release.serial == 7
    node.set()
    node.publish(offering(NEW, serial=8), [OTHER_KEY, KEY])
    assert pick(Machine(node.root)).release.serial == 8


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"payload": base64.b64encode(b"{}").decode()}, "no valid signature"),
        ({"signatures": []}, "no valid signature"),
        ({"signatures": [{"sig": ""}, {"sig": "!"}, {"sig": "AAAA"}]}, "no valid signature"),
        ({"payloadType": layout.DERIVED_TYPE}, "derived"),
        ({"payload": None}, "not a DSSE envelope"),
    ],
)
def test_a_changed_envelope_is_refused(node, change, expected):
    envelope = json.loads(node.publish(offering(NEW)))
    node.server.put(layout.POINTER, json.dumps(envelope | change).encode())
    assert expected in node.refusal()
    assert not (node.root / MEMORY).exists()


@pytest.mark.parametrize(
    ("payload", "expected"),
    [(b'{"schema": 3}', "has schema 3"), (b"[]", "not a published"), (b"x" * 9000, "the limit")],
    ids=["schema", "shape", "size"],
)
def test_a_signed_payload_that_it_cannot_read_is_refused(node, monkeypatch, payload, expected):
    monkeypatch.setattr("pipeline.node.autodriver.download.MAX_BYTES", 8000)
    node.server.put(layout.POINTER, seal(layout.PAYLOAD_TYPE, payload, [KEY]))
    assert expected in node.refusal()


@pytest.mark.parametrize("name", ["manifest.json", "choice.json"])
def test_damaged_memory_is_named(node, name):
    node.publish(offering(NEW))
    node.boot()
    write(node.root / MEMORY, {name: "{"})
    assert f"{name} is damaged; remove it" in node.refusal()


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"manifest": None}, "`manifest` is missing"),
        ({"manifest": "file:///srv/store"}, "`manifest` is not the http"),
        ({"manifest": "http://ci:12/s3cret@127.0.0.1/store"}, "%2F"),
        ({"manifest": "http://ci:s3cret"}, "`manifest` is not the http"),
        ({"public_keys": []}, "`public_keys` must list"),
        ({"public_keys": KEY.public.pem}, "`public_keys` must list"),
        ({"public_keys": [PublicKey(P384.key.public_key()).pem]}, "P-256"),
        ({"channel": "stable"}, "`channel` is not one of"),
        ({"driver": ">=550"}, "`driver` is not a branch"),
        ({"driver": ["550"]}, "`driver` must be text"),
        ({"registry": "ci:s3cret@registry.example/gpu"}, "`registry` is not a repository"),
        ({"registry_auth": "s3cret"}, "user:password"),
        ({"registry_auth": "ci:s3cret\nmore"}, "one line"),
        ({"registry_auth": "ci:" + "s3cret" * 700}, "limit of 4000 bytes"),
        ({"chanel": "preview"}, "`chanel` is not one of"),
        ({"channel": " " * 70_000}, "limit of 64 KiB"),
        ('{"registry_auth": "ci:s3cret",\n!', "autodriver.json:2: not JSON"),
        ('{"driver": "550", "driver": "535"}', "given twice"),
        ("[]", "a JSON object"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_bad_settings_are_named_and_never_quoted(node, more, expected):
    node.set(**more) if isinstance(more, dict) else write(node.root, {SETTINGS: more})
    refusal = node.refusal()
    assert expected in refusal
    assert "s3cret" not in refusal
    assert node.server.requests == []


def test_the_password_of_the_store_is_sent_and_never_shown(node, monkeypatch):
    heard = []

    def listen(request, *_):
        heard.append(request.headers["Authorization"])

    monkeypatch.setattr("http.server.BaseHTTPRequestHandler.log_request", listen)
    node.set(manifest=node.server.url.replace("//", "//ci:s3cret%2F@1@") + "/manifest.json")
    node.server.faults.append(401)
    assert node.refusal().startswith(f"{node.server.url}/manifest.dsse.json: HTTP 401; check the u")
    assert heard == [f"Basic {base64.b64encode(b'ci:s3cret/@1').decode()}"]


@pytest.mark.parametrize(
    "text",
    ["Registry.example/a/b/", "registry.example", "http://r.example:81/a", "localhost:5000/a"],
)
def test_it_reads_a_repository_as_publish_does(node, text):
    theirs = Repository.parse(text)
    expected = addresses.Repository(theirs.reference, theirs.scheme == "http")
    node.publish(offering(NEW, registry=None))
    with pytest.raises(PickError, match="names no registry"):
        pick(Machine(node.root)).repository()
    node.set(registry=text)
    assert pick(Machine(node.root)).repository() == expected


def test_the_longest_password_reaches_ctr_through_a_terminal(here, monkeypatch):
    write(here, {"ctr": '#!/bin/sh\ntest -t 0 && echo "$@" >arguments && head -n 1 >typed\n'})
    (here / "ctr").chmod(0o755)
    monkeypatch.setenv("PATH", f"{here}:{os.environ['PATH']}")
    monkeypatch.setattr("os.sync", lambda: None)
    login = addresses.Login("ci", "s3cret: " * 500)
    containerd.pull(addresses.Repository("r.example/a", False), "sha256:0", login)
    assert (here / "typed").read_text() == f"{login.password}\n"
    assert (here / "arguments").read_text().split()[-2:] == ["--user=ci", "r.example/a@sha256:0"]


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
    assert (expected in status, ready, node.server.requests) == (True, "READY=1", [])


def test_after_an_error_it_tries_again_and_is_not_ready(node, systemd, monkeypatch):
    def sleep(seconds):
        if seconds == 5:
            node.publish(offering(NEW, changes={NEW: withdrawn("one\nREADY=1")}))
        else:
            sys.exit()

    monkeypatch.setattr("pipeline.node.autodriver.service.time.sleep", sleep)
    with pytest.raises(SystemExit):
        service.main(Machine(node.root))
    (first,), (second,) = systemd().splitlines(), systemd().splitlines()
    assert ("HTTP 404" in first, "is withdrawn" in second) == (True, True)


def test_the_feature_ships_all_that_the_picker_imports(tmp_path):
    stage(load_features([shipped.IMAGES / "features"])["autodriver"], tmp_path)
    library = tmp_path / "autodriver/file.include/usr/lib/gpubake"
    command = [sys.executable, "-BESc", "import pipeline.node.autodriver.service"]
    subprocess.run(command, cwd=library, check=True)


def test_an_edit_to_the_picker_rebuilds_only_the_images_that_have_it(here, monkeypatch):
    def steps():
        project = project_of(here, f"{MATRIX}flavors: [aws, {FLAVOR}]\n")
        lock = stand_in_lock(project)
        plan = make_plan(project, lock)
        return {s.identity: s for s in with_needs(Graph(project, lock, plan).goals(plan))}

    before, real = steps(), sys.modules[stage.__module__].sha256_of_file
    edited = shipped.node_modules("autodriver/choice.py")
    monkeypatch.setattr(
        f"{stage.__module__}.sha256_of_file", lambda path: "0" if path in edited else real(path)
    )
    changed = [step for key, step in steps().items() if key not in before]
    assert {step.kind for step in changed} == {"image", "inspect-image", "check"}
    assert [FLAVOR in step.name for step in changed if step.kind == "image"] == [True, True]


@pytest.mark.parametrize("pattern", ["absent.py", "../api.py"])
def test_a_feature_can_ship_only_modules_that_are_for_nodes(tmp_path, pattern):
    write(tmp_path, {"site/info.yaml": f"type: element\ngpubake_modules: [{pattern}]"})
    with pytest.raises(InputError, match=r"info.yaml:2.*names no file of pipeline/node"):
        load_features([tmp_path])
