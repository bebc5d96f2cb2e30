"""A request that has been accepted, and what comes of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from time import perf_counter
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from ..compiler.program import Program
from ..compiler.remainder import Remainder
from ..kernels.primitive import Arrays, Specs
from ..runtime.block import Block
from ..runtime.run import Outcome, Run
from ..tensor import Array, Handle, TensorSpec, viewed_as
from .compilation import Compilation
from .requests import Options, Request
from .selection import Changes, Selection

if TYPE_CHECKING:
    from .engine import Engine

NOTICES = ("truncated", "limited")
_SUMMED_STAGES = ("queue_ms", "compile_ms", "upload_ms", "kernel_ms", "download_ms")


@dataclass(eq=False)
class Booking:
    """The time that a call is expected to take on its device."""

    ms: float


class Call(NamedTuple):
    """It holds its resident inputs, whatever becomes of their names."""

    engine: "Engine"
    compilation: Compilation
    changes: Changes
    specs: Specs
    request: Request
    # On the clock of `perf_counter`.
    arrived: float
    residents: Mapping[str, Block]
    owner: bytes
    # Whether whoever asked has left.
    gone: Callable[[], bool]
    # What fetches each input that is stored on another device.
    elsewhere: Mapping[str, Callable[[], Array]] = MappingProxyType({})
    booking: Booking | None = None

    def end_booking(self) -> None:
        if self.booking:
            self.booking.ms = 0

    @property
    def working_bytes(self) -> int:
        """Of its intermediate results and its outputs."""
        return sum(self.compilation.schedule.memory[1:])

    @property
    def is_batchable(self) -> bool:
        options = self.request.options
        is_plain = not (self.request.refs or options.keep or options.profile or options.explain)
        return is_plain and self.compilation.is_batchable

    @property
    def options(self) -> Options:
        return self.request.options

    def seconds_left(self) -> float | None:
        timeout_ms = self.options.timeout_ms
        return None if timeout_ms is None else self.arrived + timeout_ms / 1e3 - perf_counter()


class Started(NamedTuple):
    call: Call
    selection: Selection
    run: Run
    # Of the stages so far.
    timing: dict[str, float]
    # For a compiler.
    waited: bool


class Result(NamedTuple):
    outputs: dict[str, Array | Handle]
    # The reply's other fields.
    report: dict[str, Any]


class Interrupted(Result):
    """Of a program that ends where a network is cut. It has no outputs yet."""

    # For the rest, whose inputs are all on the device.
    request: Request
    blocks: Mapping[str, Block]

    @classmethod
    def of(cls, call: Call, outcome: Outcome, report: dict[str, Any]) -> "Interrupted":
        program, request = call.compilation.program, call.request
        assert program.rest is not None
        found, kept = outputs_of(program, {name: name for name in program.rest.kept}, outcome)
        source = Remainder(request.source, program.rest, program.rest.answers(cast(Arrays, found)))
        interrupted, specs = cls({}, report), {name: spec for name, (spec, _) in kept.items()}
        interrupted.request = Request(source, request.params, request.options, specs)
        interrupted.blocks = {name: block for name, (_, block) in kept.items()}
        return interrupted


def joined_reports(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """Of two runs for one request."""
    timing = earlier["timing"] | {"total_ms": later["timing"]["total_ms"]}
    timing |= {stage: round(timing[stage] + later["timing"][stage], 3) for stage in _SUMMED_STAGES}
    lists = {key: [*earlier.get(key, ()), *later[key]] for key in later.keys() & {*NOTICES, "kernels"}}
    explanation = _joined_explanations(earlier, later) if "plan" in earlier and "plan" in later else {}
    return {**earlier, **lists, **explanation, "timing": timing}


def _joined_explanations(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """The memory is that of the run which takes the most."""
    plans, before = (earlier["plan"], later["plan"]), len(earlier["plan"]["launches"])
    lists = {key: [*plans[0][key], *plans[1][key]] for key in ("launches", "dropped")}
    return {
        "selection": earlier["selection"] + [each | {"launch": before + each["launch"]} for each in later["selection"]],
        "plan": max(plans, key=lambda plan: plan["peak_bytes"]) | lists,
    }


def outputs_of(
    program: Program, keep: Mapping[str, str], outcome: Outcome
) -> tuple[dict[str, Array | Handle], Mapping[str, tuple[TensorSpec, Block]]]:
    """The outputs, and what is to be stored by which name."""
    counts = outcome.counts
    outputs: dict[str, Array | Handle] = {}
    kept = {}
    for name, (buffer, spec, rows) in program.outputs.items():
        if name in keep:
            spec = spec.with_rows(counts[rows][0]) if rows else spec
            outputs[name], kept[keep[name]] = Handle(*spec, keep[name]), (spec, outcome.kept[buffer])
        elif spec == program.buffers[buffer]:
            outputs[name] = outcome.outputs[buffer]
        else:
            outputs[name] = viewed_as(outcome.outputs[buffer], spec.with_rows(counts[rows][0]) if rows else spec)
    return outputs, kept
