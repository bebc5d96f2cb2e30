"""clserve. The names here are its Python interface, and the modules are internal."""

from .version import __version__

if __name__ == "service":
    # In a checkout this folder hides the package of that older name, and must not make a second copy of each class.
    __path__ = [__path__[0].removesuffix("service") + "old_name"]
else:
    from .client import AsyncClient, Client, Handle, Predictions, Result, ServiceError, SetupError, coco_run_lengths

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
