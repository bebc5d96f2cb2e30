"""Runs requests that are waiting together for one model as one batch. None ever waits for company."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from ..clock import elapsed_ms
from ..compiler.batch import Batch, member_name, shares
from ..errors import Code, ServiceError
from ..kernels.primitive import Arrays
from ..models.prediction_graph import IMAGE_NUMBERS, THRESHOLDS, PredictionGraph
from .calls import Call, Result
from .compilation import RUNS_BEFORE_SPECIALISING
from .fair_queue import Job
from .requests import NO_OPTIONS, Request

if TYPE_CHECKING:
    from .engine import Engine

logger = logging.getLogger("clserve")

# Each needs a plan of its own.
_SIZES = (16, 8, 4, 2)
# What a batch's members may take when run singly. Longer runs gain little, and the first would wait for them all.
_MAX_BATCH_MS = 64.0
# After a batch whose members had to run again. A camera's next frames are much like its last.
_RUNS_ALONE = 256


class Member(NamedTuple):
    call: Call
    inputs: Arrays
    # Of the stages so far.
    timing: dict[str, float]
    submitted: float
    alone: Callable[[], Result]

    @property
    def is_wanted(self) -> bool:
        return not (self.call.gone() or (self.call.seconds_left() or 0) < 0)

    def goes_with(self, other: "Member") -> bool:
        call, table = self.call, self.inputs.get(THRESHOLDS)
        return (
            call.compilation is other.call.compilation
            and call.request.params == other.call.request.params
            and (table is None or np.array_equal(table, other.inputs[THRESHOLDS]))
            and self.is_wanted
        )


def _request_of(calls: Sequence[Call]) -> Request:
    first = calls[0].request
    shared = (THRESHOLDS,) if isinstance(first.source, PredictionGraph) else ()
    specs = {
        name if name in shared else member_name(name, number): spec
        for number, call in enumerate(calls)
        for name, spec in call.specs.items()
    }
    return Request(Batch(first.source, len(calls), shared), first.params, NO_OPTIONS, specs, outputs=first.outputs)


class Batcher:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        # The event loop adds and removes, and the device's threads read copies.
        self.waiting: dict[Job[Result], Member] = {}
        # The builds that are then stopped are no fault to log.
        self.is_closing = False
        self._compiler = ThreadPoolExecutor(1, "clserve-batch-plan")

    def run(self, leader: Member) -> Result:
        """On a thread of the device, which has the leader's job."""
        single = leader.call.compilation
        company = [
            (job, member) for job, member in self.waiting.copy().items() if job.is_waiting and member.goes_with(leader)
        ]
        most = min(1 + len(company), _MAX_BATCH_MS / max(single.last_kernel_ms, 1e-3))
        if single.runs < single.batches_from_run:
            return leader.alone()
        size = next((size for size in _SIZES if size <= most and self._is_ready(leader.call, size)), 1)
        if size == 1 or not leader.is_wanted:
            return leader.alone()
        taken = [(job, member) for job, member in company[: size - 1] if job.withdraw()]
        members = [leader, *(member for _, member in taken)]
        works: list[Callable[[], Result]] = [member.alone for member in members]
        try:
            # Another thread may have taken some. The first then fills their places.
            if results := self._together(members + [leader] * (size - len(members))):
                works = [partial(results.__getitem__, number) for number in range(len(members))]
        except ServiceError:
            # Each meets its own fault, or none, when run alone.
            pass
        finally:
            for (job, _), work in zip(taken, works[1:], strict=True):
                job.answer(work)
        return works[0]()

    def _is_ready(self, call: Call, size: int) -> bool:
        """A size's plan is made in the background, when it is first wanted."""
        plans = call.compilation.batches
        if (plan := plans.get(size)) is None:
            plans[size] = plan = self._compiler.submit(self._prepare, call, size)
        return plan.done() and not plan.cancelled() and plan.result()

    def _prepare(self, call: Call, size: int) -> bool:
        try:
            batch = self._engine.compiled(_request_of([call] * size))
            batch.compilation.runs += RUNS_BEFORE_SPECIALISING
            self._engine.load(batch)
        except ServiceError as error:
            if not self.is_closing:
                logger.info("Requests cannot run in batches of %d: %s", size, error)
            if error.code == Code.OVERLOADED:
                call.compilation.batches.pop(size, None)
                call.compilation.batches_from_run = call.compilation.runs + _RUNS_ALONE
            return False
        except Exception:
            logger.exception("Planning a batch of %d failed, so its requests run one at a time.", size)
            return False
        return True

    def _together(self, members: Sequence[Member]) -> list[Result] | None:
        """None if they must run alone."""
        single, count = members[0].call.compilation, len(members)
        request = _request_of([member.call for member in members])
        batch = self._engine.accept(request, request.specs, perf_counter(), compiles=False)
        if batch is None or batch.compilation.selection is None:
            # The plan has been evicted.
            single.batches.pop(count, None)
            return None
        inputs: dict[str, np.ndarray] = dict(members[0].inputs)
        for number, member in enumerate(members):
            single.program.check_values(member.inputs)
            inputs |= {member_name(name, number): array for name, array in member.inputs.items()}
        waits = [elapsed_ms(member.submitted) for member in members]
        outputs, report = self._engine.run_here(batch, {name: inputs[name] for name in batch.specs})
        single.device_ms = (batch.compilation.device_ms or 0) / count
        source = members[0].call.request.source
        graph = source if isinstance(source, PredictionGraph) else None
        if report.keys() & {"truncated", "limited"} and not (graph and graph.ignores_limits):
            # These do not say which image they are about.
            single.batches_from_run = single.runs + _RUNS_ALONE
            return None
        own = shares(cast(Arrays, outputs), count, IMAGE_NUMBERS if graph else None)
        return [
            Result(
                dict(share), report | {"timing": report["timing"] | member.timing | {"queue_ms": wait}, "batch": count}
            )
            for member, share, wait in zip(members, own, waits, strict=True)
        ]

    def close(self) -> None:
        self._compiler.shutdown(cancel_futures=True)
