"""Opening the device that the settings name."""

import logging
from itertools import islice
from pathlib import Path

from ..compiler.samples import candidates_for, network_steps, sample_steps
from ..errors import SetupError
from ..kernels import PRIMITIVES
from ..runtime.builder import Builder, Wanted
from ..runtime.checks import Verdict
from ..runtime.context import DeviceContext, finish_opening_early
from ..runtime.devices import EVERY_GPU, NO_DEVICE, Device, list_devices, matching_devices
from ..runtime.disk import prepare_cache_folder
from ..settings import DeviceSettings
from .fitting import Verdicts, check_fitted

logger = logging.getLogger("clserve")


def find_devices(settings: DeviceSettings) -> list[Device]:
    prepare_cache_folder(settings.cache_dir, settings.max_cache_bytes)
    finish_opening_early()
    if devices := list_devices():
        return devices
    raise SetupError(NO_DEVICE)


def _require_working(context: DeviceContext, rechecks: bool) -> None:
    """By a copy, a convolution and NMS, which nearly every job needs. One kind of kernel for each is enough."""
    builder = Builder(context)

    def check(wanted: Wanted) -> Verdicts:
        unproven = {spec: make for spec, make in wanted.items() if rechecks or not builder.has_passed(spec)}
        return dict.fromkeys(wanted, Verdict()) | builder.check(unproven)

    steps = {name: next(sample_steps(PRIMITIVES[name])) for name in ("strided_slice", "nms")}
    steps["convolution"] = next(network_steps("convolution"))
    ways = {
        name: [each for each in candidates_for([step], context.device.traits) if each.variant.general]
        for name, step in steps.items()
    }
    for name, first in zip(ways, check_fitted((each[0] for each in ways.values()), check), strict=True):
        if first.faults and all(each.faults for each in check_fitted(ways[name][1:], check)):
            raise SetupError(f"No kernel for {name} works there: {next(iter(first.faults.values()))}")


def _working(device: Device, folder: Path, rechecks: bool, passed_over: dict[str, str]) -> DeviceContext | None:
    try:
        _require_working(context := DeviceContext(device, folder), rechecks and device.checks_apart)
    except SetupError as error:
        logger.warning("Passing over %s. %s", device, error)
        passed_over[str(device)] = str(error)
        return None
    return context


def open_contexts(settings: DeviceSettings, rechecks: bool = False) -> tuple[list[DeviceContext], dict[str, str]]:
    """For each name, the best device that matches and can run our kernels, or else the last that matches.

    They come with why each better one was passed over. Unless it `rechecks`, which takes a second, a device that has
    passed before is trusted. An upgrade can break a driver and leave its version as it was.
    """
    devices, folder = find_devices(settings), prepare_cache_folder(settings.cache_dir, settings.max_cache_bytes)
    opened: dict[int, DeviceContext] = {}
    passed_over: dict[str, str] = {}
    for wanted in settings.device:
        matches = matching_devices(wanted, devices)
        takes_all = wanted.strip().lower() == EVERY_GPU and len(matches) > 1
        checked = (_working(each, folder, rechecks, passed_over) for each in matches[: None if takes_all else -1])
        working = list(islice(filter(None, checked), None if takes_all else 1))
        for context in working or [DeviceContext(matches[-1], folder)]:
            opened.setdefault(context.device.index, context)
    return list(opened.values()), passed_over


def open_context(settings: DeviceSettings) -> DeviceContext:
    """Of the first device."""
    return open_contexts(settings)[0][0]


def find_device(settings: DeviceSettings) -> Device:
    return open_context(settings).device
