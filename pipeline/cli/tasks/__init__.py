"""Every task. A module here declares its tasks as it is imported."""

from pipeline.cli.declare import namespace
from pipeline.cli.tasks import auditing, building, publishing, serving

__all__ = ["auditing", "building", "namespace", "publishing", "serving"]
