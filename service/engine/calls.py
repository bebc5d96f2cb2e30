"""A request that has been accepted, and what comes of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from time import perf_counter
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from ..kernels.primitive import Specs
from ..runtime.block import Block
from ..runtime.run import Outcome, Run
from ..tensor import Array, Handle, TensorSpec, viewed_as
from .compilation import Compilation
from .requests import Options, Request
from .selection import Changes, Selection

if TYPE_CHECKING:
    from .engine import Engine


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


def outputs_of(
    call: Call, outcome: Outcome
) -> tuple[dict[str, Array | Handle], Mapping[str, tuple[TensorSpec, Block]]]:
    """The outputs, and what is to be stored by which name."""
    program, keep, counts = call.compilation.program, call.options.keep, outcome.counts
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
