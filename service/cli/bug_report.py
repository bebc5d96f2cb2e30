"""The report that `doctor` and `benchmark` give, for an owner of a device that we do not have to paste in public."""

import getpass
import os
import platform
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ..runtime.devices import Device
from ..runtime.missing_drivers import missing_drivers
from ..version import __version__
from .profiles import Profile

Facts = dict[str, Any]

_DRIVERS_VARIABLES = ("OCL_ICD_", "RUSTICL_", "HSA_OVERRIDE_", "POCL_CPU_", "POCL_MAX_")
_SLOWEST = 10
# Those of device files are the same on every machine, and are what the advice is about.
_PATH = re.compile(r"""(?<![\w)/])(?!/dev/dri\b)(?:[A-Za-z]:[\\/]|\\\\|~?/)[^\s"'`,;()]+""")
# What a driver, the system or the user wrote. Elsewhere, a host called "intel" would spoil a device's name.
_FREE_TEXT = frozenset({"system", "variables", "error", "passed_over", "faults", "set_aside", "problem"})


def _described(device: Device) -> Facts:
    handle = device.handle
    own = {"name": device.name, "driver": device.driver, "version": handle.version, "memory_bytes": device.memory_bytes}
    return own | device.traits._asdict() | {"extensions": handle.extensions}


def machine_facts(devices: list[Device]) -> Facts:
    variables = {name: value for name, value in os.environ.items() if name.startswith(_DRIVERS_VARIABLES)}
    return {
        "versions": {"clserve": __version__, "python": platform.python_version(), "pyopencl": version("pyopencl")},
        "system": platform.platform(),
        "variables": {name: "<path>" if re.search(r"[\\/]", value) else value for name, value in variables.items()},
        "devices": list(map(_described, devices)),
        "advice": missing_drivers(devices),
    }


def serving_facts(health: Mapping[str, Any]) -> Facts:
    return {
        "device": f"{health['device']} ({health['driver']})",
        "passed_over": {each["device"]: each["reason"] for each in health.get("passed_over", ())},
        "set_aside": health["cache"]["set_aside"],
        "tuning": health["tuning"],
    }


def layer_facts(profile: Profile) -> Facts:
    """A layer goes by its class of shapes, since its name is the user's."""
    layers: list[Facts] = [
        {
            **{key: chosen.get(key) for key in ("shape_class", "variant", "tuning", "source", "reason")},
            "kernels": list(dict.fromkeys(each["kernel"] for each in launches)),
            **{key: launches[0].get(key) for key in ("operations", "bytes")},
            "ms": round(sum(each["ms"] for each in launches), 4),
        }
        for chosen, launches in profile.steps()
    ]
    layers.sort(key=lambda each: -each["ms"])
    times = defaultdict(list)
    for each in layers:
        times[each["variant"], tuple(each["kernels"]), each["source"], each["reason"]].append(each["ms"])
    unused = Counter((each["variant"], each["reason"]) for each in profile.selection if not each["chosen"])
    return {
        "serving": [
            {
                "variant": name,
                "kernels": kernels,
                "source": source,
                "reason": why,
                "layers": len(ms),
                "ms": round(sum(ms), 4),
            }
            for (name, kernels, source, why), ms in sorted(times.items(), key=lambda pair: -sum(pair[1]))
        ],
        "not_serving": [{"variant": name, "reason": why, "layers": count} for (name, why), count in unused.items()],
        "slowest_layers": layers[:_SLOWEST],
    }


def anonymous(facts: Facts, cache_folder: Path) -> Facts:
    """With no paths, and with neither the user's name nor the host's in any message."""
    folders, names = [cache_folder.absolute()], [platform.node(), platform.node().partition(".")[0]]
    # A container's user may have no name and no home.
    with suppress(OSError, KeyError, RuntimeError):
        folders.append(Path.home())
        names.append(getpass.getuser())

    def cleaned(value: Any, is_free: bool) -> Any:
        if isinstance(value, dict):
            return {key: cleaned(each, is_free or key in _FREE_TEXT) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [cleaned(each, is_free) for each in value]
        if not (is_free and isinstance(value, str)):
            return value
        # These may have spaces, at which a path would seem to end.
        for folder in (each for each in folders if each.name):
            value = value.replace(str(folder), "/folder")
        value = _PATH.sub("<path>", value)
        for name in filter(None, names):
            value = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "<name>", value)
        return value

    return {key: cleaned(each, key in _FREE_TEXT) for key, each in facts.items()}
