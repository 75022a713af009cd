"""The fabric manager's settings: NVIDIA's file, with the pod's NVFM_CONFIG_ variables on top."""

import re
from collections.abc import Mapping

from pipeline.node.driver.errors import DriverError
from pipeline.node.driver.machine import Machine

_SHIPPED = "usr/share/nvidia/nvswitch/fabricmanager.cfg"
_PREFIX = "NVFM_CONFIG_"
# Only with these does its exit status say whether the switches are configured.
_FIXED = {"DAEMONIZE": "1", "FM_STAY_RESIDENT_ON_FAILURES": "0"}


def read_settings(machine: Machine, env: Mapping[str, str]) -> dict[str, str]:
    settings = dict(re.findall(r"(?m)^(\w+)=(.*)", machine.read(_SHIPPED)))
    for variable, value in env.items():
        if (name := variable.removeprefix(_PREFIX)) == variable:
            continue
        if not re.fullmatch(r"\w+", name) or "\n" in value:
            raise DriverError(f"{variable} is {value!r}; write {_PREFIX}NAME=value on one line")
        if _FIXED.get(name, value) != value:
            raise DriverError(
                f"{variable}={value} would hide whether the fabric manager has started; unset it"
            )
        settings[name] = value
    return settings | _FIXED


def render(settings: Mapping[str, str]) -> str:
    return "".join(f"{name}={value}\n" for name, value in settings.items())
