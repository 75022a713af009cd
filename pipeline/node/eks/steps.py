"""The steps of nodeadm-config.service and nodeadm-run.service."""

from collections.abc import Sequence
from pathlib import Path

from pipeline.node.eks import metadata, nodeadm
from pipeline.node.eks.errors import JoinError
from pipeline.node.eks.node_name import node_name

_NODEADM_FLAGS = Path("/etc/eks/kubelet/environment")
_NODE_NAME = Path("/etc/eks/kubelet/node-name")


def configure() -> None:
    user_data = metadata.user_data()
    if not nodeadm.is_current():
        for field in nodeadm.newer_fields_in(user_data):
            _warn_of_old_nodeadm(f"`{field}`")
    nodeadm.write_settings()
    if "--hostname-override" not in _NODEADM_FLAGS.read_text():
        _NODE_NAME.write_text(f"NODE_NAME_ARGS=--hostname-override={node_name(user_data)}\n")


def reconfigure() -> None:
    """Take in what the user data's scripts have added."""
    if not any(nodeadm.DROP_INS.glob("*")):
        return
    if nodeadm.is_current():
        nodeadm.write_settings()
    else:
        _warn_of_old_nodeadm(str(nodeadm.DROP_INS))


def _warn_of_old_nodeadm(what: str) -> None:
    print(f"warning: this image's nodeadm is too old for {what}, which has no effect", flush=True)


_STEPS = {"configure": configure, "reconfigure": reconfigure, "prepare": nodeadm.prepare_machine}


def main(arguments: Sequence[str]) -> int:
    if len(arguments) != 1 or arguments[0] not in _STEPS:
        print(f"usage: python3 -m pipeline.node.eks {'|'.join(_STEPS)}")
        return 2
    try:
        _STEPS[arguments[0]]()
    except (JoinError, OSError) as error:
        print(f"error: {error}", flush=True)
        return 1
    return 0
