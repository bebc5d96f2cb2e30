"""What Frigate sends, and what it expects back."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson

from ...errors import Code, ServiceError, clipped, unknown_name
from ...models.frigate_detector import ROWS
from ...models.frigate_types import MODEL_TYPES
from ...tensor import DTYPES, MAX_RANK, Array, TensorSpec

_MAX_HEADER_BYTES = 2**12


class Greeting(NamedTuple):
    file: str

    @staticmethod
    def reply(is_loaded: bool) -> bytes:
        return orjson.dumps({"model_available": is_loaded, "model_loaded": is_loaded})


class Upload(NamedTuple):
    file: str
    content: memoryview

    @staticmethod
    def reply(is_loaded: bool) -> bytes:
        return orjson.dumps({"model_saved": is_loaded, "model_loaded": is_loaded})


class Detection(NamedTuple):
    model_type: str
    tensor: Array

    @staticmethod
    def reply(predictions: Sequence[Mapping[str, Any]] = ()) -> bytes:
        """float32 [20, 6]: class, score, y1, x1, y2, x2. The best come first, and zeros follow the last."""
        rows = np.zeros((ROWS, 6), np.float32)
        for place, each in enumerate(predictions[:ROWS]):
            left, top, right, bottom = each["box"]
            rows[place] = each["class"], each["score"], top, left, bottom, right
        # Unlike `clip`, `fmax` makes NaN 0.
        rows[:, 2:] = np.fmin(np.fmax(rows[:, 2:], 0), 1)
        return rows.tobytes()


def _malformed(cause: str) -> ServiceError:
    return ServiceError(Code.UNREADABLE, f"A message is not of Frigate's protocol. {cause}")


def read_message(frames: Sequence[memoryview]) -> Greeting | Upload | Detection:
    if len(frames) not in (1, 2) or len(frames[0]) > _MAX_HEADER_BYTES:
        raise _malformed(f"It must have a header of at most {_MAX_HEADER_BYTES} bytes, and at most one more frame.")
    try:
        header = orjson.loads(frames[0])
    except orjson.JSONDecodeError:
        raise _malformed("Its header is not JSON.") from None
    match header, frames[1:]:
        case {"model_request": True, "model_name": str(file)}, []:
            return Greeting(file)
        case {"model_data": True, "model_name": str(file)}, [content]:
            return Upload(file, content)
        case {"shape": list(shape), "dtype": str(dtype), "model_type": str(model_type)}, [content]:
            if model_type not in MODEL_TYPES:
                raise _malformed(unknown_name("model_type", model_type, MODEL_TYPES))
            return Detection(model_type, _tensor(dtype, shape, content))
    raise _malformed("It is no greeting, upload or detection.")


def _tensor(dtype: str, shape: list[int], content: memoryview) -> Array:
    if dtype not in DTYPES:
        raise _malformed(unknown_name("type", dtype, DTYPES))
    if len(shape) > MAX_RANK or not all(type(length) is int and length > 0 for length in shape):
        raise _malformed(f"{clipped(str(shape))} is no shape of an image.")
    if (spec := TensorSpec(dtype, tuple(shape))).nbytes != len(content):
        raise _malformed(f"Its tensor is {spec}, which takes {spec.nbytes} bytes, but {len(content)} came.")
    return np.frombuffer(content, DTYPES[dtype]).reshape(shape)
