"""batch_axis: gives a network's rows the first axis that their head takes, where the file leaves that out."""

from ..tensor import Array, TensorSpec
from .primitive import Arrays, Input, Parameters, Primitive, Specs, Views


class BatchAxis(Primitive[Parameters]):
    """In a batch of requests the network adds the axis itself, since only it can tell their rows apart."""

    name = "batch_axis"
    summary = "Takes [N, C] to [1, N, C], with no launch."
    inputs = (Input("data", "[N, C], or [B, N, C], which stays as it is."),)
    variants = ()

    def infer(self, params: Parameters, specs: Specs) -> TensorSpec:
        dtype, shape = specs["data"]
        return TensorSpec(dtype, (1, *shape)[-3:])

    def lower(self, params: Parameters, specs: Specs) -> Views:
        return Views("data")

    def define(self, params: Parameters, inputs: Arrays) -> Array:
        return inputs["data"].reshape((1, *inputs["data"].shape)[-3:])
