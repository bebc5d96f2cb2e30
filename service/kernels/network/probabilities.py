"""A classifier's head: its one output as a probability for each class."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from ...errors import invalid
from ...fields import one_of
from ...tensor import Array, TensorSpec
from ..primitive import OUTPUT, Arrays, Input, Parameters, Primitive, Specs, Step, Views
from .elementwise import Elementwise
from .functions import Function
from .operation import GENERAL, SingleKernel
from .reduction import Reduction, reduce
from .strided import Strided


class ProbabilitiesParameters(Parameters):
    activation: Annotated[
        Literal["softmax", "sigmoid", "none"], one_of("activation", ("softmax", "sigmoid", "none"))
    ] = Field("softmax", description="`none` where the network gives probabilities already.")
    images: int = Field(1, description="More than one for a batch of requests, whose rows then follow each other.")


class Probabilities(Primitive[ProbabilitiesParameters]):
    name = "probabilities"
    inputs = (Input("logits", "[1, classes].", ("float32",)),)
    variants = GENERAL
    size_field = "inputs.logits"
    parameters = ProbabilitiesParameters

    def infer(self, params: ProbabilitiesParameters, specs: Specs) -> TensorSpec:
        logits = specs["logits"]
        if logits.size // params.images not in (1, *logits.shape):
            raise invalid("params.head", f"A classifier gives one row of scores, and this gives {list(logits.shape)}.")
        return TensorSpec("float32", (logits.size,))

    def lower(self, params: ProbabilitiesParameters, specs: Specs) -> list[Step] | Views:
        row = Strided.dense((params.images, specs["logits"].size // params.images))
        if params.activation == "none":
            return Views("logits")
        operation: SingleKernel = Reduction(row, row, "softmax", 1.0)
        if params.activation == "sigmoid":
            operation = Elementwise(row, row, (Function("sigmoid"),), ())
        return [Step(operation, GENERAL, operation.bound("logits"), (OUTPUT,))]

    def define(self, params: ProbabilitiesParameters, inputs: Arrays) -> Array:
        row = np.ravel(inputs["logits"])
        if params.activation == "softmax":
            return reduce(row.reshape(params.images, -1), "softmax", (1,), 1.0).ravel()
        return Function("sigmoid").apply(row) if params.activation == "sigmoid" else row
