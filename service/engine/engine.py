"""One device, with its kernels, its plans and its queue of work."""

import asyncio
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from math import inf
from time import perf_counter
from types import MappingProxyType
from typing import Any

from ..cancellation import stop_if_cancelled
from ..clock import elapsed_ms
from ..compiler.duration import worst_seconds
from ..compiler.samples import candidates_for
from ..errors import Code, ServiceError, SetupError, client_left, too_late
from ..kernels.primitive import Arrays, Specs, Step
from ..runtime.block import Block
from ..runtime.builder import Builder
from ..runtime.cache import KernelCache
from ..runtime.context import DeviceContext
from ..runtime.executor import Executor, device_lost
from ..settings import ServiceSettings
from ..tensor import Array, TensorSpec
from .batcher import Batcher, Member
from .calls import Call, Interrupted, Result, Started, outputs_of
from .catalogue import Catalogue
from .compilation import RUNS_BEFORE_SPECIALISING, Compilation
from .executables import Executables
from .fair_queue import FairQueue, Job
from .fitting import check_fitted
from .plan_store import PlanStore
from .requests import Request
from .store import TensorStore
from .tuner import BackgroundTuner
from .tuning_store import TuningStore

logger = logging.getLogger("clserve")

# A job that touches no more than this takes the device for a moment.
SMALL_JOB_BYTES = 2**22
# Waking another thread and being woken by it takes longer than a run this brief, so its own thread watches it.
_BRIEF_MS = 0.2 if hasattr(os, "sched_yield") else 0.0
_WATCHING_SECONDS = 0.001
# How often a thread that waits for a compiler looks whether it is still wanted.
_LOOKING_SECONDS = 0.1
# What a request's estimated time may take of the kernel time-out. The rest allows for a slower processor.
_SHARE_OF_TIMEOUT = 0.5


class Engine:
    """Its coroutines belong to one event loop. The other methods are for any thread, and some block it."""

    def __init__(
        self,
        context: DeviceContext,
        settings: ServiceSettings,
        catalogue: Catalogue,
        store: TensorStore,
        plans: PlanStore,
        is_server: bool,
        is_worker: bool,
    ) -> None:
        self.device = context.device
        self.cache = KernelCache(Builder(context, settings.max_cache_bytes, is_server), settings.max_kernels)
        self.executor = Executor(context, settings.pool_bytes)
        # Other workers fill the device's idle moments, and one run at a time makes larger batches.
        self.queue = FairQueue("device", 1 if is_worker else self.executor.runs_at_once)
        # How long the device may take over one job.
        self.kernel_timeout = inf
        self._store = store
        self._tuning = TuningStore(self.device, context.cache_folder)
        self.executables = Executables(self.device, self._tuning.measurements(), settings, catalogue.networks, plans)
        self._batcher = Batcher(self)
        self._improver = ThreadPoolExecutor(1, "clserve-improve")
        self._tuner = None if self.device.traits.is_familiar else BackgroundTuner(context, self._tuning)
        # Of the threads in `run_with_others`.
        self._callers: set[object] = set()
        logger.info("Using %s %d: %s.", self.device.kind.upper(), self.device.index, self.device)

    def pin_general_kernels(self, steps: Iterable[Step], yields: bool) -> None:
        """With those, no request for these operations waits for a compiler. If it `yields`, other work goes first."""
        general = (each for each in candidates_for(steps, self.device.traits) if each.variant.general)
        faults = [each.faults for each in check_fitted(general, partial(self.cache.pin, yields=yields))]
        if all(faults):
            cause = next(iter(faults[0].values()))
            raise SetupError(f"No kernel works on {self.device}. The first failed because {cause}")

    def close(self) -> None:
        self._batcher.is_closing = True
        self.cache.close()
        self.queue.close()
        self._batcher.close()
        self._improver.shutdown(cancel_futures=True)
        if self._tuner:
            self._tuner.close()
        self.executables.clear()

    def holds(self, block: Block) -> bool:
        return self.executor.memory.holds(block)

    def accept(
        self,
        request: Request,
        specs: Specs,
        arrived: float,
        compiles: bool = True,
        residents: Mapping[str, Block] = MappingProxyType({}),
        owner: bytes = b"",
        gone: Callable[[], bool] = bool,
    ) -> Call | None:
        """None only if it is not compiled yet, and was not to be."""
        if (found := self.executables.find(request, specs, compiles)) is None:
            return None
        call = Call(self, *found, specs, request, arrived, residents, owner, gone)
        # This is quick, and never too low: no device is taken to be slower than a quarter of a core.
        changed = sum([each.worst_case.core_nanoseconds for each in call.changes.values()]) * 4e-9
        if call.compilation.worst_seconds + changed > self.kernel_timeout * _SHARE_OF_TIMEOUT:
            self._require_time(call)
        return call

    def compiled(self, request: Request) -> Call:
        """A request of the service's own, which uses no stored tensor."""
        call = self.accept(request, request.specs, perf_counter())
        assert call is not None
        return call

    def _require_time(self, call: Call) -> None:
        program, on_host = call.compilation.program, {*call.request.specs, *call.compilation.graph.constants}
        steps = (step._replace(operation=call.changes.get(n, step.operation)) for n, step in enumerate(program.steps))
        seconds = worst_seconds(program := program._replace(steps=tuple(steps)), self.device.traits, on_host)
        total, limit = sum(seconds.values()), self.kernel_timeout * _SHARE_OF_TIMEOUT
        if total > limit:
            heaviest = max(seconds, key=seconds.__getitem__)
            own = (step.operation.worst_case for step in program.steps if "+".join(step.nodes) == heaviest)
            raise ServiceError(
                Code.TOO_LARGE,
                f"This request could hold the device for about {total:.3g} s, and the limit is {limit:g} s, which is "
                f"half of --kernel-timeout. Its heaviest node is {heaviest!r}. {max(own).remedy}, or raise the flag.",
            )

    async def stage(self, spec: TensorSpec) -> Array:
        """Uninitialised memory for an input, of the kind that the device reads fastest."""
        array = self.executor.memory.stage_idle(spec)
        return await asyncio.to_thread(self.executor.stage, spec) if array is None else array

    async def run(self, call: Call, inputs: Arrays, is_alone: bool) -> Result:
        """The caller gives up those of the inputs that it staged."""
        compilation, timing, waited = call.compilation, {"decode_ms": elapsed_ms(call.arrived)}, None
        for pending in call.compilation.builds(self.cache):
            waited = waited or perf_counter()
            # Unlike a plain await, this leaves the shared builds alone when the request gives up.
            await asyncio.wait(list(map(asyncio.wrap_future, pending)), timeout=call.seconds_left())
            if not all(each.done() for each in pending):
                raise too_late()
        if self.executor.lost:
            raise device_lost()
        if is_alone and compilation.brief_with == call.residents.keys() and not call.elsewhere:
            started = self._start(call, inputs, timing, waited, perf_counter(), is_owner=True)
            if started.run.ends_within(_WATCHING_SECONDS):
                return _with_total(call, self._finish(started))
            finishing = self.queue.submit(lambda: self._finish(started), True, call.owner)
            return _with_total(call, await finishing)
        outcome: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        job = self._submit(call, inputs, timing, waited, outcome)
        try:
            if (seconds := call.seconds_left()) is not None:
                await asyncio.wait([outcome], timeout=seconds)
                if job.withdraw():
                    raise too_late()
            return _with_total(call, await outcome)
        except asyncio.CancelledError as cancellation:
            await job.give_up(cancellation)
            raise
        finally:
            self._batcher.waiting.pop(job, None)

    def run_here(self, call: Call, inputs: Arrays) -> Result:
        """On the caller's thread, which spares a call in process two wake-ups."""
        compilation, timing = call.compilation, {"decode_ms": elapsed_ms(call.arrived)}
        started = self._start(call, inputs, timing, self.build(call), perf_counter())
        # A CPU's driver would put this thread to sleep, where a GPU's watches as we do.
        if self.device.traits.kind == "cpu" and compilation.brief_with == call.residents.keys():
            started.run.ends_within(_WATCHING_SECONDS)
        return _with_total(call, self._finish(started))

    def run_with_others(self, call: Call, inputs: Arrays) -> Result:
        """As `run_here`, but calls that threads make at the same time are batched."""
        self._callers.add(caller := object())
        try:
            if len(self._callers) == 1 or not call.is_batchable:
                return self.run_here(call, inputs)
            timing, outcome = {"decode_ms": elapsed_ms(call.arrived)}, Future[Result]()
            job = self._submit(call, inputs, timing, self.build(call), outcome)
            try:
                return _with_total(call, outcome.result())
            finally:
                self._batcher.waiting.pop(job, None)
        finally:
            self._callers.discard(caller)

    def _submit(
        self,
        call: Call,
        inputs: Arrays,
        timing: dict[str, float],
        waited: float | None,
        outcome: asyncio.Future[Result] | Future[Result],
    ) -> Job[Result]:
        compilation, submitted = call.compilation, perf_counter()
        is_on_loop = isinstance(outcome, asyncio.Future)

        def alone() -> Result:
            return self._finish(self._start(call, inputs, timing, waited, submitted, is_owner=is_on_loop))

        member = Member(call, inputs, timing, submitted, alone) if call.is_batchable else None
        job = Job(partial(self._batcher.run, member) if member else alone, outcome)
        if member:
            self._batcher.waiting[job] = member
        small = sum(compilation.schedule.memory) + compilation.constant_bytes <= SMALL_JOB_BYTES
        try:
            # Requests that arrive in one turn of the loop would otherwise each start before the next was seen.
            self.queue.offer(job, small, call.owner, ends_turn=is_on_loop and bool(member))
        except ServiceError:
            self._batcher.waiting.pop(job, None)
            raise
        return job

    def build(self, call: Call) -> float | None:
        """Blocks until it has working kernels. Gives the time at which it began to wait, if it did."""
        waited = None
        for pending in call.compilation.builds(self.cache):
            waited = waited or perf_counter()
            while wait(pending, min(_LOOKING_SECONDS, inf if (left := call.seconds_left()) is None else left)).not_done:
                stop_if_cancelled()
                if (call.seconds_left() or 0) < 0:
                    raise too_late()
        return waited

    def load(self, call: Call) -> None:
        """Builds and binds all that it needs, on the caller's thread, and runs nothing."""
        self.build(call)
        assert call.compilation.selection is not None
        call.compilation.selection.load(self.executor)

    def _start(
        self,
        call: Call,
        inputs: Arrays,
        timing: dict[str, float],
        waited: float | None,
        submitted: float,
        is_owner: bool = False,
    ) -> Started:
        """`waited` is when it began to wait for a compiler, if it did. An owner may use up staged inputs."""
        compilation, executor = call.compilation, self.executor
        timing["queue_ms"] = elapsed_ms(submitted)
        timing["compile_ms"] = round((submitted - waited) * 1e3, 3) if waited else 0.0
        if call.options.timeout_ms is not None and (call.seconds_left() or 0) < 0:
            raise too_late()
        if call.gone():
            raise client_left()
        if executor.lost:
            raise device_lost()
        if compilation.program.checks and (on_host := {**compilation.graph.constants, **inputs}):
            compilation.program.check_values(on_host)
        compilation.runs += 1
        if compilation.claim_look():
            if compilation.has_network:
                # It refuses once the engine is closing.
                with suppress(RuntimeError):
                    self._improver.submit(self._improve, compilation)
            else:
                compilation.improve(self.cache, executor)
        selection = compilation.selection
        assert selection is not None
        executable = selection.executable or selection.load(executor)
        self.cache.counts.hits += 0 if waited else len(executable.launches)
        given: dict[str, Array | Block] = {**inputs, **call.residents}
        if call.elsewhere:
            given |= {name: fetch() for name, fetch in call.elsewhere.items()}
        if is_owner and executor.memory.maps:
            staged = (name for name in inputs.keys() - executable.plan.kept if not isinstance(inputs[name], Block))
            given |= {name: executor.memory.hand_over(inputs[name]) for name in staged}
        run = executor.start(executable, given, selection.scalars(call.changes))
        return Started(call, selection, run, timing, waited is not None)

    def _improve(self, compilation: Compilation) -> None:
        """Planning a network again and packing its weights would hold a request up for many times its own time."""
        try:
            compilation.improve(self.cache, self.executor)
            if self._tuner and compilation.runs >= RUNS_BEFORE_SPECIALISING and not compilation.awaits_kernels:
                self._tuner.consider(compilation)
        except Exception:
            logger.exception("A network keeps its present kernels, since better ones could not be loaded.")

    def _finish(self, started: Started) -> Result:
        call, selection, run, timing, waited = started
        compilation, outcome = call.compilation, self.executor.finish(run)
        _, _, counts, span_ms, upload_ms, download_ms = outcome
        timing["upload_ms"], timing["kernel_ms"], timing["download_ms"] = upload_ms, sum(span_ms, 0.0), download_ms
        compilation.last_kernel_ms = timing["kernel_ms"]
        compilation.device_ms = upload_ms + timing["kernel_ms"] + download_ms
        compilation.brief_with = set(call.residents) if compilation.device_ms < _BRIEF_MS else None
        compilation.program.check_findings(outcome.outputs)
        notices = compilation.program.notices(counts)
        report = {
            "device": self.device.name,
            "kernels": selection.launches(span_ms, waited),
            "timing": timing,
            **notices,
        }
        if call.options.explain:
            report |= selection.explanation(compilation.rankings, self.cache.state)
        if compilation.program.rest:
            return Interrupted.of(call, outcome, report)
        outputs, kept = outputs_of(compilation.program, call.options.keep, outcome)
        if kept:
            self._store.put(kept, call.options.ttl, call.owner)
        return Result(outputs, report)

    def health(self) -> dict[str, Any]:
        counts, faults = self.cache.counts, self.cache.faults()
        return {
            "device": self.device.name,
            "device_kind": self.device.kind,
            "driver": self.device.driver,
            "cache": {
                "kernels": len(self.cache),
                "building": self.cache.building,
                "hits": counts.hits,
                "misses": counts.misses,
                "builds": counts.builds,
                "build_seconds": round(counts.build_seconds, 3),
                "plans": len(self.executables),
                "set_aside": [{"kernel": str(spec), "reason": reason} for spec, reason in faults.items()],
            },
            "tuning": {
                "classes": len(self._tuning.classes),
                "problem": self._tuning.problem,
                "shipped_measurements": self._tuner is None,
                "networks_being_timed": len(self._tuner.pending) if self._tuner else 0,
            },
            "memory": {
                "device_total_bytes": self.device.memory_bytes,
                "weight_bytes": self.executor.constant_bytes(),
                "pools": {name: use._asdict() for name, use in self.executor.memory.use().items()},
            },
        }


def _with_total(call: Call, result: Result) -> Result:
    result.report["timing"]["total_ms"] = elapsed_ms(call.arrived)
    return result
