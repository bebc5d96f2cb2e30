"""ONNX's own node tests, for the operators and types that clserve has. A case passes or is refused by name."""

import warnings
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper

from clserve.errors import ServiceError
from clserve.graph.onnx.operator import OPERATORS
from tests.compiler.networks import network_of, run

TYPES = {getattr(onnx.TensorProto, name) for name in ["FLOAT", "FLOAT16", "BOOL"]} | {
    getattr(onnx.TensorProto, f"{sign}INT{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64)
}
# Only weights may have these.
FOUR_BITS = {onnx.TensorProto.INT4, onnx.TensorProto.UINT4}
# Caches, windows and the scores as an output are for language models.
NOT_FOR_VISION = ("past", "nonpad", "padded_kv", "window", "qk_matmul")
# By the words that each refusal must have. A case that comes to pass is taken off.
REFUSED = {
    "AveragePool 'y' cannot run: it needs one or two spatial axes": (
        "averagepool_3d_default",
        "averagepool_3d_dilations_small",
        *(
            f"averagepool_3d_dilations_large_count_include_pad_is_{counts}_ceil_mode_is_{ceiling}"
            for counts in (0, 1)
            for ceiling in (False, True)
        ),
    ),
    "MaxPool 'y' cannot run: it needs one or two spatial axes": (
        "maxpool_3d_default",
        "maxpool_3d_dilations",
        "maxpool_3d_dilations_use_ref_impl",
        "maxpool_3d_dilations_use_ref_impl_large",
    ),
    "ConvTranspose 'Y' cannot run: it needs one or two spatial axes": ("convtranspose_3d",),
    "GridSample 'Y' cannot run: it needs two spatial axes": tuple(
        f"gridsample_volumetric_{mode}_align_corners_{aligned}"
        for mode in ("nearest", "bilinear")
        for aligned in (0, 1)
    ),
    "BatchNormalization with training_mode 1": ("batchnorm_example_training_mode", "batchnorm_epsilon_training_mode"),
    "Dropout 'y' cannot run: it is in training mode": (
        "training_dropout",
        "training_dropout_mask",
        "training_dropout_default",
        "training_dropout_default_mask",
    ),
    "MaxPool with more than 1 output": (
        "maxpool_with_argmax_2d_precomputed_pads",
        "maxpool_with_argmax_2d_precomputed_strides",
    ),
    "no kernel for float64": ("reduce_log_sum_exp_float16_large_sum_expanded",),
    "RoiAlign with mode max": ("roialign_mode_max",),
    "ScatterElements with reduction mean": ("scatter_elements_mean", "scatter_elements_mean_integer"),
    "ScatterND with reduction mean": ("scatternd_mean", "scatternd_mean_integer"),
}


def operators_of(graph):
    inner = (operators_of(attribute.g) for node in graph.node for attribute in node.attribute)
    return {node.domain + node.op_type for node in graph.node}.union(*inner)


def types_of(ports):
    return {port.type.tensor_type.elem_type for port in ports}


@cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        from onnx.backend.test.case.node import collect_testcases

        every = collect_testcases(None)
    return [
        case
        for case in every
        if operators_of(case.model.graph) <= OPERATORS.keys()
        and types_of(case.model.graph.input) <= TYPES | (FOUR_BITS if "dequantize" in case.name else set())
        and types_of(case.model.graph.output) <= TYPES
        and not ("attention" in case.name and any(word in case.name for word in NOT_FOR_VISION))
    ]


def as_array(given):
    return numpy_helper.to_array(given) if isinstance(given, onnx.TensorProto) else np.asarray(given)


def with_constants(case):
    """The suite passes shapes, axes and scales as inputs, where real files have constants."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    inputs = {port.name: as_array(each) for port, each in zip(model.graph.input, case.data_sets[0][0], strict=True)}
    needed = {port.name for port in model.graph.input if types_of([port]) <= FOUR_BITS}
    for node in reversed(model.graph.node):
        if node.op_type == "If" and not needed.isdisjoint(node.output):
            needed.update(
                inputs.keys() & {name for each in node.attribute for inner in each.g.node for name in inner.input}
            )
        if node.op_type not in ("Shape", "Size"):
            needed.update(node.input[OPERATORS[node.op_type].variables if needed.isdisjoint(node.output) else 0 :])
    needed.update(name for node in model.graph.node if node.op_type == "Dropout" for name in node.input[1:])
    for name in needed & inputs.keys():
        model.graph.initializer.append(numpy_helper.from_array(inputs.pop(name), name))
    return model, inputs


def refusal_of(harness, folder, case):
    model, inputs = with_constants(case)
    try:
        found = run(harness, network_of(model, folder), inputs)
    except ServiceError as error:
        return error.message
    for array, expected in zip(found.values(), map(as_array, case.data_sets[0][1]), strict=True):
        assert (array.dtype, array.shape) == (expected.dtype, expected.shape), case.name
        if expected.dtype.kind == "f":
            # The suite rounds to a half after each step, where we sum in float32.
            relative, absolute = (4e-3, 2e-3) if expected.dtype == np.float16 else (case.rtol, 2e-6)
            np.testing.assert_allclose(array, expected, relative, absolute, err_msg=case.name)
        else:
            np.testing.assert_array_equal(array, expected, case.name)
    return None


def test_none_is_wrong_and_just_the_known_ones_are_refused(harness, tmp_path):
    refusals = {case.name: message for case in cases() if (message := refusal_of(harness, tmp_path, case))}
    expected = {f"test_{name}": words for words, names in REFUSED.items() for name in names}
    assert refusals.keys() == expected.keys()
    assert not {name: refusals[name] for name, words in expected.items() if words not in refusals[name]}
    # Cases are chosen by the operators that clserve has, so losing an operator would lose its cases quietly.
    assert len(cases()) >= 1259
