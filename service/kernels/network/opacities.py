"""A matte's first node: the network's output as opacities."""

from typing import Annotated, Literal

from ...fields import one_of
from ...tensor import Array, TensorSpec
from ..primitive import OUTPUT, Arrays, Input, Parameters, Primitive, Specs, Step, Views
from .elementwise import Elementwise
from .functions import Function
from .operation import GENERAL
from .strided import Strided


class OpacitiesParameters(Parameters):
    activation: Annotated[Literal["sigmoid", "none"], one_of("activation", ("sigmoid", "none"))] = "none"


class Opacities(Primitive[OpacitiesParameters]):
    name = "opacities"
    inputs = (Input("data", "Of any shape.", ("float32",)),)
    variants = GENERAL

    def infer(self, params: OpacitiesParameters, specs: Specs) -> TensorSpec:
        return specs["data"]

    def lower(self, params: OpacitiesParameters, specs: Specs) -> list[Step] | Views:
        if params.activation == "none":
            return Views("data")
        row = Strided.dense((1, specs["data"].size))
        operation = Elementwise(row, row, (Function("sigmoid"),), ())
        return [Step(operation, GENERAL, operation.bound("data"), (OUTPUT,))]

    def define(self, params: OpacitiesParameters, inputs: Arrays) -> Array:
        return Function("sigmoid").apply(inputs["data"]) if params.activation == "sigmoid" else inputs["data"]
