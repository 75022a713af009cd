"""SLSA provenance: an in-toto statement of what an artifact was built from."""

import json
from collections.abc import Iterable, Mapping

from pipeline import __version__
from pipeline.model.lock import Pin

PAYLOAD_TYPE = "application/vnd.in-toto+json"


def render_provenance(
    name: str,
    digest: str,
    parameters: Mapping[str, object],
    pins: Iterable[Pin],
    own_inputs: Mapping[str, str],
) -> str:
    """`own_inputs` has the SHA-256 of each input that is no download. No mirror is named."""
    downloads = {f"{pin.archive}/{pin.path}": pin.sha256 for pin in pins}
    statement = {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": name, "digest": {"sha256": digest.removeprefix("sha256:")}}],
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": "urn:gpubake:build:1",
                "externalParameters": parameters,
                "resolvedDependencies": [
                    {"name": path, "digest": {"sha256": sha256}}
                    for path, sha256 in sorted({**downloads, **own_inputs}.items())
                ],
            },
            "runDetails": {"builder": {"id": "urn:gpubake", "version": {"gpubake": __version__}}},
        },
    }
    return json.dumps(statement, separators=(",", ":")) + "\n"
