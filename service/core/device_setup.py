"""Opening the device that the settings name."""

from ..errors import SetupError
from ..runtime.context import DeviceContext
from ..runtime.devices import NO_DEVICE, Device, choose_device, list_devices
from ..runtime.disk import prepare_cache_folder
from ..settings import DeviceSettings


def find_devices(settings: DeviceSettings) -> list[Device]:
    prepare_cache_folder(settings.cache_dir, settings.max_cache_bytes)
    if devices := list_devices():
        return devices
    raise SetupError(NO_DEVICE)


def find_device(settings: DeviceSettings) -> Device:
    return choose_device(settings.device, find_devices(settings))


def open_context(settings: DeviceSettings) -> DeviceContext:
    return DeviceContext(find_device(settings), prepare_cache_folder(settings.cache_dir, settings.max_cache_bytes))
