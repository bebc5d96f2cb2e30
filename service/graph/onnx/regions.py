"""Finds the stretches of a file that one primitive does."""

from ...errors import ServiceError
from .box_loops import loop_over_boxes
from .file import OnnxFile, in_order
from .level_pooling import pooling_by_level
from .operator import OnnxNode
from .probing import Evaluate, Prober


def with_regions(file: OnnxFile, evaluate: Evaluate) -> OnnxFile:
    """Of a file that has nothing unsupported."""
    if not any(node.operator in ("Loop", "RoiAlign") for node in file.nodes):
        return file
    prober = Prober(file, evaluate)
    inner = {node.inputs[0] for node in file.nodes if node.operator.startswith("Scatter") and node.inputs}

    def recognised(node: OnnxNode) -> OnnxNode:
        try:
            if node.operator == "Loop":
                return loop_over_boxes(prober, node)
            return pooling_by_level(prober, node) if inner.isdisjoint(node.outputs) else node
        except (ServiceError, LookupError, TypeError, AttributeError, ArithmeticError, ValueError):
            # Its attributes are wrong, which translating it will say.
            return node

    nodes, _ = in_order(list(map(recognised, file.nodes)), {*file.inputs, *file.weights}, file.outputs)
    return file._replace(nodes=nodes)
