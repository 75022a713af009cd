"""Reads what an image tells modprobe."""

import re
from pathlib import PurePosixPath

from pipeline.host.tree import Tree

# A file in a later folder hides its namesake in an earlier one.
_FOLDERS = ("/usr/lib/modprobe.d", "/usr/local/lib/modprobe.d", "/etc/modprobe.d")


def blacklisted(tree: Tree) -> set[str]:
    """Return the modules that are not loaded when their device is found."""
    settings = _settings(tree)
    names = re.findall(r"^blacklist\s+(\S+)", settings, re.M)
    # Hardening guides block a module by a command that runs in its place, and does nothing.
    names += re.findall(r"^install\s+(\S+)\s+(?:\S*/)?(?:true|false)$", settings, re.M)
    return {name.replace("-", "_") for name in names}


def option_values(tree: Tree, module: str, parameter: str) -> list[str]:
    """Return each value that is given to a module's parameter. The last one counts."""
    lines = re.findall(rf"^options\s+{re.escape(module)}\s(.*)", _settings(tree), re.M)
    return re.findall(rf"(?<!\S){re.escape(parameter)}=(\S*)", " ".join(lines))


def _settings(tree: Tree) -> str:
    """Join the files in the order of their names, with no space around any line."""
    paths = [path for folder in _FOLDERS for path in tree.glob(folder, "*.conf")]
    by_name = {PurePosixPath(path).name: path for path in paths}
    text = "\n".join(tree.text(by_name[name]) for name in sorted(by_name))
    return "\n".join(line.strip() for line in text.splitlines())
