"""What stands for a model in a pipeline until a request's parameters name it."""

from collections.abc import Iterator

from pydantic import Field

from ..fields import Precision
from ..kernels.primitive import Arrays, Input, Layout, Parameters, Primitive, Specs, Step
from ..tensor import DTYPES
from .format import NodeDescription, PipelineDescription


class ModelParameters(Parameters):
    layout: Layout = Field("nchw", description="`nhwc` takes inputs of rank 4 with their second axis moved to the end.")
    precision: Precision | None = Field(None, description="By default, the model's own setting.")


class ModelPrimitive(Primitive[ModelParameters]):
    parameters = ModelParameters

    def lower(self, params: ModelParameters, specs: Specs) -> list[Step]:
        raise NotImplementedError("A network needs a device and buffers for its constants, so it has `build` instead.")

    def define(self, params: ModelParameters, inputs: Arrays) -> Arrays:
        raise NotImplementedError("Each of a network's layers has its own definition.")


class UnchosenModel(ModelPrimitive):
    """It has whatever inputs and outputs the pipeline uses."""

    def __init__(self, node: NodeDescription, pipeline: PipelineDescription) -> None:
        self.name = node.name
        self.inputs = tuple(Input(name, "", tuple(DTYPES)) for name in node.inputs)
        named = (reference.partition(".") for reference in _references(pipeline))
        self.outputs = tuple({output: 0 for name, _, output in named if name == node.name and output}) or ("output",)

    def check(self, params: ModelParameters, dtypes: object) -> None:
        return None

    def infer(self, params: ModelParameters, specs: Specs) -> Specs:
        raise NotImplementedError


def _references(pipeline: PipelineDescription) -> Iterator[str]:
    yield from pipeline.outputs.values()
    for node in pipeline.nodes:
        for value in node.inputs.values():
            yield from value if isinstance(value, list) else [value]
