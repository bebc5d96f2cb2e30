"""select: scores every anchor, and keeps the candidates that pass a threshold or are among the best."""

from collections.abc import Iterator
from itertools import accumulate
from math import exp, inf, log, prod
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, get_args

import numpy as np
from pydantic import Field

from ...errors import ServiceError, invalid
from ...fields import Flag, Integer, Positive, one_of
from ...plan import COUNT_SPEC, WRONG_SCORES, DeviceTraits
from ...tensor import FLOAT_TYPES, Array, TensorSpec
from ..launch import Grid, ceiling, pack, padded
from ..primitive import COUNT, Arrays, Sample, Specs, Types, specs_of
from ..variant import WorstCase
from .head import MAX_LEVELS, Head, HeadParameters, head_input, random_levels
from .head_checks import advice_for, mistaken_rows, mistaken_shape
from .operation import DetectionPrimitive, KernelCall
from .values import (
    MAX_IMAGES,
    Channel,
    ChannelShape,
    IndexSpec,
    Pair,
    Real,
    Size,
    above,
    exponential,
    sigmoid,
    sum_in_order,
    threshold_key,
)

Activation = Literal["none", "sigmoid", "softmax"]
Background = Literal["none", "first", "last"]

_TILE = 64
_USUAL_LOCAL_BYTES, _FEW_SEGMENTS = 20 * 2**10, 2048
# A head of up to this many scores has them all looked at. A larger one has a few in each tile, and its candidates'.
_FEW_SCORES, _PROBES = 2**16, 4
# Fewer logits than this may well all lie from 0 to 1.
_TELLING_SCORES = 32
# Offsets in cells, and logarithms of sizes, stay below this. Boxes in pixels all over an image do not.
_LARGEST_UNDECODED = 6.0


class SelectParameters(HeadParameters):
    activation: Annotated[Activation, one_of("activation", get_args(Activation))] = Field(
        "none", description="Turns the classes' values into scores. With any, objectness gets a sigmoid."
    )
    first_channel: Channel = Field(0, description="The channel of class 0.")
    end_channel: Integer | None = Field(
        None, description="The channel after the last class. A negative one counts from the end."
    )
    class_count: Positive | None = Field(None, description="In place of `end_channel`: how many classes there are.")
    trailing_shape: ChannelShape | None = Field(
        None, description="The shape of what follows the classes, such as keypoints."
    )
    channel_count: Positive | None = Field(None, description="Refuses a head with any other number of channels.")
    objectness: Channel | None = Field(None, description="A channel that multiplies every score, and must pass too.")
    background: Annotated[Background, one_of("background", get_args(Background))] = Field(
        "none", description="A class that counts in a softmax, but is never a candidate."
    )
    multi_label: Flag = Field(False, description="Every class of an anchor is a candidate, and not only its best.")
    score_threshold: Real | None = Field(None, description="Candidates score above this.")
    top_k: Positive | None = Field(None, description="Keeps only this many of each image's best.")
    per_level: Flag = Field(False, description="`top_k` and `max_candidates` hold for each level.")
    max_candidates: Positive = Field(
        30_000, description="The most candidates in each image. The reply's `truncated` says if there were more."
    )
    strict: Flag = Field(False, description="Refuses a head whose shape or values show that it is being misread.")
    input_size: Size | None = Field(None, description="The size of the network's input, in pixels.")
    size_range: Pair[Real] | None = Field(
        None, description="With `strict`: the least and the most that channels 2 and 3, a box's size, may hold."
    )


class _Selection(NamedTuple):
    head: Head
    channels: range
    # The channels that may be candidates.
    classes: range
    # The anchors in each of an image's parts, and the most rows that one gives.
    parts: list[int]
    limit: int


def _resolve(params: SelectParameters, specs: Specs) -> _Selection:
    head = Head.of(params, specs, "data")
    trailing = None if params.trailing_shape is None else prod(params.trailing_shape)
    end = -trailing if trailing else params.end_channel
    if params.class_count:
        end = params.first_channel + params.class_count
    channels = range(head.channels)[params.first_channel : end]
    classes = channels[params.background == "first" : len(channels) - (params.background == "last")]
    field, given = f"inputs.{head.levels[0].name}", specs[head.levels[0].name]
    subject = f"As {params.layout}, {given} has {head.channels} channels for each anchor"
    advice = f" {advice_for(given.shape)}" * params.strict
    if not classes or (end or 0) > head.channels:
        until = "" if end is None else f" up to {end}"
        raise invalid(field, f"{subject}, which leaves no classes from channel {params.first_channel}{until}.{advice}")
    if (wanted := params.channel_count or (trailing and channels.stop + trailing)) and wanted != head.channels:
        raise invalid(field, f"{subject}, and it must have {wanted}.{advice}")
    if params.first_channel and not head.has_grid:
        if not params.class_count:
            has_objectness = params.objectness is not None
            sign = mistaken_shape(head, params.first_channel, has_objectness, bool(trailing), params.input_size)
        else:
            sign = mistaken_rows(head) if params.class_count == 1 and len(given.shape) == 3 else None
        if params.strict and sign:
            raise invalid(field, f"{subject} and {head.anchors} anchors, {sign}.{advice}")
        # No head that holds boxes has a thousand classes and far fewer anchors.
        if params.strict and head.channels > max(1000, 8 * head.anchors) and head.anchors > 4:
            other = "nhwc" if params.layout == "nchw" else "nchw"
            raise invalid(field, f"{subject} and only {head.anchors} anchors, so its layout must be {other}.{advice}")
    if params.size_range and head.channels < 4:
        raise invalid(field, f"{subject}, and so no box's size.")
    if (params.objectness or 0) >= head.channels:
        raise invalid(field, f"{subject}, and so no objectness in channel {params.objectness}.")
    parts = [head.kinds * cells for cells in head.cells] if params.per_level else [head.anchors]
    if head.images * len(parts) > MAX_IMAGES:
        raise invalid(field, f"There are {head.images} images, and the limit is {MAX_IMAGES // len(parts)}.")
    return _Selection(head, channels, classes, parts, min(params.top_k or 2**31, params.max_candidates))


def _least_value(activation: str, threshold: float | None) -> float:
    """A value below which no score passes, a little low to be safe from rounding. A softmax's is from its peak."""
    if threshold is None or (activation != "none" and threshold < 1e-30):
        return -inf
    if activation == "none":
        return threshold
    share = min(threshold, 0.999)
    return log(share if activation == "softmax" else share / (1 - share)) - 0.01


def _check_fields(params: SelectParameters, head: Head, classes: int) -> tuple[float, ...]:
    """The fields of `Check` in select_scan.cl."""
    margin = 0.01 + max(level.scale for level in head.levels) * (head.dtype not in FLOAT_TYPES)
    most = 1 + margin
    if params.activation != "none":
        # The most that any score could be if the values were probabilities.
        most = 1 / (1 + exp(-most - margin) * (max(classes - 1, 1) if params.activation == "softmax" else 1))
    probes = (_TILE * classes if head.images * head.anchors * classes <= _FEW_SCORES else _PROBES) * params.strict
    least_size, most_size = params.size_range or (-inf, inf)
    return (
        probes,
        margin,
        most * most if params.objectness is not None else most,
        least_size - margin,
        most_size + margin,
        _LARGEST_UNDECODED * (least_size == 0 and head.anchors > 1000),
    )


class Select(DetectionPrimitive[SelectParameters]):
    name = "select"
    summary = "Dequantises and activates a detector's scores, and keeps the best classes by threshold or top-k."
    inputs = (head_input("data", "the scores"),)
    outputs = ("indices", "scores", "classes", "batch_indices", "levels")
    size_field = "params.max_candidates"
    scalars = frozenset({"score_threshold", "scale", "zero_point"})
    tolerance = 1e-5
    example: ClassVar[dict[str, Any]] = {
        "inputs": {"data": [[[0.1, 0.8], [0.2, 0.1], [0.6, 0.3]]]},
        "params": {"score_threshold": 0.5},
    }

    def check(self, params: SelectParameters, dtypes: Types) -> Types:
        if params.end_channel is not None and (params.class_count or params.trailing_shape is not None):
            raise invalid("params.end_channel", "end_channel cannot be given with class_count or trailing_shape.")
        if params.strict and (threshold := params.score_threshold or 0) > 1:
            message = f"score_threshold is {threshold:g}, but scores are from 0 to 1; did you mean {threshold / 100:g}?"
            raise invalid("params.score_threshold", message)
        return {**dict.fromkeys(self.outputs, "int64"), "scores": "float32"}

    def refusal(self, params: SelectParameters, specs: Specs, notices: int) -> ServiceError:
        name, spec = next(iter(specs.items()))
        if notices & WRONG_SCORES and params.activation != "none":
            cause = f"every score in {name} is from 0 to 1, so they are probabilities already; give none"
            return invalid("params.activation", f"activation is {params.activation}, but {cause}.")
        if notices & WRONG_SCORES:
            cause = f"{name}, {spec}, has values outside 0 to 1 where its probabilities should be."
            cause += " If they are logits, they need a pipeline with an activation."
        else:
            cause = f"{name}, {spec}, has values that no box's size could have in this kind of head."
        return invalid(f"inputs.{name}", f"{cause} {advice_for(spec.shape)}")

    def infer(self, params: SelectParameters, specs: Specs) -> Specs:
        head, channels, classes, parts, limit = _resolve(params, specs)
        shape = (head.images * sum(min(part * (len(classes) if params.multi_label else 1), limit) for part in parts),)
        return {
            "indices": IndexSpec.bounded(shape, head.images * head.anchors, head.cells),
            "scores": TensorSpec("float32", shape),
            "classes": IndexSpec.bounded(shape, len(channels)),
            "batch_indices": IndexSpec.bounded(shape, head.images),
            "levels": TensorSpec("int64", shape),
        }

    def worst_case(self, params: SelectParameters, specs: Specs) -> WorstCase:
        """One work-group chooses among all the candidates of an image, or of a level."""
        _, _, classes, parts, _ = _resolve(params, specs)
        candidates = max(parts) * (len(classes) if params.multi_label else 1)
        return WorstCase(40 * sum(spec.size for spec in specs.values()), gpu_serial_nanoseconds=8 * candidates)

    def calls(self, params: SelectParameters, specs: Specs) -> list[KernelCall]:
        head, channels, classes, parts, limit = _resolve(params, specs)
        *firsts, tiles = accumulate((head.kinds * ceiling(level.cells, _TILE) for level in head.levels), initial=0)
        slots = _TILE * (len(classes) if params.multi_label else 1)
        threshold, weighted = params.score_threshold, params.objectness is not None
        scan = head.packed() + pack(
            *padded(firsts, MAX_LEVELS, -1),
            tiles,
            slots,
            channels.start,
            channels.stop,
            classes.start,
            classes.stop,
            -1 if params.objectness is None else params.objectness,
            get_args(Activation).index(params.activation),
            params.multi_label,
            threshold_key(threshold),
            -inf if weighted and params.activation == "none" else _least_value(params.activation, threshold),
            _least_value("none" if params.activation == "none" else "sigmoid", threshold),
            *_check_fields(params, head, len(channels)),
        )
        bounds = padded(firsts, MAX_LEVELS + 1, tiles)
        reports_cuts = params.top_k is None or params.top_k > params.max_candidates
        takes_logits = params.activation != "none"
        checks = params.strict and (not takes_logits or head.images * head.anchors * len(channels) >= _TELLING_SCORES)
        sizes = len(parts), head.images, tiles, slots, head.anchors, len(channels), limit
        emit = pack(*bounds, *sizes, reports_cuts, checks, takes_logits)
        scratch = {
            "counts": TensorSpec("uint32", (2, head.images * tiles)),
            "found": TensorSpec("uint32", (head.images * tiles, slots, 2)),
        }
        shares = ceiling(head.images * head.anchors * len(channels), 2**18)
        segments = head.images * len(parts)
        results = {**self.infer(params, specs), COUNT: COUNT_SPEC}
        return [
            KernelCall("select_scan", head.reads, scratch, Grid(shares, head.images * tiles, _TILE), scan),
            KernelCall("select_emit", [*scratch], results, Grid(ceiling(segments, 4), segments), emit),
        ]

    def constants_for(self, call: KernelCall, device: DeviceTraits) -> dict[str, int]:
        """select_emit keeps a total for each segment in local memory, and has a work-group for each."""
        if call.kernel != "select_emit" or device.local_memory_bytes >= _USUAL_LOCAL_BYTES:
            return {}
        if call.grid.on_gpu > _FEW_SEGMENTS:
            limit = f"this device's local memory allows {_FEW_SEGMENTS} images, or with per_level images times levels"
            raise invalid("inputs.data", f"The batch is too large: {limit}.")
        return {"MAX_SEGMENTS": _FEW_SEGMENTS}

    def define(self, params: SelectParameters, inputs: Arrays) -> Arrays:
        head, channels, classes, parts, limit = _resolve(params, specs_of(inputs))
        values = head.values(inputs)
        scores = _activated(values[:, channels], params.activation)
        passes = np.zeros(scores.shape, bool)
        if params.multi_label:
            passes[:, np.array(classes) - channels.start] = True
        else:
            best = np.where(np.isnan(values), -np.inf, values)[:, classes].argmax(axis=1)
            passes[np.arange(len(best)), best + classes.start - channels.start] = True
        if params.objectness is not None:
            weights = values[:, [params.objectness]]
            weights = weights if params.activation == "none" else sigmoid(weights)
            passes &= above(weights, params.score_threshold)
            scores = scores * weights
        indices, labels = np.nonzero(passes & above(scores, params.score_threshold))
        found = scores[indices, labels]
        segments = np.searchsorted(np.cumsum(parts * head.images), indices, side="right")
        order = np.lexsort((-found, segments))
        taken = np.sort(order[np.arange(len(order)) - np.searchsorted(segments, segments) < limit])
        images, anchors = np.divmod(indices[taken], max(head.anchors, 1))
        return {
            "indices": indices[taken],
            "scores": found[taken],
            "classes": labels[taken],
            "batch_indices": images,
            "levels": np.searchsorted(head.kinds * np.cumsum(head.cells), anchors, side="right"),
        }

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        quantised = {"scale": [0.05, 0.04], "zero_point": 100, "activation": "sigmoid", "score_threshold": 0.3}
        strict = {"strict": True, "size_range": [-20, 20], "activation": "sigmoid"}
        anchored = {"anchors_per_cell": 2, "objectness": 4, "first_channel": 5}
        params: dict[str, Any]
        for dtype, shapes, params in (
            ("float32", [(2, 15, 203)], {"first_channel": 4, "score_threshold": 3.5}),
            ("float16", [(1, 90, 21)], {"layout": "nhwc", "score_threshold": 4, "top_k": 9}),
            ("float32", [(70, 9)], {"activation": "softmax", "background": "first", "multi_label": True, "top_k": 50}),
            ("uint8", [(2, 16, 9, 8), (2, 16, 3, 2)], quantised | anchored | {"per_level": True, "top_k": 20}),
            ("int8", [(1, 9, 8, 30), (1, 3, 2, 30)], quantised | anchored | {"layout": "nhwc", "zero_point": 0}),
            ("int8", [(1, 3, 77)], {"scale": 1, "max_candidates": 30}),
            ("float16", [(1, 5, 20)], strict | {"class_count": 2, "trailing_shape": [3]}),
        ):
            yield Sample(params, random_levels(random, "data", dtype, *shapes))


def _activated(values: Array, activation: str) -> Array:
    if activation != "softmax":
        return sigmoid(values) if activation == "sigmoid" else values
    weights = exponential(values - values.max(axis=1, keepdims=True))
    return weights / sum_in_order(weights)[:, None]
