"""The operations of networks against their NumPy definitions, in each form. `make oclgrind` runs this file too."""

from dataclasses import replace

import numpy as np
import pytest

from clserve.kernels.network.attention import Attention
from clserve.kernels.network.attention_variants import ATTENTION_VARIANTS
from clserve.kernels.network.convolution import Convolution
from clserve.kernels.network.convolution_variants import CONVOLUTION_VARIANTS
from clserve.kernels.network.elementwise import Elementwise
from clserve.kernels.network.functions import ACTIVATIONS, Function
from clserve.kernels.network.grid_sample import GridSample, Sampler
from clserve.kernels.network.indexing import Gather, Scatter
from clserve.kernels.network.matrix_product import MatrixProduct
from clserve.kernels.network.normalisation import REDUCTION_VARIANTS
from clserve.kernels.network.operation import GENERAL
from clserve.kernels.network.pool import Pool
from clserve.kernels.network.range_check import NOT_ZERO, Domain, RangeCheck, RowLayout
from clserve.kernels.network.reduction import NORMALISATIONS, Reduction
from clserve.kernels.network.resize import Resize
from clserve.kernels.network.scans import Scan, TopK
from clserve.kernels.network.strided import Strided
from clserve.kernels.network.table import NETWORK_OPERATIONS
from clserve.kernels.network.tiles import ITEMS, TILES
from clserve.kernels.network.typed import COMPARISONS, FUNCTIONS, Combination
from clserve.kernels.network.warp_tiles import WARP_TILES
from clserve.kernels.network.window import Epilogue, Window
from clserve.kernels.network.winograd import WINOGRAD_VARIANTS, Winograd
from clserve.kernels.selector import Candidate, trial_of
from clserve.tensor import INTEGER_TYPES


def pick(random, *choices):
    return choices[random.integers(len(choices))]


def lengths(random, count, most):
    return tuple(random.integers(1, most + 1, count).tolist())


def images(random, shape):
    return Strided.among_others(shape, pick(random, 0, 0, 4, 8, 1), pick(random, 0, 0, 4, 8, 3))


def anyhow(random, shape):
    """In any order, and perhaps backwards and with gaps."""
    strides = [pick(random, 1, 1, 1, 2, -1) for _ in shape]
    whole = Strided.dense(
        tuple(length * abs(each) for length, each in zip(shape, strides, strict=True)), random.permutation(len(shape))
    )
    return whole.sliced([range(length)[::each] for length, each in zip(whole.shape, strides, strict=True)])


def windowed(random):
    while True:
        pads = [tuple(each - 1 for each in lengths(random, 2, 3)) for _ in range(2)]
        window, sides = (
            Window(lengths(random, 2, 3), lengths(random, 2, 2), lengths(random, 2, 2), *pads),
            lengths(random, 2, 9),
        )
        if min(window.sides(sides)) > 0:
            return window, (pick(random, 1, 2), *sides)


def convolution(
    random,
    kinds=(
        (1, 3, 16),
        (1, 8, 36),
        (1, 20, 7),
        (3, 2, 5),
        (2, 4, 8),
        (3, 1, 2),
        (37, 1, 1),
        (64, 1, 1),
        (5, 1, 1),
        (260, 1, 1),
    ),
):
    (window, source), (groups, depth, channels) = windowed(random), pick(random, *kinds)
    window = pick(random, window, window, window, Window())
    target = (source[0], *window.sides(source[1:]), groups * channels)
    epilogue = Epilogue(Function(pick(random, *ACTIVATIONS), 0.1, 0.9), pick(random, 0, 1, 2, 3))
    residual = images(random, target) if epilogue.adds else None
    layout = pick(random, images, anyhow) if (groups, depth) == (1, 3) else images
    return Convolution(
        layout(random, (*source, groups * depth)), images(random, target), window, groups, epilogue, residual
    )


def pool(random):
    (window, source), channels = windowed(random), pick(random, 1, 8, 19)
    target = images(random, (source[0], *window.sides(source[1:]), channels))
    return Pool(images(random, (*source, channels)), target, window, pick(random, "max", "mean", "mean with padding"))


def resize(random):
    channels = pick(random, 1, 8, 19)
    return Resize(*(images(random, (2, *lengths(random, 2, 7), channels)) for _ in range(2)))


def elementwise(random):
    shape = (*lengths(random, random.integers(4), 4), pick(random, 1, 8, 70))
    names = [pick(random, "add", "subtract", "maximum", "prelu", "tanh", "negate") for _ in range(random.integers(6))]
    chain = tuple(
        Function(
            name, 0.5, 0, name not in ("tanh", "negate") and pick(random, True, True, False), pick(random, True, False)
        )
        for name in names
    )
    shapes = [tuple(pick(random, length, length, 1) for length in shape) for each in chain if each.has_tensor]
    operands = tuple(anyhow(random, each).broadcast(shape) for each in shapes)
    return Elementwise(anyhow(random, shape), anyhow(random, shape), chain, operands)


def reduction(random):
    shape = (*lengths(random, random.integers(3), 10), pick(random, 1, 2, 16, 37, 300))
    mode = pick(random, "sum", "mean", "max", "min", "softmax", "layer_norm", "expectation")
    return Reduction(
        anyhow(random, shape), anyhow(random, shape if mode in NORMALISATIONS else (*shape[:-1], 1)), mode, 0.5
    )


def matrix_product(random):
    batch, (rows, depth, columns) = lengths(random, random.integers(3), 2), lengths(random, 3, 40)
    right = images(random, (*(pick(random, length, 1) for length in batch), depth, columns)).broadcast(
        (*batch, depth, columns)
    )
    return MatrixProduct(anyhow(random, (*batch, rows, depth)), anyhow(random, (*batch, rows, columns)), right)


def attention(random, layout=None):
    batch, (count, length) = lengths(random, random.integers(3), 2), (pick(random, 1, 16, 37, 140) for _ in range(2))
    depth, value_depth = (pick(random, 1, 13, 32, 50, 64, 64, 72, 104, 128, 256) for _ in range(2))
    layout = layout or pick(random, anyhow, images)

    def matrices(*sides):
        return layout(random, (*(pick(random, each, 1) for each in batch), *sides)).broadcast((*batch, *sides))

    bias, target = pick(random, None, matrices(count, length)), anyhow(random, (*batch, count, value_depth))
    keys = matrices(length, depth).transposed((*range(len(batch)), -1, -2))
    guard = pick(random, "none", "hidden", "nan") if bias else "none"
    return Attention(matrices(count, depth), target, keys, matrices(length, value_depth), bias, 0.2, guard=guard)


def dense(random, shape, dtype):
    """A check of exact values needs a target with no gaps."""
    return Strided.dense(shape, random.permutation(len(shape)).tolist(), dtype)


def combination(random):
    shape, dtype = (
        (*lengths(random, random.integers(3), 4), pick(random, 1, 70)),
        pick(random, "float32", *INTEGER_TYPES),
    )
    function = pick(random, *(["copy", "where", *COMPARISONS] if dtype == "float32" else FUNCTIONS))
    shapes = [
        tuple(pick(random, length, 1) for length in shape) for _ in range({"copy": 0, "where": 2}.get(function, 1))
    ]
    others = tuple(
        anyhow(random, each).broadcast(shape).of_type(own) for each, own in zip(shapes, (dtype, "bool"), strict=False)
    )
    target = dense(random, shape, "bool" if function in COMPARISONS else dtype)
    return Combination(anyhow(random, shape).of_type(dtype), target, function, others)


def gather(random):
    shape, chosen = (
        (*lengths(random, random.integers(3), 4), pick(random, 1, 70)),
        lengths(random, pick(random, 1, 2), 5),
    )
    source, tuples = (
        anyhow(random, (*(pick(random, length, 1) for length in shape), *last)).broadcast(shape + last)
        for last in (chosen, (len(chosen),))
    )
    dtype, index_dtype = pick(random, "float32", "int64", "bool"), pick(random, "int32", "int64")
    return Gather(source.of_type(dtype), dense(random, shape, dtype), tuples.of_type(index_dtype))


def scatter(random):
    whole = Strided.dense((*lengths(random, pick(random, 1, 2), 6), pick(random, 1, 3, 70)))
    function = pick(random, "copy", "add", "multiply", "maximum", "minimum")
    whole = whole.of_type(pick(random, "float32", "int64", "uint8"))
    return Scatter(whole, whole, pick(random, 1, 9), function)


def range_check(random):
    chosen = lengths(random, pick(random, 1, 1, 2, 6), 5)
    domain = pick(random, NOT_ZERO, Domain((range(chosen[0]),)), Domain.of_indices(chosen))
    shape = (*lengths(random, random.integers(3), 4), pick(random, 1, 7, 300), len(domain.ranges))
    source = anyhow(random, tuple(pick(random, length, length, 1) for length in shape)).broadcast(shape)
    axis = random.integers(len(shape) - 1)
    rows = pick(random, None, RowLayout(Strided.dense(shape).steps[axis], shape[axis]))
    findings = Strided.dense((pick(random, 1, 3, 11), 2), dtype="int64")
    return RangeCheck(source.of_type(pick(random, "int64", *INTEGER_TYPES)), findings, domain, rows)


def scan(random):
    shape, gives = (
        (*lengths(random, random.integers(3), 5), pick(random, 1, 2, 30)),
        pick(random, "each", "last", "place"),
    )
    function = pick(random, "maximum", "minimum", *["add", "multiply"] * (gives != "place"))
    source = anyhow(random, shape).of_type(pick(random, "float32", *INTEGER_TYPES))
    target = dense(
        random, shape if gives == "each" else (*shape[:-1], 1), "int64" if gives == "place" else source.dtype
    )
    return Scan(source, target, function, gives)


def top_k(random):
    shape = (*lengths(random, random.integers(2), 3), pick(random, 1, 40, 90, 300))
    target = dense(random, (*shape[:-1], min(pick(random, 1, 7, 50), shape[-1])), "int64")
    source = anyhow(random, shape).of_type(pick(random, "float32", "float32", *INTEGER_TYPES))
    return TopK(source, target, pick(random, True, False))


def grid_sample(random):
    channels = pick(random, 1, 8, 19)
    sampler = Sampler(pick(random, 1, 2, 4), pick(random, "zeros", "border", "reflection"), pick(random, True, False))
    return GridSample(*(images(random, (2, *lengths(random, 2, 6), channels)) for _ in range(2)), sampler)


DRAWS = (
    convolution,
    pool,
    resize,
    elementwise,
    reduction,
    matrix_product,
    attention,
    combination,
    gather,
    scatter,
    range_check,
    scan,
    top_k,
    grid_sample,
)


def forms(harness):
    """A form for CPUs needs a CPU's compiler."""
    return [
        harness.device._replace(kind=kind, has_local_memory=True)
        for kind in dict.fromkeys((harness.device.kind, "gpu"))
    ]


@pytest.mark.parametrize("name", NETWORK_OPERATIONS)
def test_samples(harness, name):
    samples, variants = NETWORK_OPERATIONS[name]
    for device in (each for each in forms(harness) if not variants[0].refusal(samples[0], each)):
        for candidate in {
            each.kernels[0]: each for each in (Candidate.of(sample, variants[0], device) for sample in samples)
        }.values():
            trial = candidate.trial(candidate.kernels[0])
            assert harness.executor.fault(trial, {spec: harness.build(spec) for spec in trial.kernels}) is None


@pytest.mark.parametrize("draw", DRAWS)
def test_random_operations(harness, draw):
    random = np.random.default_rng(0)
    for _ in range(8 if harness.simulated else 150):
        operation = draw(random)
        for device in forms(harness):
            variant = (CONVOLUTION_VARIANTS if draw is convolution else GENERAL)[0]
            assert harness.fault(Candidate.of(operation, variant, device)) is None, (operation, device.kind)


def halved(random, operation):
    if isinstance(operation, Convolution):
        operation = replace(operation, half_weights=not operation.is_depthwise)
    target, *reads = ("float16" if each < 0.6 else "float32" for each in random.random(7))
    return operation.with_types(reads[: len(operation.float_reads)], target)


@pytest.mark.parametrize("draw", [convolution, pool, resize, elementwise, attention])
def test_random_operations_on_halves(harness, draw):
    random = np.random.default_rng(1)
    for _ in range(4 if harness.simulated else 60):
        operation = halved(random, draw(random))
        variant = (CONVOLUTION_VARIANTS if draw is convolution else GENERAL)[0]
        tuning = {"tile": 3} if draw is convolution else {}
        assert harness.fault(Candidate.of(operation, variant, harness.device, tuning)) is None, operation


@pytest.mark.parametrize("tile", [number for number, each in enumerate(WARP_TILES) if each.is_general])
def test_half_weights_on_the_best_variants_that_the_device_has(harness, tile):
    random, device = np.random.default_rng(tile), harness.device
    tuning = {"tile": tile if device.has_tensor_cores else tile % len(TILES)}
    for number in range(1 if harness.simulated else 12):
        operation = halved(
            random,
            convolution(random, ((1, 3, 16), (1, 48, 72), (2, 9, 5), (2, 64, 136))[: 2 if harness.simulated else 4]),
        )
        *_, general, specialised = (each for each in CONVOLUTION_VARIANTS if each.refusal(operation, device) is None)
        variant = specialised if number < (tile == 0) else general
        assert harness.fault(Candidate.of(operation, variant, device, tuning)) is None, operation


@pytest.mark.parametrize("tile", range(len(TILES + ITEMS)))
def test_every_tile(harness, tile):
    random, device = np.random.default_rng(tile), harness.device._replace(kind="gpu")
    for _ in range(2 if harness.simulated else 20):
        operation = convolution(random, ((1, 3, 16), (1, 44, 72), (2, 9, 5)))
        assert harness.fault(Candidate.of(operation, CONVOLUTION_VARIANTS[0], device, {"tile": tile})) is None, (
            operation
        )


@pytest.mark.parametrize("tile", range(len(TILES), len(TILES + ITEMS)))
def test_halves_in_registers_and_their_sums_beyond_a_half(harness, tile):
    random, device = np.random.default_rng(tile), harness.device._replace(kind="gpu")
    for _ in range(2 if harness.simulated else 20):
        operation = halved(random, convolution(random, ((1, 3, 16), (1, 44, 72), (2, 8, 5))))
        assert harness.fault(Candidate.of(operation, CONVOLUTION_VARIANTS[0], device, {"tile": tile})) is None, (
            operation
        )
    source = Strided.dense((1, 1, 3, 32), dtype="float16")
    operation = Convolution(source, Strided.dense((1, 1, 3, 8)), Window(), half_weights=True)
    trial = trial_of([candidate := Candidate.of(operation, CONVOLUTION_VARIANTS[0], device, {"tile": tile})])
    weights = operation.packed(np.full((8, 32, 1, 1), 100, np.float32), np.zeros(8, np.float32))
    inputs, expected = {"input 0": np.full(96, 1000, np.float16), "input 1": weights}, np.full(24, 3.2e6, np.float32)
    assert (
        harness.executor.fault(
            replace(trial, inputs=inputs, expected={"output 0": expected}), harness.programs([candidate])
        )
        is None
    )


def test_attention_on_the_best_variants_that_the_device_has_with_keys_hidden(harness):
    random, device = np.random.default_rng(0), harness.device
    for _ in range(1 if harness.simulated else 40):
        operation = replace(attention(random, lambda random, shape: Strided.dense(shape)), may_round=True)
        operation = operation.with_types([pick(random, "float16", "float32")] * 3, "float32")
        *_, variant = (each for each in ATTENTION_VARIANTS if each.refusal(operation, device) is None)
        trial = trial_of([candidate := Candidate.of(operation, variant, device)])
        if operation.bias:
            # Whole blocks of keys, and at the start.
            operation.bias.within(trial.inputs["input 3"])[..., : operation.keys.shape[-1] // 2] = -np.inf
            trial = replace(trial, expected={"output 0": operation.evaluate(list(trial.inputs.values()))})
        assert harness.executor.fault(trial, harness.programs([candidate])) is None, operation


@pytest.mark.parametrize("traits", [{"has_tensor_cores": True}, {"max_group_size": 64}], ids=["ahead", "small"])
def test_attention_in_its_other_forms_for_gpus(harness, traits):
    random, device = np.random.default_rng(2), harness.device._replace(kind="gpu", **traits)
    for _ in range(2 if harness.simulated else 30):
        operation = attention(random)
        assert harness.fault(Candidate.of(operation, GENERAL[0], device)) is None, operation


def test_winograd_however_the_cores_share_it(harness):
    random, device = np.random.default_rng(0), harness.device
    if device.kind == "gpu":
        assert WINOGRAD_VARIANTS[0].refusal(None, device)
        return
    for _ in range(1 if harness.simulated else 60):
        window = Window((3, 3), before=lengths(random, 2, 2), after=(pick(random, 0, 1), 1))
        source = (
            pick(random, 1, 3),
            *(2 + each for each in lengths(random, 2, 6 if harness.simulated else 30)),
            pick(random, 16, 48, 96),
        )
        target = (source[0], *window.sides(source[1:3]), pick(random, 16, 32, 80))
        epilogue = Epilogue(Function(pick(random, *ACTIVATIONS), 0.1, 0.9), pick(random, 0, 1, 2, 3))
        residual = images(random, target) if epilogue.adds else None
        operation = Winograd(images(random, source), images(random, target), window, 1, epilogue, residual)
        cores = device._replace(compute_units=pick(random, 1, 2, 3, 16))
        assert harness.fault(Candidate.of(operation, WINOGRAD_VARIANTS[0], cores)) is None, (operation, cores)


@pytest.mark.parametrize("seed", range(4))
def test_a_specialised_kernel_is_checked_on_small_images_and_serves_any(harness, seed):
    random = np.random.default_rng(seed)
    operation = convolution(random, [((1, 3, 16), (1, 8, 32), (2, 5, 7), (40, 1, 1))[seed]])
    for device in forms(harness):
        candidate = Candidate.of(operation, CONVOLUTION_VARIANTS[1], device)
        assert harness.fault(candidate) is None, operation
        trial = candidate.trial(candidate.kernels[0])
        assert trial.plan.buffers["input 0"] != operation.source.buffer
        assert harness.executor.fault(trial, harness.programs([candidate])) is None


@pytest.mark.parametrize("variant", REDUCTION_VARIANTS[2:], ids=lambda each: each.name)
def test_layer_normalisation_in_its_other_forms_for_gpus(harness, variant):
    random, checked = np.random.default_rng(0), 0
    while checked < (2 if harness.simulated else 30):
        device = harness.device._replace(kind="gpu", max_group_size=pick(random, 64, 256), compute_units=7)
        shape = (*lengths(random, random.integers(3), 5), pick(random, 4, 96, 200, 768, 1028, 4099, 5000))
        source, target = (pick(random, images, anyhow)(random, shape) for _ in range(2))
        operation = Reduction(source, target.of_type(pick(random, "float32", "float16")), "layer_norm", 0.5)
        if variant.refusal(operation, device) is None:
            checked += 1
            assert harness.fault(Candidate.of(operation, variant, device)) is None, operation


@pytest.mark.parametrize(("size", "stride", "strip"), [(3, 1, 4), (3, 2, 2), (7, 1, 2), (5, 2, 4)])
def test_depthwise_strips_that_share_their_pixels(harness, size, stride, strip):
    random, window = np.random.default_rng(size), Window((size, size), (stride, stride), (2, 1), (size, 2), (size, 1))
    for device in forms(harness):
        for width in (size, 23):
            source, shape = Strided.dense((2, 3, width, 20)), (2, *window.sides((3, width)), 20)
            target, epilogue = Strided.among_others(shape, 4, 0), Epilogue(adds=pick(random, 1, 3))
            operation = Convolution(source, target, window, 20, epilogue, Strided.dense(shape))
            tuning = {"strip": strip} if device.kind == "gpu" else {}
            assert harness.fault(Candidate.of(operation, CONVOLUTION_VARIANTS[1], device, tuning)) is None, operation


@pytest.mark.parametrize("name", ["silu", "mish", "gelu", "gelu_tanh"])
@pytest.mark.parametrize("before", [(), (Function("floor"),)], ids=["widest", "narrow"])
def test_a_gated_activation_of_the_lowest_floats_is_zero(harness, name, before):
    line = Strided.dense((5,))
    candidate = Candidate.of(Elementwise(line, line, (*before, Function(name)), ()), GENERAL[0], harness.device)
    inputs = {"input 0": np.array([-3e38, -1e36, -1e12, -200, -90], np.float32)}
    trial = replace(trial_of([candidate]), inputs=inputs, expected={"output 0": np.zeros(5, np.float32)})
    assert harness.executor.fault(trial, harness.programs([candidate])) is None


def test_a_reshape_takes_the_same_elements_or_is_refused():
    random, expressed = np.random.default_rng(0), 0
    for _ in range(2000):
        layout = anyhow(random, tuple(pick(random, 1, 2, 4, 6) for _ in range(random.integers(4))))
        shape, left = [], layout.size
        for _ in range(random.integers(4)):
            shape.append(pick(random, *(factor for factor in range(1, 9) if left % factor == 0)))
            left //= shape[-1]
        buffer = np.arange(layout.extent)
        if reshaped := layout.reshaped((*shape, left)):
            expressed += 1
            assert (reshaped.within(buffer) == layout.within(buffer).reshape(reshaped.shape)).all()
    assert 500 < expressed < 2000
