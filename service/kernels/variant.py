"""Operations, which say what is computed, and variants, which are the ways to compute one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from math import inf
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from ..plan import DeviceKind, DeviceTraits, Dispatch
from ..tensor import Array, TensorSpec

Tuning = Mapping[str, int]
Tunables = Mapping[str, tuple[int, ...]]

CACHE_MISS_NANOSECONDS = 50


class WorstCase(NamedTuple):
    """An operation's time on its least favourable values. The rates are from benchmarks/worst_cases.py.

    A core is an EPYC's, and the GPU is an H200.
    """

    core_nanoseconds: float
    # The most compute units that can share the work.
    max_units: int = 2**16
    # If its first input comes with the request, and so has its values checked first.
    checked_core_nanoseconds: float = inf
    # For a client whose request is refused.
    remedy: str = "Send less at once"
    # In place of `core_nanoseconds` if it is more, as when a GPU's kernel pads its tiles or has no vectors.
    gpu_core_nanoseconds: float = 0
    # The longest that one work item or work-group of a GPU goes on by itself. Idle units do not shorten that.
    gpu_serial_nanoseconds: float = 0


class Operation(ABC):
    """Work on buffers of known sizes, free of the request's spelling, with an answer from NumPy."""

    # Its general kernel holds code for several types or modes, and so is checked on every small case.
    has_modes: ClassVar[bool] = False

    @property
    @abstractmethod
    def outputs(self) -> tuple[TensorSpec, ...]: ...

    @property
    def output(self) -> TensorSpec:
        return self.outputs[0]

    @property
    def counts_rows(self) -> bool:
        """Whether its last output is a count of the rows that it wrote in the others."""
        return False

    @property
    def traffic(self) -> int:
        """Roughly the bytes that must move."""
        return sum(spec.nbytes for spec in self.outputs)

    @property
    def arithmetic(self) -> int:
        """Roughly the multiplications and additions, where they can take longer than the traffic."""
        return 0

    @property
    def worst_case(self) -> WorstCase:
        return self.traffic_and(0.02 * self.arithmetic)

    def traffic_and(self, core_nanoseconds: float) -> WorstCase:
        return WorstCase(0.5 * self.traffic + core_nanoseconds)

    @property
    @abstractmethod
    def shape_class(self) -> str:
        """Names the operations that one measurement speaks for. It is a key in tuning stores."""

    @property
    def tolerance(self) -> float:
        """Relative to 1 + |answer|. Moving data has none."""
        return 0.0

    @abstractmethod
    def small_cases(self) -> Iterator[Self]:
        """Operations to check this one's kernels on, the most searching first; one that compiles the same is used.

        They are small enough to check quickly, and large enough to reach the loops that a tiny request would skip,
        since the kernel then serves every request of its kind.
        """

    @abstractmethod
    def random_inputs(self, random: np.random.Generator) -> list[Array | None]:
        """Values for the kernel's input buffers, in the order of its arguments."""

    @abstractmethod
    def evaluate(self, inputs: Sequence[Array | None]) -> Array | tuple[Array, ...]:
        """The answer for each output but a count."""


class Stage(NamedTuple):
    """One of several launches. Its buffers are positions among the operation's inputs, outputs and scratch."""

    dispatch: Dispatch
    buffers: tuple[int | None, ...]


class Stages(NamedTuple):
    stages: tuple[Stage, ...]
    scratch: tuple[TensorSpec, ...]


OperationType = TypeVar("OperationType", bound=Operation)


class Variant(ABC, Generic[OperationType]):
    name: ClassVar[str]
    summary: ClassVar[str]
    # The kinds of device on which the selector may choose it unasked.
    made_for: ClassVar[tuple[DeviceKind, ...]] = ("gpu",)
    # A general variant takes every operation of its family with a few kernels, whatever the shapes.
    general: ClassVar[bool] = False
    # A specialised one has a layer's shape compiled in. A network needs dozens of these, so none is ever waited for.
    specialised: ClassVar[bool] = False
    usual_efficiency: ClassVar[float]

    def tunables(self, operation: OperationType, device: DeviceTraits) -> Tunables:
        """The values worth trying for each setting, the default first."""
        return {}

    def refusal(self, operation: OperationType, device: DeviceTraits) -> str | None:
        """Why it cannot do this operation, if it cannot."""
        return None

    def efficiency(self, operation: OperationType, device: DeviceTraits) -> float:
        """The expected share of the device's bandwidth, or of its arithmetic."""
        return self.usual_efficiency

    @abstractmethod
    def dispatch(self, operation: OperationType, device: DeviceTraits, tuning: Tuning) -> Dispatch | Stages:
        """A lone dispatch takes the operation's inputs and then its outputs."""

    def parts(
        self, operation: OperationType, device: DeviceTraits, tuning: Tuning
    ) -> Iterator[tuple[Operation, "Variant[Any]", Tuning]]:
        """Other work that has some of its kernels. Those are checked as that work, and not as this."""
        return iter(())

    def tolerance(self, operation: OperationType, device: DeviceTraits, tuning: Tuning) -> float:
        return operation.tolerance

    def joins_sequences(self, operation: OperationType, device: DeviceTraits, tuning: Tuning) -> bool:
        """Whether its kernel can be a part of sequence.cl."""
        return False

    def default_tuning(self, operation: OperationType, device: DeviceTraits) -> Tuning:
        return {name: values[0] for name, values in self.tunables(operation, device).items()}

    def estimate_ms(self, operation: OperationType, device: DeviceTraits) -> float:
        """From nominal figures for the kind of device: good for ranking, not for forecasting."""
        units = device.compute_units
        if device.kind == "gpu":
            launch_ms, bytes_per_ms, operations_per_ms = 0.005, 22e6 * units, 4e8 * units
        else:
            launch_ms, bytes_per_ms, operations_per_ms = 0.02, 15e6 * min(units, 8), 1e8 * units
        least_ms = max(operation.traffic / bytes_per_ms, operation.arithmetic / operations_per_ms)
        return launch_ms + least_ms / self.efficiency(operation, device)


class GeneralVariant(Variant[OperationType]):
    name = "general"
    made_for: ClassVar[tuple[DeviceKind, ...]] = ("cpu", "gpu")
    general = True


class RowsVariant(Variant[OperationType]):
    """It loops over rows on each core of a CPU."""

    name = "rows"
    made_for = ("cpu",)

    def refusal(self, operation: OperationType, device: DeviceTraits) -> str | None:
        return None if device.kind == "cpu" else "it needs a CPU device"


def resized(length: int, least: int, modulus: int = 16) -> int:
    """A length from `least` up with the same remainder, so that tests of divisibility come out the same."""
    return least + (length - least) % modulus


def shrunk(length: int, least: int, modulus: int = 16) -> int:
    return min(length, resized(length, least, modulus))
