"""A pipeline's constants, held to the same rules as the tensors in a request."""

import json

from ..fields import validated
from ..tensor import Array
from ..wire.json_decoder import array_of
from .format import Constant


def read_constant(name: str, tensor: object, bare_dtype: str) -> Array:
    field = f"pipeline.constants.{name}"
    constant = validated(Constant, tensor if isinstance(tensor, dict) else {"dtype": bare_dtype, "data": tensor}, field)
    return array_of(json.dumps(constant.data).encode(), constant.dtype, constant.shape, field)
