"""gather_channels: what a head holds for some anchors besides their boxes and scores."""

from collections.abc import Iterator
from math import prod
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from ...errors import invalid
from ...fields import Flag
from ...tensor import Array, TensorSpec
from ..launch import Grid, ceiling, pack
from ..primitive import OUTPUT, Arrays, Sample, Specs, rows_of, specs_of
from ..variant import CACHE_MISS_NANOSECONDS, WorstCase
from .head import Head, HeadParameters, head_input, random_levels
from .operation import DetectionPrimitive, KernelCall
from .values import Channel, ChannelShape, index_input, require_inside, require_rows


class GatherChannelsParameters(HeadParameters):
    shape: ChannelShape = Field((), description="The shape of what each anchor gives. By default, one number.")
    first_channel: Channel | None = Field(None, description="By default, the channels are the last ones.")
    exact: Flag = Field(False, description="Channels past these are refused, and not passed over.")


def _resolve(params: GatherChannelsParameters, specs: Specs) -> tuple[Head, range]:
    head, count = Head.of(params, specs, "data"), prod(params.shape)
    first = max(head.channels - count, 0) if params.first_channel is None else params.first_channel
    if first + count > head.channels or (params.exact and first + count < head.channels):
        name = head.levels[0].name
        message = f"As {params.layout}, {specs[name]} has {head.channels} channels, and {first + count} are needed."
        raise invalid(f"inputs.{name}", message)
    require_rows(specs, specs["indices"].size, "indices")
    head.require_source_of_indices(specs)
    return head, range(first, first + count)


class GatherChannels(DetectionPrimitive[GatherChannelsParameters]):
    name = "gather_channels"
    summary = "Reads some channels of the chosen anchors from a detector's head, such as keypoints or an angle."
    inputs = (
        head_input("data", "the channels"),
        index_input("indices", "[K]: the anchors, as `select` gives them.", required=True),
    )
    row_ports = ("indices",)
    size_field = "params.shape"
    scalars = frozenset({"scale", "zero_point"})
    # NaN has no one pattern of bits.
    tolerance = 1e-12
    example: ClassVar[dict[str, Any]] = {
        "inputs": {"data": [[[1, 2, 3], [4, 5, 6]]], "indices": [1]},
        "params": {"shape": [2]},
    }

    def infer(self, params: GatherChannelsParameters, specs: Specs) -> TensorSpec:
        _resolve(params, specs)
        return TensorSpec("float32", (specs["indices"].size, *params.shape))

    def check_values(self, params: GatherChannelsParameters, specs: Specs, inputs: Arrays) -> None:
        if "indices" in inputs:
            head, _ = _resolve(params, specs)
            require_inside(inputs, "indices", 0, head.images * head.anchors)

    def worst_case(self, params: GatherChannelsParameters, specs: Specs) -> WorstCase:
        return WorstCase(CACHE_MISS_NANOSECONDS * self.infer(params, specs).size)

    def calls(self, params: GatherChannelsParameters, specs: Specs) -> list[KernelCall]:
        (head, channels), output = _resolve(params, specs), self.infer(params, specs)
        arguments = head.packed() + pack(output.shape[0], channels.start, len(channels))
        grid = Grid(ceiling(output.size, 2**16), ceiling(output.size, 256))
        reads = [*head.reads, "indices", rows_of("indices")]
        return [KernelCall("gather_channels", reads, {OUTPUT: output}, grid, arguments)]

    def define(self, params: GatherChannelsParameters, inputs: Arrays) -> Array:
        (head, channels), indices = _resolve(params, specs_of(inputs)), inputs["indices"]
        known = (indices >= 0) & (indices < head.images * head.anchors)
        output = np.zeros((len(indices), len(channels)), np.float32)
        output[known] = head.values(inputs)[indices[known], channels.start : channels.stop]
        return output.reshape(len(indices), *params.shape)

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        indices = {"indices": random.integers(0, 18, 70)}
        yield Sample({"shape": [2, 3]}, random_levels(random, "data", "float32", (2, 11, 9)) | indices)
        quantised = {"first_channel": 1, "layout": "nhwc", "scale": [0.5, 2], "zero_point": 9}
        yield Sample(quantised, random_levels(random, "data", "uint8", (1, 4, 4, 3), (1, 2, 1, 3)) | indices)
