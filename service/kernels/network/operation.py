"""What the operations of networks share."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from ...plan import DeviceTraits, Dispatch
from ...tensor import Array, TensorSpec
from ..variant import GeneralVariant, Operation, Stages, Tuning, WorstCase
from .strided import Strided

_IN_SEQUENCES = (
    "elementwise",
    "reduction",
    "pool",
    "resize",
    "grid_sample",
    "combination",
    "gather_elements",
    "rotation",
)
_IN_SEQUENCES_ON_CPUS = "attention", "matrix_product"


@dataclass(frozen=True)
class NetworkOperation(Operation):
    """It writes `target`, which may be a part of its output's buffer."""

    has_modes = True
    name: ClassVar[str]
    # The small cases that its kernels are checked on, without tensors of halves and with them.
    samples: ClassVar[Sequence[Self]]
    half_samples: ClassVar[Sequence[Self]]
    source: Strided
    target: Strided

    @property
    def outputs(self) -> tuple[TensorSpec]:
        return (self.target.buffer,)

    @property
    def traffic(self) -> int:
        return self.source.nbytes + self.target.nbytes

    def reading_pixels(self, taps: int, overhead: float = 0.0) -> WorstCase:
        """Of reading so many pixels for each of the target's. Channels that fill no vector of 16 are the slowest."""
        vectors, rest = divmod(self.target.shape[-1], 16)
        return self.traffic_and(self.target.leading().size * (overhead + taps * (2.5 * vectors + 10 * bool(rest))))

    @property
    def float_reads(self) -> Sequence[Strided | None]:
        """By its inputs' order, those that may be halves. Empty if its target may not be either."""
        return ()

    def with_types(self, reads: Sequence[str], target: str) -> Self:
        """`reads` has the type of each of its inputs."""
        return replace(self, source=self.source.of_type(reads[0]), target=self.target.of_type(target))

    @property
    def has_halves(self) -> bool:
        """Those that a kernel only moves do not count."""
        reads = self.float_reads
        return bool(reads) and any(each.is_half for each in (*reads, self.target) if each)

    def form_for(self, device: DeviceTraits) -> DeviceTraits:
        """Only the kernels' forms for GPUs take tensors of halves."""
        return device._replace(kind="gpu") if device.kind == "cpu" and self.has_halves else device

    @property
    def shape_class(self) -> str:
        return self.name

    @property
    def tolerance(self) -> float:
        """Sums are taken in other orders than NumPy's, and exponentials are approximations."""
        return 1.5e-3 if self.target.is_half else 5e-5

    @property
    def reads(self) -> Sequence[Strided | None]:
        """Where each of its inputs lies, if it is given."""
        return (self.source,)

    @abstractmethod
    def define(self, *arrays: Any, **_: Any) -> Array:
        """The target's values, from those of the inputs that are given."""

    def bound(self, *buffers: str) -> tuple[str | None, ...]:
        """What its step reads, from the buffers of the inputs that are given."""
        given = iter(buffers)
        return tuple([each and next(given) for each in self.reads])

    def small_cases(self) -> Iterator[Self]:
        return iter(self.half_samples if self.has_halves else self.samples)

    def random_inputs(self, random: np.random.Generator) -> list[Array | None]:
        return [each and each.random(random) for each in self.reads]

    def evaluate(self, inputs: Sequence[Array | None]) -> Array:
        pairs = zip(self.reads, inputs, strict=False)
        arrays = [layout.read(buffer) for layout, buffer in pairs if layout and buffer is not None]
        return self.target.laid_out(self.define(*arrays))


class SingleKernel(NetworkOperation):
    """An operation that one kernel does, in a form for each kind of device."""

    @property
    def constants(self) -> dict[str, int]:
        return {"HALVES": 1} if self.has_halves else {}

    def refusal(self, device: DeviceTraits) -> str | None:
        return None

    def joins_sequences(self, device: DeviceTraits) -> bool:
        return self.name in _IN_SEQUENCES or (device.kind == "cpu" and self.name in _IN_SEQUENCES_ON_CPUS)

    @abstractmethod
    def dispatch(self, device: DeviceTraits) -> Dispatch | Stages: ...


class General(GeneralVariant[SingleKernel]):
    summary = "Any shapes: in vector loops on each core of a CPU, and neighbour beside neighbour on a GPU."
    usual_efficiency = 0.6

    def refusal(self, operation: SingleKernel, device: DeviceTraits) -> str | None:
        return operation.refusal(device)

    def joins_sequences(self, operation: SingleKernel, device: DeviceTraits, tuning: Tuning) -> bool:
        return operation.joins_sequences(device)

    def dispatch(self, operation: SingleKernel, device: DeviceTraits, tuning: Tuning) -> Dispatch | Stages:
        return operation.dispatch(operation.form_for(device))


GENERAL = (General(),)

_Operation = TypeVar("_Operation", bound=NetworkOperation)


def in_halves(samples: Sequence[_Operation]) -> tuple[_Operation, ...]:
    """With every tensor in halves, and then with only the target, and with all but that."""
    return tuple(
        each.with_types([reads if may else "float32" for may in each.float_reads], target)
        for reads, target in (("float16", "float16"), ("float32", "float16"), ("float16", "float32"))
        for each in samples
    )
