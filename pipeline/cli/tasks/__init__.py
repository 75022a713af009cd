"""Every task. A module here declares its tasks as it is imported."""

import importlib
import pkgutil

from pipeline.cli.declare import namespace

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["namespace"]
