"""Networks whose answers can be told from the picture."""

import numpy as np

from tests.models.building import Builder


def detector(sides=("height", "width"), sigmoid=True):
    """It finds whatever has much blue, which is the first channel."""
    build = Builder()
    logits = build.Conv(build.input("x", ["batch", 3, *sides]), np.reshape([9.0, 0, 0], (1, 3, 1, 1)))
    return build.model({"map": build.Sigmoid(logits) if sigmoid else logits})


def reader(characters="a\nb", height=48, softmax=True):
    """Of every 8 columns: blue is class 1, green is class 2, red is class 3, and black or grey is the blank."""
    build = Builder()
    cells = build.AveragePool(
        build.input("x", ["batch", 3, height, "width"]), kernel_shape=[height, 8], strides=[height, 8]
    )
    logits = build.Conv(cells, 4.0 * np.eye(4, 3, -1).reshape(4, 3, 1, 1), [2.0, 0, 0, 0])
    steps = build.Transpose(build.Squeeze(logits, [2]), perm=[0, 2, 1])
    return build.model({"y": build.Softmax(steps) if softmax else steps}, characters and {"character": characters})


def page(sides, *boxes):
    picture = np.zeros((*sides, 3), np.uint8)
    for left, top, right, bottom in boxes:
        picture[top:bottom, left:right, 2] = 255
    return picture


def line(steps, height=48):
    """A colour for each step: of `a`, `b`, the space, or `-` for the blank."""
    colours = {"a": (0, 0, 255), "b": (0, 255, 0), " ": (255, 0, 0), "-": (0, 0, 0)}
    return np.uint8([[colours[each] for each in steps]] * height).repeat(height // 6, axis=1)
