"""Seeded random cases against ONNX Runtime, of the kinds that ONNX engines get wrong."""

from itertools import product

import numpy as np
import pytest
from onnx import helper

from tests.compiler.networks import network_of, run
from tests.graph.test_onnx_operators import IMAGES, check
from tests.kernels.test_network import pick
from tests.models.building import Builder, answers, assert_close


def check_inputs(harness, folder, inputs, make, dtype="float32", opset=20, context=""):
    build = Builder(1, opset)
    result = make(build, *(build.input(name, each.shape, each.dtype) for name, each in inputs.items()))
    model = build.model({"y": result}, dtype=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    found, expected = run(harness, network_of(model, folder), inputs), answers(model, inputs)
    if "float" in dtype:
        assert_close(found, expected, context, 2e-3 if dtype == "float16" else 1e-4)
    else:
        np.testing.assert_array_equal(found["y"], expected["y"], context, strict=True)


def window(random):
    size, strides = (random.integers(1, most, 2).tolist() for most in (5, 4))
    if auto_pad := pick(random, "", "", "SAME_UPPER", "SAME_LOWER", "VALID"):
        # ONNX Runtime would pad by less than nothing where a stride is longer than the window.
        return {"kernel_shape": size, "strides": np.minimum(strides, size).tolist(), "auto_pad": auto_pad}
    return {
        "kernel_shape": size,
        "strides": strides,
        "pads": [int(random.integers(each)) for each in size * 2],
        "dilations": random.integers(1, 3, 2).tolist(),
    }


def test_random_convolutions_and_pools(harness, tmp_path):
    random = np.random.default_rng(0)
    for _ in range(60):
        attributes, (groups, depth, channels) = window(random), pick(random, (1, 3, 5), (2, 3, 2), (5, 1, 1), (3, 1, 2))
        shape = (2, groups * depth, *random.integers(7, 12, 2).tolist())
        weights = (groups * channels, depth, *attributes["kernel_shape"])
        pooling = attributes | {"ceil_mode": int(random.integers(2)) * ("pads" in attributes)}
        for make in (
            lambda b, x: b.Conv(x, b.normal(*weights), b.normal(weights[0]), group=groups, **attributes),  # noqa: B023
            lambda b, x: b.MaxPool(x, **pooling),  # noqa: B023
            lambda b, x: b.AveragePool(x, **pooling, count_include_pad=shape[2] % 2),  # noqa: B023
        ):
            check(harness, tmp_path, shape, make, context=f"{shape} {pooling}")


@pytest.mark.parametrize(
    "rule", ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
def test_each_way_to_resize(harness, tmp_path, rule):
    roundings = "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
    modes = [{"mode": "linear"}, *({"nearest_mode": each} for each in roundings)]
    for mode, scales in product(modes, ([2.0, 0.5], [1.5, 4], [0.25, 1.3])):
        attributes = mode | {"coordinate_transformation_mode": rule}

        def make(b, x, scales=scales, attributes=attributes):
            return b.Resize(x, "", [1, 1, *scales], **attributes)

        check(harness, tmp_path, IMAGES, make, context=f"{mode} {scales}")


def test_a_file_in_float16_keeps_its_types_and_sums_in_float32(harness, tmp_path):
    build = Builder()
    mean = build.ReduceMean(build.Mul(build.input("x", [1, 4000], "float16"), np.float16(300)), [1])
    inputs = {"x": np.full((1, 4000), 100, np.float16)}
    found = run(harness, network_of(build.model({"y": mean}, dtype=10), tmp_path), inputs)["y"]
    assert (found.dtype, found.tolist()) == (np.float16, [[30000]])


def test_a_window_larger_than_its_input_and_weights_that_are_inputs(harness, tmp_path):
    build = Builder()
    inputs = {"x": build.normal(2, 4, 2, 3), "weights": build.normal(6, 2, 5, 4), "biases": build.normal(6)}
    attributes = {"pads": [3, 2, 2, 4], "group": 2, "strides": [1, 2]}
    check_inputs(harness, tmp_path, inputs, lambda b, *given: b.Conv(*given, **attributes))
    check(harness, tmp_path, (2, 4, 2, 3), lambda b, x: b.Conv(x, inputs["weights"], **attributes))


def test_transposed_convolutions(harness, tmp_path):
    random = np.random.default_rng(1)
    for _ in range(60):
        attributes, (groups, depth, channels) = window(random), pick(random, (1, 3, 5), (2, 3, 2), (5, 1, 1))
        attributes["output_padding"] = [
            int(random.integers(each)) * ("pads" in attributes) for each in attributes["strides"]
        ]
        shape = (2, groups * depth, *random.integers(5, 8, 2).tolist())
        if "pads" in attributes and random.random() < 0.3:
            del attributes["pads"]
            attributes["output_shape"] = [
                (side - 1) * step + 1 for side, step in zip(shape[2:], attributes["strides"], strict=True)
            ]

        def make(b, x, attributes=attributes, sizes=(groups, depth, channels)):
            weights = b.normal(sizes[0] * sizes[1], sizes[2], *attributes["kernel_shape"])
            return b.ConvTranspose(x, weights, b.normal(sizes[0] * sizes[2]), group=sizes[0], **attributes)

        check(harness, tmp_path, shape, make, context=f"{shape} {attributes}")


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("more", [{}, {"antialias": 1, "exclude_outside": 1}, {"antialias": 1}])
def test_filtered_resizing(harness, tmp_path, mode, more):
    for rule, sizes in product(("half_pixel", "align_corners", "asymmetric"), ([12, 24], [3, 2], [5, 11])):
        attributes = {"mode": mode, "coordinate_transformation_mode": rule, **more}

        def make(b, x, sizes=sizes, attributes=attributes):
            return b.Resize(x, "", "", [2, 4, *sizes], **attributes)

        check(harness, tmp_path, IMAGES, make, context=f"{attributes} {sizes}")


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("outside", ["zeros", "border", "reflection"])
def test_sampling_inside_and_outside_the_image(harness, tmp_path, mode, outside):
    build = Builder(2)
    for aligned in (0, 1):
        inputs = {"x": build.normal(2, 11, 5, 7), "grid": build.normal(2, 9, 6, 2, scale=2)}
        attributes = {"mode": mode, "padding_mode": outside, "align_corners": aligned}
        check_inputs(harness, tmp_path, inputs, lambda b, *given, own=attributes: b.GridSample(*given, **own))


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64"])
def test_ties_go_to_the_earlier(harness, tmp_path, dtype):
    random = np.random.default_rng(3)
    for shape, axis, count in (((2, 900), 1, 300), ((70, 3), 0, 5), ((2, 5, 3), -2, 5), ((1, 40), -1, 1)):
        inputs = {"x": random.integers(-3, 4, shape).astype(dtype)}
        for largest in (0, 1):
            own = {"axis": axis, "largest": largest, "outputs": 2}
            check_inputs(harness, tmp_path, inputs, lambda b, x, k=count, own=own: b.TopK(x, [k], **own)[1], "int64")
        if dtype != "int64":
            check_inputs(harness, tmp_path, inputs, lambda b, x, axis=axis: b.ArgMin(x, axis=axis), "int64")


def test_indices_that_the_network_works_out_and_negative_ones(harness, tmp_path):
    random, data = np.random.default_rng(4), Builder().normal(*IMAGES)
    for axis, dtype in product(range(-1, 3), ("int32", "int64")):
        length = IMAGES[axis]
        for operator, shape in (("Gather", ()), ("Gather", (3, 2)), ("GatherElements", (2, 3, 5, 7))):

            def make(b, x, indices, operator=operator, axis=axis):
                return getattr(b, operator)(b.conv(x, 4, 4), indices, axis=axis)

            indices = np.asarray(random.integers(-length, length, shape), dtype)
            check_inputs(harness, tmp_path, {"x": data, "indices": indices}, make, context=f"{operator} {axis}")
    tuples = random.integers(-2, 2, (9, 2))
    for reduction in ("add", "mul", "max", "min"):
        inputs = {"x": data, "tuples": tuples, "updates": Builder(5).normal(9, 6, 8)}
        check_inputs(harness, tmp_path, inputs, lambda b, *given, how=reduction: b.ScatterND(*given, reduction=how))


@pytest.mark.parametrize("operator", ["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max"])
def test_64_bit_integers_keep_every_digit(harness, tmp_path, operator):
    random = np.random.default_rng(6)
    inputs = {
        "left": random.integers(-(2**61), 2**61, (3, 1, 9)),
        "right": random.integers(-(2**40), 2**40, (4, 1)) | 1,
    }
    check_inputs(harness, tmp_path, inputs, lambda b, *given: getattr(b, operator)(*given), "int64")


def test_broadcasting_between_ranks_and_against_channels_last(harness, tmp_path):
    random = np.random.default_rng(7)
    for _ in range(25):
        shape = [pick(random, 1, length) for length in (3, *IMAGES)[random.integers(5) :]]
        inputs = {"x": Builder().normal(*IMAGES), "other": Builder(8).normal(*shape)}

        def make(b, x, other):
            images = b.conv(x, 4, 4)
            return b.Where(b.Less(other, images), b.Sub(other, images), other)

        check_inputs(harness, tmp_path, inputs, make, context=str(shape))


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_padding_from_the_image_itself(harness, tmp_path, mode):
    check(harness, tmp_path, IMAGES, lambda b, x: b.Pad(b.conv(x, 4, 4), [0, 1, 3, 0, 0, 0, 2, 5], mode=mode))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij->ji", [(3, 4)]),
        ("...ii->...i", [(2, 3, 3)]),
        ("ji", [(3, 4)]),
        ("i,i", [(5,), (5,)]),
        ("i,j->ij", [(5,), (2,)]),
        ("bhqd, bhkd -> bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("bmchw,bnmc->bmhwn", [(1, 2, 3, 4, 5), (1, 6, 2, 3)]),
        ("ab,bc,cd->da", [(2, 3), (3, 4), (4, 5)]),
        ("abx,bc->c", [(2, 3, 2), (3, 4)]),
    ],
)
def test_sums_of_products(harness, tmp_path, equation, shapes):
    inputs = {f"x{place}": Builder(place).normal(*shape) for place, shape in enumerate(shapes)}
    check_inputs(harness, tmp_path, inputs, lambda b, *given: b.Einsum(*given, equation=equation))


@pytest.mark.parametrize(
    "make",
    [
        lambda b, x: b.GlobalAveragePool(x),
        lambda b, x: b.AveragePool(x, kernel_shape=[20, 20]),
        lambda b, x: b.InstanceNormalization(x, np.float16([1, 2]), np.float16([0, 1])),
        lambda b, x: b.Softmax(x),
        lambda b, x: b.MatMul(x, np.float16([[1]] * 15 + [[-1]] * 15)),
        lambda b, x: b.ReduceL2(b.Div(x, np.float16(9)), [2, 3]),
    ],
)
def test_sums_and_squares_that_would_overflow_a_half(harness, tmp_path, make):
    inputs = {"x": (8000 + Builder().normal(1, 2, 30, 30, scale=900)).astype(np.float16)}
    check_inputs(harness, tmp_path, inputs, make, "float16")
