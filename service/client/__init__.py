"""The Python client. With NumPy, it is all that importing this loads: no OpenCL and no web framework."""

from ..errors import ServiceError, SetupError
from ..tensor import Handle
from ..wire.masks import coco_run_lengths
from .asynchronous import AsyncClient
from .calls import Result
from .predictions import Predictions
from .synchronous import Client

__all__ = ["AsyncClient", "Client", "Handle", "Predictions", "Result", "ServiceError", "SetupError", "coco_run_lengths"]
