"""A head's pipeline as a part of a larger one."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..graph.format import PipelineDescription
from ..tasks.detect import Detect
from ..tensor import Shape
from .wiring import index_to_rank

# The head's own names get this, so that none is one of the larger pipeline's.
PREFIX = "head/"
# What the larger pipeline calls its network. No model can have this name.
NETWORK = "/"
DETECTIONS = Detect.outputs


class HeadPipeline(NamedTuple):
    description: PipelineDescription
    is_shipped: bool


class HeadPart(NamedTuple):
    """In the pipeline format."""

    # Those that nothing feeds.
    inputs: dict[str, Any]
    constants: dict[str, Any]
    nodes: list[dict[str, Any]]
    outputs: dict[str, str]

    @classmethod
    def of(cls, head: PipelineDescription, given: Mapping[str, str], wired: Mapping[str, Shape]) -> "HeadPart":
        """`given` names the value that feeds each of the head's inputs. `wired` has the shapes of the network's."""
        given, slices = dict(given), []
        for port, own in wired.items():
            shape = getattr(head.inputs.get(port), "shape", None)
            if shape and (index := index_to_rank(own, len(shape))):
                inputs, given[port] = {"data": given[port]}, f"rank/{port}"
                slices.append(
                    {"name": given[port], "primitive": "strided_slice", "inputs": inputs, "params": {"index": index}}
                )

        def renamed(value: str | list[str]) -> Any:
            return list(map(renamed, value)) if isinstance(value, list) else given.get(value, PREFIX + value)

        return cls(
            {PREFIX + name: {"optional": True} for name in head.inputs if name not in given},
            {PREFIX + name: tensor for name, tensor in head.constants.items()},
            slices
            + [
                node.model_dump()
                | {"name": PREFIX + node.name, "inputs": {port: renamed(value) for port, value in node.inputs.items()}}
                for node in head.nodes
            ],
            {name: renamed(value) for name, value in head.outputs.items()},
        )
