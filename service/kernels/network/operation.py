"""What the operations of networks share."""

from abc import abstractmethod
from typing import ClassVar

from ...plan import DeviceTraits, Dispatch
from ...tensor import TensorSpec
from ..variant import Operation, Stages, Tuning, Variant
from .strided import Strided


class NetworkOperation(Operation):
    """It writes `target`, in float32 unless it says otherwise, and that may be a part of its output's buffer."""

    has_modes = True
    name: ClassVar[str]
    source: Strided
    target: Strided

    @property
    def outputs(self) -> tuple[TensorSpec]:
        return (self.target.buffer,)

    @property
    def traffic(self) -> int:
        return 4 * (self.source.size + self.target.size)

    @property
    def shape_class(self) -> str:
        return self.name

    @property
    def tolerance(self) -> float:
        """Sums are taken in other orders than NumPy's, and exponentials are approximations."""
        return 5e-5


class SingleKernel(NetworkOperation):
    """An operation that one kernel does, in a form for each kind of device."""

    @abstractmethod
    def dispatch(self, device: DeviceTraits) -> Dispatch | Stages: ...


class General(Variant[SingleKernel]):
    name = "general"
    summary = "Any shapes: in vector loops on each core of a CPU, and neighbour beside neighbour on a GPU."
    made_for = ("cpu", "gpu")
    general = True

    def efficiency(self, operation: SingleKernel, device: DeviceTraits) -> float:
        return 0.6

    def dispatch(self, operation: SingleKernel, device: DeviceTraits, tuning: Tuning) -> Dispatch | Stages:
        return operation.dispatch(device)


GENERAL = (General(),)
