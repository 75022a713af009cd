"""What `--help` and docs/reference/cli.md say about the tasks."""

import re
from dataclasses import dataclass
from inspect import Parameter

# In the order of work.
TASK_GROUPS = {
    "Set up": ("init", "doctor"),
    "Build": ("plan", "lock", "build", "merge", "export-feature"),
    "Test": ("smoke", "sweep"),
    "Release": ("keygen", "convert", "publish", "promote", "verify", "mirror", "report", "diff"),
    "Use in a cluster": ("resolve", "pools", "audit", "scan"),
    "Serve a Gardener landscape": ("extension-build", "extension-run"),
    "Maintain": ("update", "renew", "withdraw", "prune", "repair", "cache"),
    "Work on gpubake itself": ("test", "bench"),
}

# For the tasks that take several.
MANIFEST_OF_EACH_VENDOR = (
    "LOCATION: The published store to read (a folder, s3://, https:// or oci://), or a manifest "
    "file; one for each GPU vendor. Default: the build in --out."
)
# For the tasks that choose among published pairs.
DRIVER_OR_REVISION = (
    "VERSION: Only this branch (550), version (550.163.01) or revision (550.163.01-r2)."
)
# A task gets these texts unless it declares its own.
SHARED_FLAGS = {
    "allow_expired": "Use the store's manifest although it is past its `valid_until`.",
    "cache": "FOLDER: The local cache. Default: $GPUBAKE_CACHE, else ~/.cache/gpubake.",
    "channel": "CHANNEL: The least trusted channel to take pairs from: supported, preview or "
    "deprecated. Default: supported.",
    "driver": "VERSION: Only this driver: a branch (550) or a full version (550.163.01).",
    "dry_run": "List what would be done, and change nothing.",
    "feeds": "FOLDER: Read the vulnerability feeds that `scan --save-feeds` has saved there, and "
    "download none.",
    "jobs": "N: How many processors to use, for all steps together. Default: all.",
    "json": "Print the result as one JSON document on stdout.",
    "manifest": "LOCATION: The published store to read (a folder, s3://, https:// or oci://), or "
    "a manifest file. Default: the build in --out.",
    "matrix": "FILE: The matrix file. Default: matrix.yaml if present, else the quick start.",
    "max_feed_age": "DAYS: How old a feed may be before it counts as stale. Default: 3.",
    "os": "VERSION: Only this OS version, such as 13.1.0.",
    "out": "FOLDER: The folder that holds the build's output. Default: dist.",
    "pools": "FILE: A pools file whose extra GPUs, machines and other table rows should count.",
    "public_key": "FILE: Refuse the store's manifest unless this key has signed it.",
    "registry": "REPOSITORY: Where the installer images are. Default: as the manifest says.",
    "runner": "RUNNER: Where the task runs: native (on this host) or docker (in a container). "
    "Default: $GPUBAKE_RUNNER, else native.",
    "settings": "FILE: The Gardener extension's settings. Default: extension.yaml.",
    "shard": "SHARD: Only this part of the work, as `plan --github` names it.",
}


@dataclass(frozen=True)
class FlagHelp:
    usage: str
    text: str


@dataclass(frozen=True)
class TaskHelp:
    summary: str
    flags: tuple[FlagHelp, ...]
    example: str


def describe_flag(parameter: Parameter, declared: str, *, repeats: bool) -> FlagHelp:
    """Make a flag's help from a sentence, which first names any value, as in "FILE: ..."."""
    name = with_dashes(parameter.name)
    if isinstance(parameter.default, bool):
        return FlagHelp(f"--no-{name}" if parameter.default else f"--{name}", declared)
    if not (named := re.fullmatch(r"([A-Z][A-Z_/@=\[\]-]*): (.+)", declared)):
        raise ValueError(f'the help of --{name} must first name its value, as in "FILE: ..."')
    return FlagHelp(f"--{name} {named[1]}", named[2] + (" May be repeated." if repeats else ""))


def with_dashes(name: str) -> str:
    """Spell a function's or a parameter's name as the command line does: `from_` is `from`."""
    return name.strip("_").replace("_", "-")
