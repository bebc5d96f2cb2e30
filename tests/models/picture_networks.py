"""Small networks that give maps and pictures, with their descriptions."""

import numpy as np

from tests.models.building import Builder, saved

CLASSES = ["sky", "road", "tree", "wall", "water"]


def mapping(channels, sides=(32, 48), last=lambda build, value: value):
    """Its map has half the input's sides."""
    build = Builder(4)
    features = build.Relu(build.conv(build.input("image", [1, 3, *sides]), 3, 8, 3, 2))
    return build.model({"map": last(build, build.conv(features, 8, channels, 3, gain=3))})


def upscaler(sides=("height", "width"), scale=2, channels=3, last=lambda build, value: value):
    """Each output pixel depends on the input's pixels up to two away."""
    build = Builder(5)
    features = build.Tanh(build.conv(build.input("image", [1, 3, *sides]), 3, 8, 3))
    detail = build.DepthToSpace(build.conv(features, 8, channels * scale**2, 3, gain=0.4), blocksize=scale)
    return build.model({"picture": last(build, build.Add(detail, 0.5))})


def pixelwise(spell, shape=(1, 3, "height", "width")):
    build = Builder()
    return build.model({"y": spell(build, build.input("image", list(shape)))})


UNIT = "params: {preset: unit}"
MODELS = {
    "scene": (mapping(5), f"task: semantic\nlabels: {CLASSES}\nparams: {{preset: inception}}"),
    "far": (mapping(1, last=lambda build, value: build.Squeeze(value, np.array([1]))), f"task: depth\n{UNIT}"),
    "subject": (mapping(1, last=lambda build, value: build.Sigmoid(value)), f"task: matte\n{UNIT}"),
    "larger": (upscaler(), "task: image\nparams: {preset: unit, input_size: 32}"),
}


def written(folder, name, model, description):
    (folder / f"{name}.yaml").write_text(description)
    return saved(model, folder / f"{name}.onnx")
