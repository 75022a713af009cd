"""`extension-run` as a process, against a real API server and with the chart's own rights."""

import signal
import socket
import threading
import time

import pytest

from pipeline.extension.runtime import client as clients
from pipeline.formats.digests import canonical_json
from tests.support import fleets
from tests.support.seed import Landscape, SeedShoot, run_extension, wait_for, why_unready
from tests.support.shoots import MIDDLE, NEW, NEW_OS, OWN_IMAGE, gpu_config, manifest_with, worker

pytestmark = [pytest.mark.slow, pytest.mark.tools, pytest.mark.xdist_group("seed-process")]


@pytest.fixture
def landscape(tmp_path, server):
    made = Landscape(tmp_path, server)
    made.publish(manifest_with((NEW_OS, MIDDLE), serial=1))
    return made


@pytest.fixture
def start(landscape, account, bundle):
    file = landscape.folder / "gpu-operator.json"
    file.write_bytes(canonical_json(bundle.model_dump(mode="json")))
    flag = f"--operator={file}"
    return lambda **how: run_extension(landscape, account, flag, **how)


def lease(plane, account, name):
    path = f"/apis/coordination.k8s.io/v1/namespaces/{account.namespace}/leases/{name}"
    return (plane.api.get(path) or {}).get("spec", {})


def test_it_serves_what_comes_and_one_bad_shoot_holds_up_no_other(plane, account, landscape):
    early = SeedShoot(plane.api, worker())
    early.ask()
    with run_extension(landscape, account) as process:
        early.wait_until_ready()
        early.play_resource_manager()
        wait_for(lambda: early.condition.get("status") == "True", "the resource manager's report")

        bad, stuck, good = (SeedShoot(plane.api, worker()) for _ in range(3))
        stuck.ask()
        stuck.wait_until_ready()
        stuck.play_resource_manager()
        plane.api.delete(stuck.path())
        bad.ask(providerConfig=gpu_config(chanel="preview\nERROR forged"))
        good.ask()
        config = good.ask(kind="OperatingSystemConfig", type=OWN_IMAGE, purpose="provision")
        good.wait_until_ready()
        good.wait_until_ready(config)
        process.wait_for_line(r"providerConfig\.chanel: unknown key")
        assert stuck.extension
        stuck.let_go()
        wait_for(lambda: not stuck.extension, "the deletion")

        landscape.publish(manifest_with((NEW_OS, MIDDLE, fleets.withdrawn()), serial=2))
        wait_for(lambda: early.condition["reason"] == "DriverWithdrawn", "the withdrawal")
        counted = 'gpubake_extension_shoots{reason="DriverWithdrawn"}'
        wait_for(lambda: process.metric(counted) == 2, "the metric")
        assert process.metric("gpubake_extension_manifest_serial") == 2
        assert process.get("/healthz").ok
        assert process.get("/readyz").ok
        assert lease(plane, account, "gardener-extension-heartbeat")["renewTime"]
        assert "Traceback" not in process.log.read_text()
        assert "forbidden" not in process.log.read_text()


def test_killed_in_the_middle_it_ends_the_work_with_the_store_down(plane, start, landscape, server):
    shoots = [SeedShoot(plane.api, worker()) for _ in range(30)]
    landscape.publish(manifest_with((NEW_OS, NEW), serial=5))
    with start() as process:
        process.wait_for_line("serial 5")
        process.process.send_signal(signal.SIGSTOP)
        for shoot in shoots:
            shoot.ask()

        def has_begun_after_a_moment():
            process.process.send_signal(signal.SIGCONT)
            time.sleep(0.05)
            process.process.send_signal(signal.SIGSTOP)
            return "status" in shoots[0].extension

        wait_for(has_begun_after_a_moment, "the work to begin")
        process.kill()
    assert any(why_unready(shoot.extension) for shoot in shoots)

    server.gate = lambda path: 403
    with start() as process:
        for shoot in shoots:
            shoot.wait_until_ready()
            assert shoot.drivers() == {"infer": NEW}
        assert process.get("/readyz").ok

        # The store is back, and was restored from a backup.
        landscape.publish(manifest_with((NEW_OS, MIDDLE), serial=4))
        server.gate = lambda path: None
        process.wait_for_line("the store has serial 4 .* after serial 5")
        assert process.metric("gpubake_extension_manifest_serial") == 5


def test_only_the_leader_works_and_the_other_takes_over(plane, account, start):
    with start() as first:
        first.wait_for_line("is the leader")
        with start(name="pod-2") as second:
            wait_for(lambda: second.get("/readyz").ok, "the second to be ready")
            shoot = SeedShoot(plane.api, worker())
            shoot.ask()
            first.wait_for_line(f"{shoot.namespace}/gpubake: Create succeeded")
            assert second.metric("gpubake_extension_leader") == 0

            first.process.terminate()
            assert first.process.wait() == 0
            assert (
                lease(plane, account, "gpubake-extension-leader").get("holderIdentity") != "pod-1"
            )
            shoot.ask()
            second.wait_for_line(f"{shoot.namespace}/gpubake: Reconcile succeeded")
            second.process.terminate()
            second.process.wait()


def test_a_watch_on_a_connection_that_has_died_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(clients, "_WATCH_SECONDS", 0.05)
    listing = b'{"items": [], "metadata": {"resourceVersion": "1"}}'
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def answer_only_the_list():
            connection, _ = listener.accept()
            with connection:
                connection.recv(65536)
                head = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(listing)
                connection.sendall(head + listing)
                while connection.recv(65536):
                    pass

        threading.Thread(target=answer_only_the_list, daemon=True).start()
        (tmp_path / "kubeconfig").write_text(
            f"clusters: [{{name: a, cluster: {{server: 'http://127.0.0.1:{listener.getsockname()[1]}'}}}}]\n"
            "users: [{name: a, user: {token: a}}]\n"
            "contexts: [{name: a, context: {cluster: a, user: a}}]\ncurrent-context: a\n"
        )
        client = clients.SeedClient(str(tmp_path / "kubeconfig"))
        with pytest.raises(clients.SeedError, match=r"cannot watch .*timed out"):
            list(client.follow(clients.EXTENSION, {}))
