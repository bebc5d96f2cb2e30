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
# Caches, windows and the scores as an output are for language models.
NOT_FOR_VISION = ("past", "nonpad", "padded_kv", "window", "qk_matmul")


def operators_of(graph):
    inner = (operators_of(attribute.g) for node in graph.node for attribute in node.attribute)
    return {node.domain + node.op_type for node in graph.node}.union(*inner)


@cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        from onnx.backend.test.case.node import collect_testcases

        every = collect_testcases(None)
    return [
        case
        for case in every
        if operators_of(case.model.graph) <= OPERATORS.keys()
        and all(
            port.type.tensor_type.elem_type in TYPES for port in (*case.model.graph.input, *case.model.graph.output)
        )
        and not ("attention" in case.name and any(word in case.name for word in NOT_FOR_VISION))
    ]


def as_array(given):
    return numpy_helper.to_array(given) if isinstance(given, onnx.TensorProto) else np.asarray(given)


def with_constants(case):
    """The suite passes shapes, axes and scales as inputs, where real files have constants."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    inputs = {port.name: as_array(each) for port, each in zip(model.graph.input, case.data_sets[0][0], strict=True)}
    needed = set()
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


def test_none_is_wrong_and_few_are_refused(harness, tmp_path):
    refusals = {case.name: message for case in cases() if (message := refusal_of(harness, tmp_path, case))}
    print(f"{len(cases()) - len(refusals)} of {len(cases())} pass.", *refusals.items(), sep="\n")
    assert all(any(name in message for name in OPERATORS) for message in refusals.values()), refusals
    assert len(cases()) > 900
    assert len(refusals) < 0.05 * len(cases()), refusals
