"""The settings of the MIG manager and of the device plugin's time slicing."""

from collections import defaultdict
from collections.abc import Sequence

from pipeline.formats import mig
from pipeline.formats.pools import MigStrategy
from pipeline.pools import labels
from pipeline.pools.exporters.files import Object, as_yaml
from pipeline.pools.node_hardware import NodeHardware

DEFAULT_PLUGIN_CONFIG = "default"


def mig_config(all_nodes: Sequence[NodeHardware]) -> str:
    """Return the MIG manager's configuration, with every layout that a pool names."""
    by_name: dict[str, list[NodeHardware]] = defaultdict(list)
    for node in all_nodes:
        if node.has_mig:
            by_name[labels.mig_layout_name(node)].append(node)
    configs = {mig.WHOLE: _mig_entries([{}])}
    for name, nodes in sorted(by_name.items()):
        if all(node.layouts[0] == nodes[0].layouts[0] for node in nodes):
            configs[name] = _mig_entries(nodes[0].layouts)
        else:
            # all-1g.10gb is seven devices on one GPU and four on another.
            layouts = {gpu.pci_id: node.layouts[0] for node in nodes for gpu in node.gpus}
            configs[name] = [
                {"device-filter": [f"0x{pci_id[-4:].upper()}10DE"], **_mig_entries([layout])[0]}
                for pci_id, layout in sorted(layouts.items())
            ]
    return as_yaml({"version": "v1", "mig-configs": configs})


def plugin_configs(all_nodes: Sequence[NodeHardware], strategy: MigStrategy) -> dict[str, str]:
    """Return the device plugin's configurations, by the value of a node's label.

    There are none if no pool has time slices or MPS.
    """
    by_name: dict[str, list[NodeHardware]] = defaultdict(list)
    for node in all_nodes:
        if node.pool.pods_per_device > 1:
            by_name[labels.plugin_config_name(node)].append(node)
    if not by_name:
        return {}
    configs = {DEFAULT_PLUGIN_CONFIG: as_yaml({"version": "v1"})}
    for name, nodes in sorted(by_name.items()):
        resources = sorted({resource for node in nodes for resource in node.devices(strategy)})
        slicing = {
            "renameByDefault": nodes[0].has_shared_suffix,
            # Two slices give no more time than one.
            "failRequestsGreaterThanOne": True,
            "resources": [
                {"name": resource, "replicas": nodes[0].pool.pods_per_device}
                for resource in resources
            ],
        }
        way = "mps" if nodes[0].pool.mps else "timeSlicing"
        configs[name] = as_yaml({"version": "v1", "sharing": {way: slicing}})
    return configs


def _mig_entries(layouts: Sequence[mig.Devices]) -> list[Object]:
    """Return one entry for each distinct layout, with the GPUs that have it."""
    entries: list[Object] = []
    for index, layout in enumerate(layouts):
        if layout not in layouts[:index]:
            gpus = [gpu for gpu, other in enumerate(layouts) if other == layout]
            devices = {"mig-devices": dict(layout)} if layout else {}
            where = "all" if len(gpus) == len(layouts) else gpus
            entries.append({"devices": where, "mig-enabled": bool(layout), **devices})
    return entries
