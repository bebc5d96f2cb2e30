from collections import defaultdict
from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pytest

from service.kernels.primitive import Sample
from service.kernels.selector import Candidate
from service.plan import Plan
from service.runtime import tray
from service.runtime.engine import Engine
from service.runtime.pool import Pool
from service.tensor import TensorSpec
from tests.harness import define, program_of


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


def test_rounding_never_passes_the_device_s_largest_buffer():
    assert len(Pool(bytearray, 0, largest_block=100_001).take(100_000)) == 100_001


@pytest.fixture(params=[True, False], ids=["in place", "copying"])
def engine(workbench, request):
    """A CPU can take the path of a device with memory of its own, too."""
    shares = request.param and workbench.device.shares_host_memory
    return Engine(workbench.context, replace(workbench.device, shares_host_memory=shares), 2**26)


def test_staging_returns_only_when_its_last_view_dies(engine):
    spec = TensorSpec("bfloat16", (10, 1000))
    view = memoryview(engine.stage(spec)[3:].view(np.uint8).reshape(-1))[5:9]
    assert engine.staging.take_idle(spec) is None
    del view
    assert engine.staging.take_idle(spec) is not None


def test_the_parts_of_a_buffer_never_overlap_and_their_buffers_are_few(engine):
    """NVIDIA's driver crashes on releasing parts that overlap."""
    parts = defaultdict(set)
    for counts in (1, 2):
        for first, second in product((1 << power for power in range(7, 16)), repeat=2):
            buffers = {f"count {number}": TensorSpec("uint32", (2,)) for number in range(counts)}
            counted = {"first": "count 0", "second": "count 0"}
            outputs = {"first": TensorSpec("uint8", (first,)), "second": TensorSpec("uint8", (second,))}
            plan = Plan(buffers | outputs, (), outputs, (), buffers, counted, buffers | outputs)
            for part in engine._tray.seating(plan).buffers.values():
                parts[part.associated_memobject].add((part.offset, part.offset + part.size))
    for spans in parts.values():
        assert all(earlier[1] <= later[0] for earlier, later in pairwise(sorted(spans)))
    assert 0 < len(engine._tray._boards) <= tray._MAX_BOARDS


def test_a_plan_that_would_wait_twice_is_not_run_briefly(engine, harness):
    inputs = {"boxes": np.float32([[0, 0, 2, 2], [0, 0, 2, 2]]), "scores": np.float32([1, 2])}
    program, traits = program_of("nms", {}, inputs), harness.workbench.device.traits
    dispatches = [Candidate.of(step.operation, step.variants[0], traits).dispatch for step in program.steps]
    plan, kernels = program.plan(dispatches, ["indices"]), [harness.build(each.kernel) for each in dispatches]
    assert list(engine.run(plan, kernels, inputs).counts.values()) == [[1, 0]]
    assert engine.run_briefly(plan, kernels, inputs) is None
    assert engine._unfinished is None


def test_a_brief_run_takes_no_new_memory_from_a_driver(workbench, monkeypatch):
    monkeypatch.setattr("service.runtime.engine._POLLING_SECONDS", 60)
    engine = Engine(workbench.context, replace(workbench.device, shares_host_memory=False), 2**26)
    inputs = {"data": np.arange(9, dtype=np.int32)}
    for plan in (Plan({"data": TensorSpec.of(inputs["data"])}, (), outputs) for outputs in ((), {"data"})):
        assert engine.run_briefly(plan, (), inputs) is None
        engine.run(plan, (), inputs)
        assert engine.run_briefly(plan, (), inputs) is not None


def test_plans_run_on_dirty_pools_from_any_host_array(engine, harness):
    random = np.random.default_rng(0)
    for _ in range(3):
        data = random.integers(0, 2**31, 1 + 10 * 6 * 36, np.int32)[1:].reshape(1, 10, 6, 36)[:, ::-1]
        sample = Sample({"layout": "nhwc"}, {"data": data})
        program = program_of("reorg_yolo", *sample)
        traits = harness.workbench.device.traits
        dispatches = [Candidate.of(step.operation, step.variants[0], traits).dispatch for step in program.steps]
        run = engine.run(program.plan(dispatches), [harness.build(each.kernel) for each in dispatches], sample.inputs)
        assert (run.outputs[program.outputs["output"].buffer] == define("reorg_yolo", *sample)).all()
        assert len(run.launch_ms) == 3
    del run
    assert [use.used_bytes for use in engine.memory().values()] == [0, 0]


@pytest.mark.parametrize("shape", [(3, 1000), (0, 2), ()])
def test_a_kept_block_holds_its_memory_until_it_is_let_go(engine, shape):
    spec = TensorSpec("int16", shape)

    def kept(value):
        staged = engine.stage(spec)
        staged[...] = value
        return engine.keep(staged)

    blocks = [kept(value) for value in range(3)]
    assert [engine.fetch(block, spec).tolist() for block in blocks] == [np.full(shape, n).tolist() for n in range(3)]
    del blocks
    assert [use.used_bytes for use in engine.memory().values()] == [0, 0]
