"""The facade: one context, one kernel cache and one queue of device work, for the life of the process."""

import asyncio
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from math import inf
from time import perf_counter
from typing import Any, TypeVar

from ..clock import elapsed_ms
from ..compiler.duration import worst_seconds
from ..compiler.samples import candidates_for, network_steps, sample_steps
from ..errors import CLIENT_LEFT, Code, ServiceError, SetupError, invalid, too_late
from ..kernels import INTERNAL, PRIMITIVES
from ..kernels.primitive import Arrays
from ..runtime.block import Block
from ..runtime.builder import Builder
from ..runtime.cache import KernelCache
from ..runtime.executor import Executor, device_lost
from ..settings import ServiceSettings
from ..tensor import Array, Handle, TensorSpec
from ..version import __version__
from .background_tuner import BackgroundTuner
from .batcher import Batcher, Member
from .calls import Call, Result, Started, outputs_of
from .catalogue import Catalogue
from .compilation import RUNS_BEFORE_SPECIALISING, Compilation
from .device_setup import open_context
from .executables import Executables
from .fair_queue import FairQueue
from .fitting import check_fitted
from .model_loader import ModelLoader
from .requests import Request, require_keepable
from .store import Resident, TensorStore
from .tuning_store import TuningStore

logger = logging.getLogger("clserve")

Value = TypeVar("Value")

# A job that touches no more than this takes the device for a moment.
_SMALL_JOB_BYTES = 2**22
# Waking another thread and being woken by it takes longer than a run this brief, so its own thread watches it.
_BRIEF_MS = 0.2 if hasattr(os, "sched_yield") else 0.0
_WATCHING_SECONDS = 0.001
# What a request's estimated time may take of the kernel time-out. The rest allows for a slower processor.
_SHARE_OF_TIMEOUT = 0.5


class Service:
    """Its coroutines belong to one event loop. The other methods are for any thread, and some block it."""

    def __init__(self, settings: ServiceSettings, is_server: bool = False) -> None:
        self.settings = settings
        self.catalogue = Catalogue(settings.pipelines, settings.models, settings.precision)
        for name in self.catalogue.models.entries:
            self.catalogue.model(name).require_usable()
        context = open_context(settings, is_server)
        self.device, self._passed_over = context.device, context.passed_over
        self.cache = KernelCache(Builder(context, settings.max_cache_bytes, is_server), settings.max_kernels)
        self.executor = Executor(context, settings.pool_bytes)
        self.store = TensorStore(settings.max_store_bytes, settings.max_store_tensors)
        self._tuning = TuningStore(self.device, context.cache_folder)
        self._executables = Executables(self.device, self._tuning.measurements(), settings, self.catalogue.networks)
        self.loader = ModelLoader(self, self._executables)
        self._batcher = Batcher(self)
        self._improver = ThreadPoolExecutor(1, "clserve-improve")
        self._tuner = None if self.device.traits.is_familiar else BackgroundTuner(context, self._tuning)
        self.queue_depth = 0
        self._depths_by_key: Counter[bytes] = Counter()
        self.stopping = self._warm = False
        self._kernel_timeout = inf
        self._queue = FairQueue("device", self.executor.runs_at_once)
        logger.info("Using %s %d: %s.", self.device.kind.upper(), self.device.index, self.device)

    def warm_up(self, expects_models: bool = False, yields: bool = False) -> None:
        """Builds every general kernel, after which no request waits for a compiler unless it forces a variant.

        It `yields` if some clients are served meanwhile.
        """
        expects_models |= bool(self.catalogue.models.entries)
        primitives = [*PRIMITIVES.values(), *(INTERNAL.values() if expects_models else ())]
        steps = [step for primitive in primitives for step in sample_steps(primitive)]
        candidates = candidates_for([*steps, *(network_steps() if expects_models else ())], self.device.traits)
        general = (each for each in candidates if each.variant.general)
        faults = [each.faults for each in check_fitted(general, partial(self.cache.pin, yields=yields))]
        if all(faults):
            cause = next(iter(faults[0].values()))
            raise SetupError(f"No kernel works on {self.device}. The first failed because {cause}")
        self.loader.warm_up()
        self._warm = True

    def close(self) -> None:
        self.cache.close()
        self._queue.close()
        self._batcher.close()
        self._improver.shutdown(cancel_futures=True)
        if self._tuner:
            self._tuner.close()
        self.store.close()
        self._executables.clear()

    def bound(self, memory_bytes: int, kernel_seconds: float) -> None:
        """A server's limits on the memory of its pools, and on how long the device may take over one job."""
        self.executor.memory.bound(memory_bytes, lambda: self.store.usage()["bytes"])
        self._kernel_timeout = kernel_seconds

    def require_live(self) -> None:
        if not self.executor.lost and self._queue.busy_seconds() > self._kernel_timeout:
            self.executor.lost = True
            logger.error("The device has not finished a job in %g s, and is taken to be lost.", self._kernel_timeout)
            self._queue.abandon(device_lost)
        if self.executor.lost:
            raise device_lost()

    def require_ready(self) -> None:
        self.require_live()
        if not self._warm:
            raise ServiceError(Code.STARTING, "The server is still building its kernels; try again shortly.")

    def require_open_for_traffic(self) -> None:
        """For the readiness probe. A server that is stopping still serves whatever reaches it."""
        self.require_ready()
        if self.stopping:
            raise ServiceError(Code.STOPPING, "The server is stopping; try another.")

    def accept(self, request: Request, arrived: float, owner: bytes = b"", gone: Callable[[], bool] = bool) -> Call:
        """Checks all that can be checked before any tensor is allocated. That takes long if it must compile."""
        call = self.accept_if_compiled(request, arrived, owner, gone, compiles=True)
        assert call is not None
        return call

    def accept_if_compiled(
        self, request: Request, arrived: float, owner: bytes, gone: Callable[[], bool], compiles: bool = False
    ) -> Call | None:
        options = request.options
        specs, blocks = self.store.use_inputs(request.refs, owner) if request.refs else ({}, {})
        specs |= request.specs
        for name, tensor in request.claims.items():
            if tensor.dtype not in (None, specs[name].dtype) or tensor.shape not in (None, specs[name].shape):
                message = f"{tensor.ref!r} is now {specs[name]}, which is not what inputs.{name} says."
                raise invalid(f"inputs.{name}", message)
        if len(options.keep) > 1:
            require_keepable(request.source.outputs, options.keep)
        if (found := self._executables.find(request, specs, compiles)) is None:
            return None
        compilation, changes = found
        if compilation.worst_seconds > self._kernel_timeout * _SHARE_OF_TIMEOUT:
            self._require_time(compilation, request)
        if options.keep and not self.store.has_room(compilation.output_bytes, len(options.keep)):
            kept = {ref: compilation.program.outputs[name] for name, ref in options.keep.items()}
            least = {ref: spec.with_rows(0) if rows else spec for ref, (_, spec, rows) in kept.items()}
            self.store.require_room(least, owner)
        return Call(compilation, changes, specs, blocks, request, arrived, owner, gone)

    def _require_time(self, compilation: Compilation, request: Request) -> None:
        seconds = worst_seconds(compilation.program, self.device.traits, {*request.specs, *compilation.graph.constants})
        total, limit = sum(seconds.values()), self._kernel_timeout * _SHARE_OF_TIMEOUT
        if total > limit:
            heaviest = max(seconds, key=seconds.__getitem__)
            own = (step.operation.worst_case for step in compilation.program.steps if "+".join(step.nodes) == heaviest)
            raise ServiceError(
                Code.TOO_LARGE,
                f"This request could hold the device for about {total:.3g} s, and the limit is {limit:g} s, which is "
                f"half of --kernel-timeout. Its heaviest node is {heaviest!r}. {max(own).remedy}, or raise the flag.",
            )

    def accept_upload(self, name: str, spec: TensorSpec, owner: bytes = b"") -> None:
        self.device.require_room("The tensor", spec)
        self.store.require_room({name: spec}, owner)

    async def stage(self, spec: TensorSpec) -> Array:
        """Uninitialised memory for an input, of the kind that the device reads fastest."""
        array = self.executor.memory.stage_idle(spec)
        return await asyncio.to_thread(self.executor.stage, spec) if array is None else array

    async def run(self, call: Call, inputs: Arrays) -> Result:
        """The caller gives up those of the inputs that it staged."""
        with self._queued(call.owner):
            compilation, timing, waited = call.compilation, {"decode_ms": elapsed_ms(call.arrived)}, None
            for pending in compilation.builds(self.cache) if compilation.selection is None else ():
                waited = waited or perf_counter()
                # Unlike a plain await, this leaves the shared builds alone when the request gives up.
                await asyncio.wait(list(map(asyncio.wrap_future, pending)), timeout=call.seconds_left())
                if not all(each.done() for each in pending):
                    raise too_late()
            self.require_live()
            submitted = perf_counter()
            if self.queue_depth == 1 and compilation.brief_with == call.residents.keys():
                started = self._start(call, inputs, timing, waited, submitted, is_owner=True)
                if started.run.ends_within(_WATCHING_SECONDS):
                    return _with_total(call, self._finish(started))
                finishing = self._queue.submit(lambda: self._finish(started), True, call.owner)
                return _with_total(call, await finishing.outcome)
            small = sum(compilation.schedule.memory) + compilation.constant_bytes <= _SMALL_JOB_BYTES

            def alone() -> Result:
                return self._finish(self._start(call, inputs, timing, waited, submitted, is_owner=True))

            member = Member(call, inputs, timing, submitted, alone) if self._batcher.admits(call) else None
            # Requests that arrive in one turn of the loop would otherwise each start before the next was seen.
            work = partial(self._batcher.run, member) if member else alone
            job = self._queue.submit(work, small, call.owner, ends_turn=bool(member))
            if member:
                self._batcher.waiting[job] = member
            try:
                if (seconds := call.seconds_left()) is not None:
                    await asyncio.wait([job.outcome], timeout=seconds)
                    if job.withdraw():
                        raise too_late()
                return _with_total(call, await job.outcome)
            finally:
                self._batcher.waiting.pop(job, None)

    def build(self, call: Call) -> None:
        """Blocks until it has working kernels."""
        for pending in call.compilation.builds(self.cache):
            wait(pending)

    def load(self, call: Call) -> None:
        """Builds and binds all that it needs, on the caller's thread, and runs nothing."""
        self.build(call)
        assert call.compilation.selection is not None
        call.compilation.selection.load(self.executor)

    def run_here(self, call: Call, inputs: Arrays) -> Result:
        """On the caller's thread, which spares a call in process two wake-ups."""
        compilation, timing, waited = call.compilation, {"decode_ms": elapsed_ms(call.arrived)}, None
        for pending in compilation.builds(self.cache) if compilation.selection is None else ():
            waited = waited or perf_counter()
            if wait(pending, call.seconds_left()).not_done:
                raise too_late()
        started = self._start(call, inputs, timing, waited, perf_counter())
        # A CPU's driver would put this thread to sleep, where a GPU's watches as we do.
        if self.device.traits.kind == "cpu" and compilation.brief_with == call.residents.keys():
            started.run.ends_within(_WATCHING_SECONDS)
        return _with_total(call, self._finish(started))

    async def on_device_thread(self, work: Callable[[], Value], size: int, owner: bytes = b"") -> Value:
        self.require_live()
        with self._queued(owner):
            return await self._queue.submit(work, size <= _SMALL_JOB_BYTES, owner).outcome

    @contextmanager
    def _queued(self, owner: bytes) -> Iterator[None]:
        if (depth := self._depths_by_key[owner]) >= self.settings.max_queue:
            raise ServiceError(Code.OVERLOADED, f"{depth} requests are waiting already; try again.")
        self.queue_depth += 1
        self._depths_by_key[owner] += 1
        try:
            yield
        finally:
            self.queue_depth -= 1
            self._depths_by_key[owner] -= 1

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
            raise ServiceError(Code.DEADLINE, "The client left before the work could start.", status=CLIENT_LEFT)
        if executor.lost:
            raise device_lost()
        if compilation.program.checks and (on_host := {**compilation.graph.constants, **inputs}):
            compilation.program.check_values(on_host)
        compilation.runs += 1
        if compilation.claim_look():
            if compilation.has_network:
                self._improver.submit(self._improve, compilation)
            else:
                compilation.improve(self.cache, executor)
        selection = compilation.selection
        assert selection is not None
        executable = selection.executable or selection.load(executor)
        self.cache.counts.hits += 0 if waited else len(executable.launches)
        given: dict[str, Array | Block] = {**inputs, **call.residents}
        if is_owner and executor.memory.maps:
            given |= {name: executor.memory.hand_over(inputs[name]) for name in inputs.keys() - executable.plan.kept}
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
        is_brief = upload_ms + timing["kernel_ms"] + download_ms < _BRIEF_MS
        compilation.brief_with = set(call.residents) if is_brief else None
        compilation.program.check_findings(outcome.outputs)
        notices = compilation.program.notices(counts)
        outputs, kept = outputs_of(call, outcome)
        if kept:
            self.store.put(kept, call.options.ttl, call.owner)
        report = {
            "device": self.device.name,
            "kernels": selection.launches(span_ms, waited),
            "timing": timing,
            **notices,
        }
        if call.options.explain:
            report |= selection.explanation(compilation.rankings, self.cache.state)
        return Result(outputs, report)

    def put(self, name: str, staged: Array, ttl: float, owner: bytes = b"") -> Handle:
        """The caller gives up the array."""
        self.require_live()
        spec = TensorSpec.of(staged)
        self.store.put({name: (spec, self.executor.keep(staged))}, ttl, owner)
        return Handle(*spec, name)

    def fetch(self, resident: Resident) -> Array:
        """For reading only: it may be the tensor's own memory."""
        self.require_live()
        return self.executor.fetch(resident.block, resident.spec)

    @property
    def status(self) -> str:
        return "lost" if self.executor.lost else "stopping" if self.stopping else "ready" if self._warm else "starting"

    def health(self) -> dict[str, Any]:
        counts, faults = self.cache.counts, self.cache.faults()
        return {
            "status": self.status,
            "version": __version__,
            "device": self.device.name,
            "device_kind": self.device.kind,
            "driver": self.device.driver,
            "passed_over": [{"device": device, "reason": reason} for device, reason in self._passed_over.items()],
            "cache": {
                "kernels": len(self.cache),
                "building": self.cache.building,
                "hits": counts.hits,
                "misses": counts.misses,
                "builds": counts.builds,
                "build_seconds": round(counts.build_seconds, 3),
                "plans": len(self._executables),
                "set_aside": [{"kernel": str(spec), "reason": reason} for spec, reason in faults.items()],
            },
            "tuning": {
                "classes": len(self._tuning.classes),
                "problem": self._tuning.problem,
                "shipped_measurements": self._tuner is None,
                "networks_being_timed": len(self._tuner.pending) if self._tuner else 0,
            },
            "queue": {"depth": self.queue_depth, "limit": self.settings.max_queue},
            "store": self.store.usage(),
            "memory": {
                "device_total_bytes": self.device.memory_bytes,
                "weight_bytes": self.executor.constant_bytes(),
                "pools": {name: use._asdict() for name, use in self.executor.memory.use().items()},
            },
        }


def _with_total(call: Call, result: Result) -> Result:
    result.report["timing"]["total_ms"] = elapsed_ms(call.arrived)
    return result
