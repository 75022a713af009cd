"""What differs for a pool of AMD's or Intel's GPUs, whose driver is in the image's kernel."""

from collections.abc import Iterator

from pipeline.errors import InputError
from pipeline.formats.built_pairs import BuiltPair
from pipeline.formats.pools import Pool
from pipeline.formats.vendors import TITLES, KnownVendor
from pipeline.resolve.hardware import Gpu
from pipeline.resolve.in_tree import kernel_module_for

# The consumer that serves each vendor's GPUs.
CONSUMER_OF = {"nvidia": "gpu-operator", "amd": "amd-gpu-operator", "intel": "intel-device-plugin"}

_IN_THE_KERNEL = "The driver is in the kernel, which `os` chooses. Remove the key."
_NVIDIAS = "It is NVIDIA's. Remove it."
# The keys that only a pool of NVIDIA's may have, and what to do about each.
_ONLY_FOR_NVIDIA = {
    **dict.fromkeys(("cuda", "mig", "mps", "nvswitch"), _NVIDIAS),
    **dict.fromkeys(
        ("driver", "modules", "module_parameters", "driver_pod", "fallback"), _IN_THE_KERNEL
    ),
}


def foreign_keys(pool: Pool, vendor: KnownVendor) -> Iterator[tuple[str, InputError]]:
    """Yield each key that is set and means nothing for this vendor's GPUs, with an error."""
    hints = dict(_ONLY_FOR_NVIDIA)
    if vendor == "amd":
        hints["time_slices"] = "AMD's device plugin shares no GPU. Remove it."
    for key, hint in hints.items():
        if pool.is_set(key):
            yield key, InputError(f"`{key}` does not apply to {TITLES[vendor]}'s GPUs", hint)


def resource_of(built: BuiltPair, gpu: Gpu) -> str:
    """Return what a pod asks for to get this GPU. Intel's plugin names it after the module."""
    if gpu.vendor == "amd":
        return "amd.com/gpu"
    return f"gpu.intel.com/{kernel_module_for(built, gpu)}"
