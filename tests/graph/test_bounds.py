"""The bounds that spare a network its checks must hold for every input."""

import numpy as np

from clserve.graph import expressions as spell
from clserve.graph.bounds import bounds_of
from clserve.graph.typed_layers import Ranking
from clserve.graph.values import LayerGraph, Value, apply, constant
from clserve.tensor import TensorSpec
from tests.compiler.networks import evaluated
from tests.kernels.test_network import pick

SHAPE = (4, 4)
TYPES = "int64", "int64", "int32", "int8", "uint8", "uint64"
NUMBERS = [1, 2, 3, 5, 100, 127, -1, -3, -128, 2**31 - 1, 2**53 + 1, 2**62 + 1, 2**63 - 1]
FUNCTIONS = "add", "subtract", "multiply", "divide", "modulo", "remainder", "maximum", "minimum", "power"


def grown(random, values):
    one = pick(random, *values[-4:])
    dtype = one.spec.dtype
    numbers = random.choice(pick(random, NUMBERS[:4], NUMBERS[:9], NUMBERS), pick(random, (), (4,)))
    other = pick(random, constant(np.asarray(numbers).astype(dtype)), spell.cast(pick(random, *values), dtype))
    pair = (one, other)[:: pick(random, 1, 1, -1)]

    def as_floats():
        quotient = spell.binary("divide", spell.cast(one, "float32"), spell.filled((), pick(random, 2, 3, 7)))
        return spell.cast(pick(random, quotient, spell.unary("floor", quotient)), dtype)

    return pick(
        random,
        *[lambda: spell.binary(pick(random, *FUNCTIONS), *pair)] * 5,
        lambda: spell.where(spell.compared(pick(random, "less", "less_equal", "equal"), *pair), one, other),
        lambda: spell.cast(spell.compared(pick(random, "less", "less_equal", "equal"), *pair), dtype),
        lambda: spell.cast(one, pick(random, *TYPES)),
        lambda: spell.transpose(one, (1, 0)),
        lambda: spell.take(spell.join([one, spell.broadcast(other, SHAPE)], 1), {1: range(2, 6)}),
        lambda: spell.chosen_along(one, constant(random.integers(-4, 4, 4)), 1),
        lambda: spell.elements_along(one, values[1], 0),
        as_floats,
    )()


def test_random_arithmetic_stays_inside_its_bounds():
    random, narrow = np.random.default_rng(0), 0
    for _ in range(400):
        inputs = {"x": Value(TensorSpec("float32", SHAPE)), "i": Value(TensorSpec("int64", SHAPE))}
        values = [inputs["i"], apply(Ranking(1, 4, False), inputs["x"])]
        for _ in range(10):
            values.append(grown(random, values))
        graph, bounds = LayerGraph(inputs, {str(place): each for place, each in enumerate(values)}), bounds_of(values)
        for _ in range(4):
            given = {"x": random.standard_normal(SHAPE, np.float32), "i": random.choice([0, *NUMBERS], SHAPE)}
            for value, array in zip(values, evaluated(graph, given).values(), strict=True):
                low, high = bounds[value]
                assert ((low <= array) & (array <= high)).all(), (value.layer, array, low, high)
        narrow += sum((high - low).max() < 100 for low, high in bounds.values())
    assert narrow > 1500
