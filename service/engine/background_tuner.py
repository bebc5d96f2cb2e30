"""Times a network's convolutions while it serves, on a GPU unlike those that the shipped measurements are from."""

import logging
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from weakref import WeakSet, ref

from ..kernels.primitive import Step
from ..runtime.check_process import BACKGROUND
from ..runtime.context import DeviceContext
from .compilation import Compilation
from .tuner import Tuner, has_choice
from .tuning_store import TuningStore

logger = logging.getLogger("clserve")

# The heaviest layers are timed, until they make up this much of the network's arithmetic.
_SHARE = 0.9


def _heaviest(compilation: Compilation) -> list[Step]:
    steps = sorted(filter(has_choice, compilation.program.steps), key=lambda step: -step.operation.arithmetic)
    sums = list(accumulate((step.operation.arithmetic for step in steps), initial=0))
    return [step for step, before in zip(steps, sums, strict=False) if before < _SHARE * sums[-1]]


class BackgroundTuner:
    """The winners go into the tuning store, so each class of layers is timed once in the life of a cache."""

    def __init__(self, context: DeviceContext, store: TuningStore) -> None:
        self._tuner = Tuner(context, store, BACKGROUND)
        self._thread = ThreadPoolExecutor(1, "clserve-tune")
        self._seen: WeakSet[Compilation] = WeakSet()
        self._closed = False
        # Networks that are being timed, or wait to be.
        self.pending: WeakSet[Compilation] = WeakSet()

    def consider(self, compilation: Compilation) -> None:
        if compilation not in self._seen and not self._closed:
            self._seen.add(compilation)
            self.pending.add(compilation)
            self._thread.submit(self._tune, ref(compilation))

    def _tune(self, weak: "ref[Compilation]") -> None:
        """One that has been evicted while it waited is passed over."""
        if (compilation := weak()) is None:
            return
        store = self._tuner.store
        try:
            for step in _heaviest(compilation):
                if not (self._closed or store.is_current(step.operation.shape_class)):
                    self._tuner.tune(step)
        except Exception as error:
            logger.warning("Timing a network's kernels stopped early: %s", error)
        finally:
            compilation.rank_again(store.measurements())
            self.pending.discard(compilation)

    def close(self) -> None:
        self._closed = True
        self._tuner.builder.stop()
        self._thread.shutdown(cancel_futures=True)
