"""Recognising SCRFD and YuNet by their last layers, and the preparation that each implies."""

from collections.abc import Mapping
from typing import Any

from ..errors import invalid
from ..graph import layers
from ..graph.shipped.faces import PARTS
from ..graph.values import LayerGraph, Value
from ..kernels.detection.decode_faces import ANCHORS_PER_CELL, STRIDES
from ..kernels.detection.sizing import Sizing
from ..kernels.launch import ceiling
from ..tensor import Shape
from .evidence import UnreadableError
from .tracing import Term, Tracer

SCRFD, YUNET = "scrfd_detect", "yunet_detect"
FACE_LABELS = {0: "face"}
_PADDED = Sizing(mode="none", pad_multiple=STRIDES[-1])
_BLACK = {"input_size": 640, "pad_value": 0, "resize": "opencv"}


def _stated(sizing: Sizing) -> dict[str, Any]:
    return {"sizing": sizing.model_dump(mode="json", exclude_defaults=True)}


FACE_PREPARATIONS = {
    SCRFD: _BLACK | {"mean": 127.5, "std": 128} | _stated(Sizing.at_top_left((640, 640))),
    YUNET: _BLACK | {"mean": 0, "std": 1, "channel_order": "bgr"} | _stated(_PADDED),
}


def _ports(head: str) -> list[tuple[str, int, int]]:
    """With the stride and the channels of each, in the order of the family's outputs."""
    return [(f"{part}_{stride}", stride, channels) for part, (channels, _) in PARTS[head].items() for stride in STRIDES]


def scrfd_wiring(outputs: Mapping[str, Value]) -> dict[str, str]:
    """Its outputs usually have numbers for names. Their widths and lengths tell them apart."""
    ports = _ports(SCRFD)
    names = sorted(outputs, key=lambda name: (outputs[name].shape[-1:], -outputs[name].spec.size))
    is_scrfd = [outputs[name].shape[-1:] for name in names] == [(channels,) for _, _, channels in ports]
    return {port: name for (port, _, _), name in zip(ports, names, strict=True)} if is_scrfd else {}


def _prediction_at(value: Value, index: Shape, is_probability: bool) -> Term | None:
    """The element of a convolution that this one is a multiple of, or the sigmoid of."""
    found = Tracer().trace(value, index)
    if is_probability:
        if not (found.term and found.kind == "sigmoid" and isinstance(found.term.value.layer, layers.Chain)):
            return None
        source = found.term.value.inputs[0]
        if source.shape != found.term.value.shape:
            return None
        found = Tracer().trace(source, found.term.place)
    return next(iter(found.terms)) if found.kinds == ["convolution"] and not found.constant else None


def _is_level(value: Value, grid: Shape, kinds: int, channels: int) -> bool:
    """Whether its rows are a convolution's cells, row by row, each with its anchors one after another."""
    height, width = grid
    shape = height * width * kinds, channels
    if value.shape not in (shape, (1, *shape)):
        return False
    for row, column, kind, channel in ((0, 0, kinds - 1, 0), (0, width - 1, 0, channels - 1), (height - 1, 0, 0, 0)):
        index = (0, (row * width + column) * kinds + kind, channel)[-value.rank :]
        term = _prediction_at(value, index, channels == 1)
        wanted = (1, kinds * channels, *grid), (0, kind * channels + channel, row, column)
        if not term or (term.value.shape, term.place) != wanted:
            return False
    return True


def face_head(graph: LayerGraph, size: Shape) -> str | None:
    """YuNet's two kinds of score, and so its family, show only in its outputs' names."""
    outputs = graph.outputs
    for head, wiring in ((YUNET, {name: name for name in outputs}), (SCRFD, scrfd_wiring(outputs))):
        ports, kinds = _ports(head), ANCHORS_PER_CELL[head.removesuffix("_detect")]
        if wiring.keys() != {port for port, _, _ in ports}:
            continue
        if head == YUNET and any(side % STRIDES[-1] for side in size):
            raise UnreadableError(f"Its input is {list(size)}, but YuNet's sides must be multiples of {STRIDES[-1]}.")
        if all(
            _is_level(outputs[wiring[port]], tuple(ceiling(side, stride) for side in size), kinds, channels)
            for port, stride, channels in ports
        ):
            return head
    return None


def is_resized(sizing: Sizing | None, head: str) -> bool:
    """A face head undoes the two ways in which its families fit a photograph, and refuses any other."""
    if sizing and sizing.pad and sizing == Sizing.at_top_left(sizing.pad):
        return True
    if sizing and sizing.mode == "none" and not (sizing.crop or sizing.source_crop):
        return False
    advice = "Leave out `letterbox`, `preset` and `sizing`. `input_size` sets the size."
    raise invalid("params.letterbox", f"The head {head!r} takes a photograph at the top left of its input. {advice}")
