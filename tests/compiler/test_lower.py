"""What a graph becomes: what fuses, what is dropped, and how little memory it takes."""

from itertools import combinations

import numpy as np
import pytest

from clserve.compiler.lower import lower
from clserve.compiler.memory import place_intermediates
from clserve.compiler.schedule import schedule
from clserve.fields import validated
from clserve.graph.format import PipelineDescription
from clserve.graph.pipeline import Pipeline
from clserve.kernels.copy.operation import Copy
from clserve.kernels.copy.view import Axis, View, row_major_steps
from clserve.plan import Launch
from clserve.tensor import TensorSpec
from tests.graph.graphs import node, random_pipeline
from tests.harness import general
from tests.kernels.test_selector import CPU


def lowered(description, specs, fuses=True):
    return lower(Pipeline(validated(PipelineDescription, description)).graph({}, specs), specs, fuses)


def chain(shape, *stages, dtype="float32"):
    names = ["x", *(f"n{number}" for number in range(len(stages)))]
    nodes = [node(names[place + 1], name, names[place], **params) for place, (name, params) in enumerate(stages)]
    return lowered({"inputs": {"x": {}}, "nodes": nodes, "outputs": {"y": names[-1]}}, {"x": TensorSpec(dtype, shape)})


@pytest.mark.parametrize("seed", range(4))
def test_random_graphs_are_the_same_bits_fused_unfused_and_in_numpy(harness, seed):
    random, traits, launches = np.random.default_rng(seed), harness.context.device.traits, {True: 0, False: 0}
    for _ in range(100):
        description, inputs, expected = random_pipeline(random)
        for fuses in launches:
            program = lowered(description, {name: TensorSpec.of(array) for name, array in inputs.items()}, fuses)
            for guarded in (True, False):
                for name, output in harness.run(program, general(program, traits), inputs, guarded).items():
                    assert TensorSpec.of(output) == TensorSpec.of(expected[name]), description
                    assert output.tobytes() == expected[name].tobytes(), description
            launches[fuses] += len(program.steps)
    assert launches[True] < 0.85 * launches[False]


def test_composed_views_take_the_same_elements():
    random, composed = np.random.default_rng(0), 0

    def random_view(size):
        shape = []
        while len(shape) < 3:
            shape.append(int(random.choice([factor for factor in range(1, 13) if size % factor == 0])))
            size //= shape[-1]
        shape.append(size)
        start, axes = 0, []
        for length, step in zip(shape, row_major_steps(tuple(shape)), strict=True):
            taken = range(length)[random.integers(length) * (random.random() < 0.3) :: random.choice([1, 1, 1, 2, 3])]
            taken = taken[:: random.choice([1, 1, -1])]
            start += taken.start * step
            axes.append(Axis(len(taken), int(taken.step) * step))
        return View.of(int(start), [axes[place] for place in random.permutation(4)])

    def taken(view, source):
        return Copy(view, 4, len(source)).evaluate([source]).view(np.uint32)

    source = np.arange(2880, dtype=np.uint32)
    for _ in range(3000):
        first = random_view(len(source))
        second = random_view(first.size)
        if both := first.then(second):
            composed += 1
            assert (taken(both, source) == taken(second, taken(first, source))).all(), (first, second)
    assert 300 < composed < 3000


CROP, FOCUS = ("strided_slice", {"index": "..., 8:-8, 8:-8"}), ("reorg_yolo", {"mode": "focus"})
CHANNELS_LAST = "transpose", {"axes": [0, 2, 3, 1]}


@pytest.mark.parametrize(
    ("stages", "launches"),
    [
        ([CROP, FOCUS, CHANNELS_LAST], ["n0+n1+n2"]),
        ([CROP, ("reshape", {"shape": [6, 24, 2, 64]}), CHANNELS_LAST], ["n0+n1+n2"]),
        ([("reshape", {"shape": [-1]}), ("cast", {"dtype": "float32"}), ("strided_slice", {"index": ":"})], []),
        ([CHANNELS_LAST, ("transpose", {"axes": [0, 3, 1, 2]})], []),
        ([CROP, ("reshape", {"shape": [-1]}), ("strided_slice", {"index": "::7"})], ["n0+n1", "n2"]),
        ([CROP, ("cast", {"dtype": "uint8"}), FOCUS, CHANNELS_LAST], ["n0", "n1", "n2+n3"]),
        ([("cast", {"dtype": "uint8"}), ("strided_slice", {"index": ":0"}), FOCUS], []),
    ],
)
def test_what_fuses(stages, launches):
    assert ["+".join(step.nodes) for step in chain((2, 3, 64, 80), *stages).steps] == launches


def test_a_long_chain_takes_the_memory_of_two_intermediates():
    program = chain((1000,), *[("cast", {"dtype": dtype}) for dtype in ["int8", "int32", "int16", "float32"] * 20])
    assert len(program.steps) == 80
    plan, _, memory = schedule(program, general(program, CPU))
    assert memory == (4000, 4096 + 2000, 4000)
    assert list(plan.arenas.values()) == [memory.intermediate_bytes]


@pytest.mark.parametrize("seed", range(5))
def test_buffers_that_are_alive_together_never_overlap_and_arenas_fit_the_device(seed):
    random = np.random.default_rng(seed)
    sizes = {f"b{number}": int(random.integers(1, 5000)) for number in range(80)}
    names = list(sizes)
    launches = [Launch(None, (*random.choice(names[: end + 1][-12:], 2).tolist(), names[end])) for end in range(80)]
    places, arenas = place_intermediates(sizes, launches, 12_000)
    assert len(arenas) > 1
    assert max(arenas.values()) <= 12_000
    assert sum(arenas.values()) < sum(sizes.values()) / 3
    uses = {name: [number for number, launch in enumerate(launches) if name in launch.buffers] for name in names}
    for one, other in combinations(names, 2):
        (arena, start), (other_arena, other_start) = places[one], places[other]
        assert start + sizes[one] <= arenas[arena]
        if arena == other_arena and uses[other][0] <= uses[one][-1]:
            assert start + sizes[one] <= other_start or other_start + sizes[other] <= start


def test_dead_nodes_and_their_inputs_are_dropped():
    nodes = [node("live", "transpose", "x"), node("dead", "cast", "z", dtype="int8"), node("too", "transpose", "dead")]
    specs = dict.fromkeys("xz", TensorSpec("float32", (4, 5)))
    program = lowered({"inputs": {"x": {}, "z": {}}, "nodes": nodes, "outputs": {"y": "live.output"}}, specs)
    assert (program.dropped, len(program.steps), "z" in program.buffers) == (("dead", "too"), 1, False)
