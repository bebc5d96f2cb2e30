"""Small networks with the outputs of SCRFD, YuNet and ArcFace, conditioned so that they find some faces."""

import numpy as np

from tests.models.building import Builder

# In cells from a cell's corner: the eyes, the nose and the corners of the mouth.
POINTS = np.array([-0.7, -0.6, 0.7, -0.6, 0, 0.1, -0.6, 0.9, 0.6, 0.9])


def _levels(build, sides, pixels=lambda value: value):
    image = pixels(build.input("input.1", [1, 3, *sides]))
    level, levels = build.Tanh(build.conv(build.Tanh(build.conv(image, 3, 8, 3, 2)), 8, 8, 3, 2)), {}
    for stride in (8, 16, 32):
        levels[stride] = level = build.Tanh(build.conv(level, 8, 8, 3, 2))
    return levels


def _around(build, level, means, spread):
    return build.Conv(level, build.normal(len(means), 8, 1, 1, scale=spread), np.array(means, float))


def scrfd(sides=("height", "width"), has_batch_axis=False, order=None, activation="Sigmoid"):
    """InsightFace's files put the batch after the cells, and then fold it into the rows."""
    build, outputs = Builder(4), {}
    levels, order = _levels(build, sides), order or ([0, 2, 3, 1] if has_batch_axis else [2, 3, 0, 1])
    for means, spread in (([-1.2], 0.7), ([2.0] * 4, 0.2), (list(POINTS), 0.08)):
        for level in levels.values():
            cells = _around(build, level, means * 2, spread)
            cells = build.Mul(cells, 0.9) if len(means) == 4 else cells
            rows = build.Reshape(build.Transpose(cells, perm=order), [0] * has_batch_axis + [-1, len(means)])
            outputs[str(448 + len(outputs))] = getattr(build, activation)(rows) if len(means) == 1 else rows
    return build.model(outputs)


def yunet(sides=("height", "width"), rounds_down=False):
    build, outputs = Builder(5), {}
    # Its first convolution takes whole levels.
    centring = np.eye(3).reshape(3, 3, 1, 1) / 128, -np.ones(3)
    levels = _levels(build, sides, lambda image: build.Conv(image, *centring))
    if rounds_down:
        levels[32] = build.MaxPool(levels[16], kernel_shape=[2, 2], strides=[2, 2])
    parts = {"cls": ([-0.5], 0.7), "obj": ([1], 0.5), "bbox": ([0.5, 0.5, 1, 1.2], 0.1), "kps": (POINTS, 0.08)}
    for part, (means, spread) in parts.items():
        for stride, level in levels.items():
            cells = build.Transpose(_around(build, level, means, spread), perm=[0, 2, 3, 1])
            rows = build.Reshape(cells, [0, -1, len(means)])
            outputs[f"{part}_{stride}"] = build.Sigmoid(rows) if len(means) == 1 else rows
    return build.model(outputs)


def arcface():
    build = Builder(6)
    features = build.Tanh(build.conv(build.input("input.1", ["batch", 3, 112, 112]), 3, 8, 3, 4))
    features = build.Flatten(build.Tanh(build.conv(features, 8, 8, 3, 4)))
    return build.model({"683": build.MatMul(features, build.normal(8 * 7 * 7, 64, scale=0.05))})
