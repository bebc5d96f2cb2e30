"""Getting a built kernel for each of a request's steps, and saying afterwards what was chosen."""

from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

from service.core.planning import Prepared
from service.kernels.selector import choose, explain
from service.plan import KernelSpec, Trial
from service.runtime.cache import Built, KernelCache


def elapsed_ms(since: float) -> float:
    """To the microsecond, on the clock of `perf_counter`."""
    return round((perf_counter() - since) * 1e6) / 1e3


class Choices:
    """`kernels` is None until the caller has gone through `builds`, unless the best are all built."""

    __slots__ = ("_cache", "_prepared", "kernels", "lineup", "waits_ms")

    def __init__(self, prepared: Prepared, cache: KernelCache) -> None:
        self._prepared = prepared
        self._cache = cache
        self.lineup = best = prepared.best
        self.kernels = cache.get_all(best.name, best.specs)
        # For the steps that waited for a compiler.
        self.waits_ms: dict[int, float] = {}

    def builds(self) -> Iterator[Built]:
        """The caller waits for each build that this yields, in its own way, and never cancels one."""
        cache, candidates, kernels = self._cache, [], []
        for step, ranking in enumerate(self._prepared.rankings):
            serving = ranking.candidates[0]
            kernel = cache.get(serving.kernel)
            while kernel is None:
                serving, wanted = choose(ranking, cache.state)
                if wanted:
                    cache.wish(wanted.kernel, wanted.trial, serving.cost_ms - wanted.cost_ms)
                kernel = cache.get(serving.kernel)
                if kernel is None:
                    started = perf_counter()
                    build = cache.demand({serving.kernel: serving.trial} | self._unbuilt(step + 1))
                    yield build
                    kernel = build.result().get(serving.kernel)
                    self.waits_ms[step] = self.waits_ms.get(step, 0.0) + elapsed_ms(started)
            candidates.append(serving)
            kernels.append(kernel)
        self.lineup, self.kernels = self._prepared.lineup(candidates), kernels

    def _unbuilt(self, first: int) -> dict[KernelSpec, Callable[[], Trial]]:
        """What the later steps will wait for. Building them together saves starting a rehearsal for each."""
        state = self._cache.state
        later = (choose(ranking, state)[0] for ranking in self._prepared.rankings[first:])
        return {each.kernel: each.trial for each in later if state(each.kernel) != "built"}

    def launches(self, times_ms: list[float]) -> list[dict[str, Any]]:
        launches = [
            {"node": node, "variant": variant, "cache": "hit", "ms": times_ms[step]}
            for step, (node, variant) in enumerate(self.lineup.labels)
        ]
        for step in self.waits_ms:
            launches[step]["cache"] = "miss"
        return launches

    def explanation(self) -> dict[str, Any]:
        program, pairs = self._prepared.program, list(zip(self._prepared.rankings, self.lineup.candidates, strict=True))
        selection = [
            {"node": "+".join(ranking.step.nodes), "launch": number, **entry}
            for number, (ranking, each) in enumerate(pairs)
            for entry in explain(ranking, each, self._cache.state)
        ]
        launches = [
            {
                "nodes": list(ranking.step.nodes),
                "kernel": str(each.kernel),
                "reads": list(filter(None, ranking.step.reads)),
                "writes": list(filter(None, ranking.step.writes)),
            }
            for ranking, each in pairs
        ]
        memory = {**program.memory._asdict(), "peak_bytes": sum(program.memory)}
        return {"selection": selection, "plan": {"launches": launches, "dropped": list(program.dropped), **memory}}
