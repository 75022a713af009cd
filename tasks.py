"""Lets `invoke` find the tasks in a checkout."""

from pipeline.cli.tasks import namespace

__all__ = ["namespace"]
