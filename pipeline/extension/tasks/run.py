"""The task `extension-run`: the Gardener extension's process."""

import logging
import os
import re
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from pipeline.errors import InputError
from pipeline.extension.gpus.operator_bundle import OperatorBundle
from pipeline.extension.packaging.operator_chart import render_operator, with_mirror
from pipeline.extension.process import ExtensionProcess
from pipeline.extension.runtime.client import SeedClient
from pipeline.extension.runtime.probes import probe_server
from pipeline.extension.settings import LoadedSettings
from pipeline.formats.kubernetes_names import DNS_LABEL
from pipeline.host.files import expand_user
from pipeline.host.user_files import read_bytes
from pipeline.stores.locations import open_store
from pipeline.text.plain import one_line

_MAX_BUNDLE_BYTES = 16 << 20


@dataclass(frozen=True)
class ExtensionRunArgs:
    settings: Path
    # Default: the pod's service account, or else kubectl's settings.
    kubeconfig: str = ""
    # For its leases and its copy of the manifest. Default: the pod's or the context's.
    namespace: str = ""
    # Where it answers probes and Prometheus.
    address: str = "127.0.0.1"
    port: str = "8080"
    # The operator's objects, as `extension-build` has rendered them. Default: render the chart.
    operator: str = ""


class _OneLineFormatter(logging.Formatter):
    """Keeps the text of a Shoot from passing for a line of the log."""

    converter = staticmethod(time.gmtime)

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return one_line(super().formatMessage(record))


def run_extension(args: ExtensionRunArgs) -> None:
    """Serve a seed until a signal comes."""
    if not re.fullmatch("[0-9]{1,5}", args.port) or int(args.port) > 65535:
        raise InputError(f"--port takes a number up to 65535, not {args.port!r:.40}")
    if args.namespace and not re.fullmatch(DNS_LABEL, args.namespace):
        raise InputError(f"--namespace {args.namespace!r:.80} is not the name of a namespace")
    settings = LoadedSettings.read(args.settings)
    # An address that is mistyped is refused now. A store that is down is not.
    open_store(settings.store)
    if args.operator:
        bundle = _read_bundle(args.operator)
    else:
        bundle = with_mirror(render_operator(settings), settings)
    client = SeedClient(args.kubeconfig)
    # A container that is restarted in its pod may take up its own lease.
    identity = os.environ.get("POD_NAME") or f"{socket.gethostname()}-{os.getpid()}"
    namespace = args.namespace or client.namespace
    process = ExtensionProcess(client, settings, bundle, namespace, identity)

    _log_to_stderr()
    probes = {"/healthz": process.why_not_alive, "/readyz": process.why_not_ready}
    with probe_server(args.address, int(args.port), probes) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        logging.getLogger(__name__).info(
            "GPU Operator %s, namespace %s, probes on port %s",
            bundle.version,
            namespace,
            server.server_port,
        )
        # A signal is how it is meant to end.
        with suppress(KeyboardInterrupt):
            process.run()


def _read_bundle(path: str) -> OperatorBundle:
    try:
        return OperatorBundle.model_validate_json(read_bytes(expand_user(path), _MAX_BUNDLE_BYTES))
    except ValidationError:
        raise InputError(
            f"--operator {path!r:.200} is not the gpu-operator.json of `gpubake extension-build`"
        ) from None


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        _OneLineFormatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
    )
    logger = logging.getLogger("pipeline.extension")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
