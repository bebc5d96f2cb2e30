"""From a program and a candidate for each of its steps to a plan."""

from collections.abc import Collection, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from ..kernels.selector import Candidate
from ..plan import RESULTS, Launch, Plan
from .memory import place_intermediates, place_results
from .program import Program

# What the device times as one: each launch, each network and every other launch, or everything.
Timing = Literal["launches", "networks", "whole"]


class MemoryUse(NamedTuple):
    input_bytes: int
    intermediate_bytes: int
    output_bytes: int


class Schedule(NamedTuple):
    plan: Plan
    # The step behind each launch.
    steps: tuple[int, ...]
    memory: MemoryUse


def schedule(
    program: Program, candidates: Sequence[Candidate], keep: Collection[str] = (), timing: Timing = "launches"
) -> Schedule:
    """`keep` names the outputs that stay on the device."""
    buffers, origins = dict(program.buffers), []
    launches: list[Launch] = []
    for number, (step, candidate) in enumerate(zip(program.steps, candidates, strict=True)):
        # Not named after its target, since the layers of a join all write into one buffer.
        scratch = {f"step {number} scratch {place}": spec for place, spec in enumerate(candidate.scratch)}
        buffers |= scratch
        launches += candidate.launches([*step.reads, *step.writes, *scratch])
        origins += [number] * len(candidate.dispatches)

    outputs = dict.fromkeys(output.buffer for name, output in program.outputs.items() if name not in keep)
    outputs |= dict.fromkeys(program.assertions)
    kept = {program.outputs[name].buffer for name in keep}
    given = {*program.inputs, *program.constants}
    written = {name: spec.nbytes for name, spec in buffers.items() if name not in given and spec.size}
    fetched = {name: written[name] for name in (*program.counts, *outputs) if name in written and name not in kept}
    places, result_bytes = place_results(fetched, program.counts)
    largest = candidates[0].device.max_buffer_bytes if candidates else 0
    sizes = {name: size for name, size in written.items() if name not in fetched and name not in kept}
    intermediates, arenas = place_intermediates(sizes, launches, largest)
    memory = MemoryUse(
        sum(buffers[name].nbytes for name in program.inputs),
        sum(arenas.values()),
        sum(buffers[name].nbytes for name in {*outputs, *kept, *program.counts}),
    )
    plan = Plan(
        buffers,
        tuple(launches),
        program.inputs,
        outputs,
        kept,
        program.counts,
        {buffer: rows for buffer, _, rows in program.outputs.values() if rows},
        program.constants,
        arenas | ({RESULTS: result_bytes} if places else {}),
        places | intermediates,
        _spans(program, origins, timing),
    )
    return Schedule(plan, tuple(origins), memory)


def _spans(program: Program, origins: Sequence[int], timing: Timing) -> tuple[range, ...]:
    def span_of(launch: int) -> object:
        step = program.steps[origins[launch]]
        return None if timing == "whole" else step.nodes if timing == "networks" and step.layer else launch

    runs = [list(launches) for _, launches in groupby(range(len(origins)), span_of)]
    return tuple(range(run[0], run[-1] + 1) for run in runs)
