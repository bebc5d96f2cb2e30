"""Models with wild attributes, shapes and indices run or are refused, and stay inside their buffers.

MUTANTS and MUTANT_SEED choose how many, and which.
"""

import os

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from clserve.compiler.lower import lower_primitive
from clserve.compiler.network import Network
from clserve.errors import ServiceError, SetupError
from clserve.graph.onnx.file import parse_onnx
from clserve.graph.onnx.operator import OPERATORS
from clserve.tensor import DTYPES, TensorSpec
from tests.graph.test_onnx_suite import cases, with_constants
from tests.harness import general
from tests.models.building import Builder

INTEGERS = [0, 1, -1, 2, -2, 3, 5, 7, -9, 64, 2**15, 2**31 - 1, 2**31, -(2**31), 2**32 + 1, 2**63 - 1, -(2**63)]
REALS = [0, -1, 0.5, 1e-30, 3, 1e9, 3e38, np.inf, -np.inf, np.nan]
TEXTS = [b"", b"NOTSET", b"SAME_LOWER", b"cubic", b"reflect", b"*/ #error", b"\xff", b"ii,jj->..."]


def pick(random, choices):
    return choices[random.integers(len(choices))]


def wild(random, array):
    array = np.array(array)
    if array.size:
        with np.errstate(all="ignore"):
            value = np.array(pick(random, REALS if array.dtype.kind == "f" else INTEGERS)).astype(array.dtype)
        array.reshape(-1)[random.integers(array.size)] = value
    return array


def mutate_attribute(random, attribute):
    if attribute.ints and random.random() < 0.2:
        attribute.ints.append(1) if random.random() < 0.5 else attribute.ints.pop()
    elif attribute.ints:
        attribute.ints[random.integers(len(attribute.ints))] = pick(random, INTEGERS)
    elif attribute.HasField("t"):
        attribute.t.CopyFrom(numpy_helper.from_array(wild(random, numpy_helper.to_array(attribute.t))))
    elif attribute.type in (attribute.INT, attribute.FLOAT, attribute.STRING):
        field, choices = {attribute.INT: ("i", INTEGERS), attribute.FLOAT: ("f", REALS)}.get(
            attribute.type, ("s", TEXTS)
        )
        setattr(attribute, field, pick(random, choices))


def mutate(random, model, inputs):
    graph, kind = model.graph, random.integers(10)
    node = pick(random, graph.node)
    if kind < 3 and node.attribute:
        mutate_attribute(random, pick(random, node.attribute))
    elif kind < 6 and graph.initializer:
        tensor = pick(random, graph.initializer)
        tensor.CopyFrom(numpy_helper.from_array(wild(random, numpy_helper.to_array(tensor)), tensor.name))
    elif kind < 7 and inputs:
        name = pick(random, list(inputs))
        inputs[name] = wild(random, wild(random, inputs[name]))
    elif kind < 9 and inputs:
        port = pick(random, [each for each in graph.input if each.name in inputs])
        shape = [pick(random, [length, length, 0, 1, length + 1]) for length in inputs[port.name].shape]
        shape = pick(random, [shape, shape, shape, shape[1:], [*shape, 2]])
        port.type.tensor_type.ClearField("shape")
        inputs[port.name] = np.resize(inputs[port.name], shape)
    elif node.input and random.random() < 0.5:
        node.input[random.integers(len(node.input))] = pick(random, ["", *node.input])
    else:
        node.op_type = pick(random, sorted(OPERATORS))


def mutants(random, count):
    """Each operator is as likely as any other, however many cases it has."""
    by_operator = {}
    for case in cases():
        if len(case.model.graph.node) == 1:
            by_operator.setdefault(case.model.graph.node[0].op_type, []).append(case)
    for _ in range(count):
        case = pick(random, by_operator[pick(random, sorted(by_operator))])
        model, inputs = with_constants(case)
        for _ in range(random.integers(1, 4)):
            mutate(random, model, inputs)
        yield case.name, model, inputs


def test_mutants(harness):
    count, ran = int(os.environ.get("MUTANTS", 500 if harness.simulated else 1500)), 0
    for name, model, given in mutants(np.random.default_rng(int(os.environ.get("MUTANT_SEED", 0))), count):
        try:
            network = Network("mutant", parse_onnx(model.SerializeToString(), "mutant"))
            inputs = {port: given[port].astype(DTYPES[each.bare_dtype]) for port, each in network.ports.items()}
            program = lower_primitive(network, {}, {port: TensorSpec.of(array) for port, array in inputs.items()})
            if sum(spec.nbytes for spec in program.buffers.values()) < (2**16 if harness.simulated else 2**24):
                candidates = general(program, harness.device)
                assert all(
                    type(value) in (int, bool)
                    for each in candidates
                    for spec in each.kernels
                    for _, value in spec.constants
                )
                harness.run(program, candidates, inputs)
                ran += 1
        except (ServiceError, SetupError):
            continue
        except Exception as error:
            error.add_note(
                f"{name}: {onnx.printer.to_text(model.graph)[:900]} {[each.shape for each in given.values()]}"
            )
            raise
    assert count / 4 < ran < count


@pytest.mark.parametrize(
    "make",
    [
        lambda b: b.Exp(b.ConstantOfShape([2**15, 2**14])),
        lambda b: b.Range(0.0, 1e9, 1.0),
        lambda b: b.Tile(b.normal(1000), [2**19]),
        lambda b: b.MatMul(b.ConstantOfShape([5000, 5000]), b.ConstantOfShape([5000, 5000])),
        lambda b: b.Sum(*(b.Add(b.ConstantOfShape([2**24]), float(number + 1)) for number in range(40))),
    ],
)
def test_constants_that_would_take_too_much_to_fold_are_refused(make):
    build = Builder()
    model = build.model({"y": build.Add(build.input("x", [1]), build.ReduceSum(make(build), keepdims=0))})
    network = Network("heavy", parse_onnx(model.SerializeToString(), "heavy"))
    with pytest.raises(ServiceError) as refusal:
        lower_primitive(network, {}, {"x": TensorSpec("float32", (1,))})
    assert refusal.value.status == 413
