"""The operations that each do the work of several layers, against their NumPy definitions in each form."""

import numpy as np
import pytest

from clserve.kernels.network.assembly import Assembly
from clserve.kernels.network.deformable_attention import DeformableAttention
from clserve.kernels.network.functions import ACTIVATIONS, Function
from clserve.kernels.network.gate import Excite, Squeeze
from clserve.kernels.network.operation import GENERAL
from clserve.kernels.network.pool_cascade import PoolCascade
from clserve.kernels.network.rearrangement import Rearrangement
from clserve.kernels.network.rotation import Rotation
from clserve.kernels.selector import Candidate
from tests.kernels.test_network import anyhow, forms, images, lengths, pick


def rotation(random):
    span, count = pick(random, 1, 1, 3, 4, 16), pick(random, 1, 2)
    shape = (*lengths(random, random.integers(4), 3), 2 * span * pick(random, 1, 2, 5))
    tables = (
        images(random, (*(pick(random, each, 1) for each in shape[:-1]), shape[-1])).broadcast(shape) for _ in range(2)
    )
    second = images(random, shape) if count == 2 else None
    return Rotation(images(random, shape), images(random, (count, *shape)), second, *tables, span)


def rearrangement(random):
    channels = pick(random, 1, 8, 19, 96)
    return Rearrangement(*(images(random, (rows, channels)) for rows in lengths(random, 2, 40)))


def assembly(random):
    leading, count = lengths(random, random.integers(3), 4), pick(random, 2, 3, 4)
    width, layout = pick(random, 1, 8, 13, 300), pick(random, images, anyhow)
    whole = layout(random, (*leading, count * width))
    in_turns = [range(part, count * width, count) for part in range(count)]
    in_runs = [range(part * width, (part + 1) * width) for part in range(count)]
    first, *places = (whole.sliced([*map(range, leading), each]) for each in pick(random, in_turns, in_runs))
    source, *others = (pick(random, images, anyhow)(random, first.shape) for _ in range(count))
    return Assembly(source, first, tuple(others), tuple(places))


def excite(random):
    shape = pick(random, 1, 3), pick(random, 1, 49, 333), pick(random, 1, 24, 35, 100)
    activations = tuple(Function(pick(random, *ACTIVATIONS), 0.1, 0.9) for _ in range(2))
    hidden, run = pick(random, 1, 8, 20, 144, 1024), pick(random, 20, 64, 333)
    return Excite(images(random, shape), images(random, shape), hidden, run, activations)


def squeeze(random):
    later = excite(random)
    return Squeeze.of(later.source, later.hidden, later.run)


def deformable_attention(random):
    leading, queries, channels = lengths(random, 2, 3), pick(random, 1, 9), pick(random, 1, 16, 32, 45)
    points, levels = lengths(random, pick(random, 1, 3, 4), 4), []
    for count in points:
        levels.append(images(random, (*leading, *lengths(random, 2, 6), channels)))
        levels.append(anyhow(random, (*leading, queries, count, 2)))
    weights = anyhow(random, (*leading, queries, sum(points)))
    return DeformableAttention(weights, images(random, (*leading, queries, channels)), tuple(levels))


def pool_cascade(random):
    leading, channels = (pick(random, 1, 2), *lengths(random, 2, 30)), pick(random, 1, 8, 19)
    target = images(random, (*leading, channels * pick(random, 2, 3)))
    return PoolCascade(images(random, (*leading, channels)), target, pick(random, 1, 2, 6))


@pytest.mark.parametrize(
    "draw", [rotation, rearrangement, assembly, squeeze, excite, deformable_attention, pool_cascade]
)
def test_random_operations(harness, draw):
    random, small = np.random.default_rng(0), harness.device._replace(kind="gpu", max_group_size=64)
    for _ in range(3 if harness.simulated else 50):
        operation = draw(random)
        reads = [pick(random, "float16", "float32") if may else "float32" for may in operation.float_reads]
        halved = operation.with_types(reads, pick(random, "float16", "float32"))
        for each, device in (*((operation, device) for device in forms(harness)), (halved, small)):
            assert harness.fault(Candidate.of(each, GENERAL[0], device)) is None, (each, device.kind)
