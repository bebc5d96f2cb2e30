"""Each rule that saves launches does so, and leaves alone what only looks like its pattern."""

from collections import Counter

import numpy as np
import pytest

from clserve.compiler.lower import lower_primitive
from clserve.compiler.network import PASSES
from clserve.compiler.passes import branches
from clserve.plan import DeviceTraits
from tests.compiler.networks import evaluated, layers_of, network_of, run, specs_of
from tests.devices.stand_ins import MALI
from tests.harness import general
from tests.models.building import Builder, answers, assert_close

IMAGES, TOKENS = (2, 16, 6, 8), (2, 6, 32)
# Launches are counted for one device, whichever runs them, since a GPU makes its copies with another operation.
COUNTED_ON = DeviceTraits("cpu", 2, 4096, 2**19)


def heads(b, tokens, order=(0, 2, 1, 3)):
    return b.Transpose(b.Reshape(b.linear(tokens, 32, 32), [0, 0, 2, 16]), perm=order)


def attention(b, x, change=lambda each: each, weigh=lambda b, scores: b.Softmax(scores), placed=None):
    queries, keys = (change(heads(b, placed or x)) for _ in range(2))
    scores = b.MatMul(b.Mul(queries, 0.25), b.Transpose(keys, perm=[0, 1, 3, 2]))
    mixed = b.MatMul(weigh(b, scores), heads(b, x))
    return b.linear(b.Reshape(b.Transpose(mixed, perm=[0, 2, 1, 3]), TOKENS), 32, 32)


def half_turn(b, x, length=6, first=(8, 16), depth=16):
    half = depth // 2
    turned = b.Concat(b.Neg(b.Slice(x, first[:1], first[1:], [3])), b.Slice(x, [0], [half], [3]), axis=3)
    return b.Add(b.Mul(x, table(length, depth, 1)), b.Mul(turned, table(length, depth, 2)))


def table(length, depth, seed):
    return Builder(seed).normal(length, depth)


def interleaved(b, x):
    even, odd = (b.Slice(x, [start], [16], [3], [2]) for start in (0, 1))
    cosines, sines = table(6, 8, 1), table(6, 8, 2)
    pairs = b.Sub(b.Mul(even, cosines), b.Mul(odd, sines)), b.Add(b.Mul(odd, cosines), b.Mul(even, sines))
    return b.Reshape(b.Concat(*(b.Unsqueeze(each, [4]) for each in pairs), axis=4), [2, 2, 6, 16])


def after_class_token(b, x):
    kept, rest = b.Split(x, [1, 5], axis=2, outputs=2)
    return b.Concat(kept, half_turn(b, rest, 5), axis=2)


def by_operator(**settings):
    pairs = settings.get("rotary_embedding_dim", 16) // 2
    tables = table(9, pairs, 1), table(9, pairs, 2)
    return lambda b, x: attention(
        b, x, lambda each: b.RotaryEmbedding(each, *tables, [[3, 1, 4, 1, 5, 8]] * 2, **settings)
    )


def hiding(b, x):
    """Some queries see no key."""
    rows = b.Reshape(b.Slice(x, [0], [6], [2]), [2, 1, 6, 6])
    return b.Where(b.Greater(rows, 0.9), 0.0, -np.inf)


def guarded(b, scores):
    weights = b.Softmax(scores)
    return b.Where(b.IsNaN(weights), 0.0, weights)


def too_deep(b, x, weigh):
    rows = b.Reshape(b.Tile(x, [1, 1, 9]), [2, 1, 6, 288])
    return weigh(b.Mul(rows, 0.1), rows, hiding(b, x))


def shifted_windows(b, x, filler=0.0):
    def rolled(each, by):
        for axis in (1, 2):
            each = b.Concat(b.Slice(each, [by], [99], [axis]), b.Slice(each, [0], [by], [axis]), axis=axis)
        return each

    normalised = rolled(b.LayerNormalization(x, b.normal(8), b.normal(8)), 1)
    squares = b.Reshape(b.Pad(normalised, [0, 0, 0, 0, 0, 0, 2, 0], filler), [2, 4, 4, 2, 4, 8])
    windows = b.Reshape(b.Transpose(squares, perm=[0, 1, 3, 2, 4, 5]), [16, 16, 8])
    mixed = b.linear(b.Softmax(windows, axis=1), 8, 8)
    whole = b.Reshape(b.Transpose(b.Reshape(mixed, [2, 4, 2, 4, 4, 8]), perm=[0, 1, 3, 2, 4, 5]), [2, 16, 8, 8])
    return b.Add(x, rolled(b.Slice(whole, [0], [6], [2]), -1))


def excited(b, x, pool=lambda b, x: b.GlobalAveragePool(x)):
    gates = b.Sigmoid(b.conv(b.Relu(b.conv(pool(b, x), 16, 4, gain=9)), 4, 16))
    return b.Mul(gates, x)


def excited_by_linear_layers(b, x):
    hidden = b.Relu(b.linear(b.ReduceMean(x, [2, 3], keepdims=0), 16, 5))
    return b.Mul(x, b.Reshape(b.HardSigmoid(b.linear(hidden, 5, 16)), [2, 16, 1, 1]))


def deformable(b, x, **settings):
    values = b.Reshape(b.Transpose(b.linear(x, 32, 16), perm=[0, 2, 1]), [4, 8, 6])
    grids = b.Reshape(b.Transpose(b.Reshape(b.linear(x, 32, 20), [2, 6, 2, 5, 2]), perm=[0, 2, 1, 3, 4]), [4, 6, 5, 2])
    weights = b.Transpose(b.Softmax(b.Reshape(b.linear(x, 32, 10), [2, 6, 2, 5])), perm=[0, 2, 1, 3])
    levels = zip(b.Split(values, [4, 2], axis=2, outputs=2), b.Split(grids, [3, 2], axis=2, outputs=2), strict=True)
    samples = (b.GridSample(b.Reshape(images, [4, 8, -1, 2]), grid, **settings) for images, grid in levels)
    sums = b.ReduceSum(b.Mul(b.Concat(*samples, axis=3), b.Reshape(weights, [4, 1, 6, 5])), [3], keepdims=0)
    return b.linear(b.Transpose(b.Reshape(sums, [2, 16, 6]), perm=[0, 2, 1]), 16, 8)


def pyramid(b, x, sizes, is_chained):
    parts = [x]
    for size in sizes:
        parts.append(b.MaxPool(parts[-is_chained], kernel_shape=[size] * 2, pads=[size // 2] * 4))
    return b.conv(b.Concat(*parts, axis=1), 16 * len(parts), 16)


def normalised(b, x):
    return b.BatchNormalization(x, *(np.abs(b.normal(16)) + 0.5 for _ in range(4)))


def shuffled(b, x):
    kept, changed = b.Split(x, [8, 8], axis=1, outputs=2)
    groups = b.Reshape(b.Concat(kept, b.conv(changed, 8, 8), axis=1), [2, 2, 8, 6, 8])
    return b.Reshape(b.Transpose(groups, perm=[0, 2, 1, 3, 4]), IMAGES)


def heads_in_turn(b, x):
    queries, keys, values = b.Split(b.Reshape(b.conv(x, 16, 32), [2, 2, 16, 48]), [4, 4, 8], axis=2, outputs=3)
    weights = b.Softmax(b.MatMul(b.Transpose(queries, perm=[0, 1, 3, 2]), keys))
    mixed = b.Reshape(b.MatMul(values, b.Transpose(weights, perm=[0, 1, 3, 2])), IMAGES)
    return b.Add(mixed, b.conv(b.Reshape(values, IMAGES), 16, 16, 3, group=16))


def channels_last_block(b, x):
    rows = b.linear(b.Transpose(x, perm=[0, 2, 3, 1]), 16, 16)
    return b.Add(b.Mul(b.Transpose(rows, perm=[0, 3, 1, 2]), b.normal(16, 1, 1)), x)


def folded_patches(b, x):
    cells = b.Transpose(b.Reshape(x, [96, 2, 4, 2]), perm=[0, 2, 1, 3])
    tokens = b.Reshape(b.Transpose(b.Reshape(cells, [2, 16, 12, 4]), perm=[0, 3, 2, 1]), [8, 12, 16])
    cells = b.Transpose(b.Reshape(b.Tanh(tokens), [2, 4, 12, 16]), perm=[0, 3, 2, 1])
    return b.Reshape(b.Transpose(b.Reshape(cells, [96, 4, 2, 2]), perm=[0, 2, 1, 3]), IMAGES)


def embedded(b, x):
    patches = b.Transpose(b.Reshape(b.conv(x, 16, 8), [2, 8, 48]), perm=[0, 2, 1])
    return b.Add(b.Concat(b.normal(2, 1, 8), b.normal(2, 2, 8), patches, axis=1), b.normal(1, 51, 8))


def inverse_sigmoid(b, x):
    shares = b.Clip(x, 0.0, 1.0)
    return b.Log(b.Div(b.Clip(shares, 1e-3, 9.0), b.Clip(b.Sub(1.0, shares), 1e-3, 9.0)))


def enlarged(b, x):
    return b.Resize(x, "", [1.0, 1, 2, 2], mode="linear")


ATTENTION = {"convolution": 2, "attention": 1}
MASK = {"combination": 2}
# Each with all of its launches, or, where one kind must be absent, with only those that matter.
OF_TOKENS = {
    "half turn": (lambda b, x: attention(b, x, lambda each: half_turn(b, each)), ATTENTION | {"rotation": 1}),
    "interleaved": (lambda b, x: attention(b, x, lambda each: interleaved(b, each)), ATTENTION | {"rotation": 1}),
    "class token": (lambda b, x: attention(b, x, lambda each: after_class_token(b, each)), ATTENTION | {"rotation": 1}),
    "operator": (by_operator(), ATTENTION | {"rotation": 1}),
    "operator on some channels": (by_operator(interleaved=1, rotary_embedding_dim=4), ATTENTION | {"rotation": 1}),
    "no rotation": (
        lambda b, x: attention(b, x, lambda each: half_turn(b, each, first=(7, 15))),
        {"attention": 1, "rotation": 0},
    ),
    "positions": (lambda b, x: attention(b, x, placed=b.Add(x, b.normal(6, 32))), ATTENTION),
    "a bias before tokens are mixed": (
        lambda b, x: b.linear(b.Transpose(b.Add(x, b.normal(32)), perm=[0, 2, 1]), 6, 8),
        {"elementwise": 1, "attention": 0},
    ),
    "guard": (
        lambda b, x: attention(b, x, weigh=lambda b, scores: guarded(b, b.Add(scores, hiding(b, x)))),
        ATTENTION | MASK,
    ),
    "guard with no mask": (lambda b, x: attention(b, x, weigh=guarded), ATTENTION),
    "mask first": (
        lambda b, x: attention(
            b,
            x,
            weigh=lambda b, scores: b.Softmax(
                b.Add(b.Tanh(b.Reshape(b.Tile(b.Slice(x, [0], [6], [2]), [1, 2, 1]), [2, 2, 6, 6])), scores)
            ),
        ),
        {"attention": 1, "matrix_product": 0},
    ),
    "operator's guard": (
        lambda b, x: b.Attention(heads(b, x), heads(b, x), heads(b, x), hiding(b, x)),
        {"convolution": 1, "attention": 1} | MASK,
    ),
    "causal": (
        lambda b, x: b.Attention(*(heads(b, x) for _ in range(3)), is_causal=1),
        {"convolution": 1, "attention": 1},
    ),
    "guard of deep heads": (
        lambda b, x: too_deep(
            b,
            x,
            lambda q, v, mask: b.MatMul(guarded(b, b.Add(b.MatMul(q, b.Transpose(v, perm=[0, 1, 3, 2])), mask)), v),
        ),
        {"matrix_product": 2, "attention": 0},
    ),
    "operator's guard of deep heads": (
        lambda b, x: too_deep(b, x, lambda q, v, mask: b.Attention(q, v, v, mask)),
        {"matrix_product": 2, "attention": 0},
    ),
    "quick GELU": (
        lambda b, x: b.linear(b.Mul(wide := b.linear(x, 32, 40), b.Sigmoid(b.Mul(wide, 1.702))), 40, 8),
        {"convolution": 2},
    ),
    "deformable": (deformable, {"convolution": 4, "reduction": 1, "deformable_attention": 1}),
    "aligned corners": (
        lambda b, x: deformable(b, x, align_corners=1),
        {"grid_sample": 2, "deformable_attention": 0},
    ),
    "last of a stack": (
        lambda b, x: b.Gather(b.Concat(*(b.Unsqueeze(b.linear(x, 32, 5), [0]) for _ in range(3)), axis=0), 2),
        {"convolution": 1},
    ),
    "inverse sigmoid": (inverse_sigmoid, {"elementwise": 2}),
    "zeros of either sign": (
        lambda b, x: b.Sub(*(b.Tanh(b.Div(1.0, b.Mul(x, zero))) for zero in (0.0, -0.0))),
        {"elementwise": 2},
    ),
    "shifted windows": (
        lambda b, x: shifted_windows(b, b.Reshape(b.Tile(x, [1, 1, 4]), [2, 16, 6, 8])),
        {"elementwise": 1, "reduction": 2, "rearrangement": 2, "convolution": 1},
    ),
    "windows padded with ones": (
        lambda b, x: shifted_windows(b, b.Reshape(b.Tile(x, [1, 1, 4]), [2, 16, 6, 8]), 1.0),
        {"assembly": 1, "matrix_product": 0},
    ),
}
# Each lies between two convolutions, which are not counted, and nor are the copies that turn the input and the output.
OF_IMAGES = {
    "excitation": (excited, {"squeeze": 1, "excite": 1}),
    "excitation by linear layers": (excited_by_linear_layers, {"squeeze": 1, "excite": 1}),
    "excitation by maxima": (
        lambda b, x: excited(b, x, lambda b, x: b.GlobalMaxPool(x)),
        {"reduction": 1, "convolution": 2, "elementwise": 1},
    ),
    "SPPF": (lambda b, x: pyramid(b, x, (3, 3, 3), True), {"pool_cascade": 1, "convolution": 1}),
    "SPP": (lambda b, x: pyramid(b, x, (3, 5, 7), False), {"pool_cascade": 1, "convolution": 1}),
    "uneven pyramid": (lambda b, x: pyramid(b, x, (3, 7), False), {"pool": 2, "convolution": 1}),
    "RepVGG": (
        lambda b, x: b.Relu(
            b.Sum(normalised(b, x), b.conv(x, 16, 16, 1, 1, 2), normalised(b, b.conv(x, 16, 16, 3, 1, 2)))
        ),
        {"convolution": 1},
    ),
    "strided branches": (lambda b, x: b.Add(b.conv(x, 16, 16, 5, 2), b.conv(x, 16, 16, 3, 2)), {"convolution": 1}),
    "branches in other groups": (lambda b, x: b.Add(b.conv(x, 16, 16, 3, 1, 2), b.conv(x, 16, 16)), {"convolution": 2}),
    "pointwise twice": (lambda b, x: b.Relu(b.conv(normalised(b, b.conv(x, 16, 16)), 16, 16)), {"convolution": 1}),
    "bottleneck": (lambda b, x: b.Relu(b.conv(b.conv(x, 16, 4), 4, 16)), {"convolution": 2}),
    "shuffle": (shuffled, {"convolution": 1, "assembly": 1}),
    "heads in turn": (heads_in_turn, {"convolution": 2, "attention": 1}),
    "layer scale behind a transpose": (channels_last_block, {"convolution": 1}),
    "folded patches": (folded_patches, {"elementwise": 3}),
    "class tokens and positions": (
        lambda b, x: b.Reshape(b.Transpose(b.Tile(embedded(b, x), [1, 1, 2]), perm=[0, 2, 1]), [2, 16, 3, 17]),
        {"convolution": 1, "elementwise": 2},
    ),
    "pixel shuffle": (
        lambda b, x: b.DepthToSpace(b.conv(x, 16, 64), blocksize=2, mode="CRD"),
        {"convolution": 1, "copy": 1},
    ),
    "transposed convolution in a join": (
        lambda b, x: b.Concat(
            b.ConvTranspose(x, b.normal(16, 8, 2, 2), strides=[2, 2]), b.conv(enlarged(b, x), 16, 8), axis=1
        ),
        {"convolution": 2, "resize": 1, "elementwise": 1},
    ),
}


def checked(harness, folder, shape, spell, device=None):
    """The steps, once their answer has been found to be ONNX Runtime's."""
    build = Builder(opset=23)
    model, inputs = build.model({"y": spell(build, build.input("x", shape))}), {"x": Builder(7).normal(*shape)}
    network, expected = network_of(model, folder), answers(model, inputs)
    assert np.isfinite(expected["y"]).all()
    assert_close(evaluated(layers_of(network, inputs, PASSES), inputs), expected)
    program = lower_primitive(network, {}, specs_of(inputs), device or COUNTED_ON)
    if device:
        assert_close(harness.run(program, general(program, device), inputs, True), expected)
    for kind in () if device else (None, "gpu"):
        assert_close(run(harness, network, inputs, kind=kind), expected)
    return program.steps


def counted(steps):
    return Counter(getattr(step.operation, "name", "copy").replace("winograd", "convolution") for step in steps)


def between_convolutions(spell):
    return lambda b, x: b.conv(spell(b, b.Relu(b.conv(x, 16, 16))), 16, 4, 3)


@pytest.mark.parametrize("name", OF_TOKENS)
def test_of_tokens(harness, tmp_path, name):
    spell, expected = OF_TOKENS[name]
    found = counted(checked(harness, tmp_path, TOKENS, spell))
    assert ({kind: found[kind] for kind in expected} if 0 in expected.values() else found) == expected


@pytest.mark.parametrize("name", OF_IMAGES)
def test_of_images(harness, tmp_path, name):
    spell, expected = OF_IMAGES[name]
    assert counted(checked(harness, tmp_path, IMAGES, between_convolutions(spell))) == Counter(expected) + Counter(
        convolution=2, copy=2
    )


def test_a_mask_for_each_window_is_not_laid_out_for_each_image(harness, tmp_path):
    def spell(b, x):
        scores = b.Add(b.MatMul(x, b.Transpose(x, perm=[0, 1, 3, 2])), b.normal(1, 2, 6, 6))
        masked = b.Reshape(b.Add(b.Reshape(scores, [3, 4, 2, 6, 6]), b.normal(1, 4, 1, 6, 6)), [12, 2, 6, 6])
        return b.MatMul(b.Softmax(masked), x)

    (step,) = checked(harness, tmp_path, (12, 2, 6, 4), spell)
    assert step.operation.bias.extent == 4 * 2 * 6 * 6


@pytest.mark.parametrize("name", ["half turn", "deformable", "shifted windows", "excitation", "SPPF", "shuffle"])
def test_blocks_take_halves_on_a_gpu(harness, tmp_path, name):
    build, shape = Builder(), TOKENS if name in OF_TOKENS else IMAGES
    spell = OF_TOKENS[name][0] if name in OF_TOKENS else between_convolutions(OF_IMAGES[name][0])
    model, inputs = build.model({"y": spell(build, build.input("x", shape))}), {"x": Builder(7).normal(*shape)}
    network = network_of(model, tmp_path)
    network.precision = "float16"
    device = harness.device._replace(kind="gpu", has_local_memory=True)
    program = lower_primitive(network, {}, specs_of(inputs), device)
    kinds = "rotation", "deformable_attention", "rearrangement", "excite", "pool_cascade", "assembly"
    assert any(step.operation.has_halves for step in program.steps if getattr(step.operation, "name", "") in kinds)
    assert_close(harness.run(program, general(program, device), inputs, True), answers(model, inputs), tolerance=0.03)


def test_what_is_only_moved_keeps_its_digits_in_a_network_of_halves(harness, tmp_path):
    build = Builder()
    boxes = build.Add(build.Mul(build.Sigmoid(build.linear(build.input("x", TOKENS), 32, 8)), 1e-3), 1000.25)
    model = build.model({"y": build.Concat(*(build.Slice(boxes, [at], [at + 2], [2]) for at in (4, 0)), axis=2)})
    network, inputs = network_of(model, tmp_path), {"x": build.normal(*TOKENS)}
    network.precision = "float16"
    assert counted(lower_primitive(network, {}, specs_of(inputs)).steps)["assembly"] == 1
    assert_close(run(harness, network, inputs, kind="gpu"), answers(model, inputs), tolerance=1e-6)


def test_a_gpu_with_little_local_memory_pools_one_stage_at_a_time(harness, tmp_path):
    steps = checked(harness, tmp_path, IMAGES, between_convolutions(OF_IMAGES["SPP"][0]), MALI)
    assert counted(steps)["pool"] == 3


@pytest.mark.parametrize(
    ("spell", "pixels"),
    [
        (lambda b, x: b.conv(enlarged(b, x), 16, 16), 96),
        (lambda b, x: b.Relu(b.conv(enlarged(b, x), 16, 16)), 384),
        (lambda b, x: b.AveragePool(b.conv(x, 16, 16), kernel_shape=[2, 2], strides=[2, 2]), 24),
        (
            lambda b, x: b.AveragePool(
                b.conv(x, 16, 16), kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4, count_include_pad=1
            ),
            96,
        ),
    ],
)
def test_a_pointwise_layer_runs_on_the_fewest_pixels_that_give_its_answer(harness, tmp_path, spell, pixels):
    steps = checked(harness, tmp_path, IMAGES, between_convolutions(spell))
    assert [step.operation.pixels for step in steps if hasattr(step.operation, "pixels")][1] == pixels


def decoded(b, x):
    """As SegFormer's head."""

    def level(images, scale):
        tokens = b.linear(b.Transpose(b.Reshape(images, [2, 16, -1]), perm=[0, 2, 1]), 16, 16)
        images = b.Reshape(b.Transpose(tokens, perm=[0, 2, 1]), [2, 16, 6 // scale, 8 // scale])
        return b.Resize(images, "", [1.0, 1, scale, scale], mode="linear") if scale > 1 else images

    halves = (b.Relu(b.conv(x, 16, 16, size, 2)) for size in (1, 3))
    return b.Relu(normalised(b, b.conv(b.Concat(*(level(each, 2) for each in halves), level(x, 1), axis=1), 48, 16)))


def test_a_large_head_mixes_its_levels_before_it_enlarges_them(harness, tmp_path, monkeypatch):
    def work():
        steps = checked(harness, tmp_path, IMAGES, between_convolutions(decoded))
        return [(each.depth, each.pixels) for step in steps if hasattr(each := step.operation, "pixels")][1:-1]

    assert (48, 96) in work()
    monkeypatch.setattr(branches, "_LEAST_SAVING", 1)
    assert sorted(work()) == [(16, 24)] * 4 + [(16, 96)]


def test_random_runs_of_views_keep_their_answers(harness, tmp_path):
    for seed in range(60):
        random = np.random.default_rng(seed)

        def spell(b, x, random=random):
            value, shape = b.linear(x, 6, 6) if random.random() < 0.5 else b.conv(x, 4, 4), [2, 4, 3, 6]
            for _ in range(random.integers(1, 6)):
                if random.random() < 0.5:
                    order = random.permutation(len(shape)).tolist()
                    value, shape = b.Transpose(value, perm=order), [shape[axis] for axis in order]
                else:
                    factors = np.split(random.permutation([2, 2, 2, 2, 3, 3]), np.sort(random.integers(7, size=3)))
                    value = b.Reshape(value, shape := [int(each.prod()) for each in factors])
            operand = b.normal(*(length if random.random() < 0.4 else 1 for length in shape))
            return b.Add(b.Mul(value, operand), b.Reshape(x, shape) if random.random() < 0.5 else operand)

        checked(harness, tmp_path, (2, 4, 3, 6), spell)


def flattened_into_join(b, x):
    flat = b.Reshape(b.Transpose(b.Tanh(x), perm=[5, 3, 1, 6, 4, 2, 0]), [-1])
    return b.Concat(flat, b.Sin(flat), axis=0)


@pytest.mark.parametrize(
    "spell",
    [
        lambda b, x: b.linear(b.Add(x, b.normal(2, 1, 2, 1, 1, 1, 3)), 3, 4),
        lambda b, x: b.Add(b.linear(x, 3, 4), b.normal(2, 1, 2, 1, 1, 1, 4)),
        lambda b, x: b.Transpose(
            b.linear(b.Transpose(x, perm=[3, 1, 0, 2, 4, 5, 6]), 3, 4), perm=[1, 0, 3, 2, 4, 5, 6]
        ),
        flattened_into_join,
    ],
)
def test_saving_a_launch_never_takes_more_axes_than_a_kernel_has(harness, tmp_path, spell):
    checked(harness, tmp_path, (2, 2, 2, 2, 2, 2, 3), spell)


@pytest.mark.parametrize("device", [COUNTED_ON, MALI], ids=["cpu", "gpu"])
def test_layers_that_write_into_one_join_each_have_their_own_scratch(harness, tmp_path, device):
    build, shape = Builder(), (1, 128, 16, 16)
    x = build.conv(build.input("x", shape), 128, 128)
    wide = build.Relu(build.conv(x, 128, 256))
    joined = build.Concat(build.Relu(build.conv(wide, 256, 256, 3)), build.Relu(build.conv(x, 128, 128, 3)), axis=1)
    model, inputs = build.model({"y": build.conv(joined, 384, 4)}), {"x": Builder(7).normal(*shape)}
    program = lower_primitive(network_of(model, tmp_path), {}, specs_of(inputs), device)
    candidates = general(program, device)
    (first, larger), (second, smaller) = (
        (step.writes, each.scratch[0].nbytes)
        for step, each in zip(program.steps, candidates, strict=True)
        if "winograd" in getattr(step.operation, "name", "")
    )
    assert first == second
    assert larger > smaller
    assert_close(harness.run(program, candidates, inputs), answers(model, inputs))
