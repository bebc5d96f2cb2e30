"""Where a file squeezes a column of found rows into a list, as paddle2onnx does after its NMS.

A Squeeze with no axes also takes away the rows' axis when there is just one row. The Gather that reads the list then
has no axis to gather from, so as written the file fails on any image with exactly one box. Keeping that axis changes
no answer that the file can give.
"""

from ..padding import Padding
from ..values import Value
from .file import OnnxFile
from .operator import OnnxNode
from .padded_operator import Results, at_capacity, followed, source_operator
from .padded_shapes import squeeze

# No file can name it, since `unsupported` sees a file before this is put in.
_TO_LIST = "\0SqueezeToList"


@source_operator(_TO_LIST)
def squeeze_to_list(padding: Padding, node: OnnxNode, value: Value) -> Value | Results:
    node, lengths = node._replace(operator="Squeeze"), padding.shape_of(value)
    ones = [axis for axis, length in enumerate(lengths) if length == 1]
    if value.rank < 1 or len(ones) < value.rank - 1:
        return squeeze(padding, node, value)
    axes = ones[len(ones) == value.rank :]
    return followed(padding, node, value, at_capacity(axes)) if axes else [value]


def with_squeezed_lists(file: OnnxFile) -> OnnxFile:
    read_otherwise = set(file.outputs)
    for node in file.nodes:
        read_otherwise.update(node.inputs[node.operator == "Gather" :])

    def is_list(node: OnnxNode) -> bool:
        has_no_axes = len(node.inputs) == 1 and not node.attributes
        return node.operator == "Squeeze" and has_no_axes and read_otherwise.isdisjoint(node.outputs)

    return file._replace(
        nodes=tuple(node._replace(operator=_TO_LIST) if is_list(node) else node for node in file.nodes)
    )
