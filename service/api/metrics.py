"""Prometheus metrics. Labels come from the server's own tables, never from a request."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from time import time
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.requests import ClientDisconnect

from ..errors import CLIENT_LEFT, ServiceError
from .json_log import JsonLog

_BUCKETS = (1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10)


@dataclass
class Totals:
    """Of one primitive or pipeline, since the start."""

    successes: int = 0
    stage_ms: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    # In seconds since the epoch.
    last_success: float = 0.0
    failures: int = 0
    failure_ms: float = 0.0


class Outcome(NamedTuple):
    primitive: str
    status: int
    # Of a run that succeeded, with the time since the epoch; or of one that failed.
    timing: Mapping[str, float] | None = None
    when: float = 0.0
    failure_ms: float | None = None


class Metrics(Collector):
    # Tallying outcomes together costs a small request a fraction of doing it alone. A worker leaves that to its server.
    batch_length: float = 16

    def __init__(self, health: Callable[[], dict[str, Any]], log: JsonLog | None) -> None:
        self._health = health
        self._log = log
        self._registry = CollectorRegistry()
        self._requests = Counter(
            "clserve_requests", "Requests answered.", ["primitive", "status"], registry=self._registry
        )
        self._stages = Histogram(
            "clserve_stage_seconds",
            "Time in each stage of a successful request.",
            ["primitive", "stage"],
            buckets=_BUCKETS,
            registry=self._registry,
        )
        self.frigate_faults = Counter(
            "clserve_frigate_faults",
            "Messages from Frigate that were refused or dropped.",
            ["cause"],
            registry=self._registry,
        )
        self.frigate_detectors = Gauge(
            "clserve_frigate_detectors", "Frigate's detectors that have a model.", registry=self._registry
        )
        # Looking a child up by its labels costs more than observing with it.
        self._stage = cache(lambda primitive, stage: self._stages.labels(primitive, stage.removesuffix("_ms")))
        self._counter = cache(self._requests.labels)
        self._outcomes: list[Outcome] = []
        self._totals: defaultdict[str, Totals] = defaultdict(Totals)
        ProcessCollector(namespace="clserve", registry=self._registry)
        self._registry.register(self)

    def count(self, primitive: str, status: int) -> None:
        self.add([Outcome(primitive, status)])

    def count_failure(self, primitive: str, error: Exception, ms: float = 0.0) -> None:
        otherwise = CLIENT_LEFT if isinstance(error, ClientDisconnect) else 500
        self.add([Outcome(primitive, error.status if isinstance(error, ServiceError) else otherwise, failure_ms=ms)])

    def record(self, primitive: str, timing: Mapping[str, float]) -> None:
        self.add([Outcome(primitive, 200, timing, time())])

    def add(self, outcomes: Iterable[Outcome]) -> None:
        self._outcomes += outcomes
        if len(self._outcomes) >= self.batch_length:
            self._tally()

    def take(self) -> list[Outcome]:
        outcomes, self._outcomes = self._outcomes, []
        return outcomes

    def _tally(self) -> None:
        for primitive, status, timing, when, failure_ms in self.take():
            self._counter(primitive, status).inc()
            if timing is not None:
                totals = self._totals[primitive]
                totals.successes += 1
                totals.last_success = max(totals.last_success, when)
                for stage, ms in timing.items():
                    self._stage(primitive, stage).observe(ms / 1e3)
                    totals.stage_ms[stage] += ms
            elif failure_ms is not None:
                self._totals[primitive].failures += 1
                self._totals[primitive].failure_ms += failure_ms

    def totals(self, primitive: str) -> Totals:
        self._tally()
        return self._totals[primitive]

    def forget(self, primitive: str) -> None:
        """Uploads choose their models' names, so a deleted one leaves none behind."""
        self._tally()
        self._totals.pop(primitive, None)
        self._stage.cache_clear()
        self._counter.cache_clear()
        for family in (self._requests, self._stages):
            family.remove_by_labels({"primitive": primitive})

    def render(self) -> bytes:
        self._tally()
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        health = self._health()
        cache, store, admission = health["cache"], health["store"], health["admission"]
        models = health["models"]
        for name, meaning, count in (
            ("kernel_cache_hits", "Launches whose kernel was built already.", cache["hits"]),
            ("kernel_cache_misses", "Times that a wanted kernel was not built.", cache["misses"]),
            ("kernel_builds", "Kernels built and checked.", cache["builds"]),
            ("kernel_build_seconds", "Time spent building and checking kernels.", cache["build_seconds"]),
            ("model_loads", "Models loaded for a request.", models["loads"]),
            ("model_load_failures", "Such loads that failed.", models["failed_loads"]),
            ("model_unloads", "Models unloaded for being idle, or to make room.", models["unloads"]),
            ("store_expired", "Tensors dropped for going unused.", store["expired"]),
            ("store_refused", "Requests refused because the store was full.", store["refused"]),
            (
                "log_dropped",
                "Lines lost because the log was not being read.",
                self._log.dropped if self._log else 0,
            ),
        ):
            yield CounterMetricFamily(f"clserve_{name}", meaning, count)
        for name, meaning, level in (
            ("ready", "1 when the server takes requests.", health["status"] == "ready"),
            ("kernels_cached", "Kernels in memory.", cache["kernels"]),
            ("kernels_building", "Builds waiting or under way.", cache["building"]),
            ("kernels_set_aside", "Kernels that failed their check.", len(cache["set_aside"])),
            ("plans_cached", "Executables in memory.", cache["plans"]),
            ("model_bytes", "What counts against --max-model-bytes.", models["bytes"]),
            ("queue_depth", "Requests waiting for the device or running on it.", health["queue"]["depth"]),
            ("workers", "Further processes that answer predictions.", health["workers"]),
            ("device_lost", "1 when the process must be restarted.", health["status"] == "lost"),
            ("admitted_bytes", "Memory granted to the requests in flight.", admission["bytes"]),
            (
                "memory_budget_bytes",
                "The most memory that requests in flight may be granted.",
                admission["budget_bytes"],
            ),
            ("requests_admitted", "Requests in flight.", admission["jobs"]),
            ("requests_waiting", "Requests waiting to be admitted.", admission["waiting"]),
            ("store_tensors", "Tensors on the device.", store["tensors"]),
            ("store_bytes", "The size of the tensors on the device.", store["bytes"]),
            ("store_limit_tensors", "The most tensors that may be on the device.", store["max_tensors"]),
            ("store_limit_bytes", "The most bytes of tensors that may be on the device.", store["max_bytes"]),
        ):
            yield GaugeMetricFamily(f"clserve_{name}", meaning, level)
        states = GaugeMetricFamily("clserve_models", "Models in each state.", labels=["state"])
        for state, count in models["states"].items():
            states.add_metric([state], count)
        yield states
        failed = GaugeMetricFamily("clserve_model_failed", "1 for each model that cannot be loaded.", labels=["model"])
        for each in models["failed"]:
            failed.add_metric([each["name"]], 1)
        yield failed
        memory = GaugeMetricFamily("clserve_memory_bytes", "Pooled tensor memory.", labels=["pool", "state"])
        for pool, use in health["memory"]["pools"].items():
            for state, size in use.items():
                memory.add_metric([pool, state.removesuffix("_bytes")], size)
        yield memory
