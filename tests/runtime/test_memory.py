from dataclasses import replace

import numpy as np
import pytest

from clserve.compiler.schedule import schedule
from clserve.runtime.context import DeviceContext
from clserve.runtime.executor import Executor
from clserve.runtime.memory import Memory
from clserve.runtime.pool import Pool
from clserve.runtime.scratch import scratch
from clserve.tensor import TensorSpec
from tests.harness import define, general, program_of
from tests.serving import wait_until


def test_the_pool_reuses_blocks_and_drops_the_oldest_past_its_bound():
    pool = Pool(bytearray, idle_limit=250_000, largest_block=2**30)
    blocks = [pool.take(100_000) for _ in range(3)]
    assert 100_000 <= len(blocks[0]) <= 112_500
    for block in blocks:
        pool.give_back(100_000, block)
    assert pool.use() == (0, 2 * len(blocks[0]))
    assert pool.take(99_999) is blocks[2]
    assert pool.take(100_000) is blocks[1]
    assert pool.take_idle(100_000) is None


def test_a_block_that_has_just_come_back_is_reused_or_makes_way():
    pool = Pool(bytearray, idle_limit=10_000, largest_block=2**30)
    pool.give_back(4096, block := pool.take(4096))
    assert pool.take(4096) is block
    assert pool.use() == (4096, 0)
    pool.give_back(4096, block)
    pool.ceiling = lambda: 8192
    assert len(pool.take(8192)) == 8192
    assert pool.use() == (8192, 0)


def test_blocks_that_stay_idle_from_one_sweep_to_the_next_are_freed():
    pool = Pool(bytearray, idle_limit=2**20, largest_block=2**30, lasting_bytes=4096)
    for size in (16384, 8192, 4096):
        pool.give_back(size, pool.take(size))
    pool.sweep()
    assert pool.use() == (0, 16384 + 8192 + 4096)
    pool.give_back(8192, pool.take(8192))
    pool.sweep()
    assert pool.use() == (0, 8192)


def test_a_pool_that_is_left_alone_shrinks(monkeypatch):
    monkeypatch.setattr("clserve.runtime.pool.SWEEP_SECONDS", 0.01)
    pool = Pool(bytearray, idle_limit=2**20, largest_block=2**30, lasting_bytes=4096)
    for size in (8192, 4096):
        pool.give_back(size, pool.take(size))
    wait_until(lambda: pool.use() == (0, 4096))


def test_idle_blocks_make_way_for_a_decoder(harness):
    memory = Memory(harness.context, 2**20)
    memory.bound(2**20, lambda: 0)
    memory.stage(TensorSpec("uint8", (2**19,)))
    with scratch(2**18):
        assert memory.use()["host"] == (0, 2**19)
        with scratch(2**18):
            assert memory.use()["host"] == (0, 0)


def test_rounding_never_passes_the_device_s_largest_buffer():
    assert len(Pool(bytearray, 0, largest_block=100_001).take(100_000)) == 100_001


def test_a_block_is_never_shorter_than_was_asked_for():
    assert len(Pool(bytearray, 0, largest_block=100_000).take(100_001)) == 100_001


@pytest.fixture(params=[True, False], ids=["in place", "copying"])
def executor(context, request):
    """A CPU can take the path of a device with memory of its own, too."""
    traits = context.device.traits
    traits = traits._replace(shares_host_memory=request.param and traits.shares_host_memory)
    return Executor(DeviceContext(replace(context.device, traits=traits), context.cache_folder), 2**26)


def loaded(executor, program, keep=()):
    candidates = general(program, executor.context.device.traits)
    programs = {spec: executor.context.build(spec) for each in candidates for spec in each.kernels}
    return executor.load(schedule(program, candidates, keep).plan, programs)


def test_staging_returns_only_when_its_last_view_dies(executor):
    spec = TensorSpec("bfloat16", (10, 1000))
    view = memoryview(executor.stage(spec)[3:].view(np.uint8).reshape(-1))[5:9]
    assert executor.memory.stage_idle(spec) is None
    del view
    assert executor.memory.stage_idle(spec) is not None


def test_an_executable_runs_again_on_dirty_pools_from_any_host_array(executor):
    random, params = np.random.default_rng(0), {"layout": "nhwc"}
    program = program_of("reorg_yolo", params, {"data": np.zeros((1, 10, 6, 36), np.int32)})
    executable = loaded(executor, program)
    for turn in range(4):
        inputs = {"data": random.integers(0, 2**31, 1 + 10 * 6 * 36, np.int32)[1:].reshape(1, 10, 6, 36)[:, ::-1]}
        outcome = executor.run(executable, inputs)
        output = outcome.outputs[program.outputs["output"].buffer].view(np.int32).reshape(-1)
        assert (output == define("reorg_yolo", params, inputs).reshape(-1)).all()
        assert len(outcome.span_ms) == 3
        if turn == 1:
            executor.memory.free_idle()
    del outcome, output
    assert [use.used_bytes for use in executor.memory.use().values()] == [0, 0]


def test_runs_in_flight_together_have_memory_of_their_own(executor):
    inputs = [
        {"boxes": np.float32([[0, 0, 2, 2], [9, 9, 12, 12]]), "scores": np.float32(each)} for each in ([1, 2], [2, 1])
    ]
    program = program_of("nms", {}, inputs[0])
    executable = loaded(executor, program)
    runs = [executor.start(executable, each) for each in inputs]
    buffer = program.outputs["indices"].buffer
    assert [executor.finish(run).outputs[buffer].tolist() for run in runs[::-1]] == [[0, 1], [1, 0]]


@pytest.mark.parametrize("shape", [(3, 1000), (0, 2), ()])
def test_a_kept_block_holds_its_memory_until_it_is_let_go(executor, shape):
    spec = TensorSpec("int16", shape)

    def kept(value):
        staged = executor.stage(spec)
        staged[...] = value
        return executor.keep(staged)

    blocks = [kept(value) for value in range(3)]
    assert [executor.fetch(block, spec).tolist() for block in blocks] == [np.full(shape, n).tolist() for n in range(3)]
    del blocks
    assert [use.used_bytes for use in executor.memory.use().values()] == [0, 0]
