"""Seeded random networks whose shapes depend on the data."""

from contextlib import suppress

import numpy as np
from onnx import TensorProto, helper

from tests.kernels.test_network import pick
from tests.models.building import Builder, answers

END = 2**63 - 1


def typed_model(build, outputs, dtypes=None):
    """Each output has its own type. With none given, ONNX Runtime works them out."""
    model = build.model(outputs)
    for port in model.graph.output:
        if dtypes:
            port.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(dtypes[port.name])
        else:
            port.ClearField("type")
    return model


def finished(build, values, inputs):
    """The model whose outputs are these values, by the types that they have for some inputs."""
    outputs = {f"y{place}": value for place, value in enumerate(values)}
    found = answers(typed_model(build, outputs), inputs)
    return typed_model(build, outputs, {name: array.dtype for name, array in found.items()})


def branch(build, make, *inputs):
    """A graph for an attribute, of the values that `make` gives. Its inputs are names with types and shapes."""
    before = len(build.nodes)
    results = [build.Identity(each) for each in make(*(name for name, *_ in inputs))]
    nodes = [node for node in build.nodes[before:] if node]
    # The builder names nodes by their number, so their places stay taken.
    build.nodes[before:] = [None] * (len(build.nodes) - before)
    ports = [helper.make_tensor_value_info(*each) for each in inputs]
    return helper.make_graph(nodes, "branch", ports, list(map(helper.make_empty_tensor_value_info, results)))


def looped(build, make, carried):
    """A loop's body. `make` takes the iteration, the condition, and that many floats of any shape."""
    own = len(build.nodes), len(build.constants)
    build.constant(0)
    types = [(TensorProto.INT64, []), (TensorProto.BOOL, []), *[(TensorProto.FLOAT, None)] * carried]
    return branch(build, make, *((f"input {place} of {own}", *each) for place, each in enumerate(types)))


def _source(b, x, keep):
    """Some of the rows of x."""
    places = b.NonZero(keep)
    return pick(
        b.random,
        lambda: b.Compress(x, keep, axis=0),
        lambda: b.Compress(b.Transpose(x), keep, axis=1),
        lambda: b.Gather(x, b.Squeeze(places, [0])),
        lambda: b.GatherND(x, b.Transpose(places)),
        lambda: b.Compress(b.Gather(x, 0, axis=1), keep),
        lambda: places,
        lambda: b.NonZero(b.Greater(x, 0.0)),
        lambda: b.Slice(b.Compress(x, keep, axis=0), [0], [3]),
        lambda: b.TopK(b.Cast(keep, to=1), b.ReduceSum(b.Cast(keep, to=7)), outputs=2)[1],
        lambda: b.Unique(b.Where(b.IsNaN(x), 0.0, x)),
        lambda: b.Gather(x, _suppressed(b, keep)),
    )()


def _suppressed(b, keep):
    corners = b.Mul(b.Cast(b.Reshape(b.Range(0, b.Size(keep), 1), [1, -1, 1]), to=1), 2.0)
    boxes = b.Add(corners, [0.0, 0, 1, 1])
    scores = b.Reshape(b.Cast(keep, to=1), [1, 1, -1])
    kept = b.NonMaxSuppression(boxes, scores, [pick(b.random, 1, 4, 99)], [0.5], [0.5])
    return b.Gather(kept, 2, axis=1)


def _layer(b, x, arrays):
    """`arrays` has what each value so far is, for one set of inputs. It may give what ONNX Runtime refuses."""
    random, array = b.random, arrays[x]
    rank, number = array.ndim, array.dtype.type
    axis, small = int(random.integers(-rank, max(rank, 1))), int(random.integers(-2, 4))
    other = pick(random, *(name for name, each in arrays.items() if each.dtype == array.dtype))
    anything = pick(random, *arrays)
    to = helper.np_dtype_to_tensor_dtype(array.dtype)

    def one_of(*choices):
        return pick(random, *choices)

    def length(value=x):
        """A list of one, which is often the length of the chosen axis."""
        own = b.Gather(b.Shape(value), [axis if value == x else one_of(0, -1)])
        return one_of(
            *[lambda: own] * 4,
            lambda: one_of(b.Add, b.Sub, b.Mul, b.Min, b.Max)(*[own, [small]][:: one_of(1, -1)]),
            lambda: b.Div(own, [2]),
            lambda: one_of(b.Add, b.Sub, b.Mul, b.Min, b.Max)(own, b.Shape(anything, end=1)),
            lambda: b.Reshape(b.Size(value), [1]),
            lambda: b.ReduceProd(b.Shape(value)),
            lambda: b.ReduceMin(b.Concat(own, [3], axis=0)),
            lambda: b.Where(b.Equal(own, [small]), [1], own),
            lambda: b.Cast(b.Cast(own, to=one_of(1, 6, 9)), to=7),
        )()

    def bound():
        return one_of(lambda: [small], lambda: [0], lambda: [END], length, lambda: length(anything))()

    def floats(value):
        return b.Cast(value, to=1)

    def truths(value=x):
        return b.Greater(floats(value), one_of(-9.0, 0.1, 1.1))

    def along():
        """One truth for each place on the axis."""
        others = [each for each in range(rank) if each != axis % rank]
        return truths(b.ReduceSum(x, others, keepdims=0) if others else x)

    def indices():
        return one_of(
            lambda: one_of(0, -1, 1, [0], [0, -1], [1, 0], [[0, 1], [-2, 0]]),
            lambda: b.Range(0, b.Squeeze(length()), one_of(1, 1, 2)),
            lambda: b.Sub(-1, b.Range(0, b.Squeeze(length()), 1)),
            lambda: b.Gather(b.NonZero(truths()), axis % max(rank, 1)),
            lambda: b.Gather(b.NonZero(truths(anything)), 0),
            lambda: b.Sub(length(), 1),
        )()

    def ranked():
        count = one_of(lambda: [1], lambda: [2], length, lambda: b.Min(length(), [2]))()
        return b.TopK(x, count, axis=axis, largest=one_of(0, 1), outputs=2)

    def reduced():
        function = one_of(b.ReduceSum, b.ReduceMax, b.ReduceMin, b.ReduceMean, b.ReduceProd, b.ReduceL1, b.ReduceL2)
        return function(x, *one_of([], [[axis]], [[axis]]), keepdims=one_of(0, 1))

    def padded():
        margin = one_of(lambda: [small], lambda: b.Sub([one_of(3, 20)], length()), length)()
        margins = b.Concat(one_of([0], [0], [1]), margin, axis=0)
        return b.Pad(x, margins, number(7), [axis], mode=one_of("constant", "constant", "constant", "edge"))

    def scattered():
        places = b.Transpose(b.NonZero(truths()))
        return b.ScatterND(one_of(x, other), places, b.Add(b.GatherND(x, places), number(1)))

    def convolved():
        images = b.Unsqueeze(x, one_of([1, 2], [0, 1], [1, 3], [0, 3]))
        return one_of(lambda: b.conv(images, 1, 2, one_of(1, 3)), lambda: b.GlobalMaxPool(images))()

    def sequence():
        parts = b.SequenceInsert(b.SequenceConstruct(x), other, *one_of([], [0]))
        return one_of(
            lambda: b.SequenceAt(parts, one_of(0, -1)),
            lambda: b.ConcatFromSequence(parts, axis=axis, new_axis=one_of(0, 0, 1)),
            lambda: b.SequenceAt(b.SplitToSequence(x, *one_of([], [2], [length()]), axis=axis), -1),
        )()

    def chosen():
        condition = one_of(lambda: b.Greater(length(), [small]), lambda: truths(b.ReduceSum(x)))()
        return b.If(
            condition,
            then_branch=branch(b, lambda: [b.Add(x, number(1))]),
            else_branch=branch(b, lambda: [b.Concat(x, x, axis=axis)]),
        )

    return one_of(
        lambda: b.Add(x, number(3)),
        lambda: b.Div(number(6), x),
        lambda: b.Mul(x, random.integers(-2, 3, array.shape[-1:]).astype(number)),
        *[lambda: one_of(b.Add, b.Mul, b.Sub, b.Max)(*[x, other][:: one_of(1, -1)])] * 3,
        lambda: b.Add(x, b.Cast(length(), to=to)),
        lambda: b.Add(b.Unsqueeze(x, [-1]), other),
        lambda: b.Where(truths(one_of(x, anything)), x, one_of(other, number(2))),
        lambda: b.Cast(x, to=one_of(1, 1, 6, 7)),
        lambda: b.Identity(x),
        lambda: b.Transpose(x, perm=random.permutation(rank).tolist()),
        lambda: b.Unsqueeze(x, [axis]),
        lambda: b.Squeeze(x, *one_of([], [[axis]])),
        lambda: b.Flatten(x, axis=axis),
        lambda: b.Reshape(x, one_of([-1], [-1, 1], [1, -1], [-1, 2], [2, -1], [0, -1], [0, 2, -1], array.shape)),
        lambda: b.Reshape(x, b.Concat(*[length(), [-1]][:: one_of(1, -1)], axis=0), allowzero=one_of(0, 0, 1)),
        lambda: b.Reshape(x, b.Shape(anything)),
        lambda: b.Expand(x, one_of(lambda: b.Shape(anything), lambda: b.Concat(length(), [1] * rank, axis=0))()),
        lambda: b.Tile(x, random.integers(1, 3, rank)),
        *[lambda: b.Concat(*[x, other, x][: one_of(2, 3)], axis=axis)] * 3,
        lambda: b.Split(x, axis=axis, num_outputs=2, outputs=2)[one_of(0, 1)],
        lambda: b.Split(x, b.Concat([1], b.Sub(length(), [1]), axis=0), axis=axis, outputs=2)[one_of(0, 1)],
        *[lambda: b.Slice(x, one_of(lambda: [0], bound)(), bound(), [axis], [one_of(1, 1, 1, 2)])] * 3,
        lambda: b.Slice(x, [-1], [-END], [axis], [-1]),
        *[lambda: b.Gather(x, indices(), axis=axis)] * 3,
        lambda: b.GatherND(x, b.Transpose(b.NonZero(truths(one_of(x, anything))))),
        lambda: b.GatherElements(one_of(x, other), ranked()[1], axis=axis),
        lambda: b.GatherElements(x, b.ArgMax(x, axis=axis), axis=axis),
        lambda: b.Compress(one_of(x, other), along(), axis=axis),
        lambda: b.Compress(x, b.Reshape(truths(one_of(x, anything)), [-1])),
        lambda: b.Compress(x, one_of([True], [False, True], [False]), axis=axis),
        lambda: b.NonZero(x),
        lambda: b.Unique(x, sorted=one_of(0, 1), outputs=4)[one_of(0, 1, 2, 3)],
        *[lambda: ranked()[one_of(0, 1)]] * 2,
        *[reduced] * 3,
        lambda: one_of(b.ArgMax, b.ArgMin)(x, axis=axis),
        lambda: b.CumSum(x, axis, reverse=one_of(0, 1), exclusive=one_of(0, 1)),
        lambda: b.Softmax(x, axis=axis),
        lambda: b.MatMul(floats(x), one_of(b.Transpose(floats(other)), floats(other), b.normal(*array.shape[-1:], 2))),
        lambda: b.Einsum(floats(x), floats(other), equation=one_of("ij,kj->ik", "ij,ij->i", "ij,ik->jk", "i,j->ij")),
        lambda: b.Trilu(x, upper=one_of(0, 1)),
        lambda: b.OneHot(b.Cast(x, to=7), 3, [0.0, 1]),
        lambda: b.ConstantOfShape(one_of(b.Shape(x), length()), value=helper.make_tensor("", 1, [1], [2])),
        lambda: b.Range(one_of(0, 0, 1), b.Squeeze(length()), 1),
        lambda: b.Shape(x),
        length,
        padded,
        scattered,
        convolved,
        sequence,
        chosen,
    )()


def _inputs(random, rows, columns, counts):
    """A row that is not kept is NaN, which shows wherever it is read."""
    inputs = {}
    for name, count in zip("ab", counts, strict=True):
        keep = random.permutation(rows) < count
        values = np.where(keep[:, None], random.integers(-4, 5, (rows, columns)), np.nan)
        inputs |= {name: values.astype(np.float32), f"keep_{name}": keep}
    return inputs


def random_varying_network(seed):
    """The model, and for each of several counts its inputs and ONNX Runtime's answers."""
    build = Builder(seed)
    random = build.random
    rows, columns = pick(random, 1, 2, 4, 4, 6, 6, 7), pick(random, 1, 2, 4)
    counts = [pick(random, (3, 3), (2, 3), (3, 1)), (0, 0), (1, 1), (1, 2), (0, 2), (rows, rows)]
    cases = [_inputs(random, rows, columns, each) for each in counts]
    for name, array in cases[0].items():
        build.input(name, array.shape, array.dtype)
    sources = [_source(build, name, f"keep_{name}") for name in pick(random, "a", "ab", "aa")]
    arrays = answers(typed_model(build, {f"y{place}": each for place, each in enumerate(sources)}), cases[0])
    arrays = dict(zip(sources, arrays.values(), strict=True))
    for _ in range(random.integers(3, 12)):
        before, source = len(build.nodes), list(arrays)[-1] if random.random() < 0.7 else pick(random, *arrays)
        with suppress(Exception):
            result = _layer(build, source, arrays)
            array = answers(typed_model(build, {"y": result}), cases[0])["y"]
            if array.size < 500 and array.ndim < 5 and np.isfinite(array).all():
                arrays[result], before = array, len(build.nodes)
        del build.nodes[before:]
    model = finished(build, [list(arrays)[-1], *(pick(random, *arrays) for _ in range(2))], cases[0])
    answered = []
    for inputs in cases:
        with suppress(Exception):
            answered.append((inputs, answers(model, inputs)))
    return model, answered
