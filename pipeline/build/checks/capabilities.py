"""Reads from an image's files what it can do. The manifest lists that, and `pools` acts on it."""

from pipeline.build.checks.image_modules import module_names
from pipeline.host.tree import Tree

# The kernel modules and the programs that each capability needs.
_NEEDS: dict[str, tuple[set[str], list[str]]] = {
    "efa": ({"efa", "ib_uverbs"}, []),
    "local-disks": (
        {"nvme", "raid0", "xfs"},
        ["/usr/bin/setup-local-disks", "/usr/sbin/mdadm", "/usr/sbin/mkfs.xfs"],
    ),
}


def read_capabilities(tree: Tree, kernel: str) -> list[str]:
    present = module_names(tree, kernel)
    return [
        capability
        for capability, (modules, programs) in _NEEDS.items()
        if modules <= present and all(map(tree.is_file, programs))
    ]
