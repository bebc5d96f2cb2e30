"""The running service: one context, one kernel cache and one lane of device work, for the life of the process."""

import asyncio
import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from math import inf
from time import perf_counter
from typing import Any, NamedTuple, TypeVar

from service import __version__
from service.core.catalogue import Catalogue
from service.core.choosing import Choices, elapsed_ms
from service.core.lane import Lane
from service.core.opening import open_workbench
from service.core.planning import Planner, Prepared, sample_candidates
from service.core.reading import Reading
from service.core.requests import Options
from service.core.store import Resident, TensorStore
from service.core.tuning_store import TuningStore
from service.errors import CLIENT_LEFT, Code, ServiceError, SetupError, invalid, too_late
from service.kernels import PRIMITIVES
from service.kernels.primitive import Arrays
from service.runtime.block import Block
from service.runtime.builder import Builder
from service.runtime.cache import KernelCache
from service.runtime.engine import Engine, device_lost
from service.settings import ServiceSettings
from service.tensor import Array, Handle, TensorSpec, viewed_as

logger = logging.getLogger("clserve")

Value = TypeVar("Value")

# A job that touches no more than this takes the device for a moment.
_SMALL_JOB_BYTES = 2**22
_BRIEF_MS = 0.2


class Call(NamedTuple):
    """A request that has been accepted. It holds its resident inputs, whatever becomes of their names."""

    prepared: Prepared
    residents: dict[str, Block]
    options: Options
    # On the clock of `perf_counter`.
    arrived: float
    owner: bytes
    # Whether whoever asked has left.
    gone: Callable[[], bool]

    @property
    def on_device(self) -> object:
        """What it does not transfer, on which its time depends as much as on its plan."""
        return (*self.residents, None, *self.options.keep)

    def seconds_left(self) -> float | None:
        timeout_ms = self.options.timeout_ms
        return None if timeout_ms is None else self.arrived + timeout_ms / 1e3 - perf_counter()


class Result(NamedTuple):
    outputs: dict[str, Array | Handle]
    # The reply's other fields.
    report: dict[str, Any]


class Service:
    """Its coroutines belong to one event loop. The other methods are for any thread, and some block it."""

    def __init__(self, settings: ServiceSettings) -> None:
        self.settings = settings
        self.catalogue = Catalogue(settings.pipelines)
        workbench = open_workbench(settings)
        self.device = workbench.device
        self.cache = KernelCache(Builder(workbench, settings.max_cache_bytes), settings.max_kernels)
        self.engine = Engine(workbench.context, self.device, settings.pool_bytes)
        self.store = TensorStore(settings.max_store_bytes, settings.max_store_tensors)
        self._tuning = TuningStore(self.device, workbench.cache_folder)
        self._planner = Planner(self.device, self._tuning.experience(), settings)
        self.queue_depth = 0
        self.stopping = self._warm = False
        self._kernel_timeout = inf
        self._lane = Lane()
        self._engine_lock = threading.Lock()
        logger.info("Using %s %d: %s.", self.device.traits.kind.upper(), self.device.index, self.device)

    def warm_up(self) -> None:
        """Builds every general kernel, after which no request waits for a compiler unless it forces a variant."""
        general = {
            candidate.kernel: candidate
            for primitive in PRIMITIVES.values()
            for candidate in sample_candidates(primitive, self.device.traits)
            if candidate.variant.general
        }
        self.cache.pin([candidate.trial() for candidate in general.values()])
        if len(faults := self.cache.faults()) == len(general):
            raise SetupError(f"No kernel works on {self.device}; of one, {next(iter(faults.values()))}")
        self._warm = True

    def close(self) -> None:
        self.cache.close()
        self._lane.close()
        self.store.close()

    def bound(self, memory_bytes: int, kernel_seconds: float) -> None:
        """A server's limits on the memory of its pools, and on how long the device may take over one job."""
        self.engine.bound_pools(memory_bytes, lambda: self.store.usage()["bytes"])
        self._kernel_timeout = kernel_seconds

    def require_live(self) -> None:
        if not self.engine.lost and self._lane.busy_seconds() > self._kernel_timeout:
            self.engine.lost = True
            logger.error("The device has not finished a job in %g s, and is taken to be lost.", self._kernel_timeout)
            self._lane.abandon(device_lost)
        if self.engine.lost:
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

    def accept(self, reading: Reading, arrived: float, owner: bytes = b"", gone: Callable[[], bool] = bool) -> Call:
        """Checks all that can be checked before any tensor is allocated."""
        options = reading.options
        specs, blocks = self.store.use_inputs(reading.refs, owner) if reading.refs else ({}, {})
        specs |= reading.specs
        for name, tensor in reading.claims.items():
            if tensor.dtype not in (None, specs[name].dtype) or tensor.shape not in (None, specs[name].shape):
                message = f"{tensor.ref!r} is now {specs[name]}, which is not what inputs.{name} says."
                raise invalid(f"inputs.{name}", message)
        prepared = self._planner.prepare(reading.graph, specs, options.variant)
        if options.keep and not self.store.has_room(prepared.output_bytes, len(options.keep)):
            kept = {ref: prepared.program.outputs[name] for name, ref in options.keep.items()}
            least = {ref: spec.with_rows(0) if rows else spec for ref, (_, spec, rows) in kept.items()}
            self.store.require_room(least, owner)
        return Call(prepared, blocks, options, arrived, owner, gone)

    def accept_upload(self, name: str, spec: TensorSpec, owner: bytes = b"") -> None:
        self.device.require_room("The tensor", spec)
        self.store.require_room({name: spec}, owner)

    async def stage(self, spec: TensorSpec) -> Array:
        """Uninitialised memory for an input, of the kind that the device reads fastest."""
        array = self.engine.staging.take_idle(spec)
        return await asyncio.to_thread(self.engine.stage, spec) if array is None else array

    async def run(self, call: Call, inputs: Arrays) -> Result:
        with self._queued():
            decode_ms, choices = elapsed_ms(call.arrived), Choices(call.prepared, self.cache)
            for build in choices.builds() if choices.kernels is None else ():
                # Unlike a plain await, this leaves the shared build alone when the request gives up.
                await asyncio.wait([asyncio.wrap_future(build)], timeout=call.seconds_left())
                if not build.done():
                    raise too_late()
            self.require_live()
            submitted, small = perf_counter(), sum(call.prepared.program.memory) <= _SMALL_JOB_BYTES
            # Handing a job to the lane and back takes longer than a brief one does.
            is_brief = self.queue_depth == 1 and call.prepared.brief_with == call.on_device
            result = self._execute(call, choices, inputs, decode_ms, submitted, True) if is_brief else None
            if result is None:
                job = self._lane.submit(lambda: self._execute(call, choices, inputs, decode_ms, submitted), small)
                if (seconds := call.seconds_left()) is not None:
                    await asyncio.wait([job.outcome], timeout=seconds)
                    if job.withdraw():
                        raise too_late()
                result = await job.outcome
            return _finished(call, result)

    def run_here(self, call: Call, inputs: Arrays) -> Result:
        """On the caller's thread, which spares a call in process two wake-ups."""
        decode_ms, choices = elapsed_ms(call.arrived), Choices(call.prepared, self.cache)
        for build in choices.builds() if choices.kernels is None else ():
            if not wait([build], call.seconds_left()).done:
                raise too_late()
        # A CPU's driver would put this thread to sleep, where polling does not.
        is_brief = self.device.traits.kind == "cpu" and call.prepared.brief_with == call.on_device
        result = self._execute(call, choices, inputs, decode_ms, perf_counter(), True) if is_brief else None
        return _finished(call, result or self._execute(call, choices, inputs, decode_ms, perf_counter()))

    async def on_lane(self, work: Callable[[], Value], size: int) -> Value:
        self.require_live()
        with self._queued():
            return await self._lane.submit(work, size <= _SMALL_JOB_BYTES).outcome

    @contextmanager
    def _queued(self) -> Iterator[None]:
        if self.queue_depth >= self.settings.max_queue:
            raise ServiceError(Code.OVERLOADED, f"{self.queue_depth} requests are waiting already; try again.")
        self.queue_depth += 1
        try:
            yield
        finally:
            self.queue_depth -= 1

    def _execute(
        self, call: Call, choices: Choices, inputs: Arrays, decode_ms: float, submitted: float, briefly: bool = False
    ) -> Result | None:
        """None only if it was to run `briefly`, and did not."""
        prepared, options, engine, kernels = call.prepared, call.options, self.engine, choices.kernels
        assert kernels is not None
        program, keep = prepared.program, options.keep
        plan, on_host = choices.lineup.plan(keep), {**prepared.graph.constants, **inputs}
        with self._engine_lock:
            queue_ms = elapsed_ms(submitted)
            if options.timeout_ms is not None and (call.seconds_left() or 0) < 0:
                raise too_late()
            if call.gone():
                raise ServiceError(Code.DEADLINE, "The client left before the work could start.", status=CLIENT_LEFT)
            if engine.lost:
                raise device_lost()
            if on_host:
                program.check_values(on_host)
            run = (engine.run_briefly if briefly else engine.run)(plan, kernels, {**on_host, **call.residents})
        if run is None:
            return None
        arrays, blocks, counts, launch_ms, upload_ms, download_ms = run
        kernel_ms = sum(launch_ms, 0.0)
        is_brief = engine.can_run_briefly and upload_ms + kernel_ms + download_ms < _BRIEF_MS
        prepared.brief_with = call.on_device if is_brief else None
        outputs: dict[str, Array | Handle] = {}
        kept = {}
        for name, (buffer, spec, rows) in program.outputs.items():
            if name in keep:
                spec = spec.with_rows(counts[rows][0]) if rows else spec
                outputs[name], kept[keep[name]] = Handle(*spec, keep[name]), (spec, blocks[buffer])
            elif spec == program.buffers[buffer]:
                outputs[name] = arrays[buffer]
            else:
                outputs[name] = viewed_as(arrays[buffer], spec.with_rows(counts[rows][0]) if rows else spec)
        if kept:
            self.store.put(kept, options.ttl, call.owner)
        timing = {
            "decode_ms": decode_ms,
            "queue_ms": queue_ms,
            "compile_ms": sum(choices.waits_ms.values(), 0.0),
            "upload_ms": upload_ms,
            "kernel_ms": kernel_ms,
            "download_ms": download_ms,
        }
        report = {"device": self.device.name, "kernels": choices.launches(launch_ms), "timing": timing}
        if counts and (truncated := [program.counts[name] for name, (_, cut) in counts.items() if cut]):
            report["truncated"] = truncated
        return Result(outputs, report | choices.explanation() if options.explain else report)

    def put(self, name: str, staged: Array, ttl: float, owner: bytes = b"") -> Handle:
        """The caller gives up the array."""
        spec = TensorSpec.of(staged)
        with self._engine_lock:
            self.require_live()
            block = self.engine.keep(staged)
        self.store.put({name: (spec, block)}, ttl, owner)
        return Handle(*spec, name)

    def fetch(self, resident: Resident) -> Array:
        """For reading only: it may be the tensor's own memory."""
        with self._engine_lock:
            self.require_live()
            return self.engine.fetch(resident.block, resident.spec)

    @property
    def status(self) -> str:
        return "lost" if self.engine.lost else "stopping" if self.stopping else "ready" if self._warm else "starting"

    def health(self) -> dict[str, Any]:
        counts, faults = self.cache.counts, self.cache.faults()
        return {
            "status": self.status,
            "version": __version__,
            "device": self.device.name,
            "device_kind": self.device.traits.kind,
            "driver": self.device.driver,
            "cache": {
                "kernels": len(self.cache),
                "building": self.cache.building,
                "hits": counts.hits,
                "misses": counts.misses,
                "builds": counts.builds,
                "build_seconds": round(counts.build_seconds, 3),
                "plans": len(self._planner),
                "set_aside": [{"kernel": str(spec), "reason": reason} for spec, reason in faults.items()],
            },
            "tuning": {"classes": len(self._tuning.classes), "problem": self._tuning.problem},
            "queue": {"depth": self.queue_depth, "limit": self.settings.max_queue},
            "store": self.store.usage(),
            "memory": {
                "device_total_bytes": self.device.memory_bytes,
                "pools": {name: use._asdict() for name, use in self.engine.memory().items()},
            },
        }


def _finished(call: Call, result: Result | None) -> Result:
    assert result is not None
    result.report["timing"]["total_ms"] = elapsed_ms(call.arrived)
    return result
