"""What `Client.local` is given, checked before the engines are imported, so that the device can open meanwhile."""

import os
from collections.abc import Mapping

from ..errors import ServiceError, SetupError, unknown_name
from ..fields import validated
from ..runtime.context import open_early
from ..settings import ServiceSettings

# The process that first opened a device. A driver's threads and locks do not survive a fork.
_opener: int | None = None


def is_forked() -> bool:
    return _opener not in (None, os.getpid())


def require_unforked() -> None:
    if is_forked():
        raise SetupError(
            "This process was forked after Client.local opened a device, and OpenCL does not work across a fork. "
            'Start workers with multiprocessing.get_context("spawn"), or open a client only in each worker.'
        )


def begin_opening(settings: Mapping[str, object]) -> ServiceSettings:
    global _opener
    require_unforked()
    for name in settings.keys() - ServiceSettings.model_fields.keys():
        raise SetupError(unknown_name("setting", name, ServiceSettings.model_fields))
    for name in "models", "device":
        if isinstance(given := settings.get(name), int | str | os.PathLike | list | tuple):
            # A name may have a comma, which only the variable takes to be between two.
            names = list(map(str, given if isinstance(given, list | tuple) else [given]))
            settings = {**settings, name: None if names == [""] and name == "device" else names}
    try:
        checked = validated(ServiceSettings, {name: value for name, value in settings.items() if value is not None})
    except ServiceError as error:
        raise SetupError(error.message) from None
    _opener = os.getpid()
    open_early(checked)
    return checked
