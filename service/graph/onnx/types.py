"""ONNX's element types."""

from ...tensor import DTYPES

# By their numbers in `TensorProto`.
STORED_TYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
}
# Inside a network, narrower floats are computed as float32.
COMPUTED_TYPES = {dtype: dtype for dtype in DTYPES} | {"float16": "float32", "bfloat16": "float32"}
# The least and the greatest level of uint4 and int4. Inside a network, both are held as int8.
FOUR_BIT_RANGES = {21: (0, 15), 22: (-8, 7)}
