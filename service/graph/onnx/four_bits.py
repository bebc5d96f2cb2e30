"""No tensor here has elements of four bits. So such weights are read as bytes, and a node is added to unpack them."""

from collections.abc import Iterable
from math import prod
from typing import TYPE_CHECKING

from ...errors import clipped
from ...kernels.launch import ceiling
from ...tensor import MAX_RANK
from .types import FOUR_BIT_RANGES

if TYPE_CHECKING:
    import onnx

UNPACKING = "clserve.UnpackFourBits"
# Any other could hand a zero point on to QuantizeLinear, which would then saturate at the range of int8.
_READERS = ("QuantizeLinear", "DequantizeLinear", "GatherBlockQuantized")


def store_four_bits_as_bytes(graph: "onnx.GraphProto", every_node: Iterable["onnx.NodeProto"]) -> None:
    from onnx.helper import make_attribute, make_node

    tensors = {
        each.name: each
        for each in graph.initializer
        # Others are left for the reader to refuse.
        if each.data_type in FOUR_BIT_RANGES and min(each.dims, default=0) >= 0 and len(each.dims) <= MAX_RANK
    }
    for node in every_node if tensors else ():
        if node.op_type not in _READERS and not tensors.keys().isdisjoint(node.input):
            raise ValueError(f"{clipped(str(node.op_type))} reads a tensor of four bits, which is not supported")
        if node.op_type == "QuantizeLinear" and len(node.input) == 3 and node.input[2] in tensors:
            node.attribute.append(make_attribute("output_dtype", tensors[node.input[2]].data_type))
    for place in reversed([place for place, each in enumerate(graph.input) if each.name in tensors]):
        del graph.input[place]
    domain, _, operator = UNPACKING.partition(".")
    for name, tensor in tensors.items():
        tensor.name = f"{name} (packed)"
        node = make_node(operator, [tensor.name], [name], domain=domain, data_type=tensor.data_type)
        node.attribute.append(make_attribute("shape", list(tensor.dims), attr_type=node.attribute[0].INTS))
        graph.node.append(node)
        tensor.data_type, tensor.dims[:] = tensor.UINT8, [ceiling(prod(tensor.dims), 2)]
