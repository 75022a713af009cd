"""Starts the host's copy of gpubake on the builder's Python.

Its folder is not put on the path: that may be a site-packages made for another system.
"""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

spec = PathFinder.find_spec("pipeline", [sys.argv.pop(1)])
sys.modules["pipeline"] = package = module_from_spec(spec)
spec.loader.exec_module(package)

from pipeline.cli.program import main  # noqa: E402

main()
