"""What a network's last layers show of its outputs."""

from typing import Literal, NamedTuple

from ..graph.layers import Casting, Chain, Convolving, Joining, Reducing, Transposing, ViewLayer
from ..graph.values import Value


def computed(value: Value) -> Value:
    while isinstance(value.layer, ViewLayer | Casting):
        value = value.inputs[0]
    return value


def is_sigmoid(value: Value) -> bool:
    return isinstance(layer := computed(value).layer, Chain) and layer.functions[-1].name == "sigmoid"


def is_probabilities(value: Value) -> bool:
    return is_sigmoid(value) or (isinstance(last := computed(value).layer, Reducing) and last.mode == "softmax")


class Part(NamedTuple):
    channels: int
    value: Value
    # Its own axis that they lie along.
    axis: int


def parts_of(value: Value, axis: int) -> list[Part]:
    """What was joined along this axis to make the value."""
    parts: list[Part] = []
    pending = [(value, axis)]
    # A file can join a value to itself over and over.
    for _ in range(256):
        if not pending:
            return parts
        part, along = pending.pop()
        if isinstance(part.layer, Casting):
            pending.append((part.inputs[0], along))
        elif isinstance(part.layer, Transposing):
            pending.append((part.inputs[0], part.layer.order[along]))
        elif part.layer == Joining(along):
            pending += [(each, along) for each in reversed(part.inputs)]
        else:
            parts.append(Part(part.shape[along], part, along))
    return [Part(value.shape[axis], value, axis)]


def is_undecoded(head: Value) -> bool:
    """YOLOX joins its levels, whose boxes come straight from a convolution."""
    levels = computed(head)
    first = computed(levels.inputs[0]) if isinstance(levels.layer, Joining) else levels
    parts = parts_of(first, 1) if first.rank == 4 else []
    return (
        [each.channels for each in parts[:2]] == [4, 1]
        and isinstance(parts[0].value.layer, Convolving)
        and all(is_sigmoid(each.value) for each in parts[1:])
    )


def box_form(boxes: Value, axis: int) -> Literal["center", "corners", "fractions"] | None:
    """Of four decoded channels, where the layers show it."""
    if is_sigmoid(boxes):
        return "fractions"
    # They are scaled by their strides last.
    while isinstance(boxes.layer, Chain) and boxes.layer.functions[-1].name == "multiply" and boxes.rank == 3:
        boxes = boxes.inputs[0]
    halves = [computed(each.value).layer for each in parts_of(boxes, axis)] if boxes.rank == 3 else []
    last = [each.functions[-1].name for each in halves if isinstance(each, Chain)]
    if last in (["divide", "subtract"], ["multiply", "subtract"]):
        return "center"
    return "corners" if last == ["subtract", "add"] else None
