"""An output folder and an AWS stand-in, ready for `smoke --on ec2`."""

import pytest

from pipeline.smoke.evidence import REQUIRED_CHECKS
from tests.support.aws_launches import report
from tests.support.dists import made_up

SMOKE = ("smoke", "--on", "ec2", "--bucket", "staging")
SWEEP = ("sweep", "--bucket", "staging")
BLOCKS = 4


def checks(failing=None):
    events = [
        {"event": "check", "name": n, "passed": n != failing, "detail": "seen"}
        for n in REQUIRED_CHECKS["gpu"]
    ]
    return [*events, {"event": "ready", "uptime": 21.5}]


@pytest.fixture
def dist(here, cloud, monkeypatch):
    cloud.blocks_per_gib = BLOCKS
    monkeypatch.setattr("pipeline.clouds.aws.amis.BLOCKS_PER_GIB", BLOCKS)
    cloud.on_launch = lambda launch: report(launch, checks())
    return made_up(here / "dist")


def runs(dist):
    return [evidence for pair in dist.built_manifest().pairs for evidence in pair.evidence]
