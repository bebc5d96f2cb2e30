"""A small network for each of Frigate's model types, and in NumPy the rows that each must give."""

import numpy as np
import onnx

from tests.models import building
from tests.models.building import Builder

HEIGHT, WIDTH = 64, 96
PIXELS = np.array([WIDTH, HEIGHT] * 2)
ANCHORS = {
    8: [(12, 16), (19, 36), (40, 28)],
    16: [(36, 75), (76, 55), (72, 146)],
    32: [(142, 110), (192, 243), (459, 401)],
}


def _image(build, dtype="float32", white=1.0, channels_first=True):
    image = build.input("input.1", [1, 3, HEIGHT, WIDTH] if channels_first else [1, HEIGHT, WIDTH, 3], dtype)
    image = build.Cast(image, to=onnx.TensorProto.FLOAT)
    return build.Sub(build.Div(image if channels_first else build.Transpose(image, perm=[0, 3, 1, 2]), white), 0.5)


def _queries(build, image, channels, gain=6):
    """[1, 96, channels]"""
    return build.Transpose(
        build.Reshape(build.conv(image, 3, channels, 3, 8, gain=gain), [1, channels, -1]), perm=[0, 2, 1]
    )


def _corners(build, image):
    near = build.Mul(build.Sigmoid(_queries(build, image, 2)), 0.8)
    return build.Concat(near, build.Add(near, build.Mul(build.Sigmoid(_queries(build, image, 2)), 0.3)), axis=2)


def transposed():
    build = Builder(4)
    image = _image(build, "float16")
    boxes = build.Mul(build.Sigmoid(_queries(build, image, 4)), [float(WIDTH), HEIGHT, 30, 30])
    return build.model({"out": build.Concat(boxes, build.Sigmoid(build.Sub(_queries(build, image, 3), 2.0)), axis=2)})


def with_objectness():
    build = Builder(11)
    image = _image(build)
    boxes = build.Mul(build.Sigmoid(_queries(build, image, 4)), [float(WIDTH), HEIGHT, 30, 30])
    scores = (build.Sigmoid(_queries(build, image, channels)) for channels in (1, 3))
    return build.model({"out": build.Concat(boxes, *scores, axis=2)})


def grids():
    build = Builder(5)
    image = _image(build)
    return build.model(
        {f"by {stride}": build.Sigmoid(build.conv(image, 3, 255, 3, stride, gain=3)) for stride in ANCHORS}
    )


def yolox():
    build = Builder(6)
    image, levels = _image(build, white=255.0), []
    for stride in (8, 16, 32):
        boxes, *scores = (build.conv(image, 3, channels, 3, stride, gain=4) for channels in (4, 1, 3))
        levels.append(build.Reshape(build.Concat(boxes, *map(build.Sigmoid, scores), axis=1), [1, 8, -1]))
    return build.model({"output": build.Transpose(build.Concat(*levels, axis=2), perm=[0, 2, 1])})


def _finished(build, image, order, scale, shape):
    """The 31st row has a negative class."""
    columns = {
        "image": np.zeros((1, 96, 1)),
        "box": build.Mul(_corners(build, image), scale * 1.0),
        "score": build.Sigmoid(_queries(build, image, 1)),
        "class": np.where(np.arange(96) == 30, -1.0, np.arange(96) % 7).reshape(1, 96, 1),
    }
    return build.model({"rows": build.Reshape(build.Concat(*map(columns.get, order.split()), axis=2), shape)})


def yolonas():
    build = Builder(7)
    return _finished(build, _image(build, "uint8", 255.0), "image box score class", PIXELS, [-1, 7])


def ssd():
    build = Builder(8)
    return _finished(build, _image(build, "uint8", 255.0, False), "image class score box", 1, [1, 1, -1, 7])


def dfine():
    """As in D-FINE, the first of the sizes scales x."""
    build = Builder(9)
    image, sizes = _image(build), build.Cast(build.input("orig_target_sizes", [1, 2], "int64"), to=1)
    scores = build.Sigmoid(_queries(build, image, 4))
    boxes = build.Mul(_corners(build, image), build.Unsqueeze(build.Concat(sizes, sizes, axis=1), [1]))
    model = build.model(
        {
            "labels": build.ArgMax(scores, axis=2, keepdims=0),
            "boxes": boxes,
            "scores": build.ReduceMax(scores, [2], keepdims=0),
        }
    )
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.INT64
    return model


def rfdetr():
    build = Builder(10)
    image = _image(build)
    boxes = build.Mul(build.Sigmoid(_queries(build, image, 4)), [1, 1, 0.3, 0.3])
    return build.model({"dets": boxes, "labels": _queries(build, image, 5)})


def _from_centres(centres, sizes):
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=1)


def _cells(stride):
    return np.argwhere(np.ones((HEIGHT // stride, WIDTH // stride)))[:, ::-1]


def _of_yolo(head, pixels=PIXELS):
    return _from_centres(head[:, :2], head[:, 2:4]) / pixels, head[:, 4:].max(axis=1), head[:, 4:].argmax(axis=1)


def _of_grids(*levels):
    rows = []
    for level, (stride, anchors) in zip(levels, ANCHORS.items(), strict=True):
        for own, anchor in zip(level.reshape(3, 85, -1).transpose(0, 2, 1), anchors, strict=True):
            centres, sizes = (2 * own[:, :2] - 0.5 + _cells(stride)) * stride, (2 * own[:, 2:4]) ** 2 * anchor
            rows.append(np.hstack([centres, sizes, own[:, 4:5] * own[:, 5:]]))
    return _of_yolo(np.vstack(rows))


def _of_yolox(head):
    cells, (head,) = np.vstack([np.c_[_cells(each), np.full(len(_cells(each)), each)] for each in (8, 16, 32)]), head
    centres, sizes = (head[:, :2] + cells[:, :2]) * cells[:, 2:], np.exp(head[:, 2:4]) * cells[:, 2:]
    return _of_yolo(np.hstack([centres, sizes, head[:, 4:5] * head[:, 5:]]))


def _of_rfdetr(boxes, logits):
    shares = np.exp(logits[0]) / np.exp(logits[0]).sum(axis=1, keepdims=True)
    return _of_yolo(np.hstack([boxes[0], shares[:, 1:]]), 1)


# The network, its model type, and what makes boxes, scores and classes of its outputs.
MODELS = {
    "yolo": (building.yolo, "yologeneric", lambda head: _of_yolo(head[0].T, 64)),
    "transposed": (transposed, "yologeneric", lambda head: _of_yolo(head[0])),
    "objectness": (
        with_objectness,
        "yologeneric",
        lambda head: _of_yolo(np.hstack([head[0, :, :4], head[0, :, 4:5] * head[0, :, 5:]])),
    ),
    "grids": (grids, "yologeneric", _of_grids),
    "yolox": (yolox, "yolox", _of_yolox),
    "yolonas": (yolonas, "yolonas", lambda rows: (rows[:30, 1:5] / PIXELS, rows[:30, 5], rows[:30, 6])),
    "ssd": (ssd, "ssd", lambda rows: (rows[0, 0, :30, 3:], rows[0, 0, :30, 2], rows[0, 0, :30, 1])),
    "dfine": (dfine, "dfine", lambda labels, boxes, scores: (boxes[0] / PIXELS, scores[0], labels[0])),
    "rfdetr": (rfdetr, "rfdetr", _of_rfdetr),
}


def tensor_for(name, seed=0):
    pixels = building.photograph(HEIGHT, 64 if name == "yolo" else WIDTH, seed)[None]
    # Cells that were alike would have equal scores.
    pixels = pixels ^ np.random.default_rng(seed).integers(0, 32, pixels.shape, np.uint8)
    if name == "ssd":
        return pixels
    planes = pixels.transpose(0, 3, 1, 2)
    return planes if name == "yolonas" else planes.astype(np.float32) / (1 if name == "yolox" else 255)


def _overlap(one, other):
    shared = np.prod(np.maximum(np.minimum(one[2:], other[2:]) - np.maximum(one[:2], other[:2]), 0))
    return shared / (np.prod(one[2:] - one[:2]) + np.prod(other[2:] - other[:2]) - shared)


def expected_rows(name, tensor):
    make, _, decode = MODELS[name]
    model = make()
    inputs = {model.graph.input[0].name: np.ascontiguousarray(tensor, "float16" if name == "transposed" else None)}
    inputs |= {"orig_target_sizes": np.array([[WIDTH, HEIGHT]])} if name == "dfine" else {}
    boxes, scores, classes = decode(*building.answers(model, inputs).values())
    kept, rows = [], np.zeros((20, 6))
    for row in np.argsort(-scores, kind="stable"):
        is_free = name in ("yolonas", "ssd") or all(_overlap(boxes[row], boxes[each]) <= 0.4 for each in kept)
        if scores[row] > 0.4 and len(kept) < 20 and is_free:
            rows[len(kept)] = classes[row], scores[row], *boxes[row, [1, 0, 3, 2]].clip(0, 1)
            kept.append(row)
    return rows
