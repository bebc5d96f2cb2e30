"""Compares a quantised network with ONNX Runtime one layer at a time, each on ONNX Runtime's own inputs.

From end to end, one value that rounds the other way moves many later ones, and a tolerance for that would hide faults.
"""

import numpy as np
import onnx
from onnx import helper

from clserve.graph.layers import Casting, Chain
from clserve.graph.values import LayerGraph
from tests.compiler.networks import evaluated, layers_of, network_of, run
from tests.models.building import answers, assert_close

LEVELS = ("int8", "uint8", "int16", "uint16")
# How near to a tie counts as one, as a share of the range of levels. That is a thousandth of a level of eight bits.
NEAR = 4e-6


def _copy(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def _every_value(model, inputs):
    """Of those that depend on the inputs' elements."""
    names, whole = set(inputs), _copy(model)
    while more := {
        name
        for node in model.graph.node
        if node.op_type not in ("Shape", "Size") and not names.isdisjoint(node.input)
        for name in node.output
        if name and name not in names
    }:
        names |= more
    names -= {*inputs, *(each.name for each in model.graph.output)}
    whole.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(names))
    return answers(whole, inputs)


def _port(name, array):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def _cut(model, inputs):
    """A model in which each layer's result is an output, and its readers have an input instead."""
    values, model = _every_value(model, inputs), _copy(model)
    ranging = [node for node in model.graph.node if node.op_type.startswith("DynamicQuantize")]
    cuts = {name for node in ranging for name in (node.input[0], *node.output)} & values.keys()
    cuts |= {name for name, array in values.items() if array.dtype.name in LEVELS}
    given = {}
    for node in model.graph.node:
        given |= {f"{name} given": values[name] for name in node.input if name in cuts}
        node.input[:] = [f"{name} given" if name in cuts else name for name in node.input]
    expected = {name: values[name] for name in sorted(cuts | {each.name for each in model.graph.output})}
    model.graph.input.extend(_port(*each) for each in given.items())
    del model.graph.output[:]
    model.graph.output.extend(_port(*each) for each in expected.items())
    return model, inputs | given, expected


def _unrounded(levels):
    """What they are rounded from, and the fraction at which that goes to the next level."""
    assert isinstance(levels.layer, Casting), f"{levels.name} only moves levels, and yet they differ."
    value = levels.inputs[0]
    if levels.operator == "Resize":
        return value, 0
    while not (isinstance(value.layer, Chain) and value.layer.functions[0].name == "round"):
        value = value.inputs[0]
    return value.inputs[0], 0.5


def assert_agrees_layer_by_layer(harness, folder, model, inputs):
    """Levels may differ only by one, and only at a tie. Gives the number of tensors that were compared."""
    model, inputs, expected = _cut(model, inputs)
    found = run(harness, network := network_of(model, folder), inputs)
    graph = layers_of(network, inputs)
    for name, array in expected.items():
        if array.dtype.name not in LEVELS:
            assert_close({name: found[name]}, {name: array})
            continue
        assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape), name
        if (apart := np.abs(found[name].astype(np.int64) - array)).any():
            assert apart.max() == 1, name
            value, tie = _unrounded(graph.outputs[name])
            unrounded = evaluated(LayerGraph(graph.inputs, {name: value}), inputs)[name][apart > 0] - tie
            assert np.abs(unrounded - np.rint(unrounded)).max() < NEAR * 256**array.itemsize, name
    return len(expected)
