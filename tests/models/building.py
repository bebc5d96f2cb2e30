"""Small ONNX files, built without PyTorch, and ONNX Runtime's answers for them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

LABELS = {0: "person", 1: "bicycle", 2: "traffic light", 3: "7", 4: "dog"}


class Builder:
    """Each of ONNX's operators is a method. An array or a number among its inputs becomes a constant."""

    def __init__(self, seed=0, opset=18):
        self.random, self.opset = np.random.default_rng(seed), opset
        self.nodes, self.constants, self.inputs = [], [], []

    def input(self, name, shape, dtype="float32"):
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape))
        return name

    def constant(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, f"constant {len(self.constants)}"))
        return self.constants[-1].name

    def normal(self, *shape, scale=1.0):
        return (scale * self.random.standard_normal(shape)).astype(np.float32)

    def __getattr__(self, operator):
        def add(*inputs, outputs=1, **attributes):
            names = [f"/{operator}.{len(self.nodes)}/{place}" for place in range(outputs)]
            self.nodes.append(
                helper.make_node(operator, list(map(self.constant, inputs)), names, names[0], **attributes)
            )
            return names[0] if outputs == 1 else names

        return add

    def conv(self, source, depth, channels, size=1, stride=1, group=1, gain=1.5):
        weights = self.normal(channels, depth // group, size, size, scale=gain / (depth // group * size**2) ** 0.5)
        return self.Conv(
            source, weights, self.normal(channels, scale=0.1), pads=[size // 2] * 4, strides=[stride] * 2, group=group
        )

    def silu(self, source):
        return self.Mul(source, self.Sigmoid(source))

    def linear(self, source, depth, channels):
        return self.Add(self.MatMul(source, self.normal(depth, channels, scale=depth**-0.5)), self.normal(channels))

    def model(self, outputs, metadata=None, dtype=onnx.TensorProto.FLOAT):
        ends = [helper.make_node("Identity", [value], [name]) for name, value in outputs.items()]
        nodes = [*filter(None, self.nodes), *ends]
        results = [helper.make_tensor_value_info(name, dtype, None) for name in outputs]
        graph = helper.make_graph(nodes, "test", self.inputs, results, self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=9)
        helper.set_model_props(model, metadata or {})
        return model


def saved(model, path):
    onnx.save(model, path)
    return path


def answers(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return {each.name: array for each, array in zip(session.get_outputs(), session.run(None, inputs), strict=True)}


def scales_of(array):
    """What errors are a share of: each value itself, so that large boxes excuse nothing in the scores beside them.

    A small value may be what is left of larger terms. So it counts as 1, or as the largest if that is less.
    """
    sizes = np.abs(np.where(np.isfinite(array), array, 0).astype(np.float64))
    return np.maximum(sizes, min(1, sizes.max(initial=0)))


def assert_close(found, expected, context="", tolerance=1e-4):
    """Integers must be equal. An output that stays below 0.1 may be nothing but rounding."""
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape), (name, context)
        if array.dtype.kind in "biu":
            np.testing.assert_array_equal(found[name], array, f"{name} {context}")
        else:
            scales = np.maximum(scales_of(array), 0.1)
            np.testing.assert_allclose(found[name] / scales, array / scales, 0, tolerance, err_msg=f"{name} {context}")


def yolo(side=64, metadata=True, task="detect"):
    """As Ultralytics builds YOLOv8, with two levels and five classes. The side is a number or a name."""
    build, classes = Builder(1), len(LABELS)

    def block(source, depth, channels, size=1, stride=1):
        return build.silu(build.conv(source, depth, channels, size, stride))

    def split_and_join(source, depth):
        first, second = build.Split(block(source, depth, 16), [8, 8], axis=1, outputs=2)
        third = build.Add(second, block(block(second, 8, 8, 3), 8, 8, 3))
        return block(build.Concat(first, second, third, axis=1), 24, 16)

    images = build.input("images", [1 if isinstance(side, int) else "batch", 3, side, side])
    fine = split_and_join(block(block(block(build.Sub(images, 0.5), 3, 8, 3, 2), 8, 8, 3, 2), 8, 16, 3, 2), 16)
    coarse = block(fine, 16, 16, 3, 2)
    coarse = block(build.Concat(coarse, build.MaxPool(coarse, kernel_shape=[5, 5], pads=[2] * 4), axis=1), 32, 16)
    larger = build.Resize(
        coarse, "", [1.0, 1, 2, 2], mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )
    levels = {8: split_and_join(build.Concat(larger, fine, axis=1), 32), 16: coarse}

    def head(channels):
        return build.Concat(
            *(build.Reshape(build.conv(each, 16, channels, gain=8), [0, channels, -1]) for each in levels.values()),
            axis=2,
        )

    def grid(level, stride):
        height, width = (build.Gather(build.Shape(level), axis) for axis in (2, 3))
        cells = build.Range(0, build.Mul(height, width), 1)
        places = [build.Unsqueeze(each, [0]) for each in (build.Mod(cells, width), build.Div(cells, width))]
        centres = build.Add(build.Cast(build.Concat(*places, axis=0), to=1), 0.5)
        return centres, build.Expand(float(stride), build.Shape(cells))

    centres, strides = (build.Concat(*each, axis=-1) for each in zip(*map(grid, levels.values(), levels), strict=True))
    bins = build.Softmax(build.Transpose(build.Reshape(head(16), [0, 4, 4, -1]), perm=[0, 2, 1, 3]), axis=1)
    reaches = build.Reshape(build.Conv(bins, np.arange(4.0).reshape(1, 4, 1, 1)), [0, 4, -1])
    near, far = (
        build.Sub(centres, build.Slice(reaches, [0], [2], [1])),
        build.Add(centres, build.Slice(reaches, [2], [4], [1])),
    )
    boxes = build.Mul(build.Concat(build.Div(build.Add(near, far), 2.0), build.Sub(far, near), axis=1), strides)
    described = {"task": task, "names": repr(LABELS), "imgsz": "[64, 64]", "stride": "16"}
    return build.model(
        {"output0": build.Concat(boxes, build.Sigmoid(head(classes)), axis=1)}, described if metadata else None
    )


def classifier(softmax=False):
    """With MobileNetV3's blocks, and names that have dots and slashes."""
    build = Builder(2)
    stem = build.conv(build.input("input.1", ["batch", 3, 32, 32]), 3, 12, 3, 2)
    stem = build.HardSwish(build.BatchNormalization(stem, *(np.abs(build.normal(12)) + 0.5 for _ in range(4))))
    apart = build.Relu(build.conv(stem, 12, 12, 5, group=12))
    gate = build.HardSigmoid(build.conv(build.ReduceMean(apart, [2, 3]), 12, 12), alpha=1 / 6)
    features = build.Flatten(build.GlobalAveragePool(build.Add(build.conv(build.Mul(apart, gate), 12, 12), stem)))
    logits = build.Gemm(features, build.normal(10, 12), build.normal(10), transB=1)
    return build.model({"head/logits.0": build.Softmax(logits) if softmax else logits})


def detr():
    """One layer of attention over a convolution's cells, which stand for the queries."""
    build = Builder(3)
    cells = build.Relu(build.conv(build.input("pixel_values", [1, 3, 48, 48]), 3, 16, 7, 16))
    tokens = build.Add(build.Transpose(build.Reshape(cells, [1, 16, 9]), perm=[0, 2, 1]), build.normal(1, 9, 16))
    queries, keys, values = (
        build.Transpose(build.Reshape(build.linear(tokens, 16, 16), [1, 9, 2, 8]), perm=order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    mixed = build.MatMul(build.Softmax(build.Mul(build.MatMul(queries, keys), 8**-0.5)), values)
    mixed = build.linear(build.Reshape(build.Transpose(mixed, perm=[0, 2, 1, 3]), [1, 9, 16]), 16, 16)
    tokens = build.LayerNormalization(build.Add(tokens, mixed), build.normal(16), build.normal(16))
    return build.model(
        {
            "logits": build.Mul(build.linear(tokens, 16, 4), 3.0),
            "pred_boxes": build.Sigmoid(build.linear(tokens, 16, 4)),
        }
    )


def photograph(height=90, width=120, seed=0):
    """Blocks of colour, whose edges show any error of position."""
    blocks = np.random.default_rng(seed).integers(0, 256, (height // 11 + 1, width // 13 + 1, 3), np.uint8)
    return np.ascontiguousarray(blocks.repeat(11, axis=0).repeat(13, axis=1)[:height, :width])
