"""The head of a network that embeds: one vector for each image or text."""

from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from ...fields import one_of
from ...tensor import Array, TensorSpec
from ..launch import Grid, pack
from ..primitive import OUTPUT, Arrays, Input, Parameters, Sample, Specs, wrong_shape
from .operation import DetectionPrimitive, KernelCall

Pooling = Annotated[Literal["none", "first", "mean"], one_of("pooling", ("none", "first", "mean"))]


class PoolingParameters(Parameters):
    pooling: Pooling = Field("none", description="`none` keeps all of a row's values, in their order.")
    normalize: bool = Field(True, description="Whether each vector gets a length of 1, in the L2 norm.")


class PoolTokens(DetectionPrimitive[PoolingParameters]):
    name = "pool_tokens"
    inputs = (
        Input("features", "[N, tokens, width], or [N, ...] with no pooling."),
        Input("mask", "[N, tokens]. The mean leaves out the tokens that have 0.", required=False),
    )
    tolerance = 1e-5

    def infer(self, params: PoolingParameters, specs: Specs) -> TensorSpec:
        features = specs["features"]
        shape = features.shape
        if len(shape) < 2 or not features.size:
            raise wrong_shape("features", shape, "it must have a row of values for each input")
        if params.pooling == "none":
            return TensorSpec("float32", (shape[0], features.size // shape[0]))
        if len(shape) != 3:
            raise wrong_shape("features", shape, f"the pooling {params.pooling} takes [N, tokens, width]")
        if "mask" in specs and specs["mask"].shape != shape[:2]:
            raise wrong_shape("mask", specs["mask"].shape, f"the tokens are {list(shape[:2])}")
        return TensorSpec("float32", (shape[0], shape[2]))

    def calls(self, params: PoolingParameters, specs: Specs) -> list[KernelCall]:
        rows, width = (output := self.infer(params, specs)).shape
        tokens, is_mean = specs["features"].size // output.size, params.pooling == "mean"
        arguments = pack(rows, tokens, tokens if is_mean else 1, width, params.normalize)
        reads = ["features", "mask" if is_mean and "mask" in specs else None]
        return [KernelCall("pool_tokens", reads, {OUTPUT: output}, Grid(rows, rows), arguments)]

    def define(self, params: PoolingParameters, inputs: Arrays) -> Array:
        features = inputs["features"].astype(np.float64)
        if params.pooling == "mean":
            kept = inputs.get("mask", np.ones(features.shape[:2]))[..., None] != 0
            vectors = np.where(kept, features, 0).sum(1) / np.maximum(kept.sum(1), 1)
        else:
            vectors = features[:, 0] if params.pooling == "first" else features.reshape(len(features), -1)
        if params.normalize:
            vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return np.asarray(vectors, np.float32)

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        features = random.standard_normal((3, 5, 301), np.float32)
        mask = (np.arange(5) < np.array([[5], [2], [0]])).astype(np.float32)
        yield Sample({"pooling": "mean"}, {"features": features, "mask": mask})
        yield Sample({"pooling": "mean", "normalize": False}, {"features": features})
        yield Sample({"pooling": "first"}, {"features": features})
        yield Sample({}, {"features": features[:, :2, :7].copy()})
