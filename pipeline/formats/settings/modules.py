"""The parameters that a pool gives the driver's kernel modules."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator

from pipeline.errors import suggest
from pipeline.formats.user_file.fields import Many, matching

# The modules that an installer loads. It reads their parameters from /drivers/MODULE.conf.
MODULES = ("nvidia", "nvidia-modeset", "nvidia-uvm")
_GSP_PARAMETER = "NVreg_EnableGpuFirmware"


def _respell_modules(value: Any) -> Any:
    """The kernel takes a dash or an underscore in a module's name."""
    if not isinstance(value, dict):
        return value
    by_module = {}
    for given, parameters in value.items():
        name = str(given).lower().replace("_", "-")
        if name not in MODULES:
            raise ValueError(f"{given!r:.60} is no module of the driver. {suggest(name, MODULES)}")
        if name in by_module:
            raise ValueError(f"{name} is given twice")
        by_module[name] = parameters or ()
    return by_module


_Parameter = Annotated[
    str, matching(r"\w{1,100}=[\w.,:;=+/-]{1,1000}", "a parameter, such as Name=value", tidy=str)
]
ModuleParameters = Annotated[dict[str, Many[_Parameter]], BeforeValidator(_respell_modules)]


def turns_gsp_off(parameters: Mapping[str, Sequence[str]]) -> bool:
    """Whether the parameters keep the GPU's own processor off, which needs proprietary modules."""
    values = dict(word.split("=", 1) for word in parameters.get("nvidia", ()))
    return values.get(_GSP_PARAMETER, "").lower() in ("0", "0x0")


def parameter_files(parameters: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Return the files, by name, that the GPU Operator's `kernelModuleConfig` takes."""
    return {
        f"{module}.conf": "".join(f"{word}\n" for word in words)
        for module, words in sorted(parameters.items())
        if words
    }
