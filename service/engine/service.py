"""The facade: the catalogue, the stored tensors and an engine for each device, for the life of the process."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from ..compiler.samples import network_steps, sample_steps
from ..disk_cache import DiskCache
from ..errors import Code, ServiceError, invalid, stopping
from ..kernels import INTERNAL, PRIMITIVES
from ..kernels.primitive import Arrays
from ..models.chain import require_usable_chain
from ..models.model import Model
from ..models.store import ModelStore
from ..runtime.block import Block
from ..runtime.executor import device_lost
from ..settings import ServiceSettings, Settings
from ..tensor import Array, Handle, TensorSpec
from ..version import __version__
from .calls import Call, Interrupted, Result, joined_reports
from .catalogue import Catalogue, Contents
from .device_setup import open_contexts
from .engine import SMALL_JOB_BYTES, Engine
from .model_loader import ModelLoader
from .model_manager import ModelManager
from .plan_store import PlanStore
from .requests import Request, require_keepable
from .scheduler import Scheduler
from .store import Resident, TensorStore

logger = logging.getLogger("clserve")

Value = TypeVar("Value")


class Service:
    """Its coroutines belong to one event loop. The other methods are for any thread, and some block it."""

    def __init__(self, settings: ServiceSettings, is_server: bool = False, contents: Contents | None = None) -> None:
        """A worker is given its server's `contents`, and settings that name no models and no pipelines."""
        self.settings, self._is_worker = settings, contents is not None
        cache = DiskCache(settings.cache_dir / "plans", settings.max_plan_bytes) if settings.max_plan_bytes else None
        folder = settings.store_folder if isinstance(settings, Settings) else None
        self.catalogue = Catalogue(
            settings.pipelines,
            settings.models,
            settings.precision,
            cache,
            settings.load == "start",
            settings.idle_unload,
            [each.file for each in ModelStore(folder).models()] if folder else (),
        )
        if contents:
            self.catalogue.take_over(contents)
        self.plans = PlanStore(cache)
        if not contents:
            if is_server:
                self.catalogue.model_files.warn_of_deep_files()
            self._check_models()
        contexts, self._passed_over = open_contexts(settings, is_server)
        self.store = TensorStore(settings.max_store_bytes, settings.max_store_tensors)
        self.engines = [
            Engine(context, settings, self.catalogue, self.store, self.plans, is_server, bool(contents))
            for context in contexts
        ]
        # It gets the tensors that are uploaded, so that those can be used together without a copy.
        self.first = self.engines[0]
        self._scheduler = Scheduler(self.engines)
        self.loader = ModelLoader(self, is_server)
        self.models = ModelManager(self, watches_memory=is_server and not self._is_worker)
        self.queue_depth = 0
        self._depths_by_key: Counter[bytes] = Counter()
        # Only a server builds its kernels before it takes requests.
        self.stopping, self._warm = False, not is_server

    def _check_models(self) -> None:
        """A worker's have been checked by its server."""
        catalogue, settings = self.catalogue, self.settings
        catalogue.require_models_in_folders(not isinstance(settings, Settings) or settings.expects_changes)

        def require_chain(model: Model) -> None:
            """One that leads to an upload, which is not loaded yet, is checked by its requests."""
            later = catalogue.models.entries.get(then.name) if (then := model.description.then) else None
            if not (later and later.file and later.file.is_upload):
                require_usable_chain(model, catalogue.model)

        for check in Model.require_usable, require_chain:
            for entry in [each for each in catalogue.models.entries.values() if each.model]:
                with catalogue.spoiling_only(entry):
                    check(entry.loaded)

    def warm_up(self, expects_models: bool = False, yields: bool = False, has_unlisted: bool = False) -> None:
        """Builds what the models need. With none, that is every general kernel. If it `yields`, others go first.

        Unlisted models build their own as they load.
        """
        if self.catalogue.models.entries or has_unlisted:
            self.loader.warm_up()
            if self.settings.load == "start" and not self._is_worker:
                self.models.load_uploads()
        else:
            self.pin_general_kernels(expects_models, yields)
        self._warm = True

    def pin_general_kernels(self, for_models: bool, yields: bool) -> None:
        """After this, no request waits for a compiler unless it forces a variant."""
        primitives = [*PRIMITIVES.values(), *(INTERNAL.values() if for_models else ())]
        steps = [step for primitive in primitives for step in sample_steps(primitive)]
        steps += network_steps() if for_models else ()
        self.on_each_engine(lambda engine: engine.pin_general_kernels(steps, yields))

    def on_each_engine(self, work: Callable[[Engine], Value]) -> list[Value]:
        """Side by side."""
        with ThreadPoolExecutor(len(self.engines), "clserve-engine") as threads:
            others = threads.map(work, self.engines[1:])
            return [work(self.first), *others]

    def close(self) -> None:
        self.models.begin_closing()
        for engine in self.engines:
            engine.close()
        self.models.close()
        self.plans.flush()
        self.store.close()

    def bound(self, memory_bytes: int, kernel_seconds: float) -> None:
        """A server's limits on the memory of its pools, and on how long a device may take over one job."""
        for engine in self.engines:
            engine.executor.memory.bound(memory_bytes // len(self.engines), lambda: self.store.usage()["bytes"])
            engine.kernel_timeout = kernel_seconds

    @property
    def is_lost(self) -> bool:
        return any(engine.executor.lost for engine in self.engines)

    def require_live(self) -> None:
        for engine in self.engines:
            if not engine.executor.lost and engine.queue.busy_seconds() > engine.kernel_timeout:
                engine.executor.lost = True
                message = "The device has not finished a job in %g s, and is taken to be lost: %s."
                logger.error(message, engine.kernel_timeout, engine.device)
                engine.queue.abandon(device_lost)
            if engine.executor.lost:
                raise device_lost()

    def require_ready(self) -> None:
        self.require_live()
        if not self._warm:
            raise ServiceError(Code.STARTING, "The server is still building its kernels; try again shortly.")

    def require_open_for_traffic(self) -> None:
        """For the readiness probe. A server that is stopping still serves whatever reaches it."""
        self.require_ready()
        if self.stopping:
            raise stopping()
        if self.catalogue.lacks_models:
            raise ServiceError(Code.MODEL_FAILED, "None of the server's models can be used; /health says why.")

    def accept(self, request: Request, arrived: float, owner: bytes = b"", gone: Callable[[], bool] = bool) -> Call:
        """Checks all that can be checked before any tensor is allocated. That takes long if it must compile."""
        call = self.accept_if_compiled(request, arrived, owner, gone, compiles=True)
        assert call is not None
        return call

    def accept_if_compiled(
        self, request: Request, arrived: float, owner: bytes, gone: Callable[[], bool], compiles: bool = False
    ) -> Call | None:
        specs, blocks = self.store.use_inputs(request.refs, owner) if request.refs else ({}, {})
        specs |= request.specs
        for name, tensor in request.claims.items():
            if tensor.dtype not in (None, specs[name].dtype) or tensor.shape not in (None, specs[name].shape):
                message = f"{tensor.ref!r} is now {specs[name]}, which is not what inputs.{name} says."
                raise invalid(f"inputs.{name}", message)
        if len(request.options.keep) > 1:
            require_keepable(request.source.outputs, request.options.keep)
        refusals, keep, is_alone = [], request.options.keep, len(self.engines) == 1 or request.engine
        for engine, ms in (
            [(request.engine or self.first, 0.0)] if is_alone else self._scheduler.ranked(request, specs, blocks)
        ):
            try:
                call = engine.accept(request, specs, arrived, compiles, blocks, owner, gone)
            except ServiceError as refusal:
                # Another may have more memory, or be faster.
                if refusal.code != Code.TOO_LARGE:
                    raise
                refusals.append(refusal)
                continue
            if (
                call
                and keep
                and not call.compilation.program.rest
                and not self.store.has_room(call.compilation.output_bytes, len(keep))
            ):
                kept = {ref: call.compilation.program.outputs[name] for name, ref in keep.items()}
                least = {ref: spec.with_rows(0) if rows else spec for ref, (_, spec, rows) in kept.items()}
                self.store.require_room(least, owner)
            return call if is_alone else call and self._scheduler.booked(call, ms)
        raise refusals[0]

    async def run(self, call: Call, inputs: Arrays, admit: Callable[[Call], Awaitable[None]] | None = None) -> Result:
        """The caller gives up those of the inputs that it staged. `admit` finds room for each part after a cut."""
        with self._queued(call.owner):
            try:
                result = await call.engine.run(call, inputs, self.queue_depth == 1)
                while isinstance(result, Interrupted):
                    later = _resumed(call, result, False) or await asyncio.to_thread(_resumed, call, result, True)
                    assert later is not None
                    if admit:
                        await admit(later)
                    result = _continued(result, later, await call.engine.run(later, {}, self.queue_depth == 1))
                return result
            finally:
                call.end_booking()

    def run_here(self, call: Call, inputs: Arrays, with_others: bool = False) -> Result:
        """Blocks the caller. `with_others`, it is batched with what other threads ask for at the same time."""
        try:
            result = (call.engine.run_with_others if with_others else call.engine.run_here)(call, inputs)
            while isinstance(result, Interrupted):
                later = _resumed(call, result, True)
                assert later is not None
                result = _continued(result, later, call.engine.run_here(later, {}))
            return result
        finally:
            call.end_booking()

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

    async def on_device_thread(
        self, work: Callable[[], Value], size: int, owner: bytes = b"", block: Block | None = None
    ) -> Value:
        """Of the device that holds the block, or else of the first."""
        self.require_live()
        engine = self._scheduler.holder_of(block) if block else self.first
        with self._queued(owner):
            return await engine.queue.submit(work, size <= SMALL_JOB_BYTES, owner)

    def accept_upload(self, name: str, spec: TensorSpec, owner: bytes = b"") -> None:
        self.first.device.require_room("The tensor", spec)
        self.store.require_room({name: spec}, owner)

    def put(self, name: str, staged: Array, ttl: float, owner: bytes = b"") -> Handle:
        """The caller gives up the array."""
        self.require_live()
        spec = TensorSpec.of(staged)
        self.store.put({name: (spec, self.first.executor.keep(staged))}, ttl, owner)
        return Handle(*spec, name)

    def fetch(self, resident: Resident) -> Array:
        """For reading only: it may be the tensor's own memory."""
        self.require_live()
        return self._scheduler.holder_of(resident.block).executor.fetch(resident.block, resident.spec)

    @property
    def status(self) -> str:
        return "lost" if self.is_lost else "stopping" if self.stopping else "ready" if self._warm else "starting"

    def health(self) -> dict[str, Any]:
        devices = [engine.health() for engine in self.engines]
        return {
            "status": self.status,
            "version": __version__,
            **reduce(total_health, devices),
            "devices": devices,
            "passed_over": [{"device": device, "reason": reason} for device, reason in self._passed_over.items()],
            "queue": {"depth": self.queue_depth, "limit": self.settings.max_queue},
            "models": self.models.health(),
            "store": self.store.usage(),
        }


def _resumed(first: Call, earlier: Interrupted, compiles: bool) -> Call | None:
    request = earlier.request
    return first.engine.accept(request, request.specs, first.arrived, compiles, earlier.blocks, first.owner, first.gone)


def _continued(earlier: Result, call: Call, later: Result) -> Result:
    later.report.update(joined_reports(earlier.report, later.report))
    for name in call.compilation.twins:
        # Whoever asked knows only of the first part's plan.
        if isinstance(array := later.outputs[name], np.ndarray):
            later.outputs[name] = array.copy()
    return later


def total_health(first: Any, other: Any) -> Any:
    """Of two devices or processes. Counts and lists add up, and anything else is the first's."""
    if isinstance(first, dict):
        return {key: total_health(value, other[key]) for key, value in first.items()}
    return first + other if type(first) in (int, float, list) else first
