"""Checks the part of containerd's configuration by which a container gets a GPU."""

import tomllib
from collections.abc import Callable, Iterable, Iterator

from pipeline.formats.nested import nested_value
from pipeline.formats.versions import numbers_of
from pipeline.host.tree import Tree

CONFIG = "/etc/containerd/config.toml"


def config_problems(
    tree: Tree, handler_problems: Callable[[object], Iterable[str]]
) -> Iterator[str]:
    """Yield what is wrong with the file. `handler_problems` judges its table of handlers."""
    try:
        config = tomllib.loads(tree.text(CONFIG))
    except tomllib.TOMLDecodeError as error:
        yield f"{CONFIG} is not valid TOML: {error}"
        return
    disabled = config.get("disabled_plugins")
    if isinstance(disabled, list) and any("cri" in str(name).split(".") for name in disabled):
        yield f"{CONFIG} turns CRI off, by which the kubelet reaches containerd"
    # Version 2 of the format has another name for the plugin, and CDI off unless it is set.
    is_version_2 = config.get("version") == 2
    plugin = "io.containerd.grpc.v1.cri" if is_version_2 else "io.containerd.cri.v1.runtime"
    cri = nested_value(config, "plugins", plugin)
    yield from handler_problems(nested_value(cri, "containerd", "runtimes"))
    cdi = nested_value(cri, "enable_cdi")
    if cdi is False or (cdi is None and is_version_2):
        yield f"{CONFIG} leaves CDI off"


def format_problems(tree: Tree, containerd: str) -> Iterator[str]:
    """Yield a sentence if this version of containerd would not take the file's settings."""
    try:
        version = tomllib.loads(tree.text(CONFIG)).get("version")
    except tomllib.TOMLDecodeError:
        return  # `config_problems` says so.
    if numbers_of(containerd)[:1] == (1,) and version != 2:
        yield f"containerd {containerd} needs `version = 2` in {CONFIG}"
