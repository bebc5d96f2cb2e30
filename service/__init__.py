"""clserve. The names here are its Python interface, and the modules are internal."""

from .client import AsyncClient, Client, Handle, Predictions, Result, ServiceError, SetupError, coco_run_lengths
from .version import __version__

__all__ = [
    "AsyncClient",
    "Client",
    "Handle",
    "Predictions",
    "Result",
    "ServiceError",
    "SetupError",
    "__version__",
    "coco_run_lengths",
]
