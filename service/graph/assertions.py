"""The layer that fails a run whose indices are out of range, or whose divisors are zero."""

from dataclasses import dataclass

from ..errors import ServiceError, invalid
from ..kernels.network.range_check import Domain, RowLayout, first_finding
from ..kernels.network.strided import Strided
from ..tensor import Array, TensorSpec
from .layers import ViewLayer


@dataclass(frozen=True)
class Asserting(ViewLayer):
    """It gives its input as it lies. The run goes on whatever it finds, since every kernel is safe on any values."""

    domain: Domain
    # The ONNX node that needs it, as a message names that.
    node: str
    # The network's input that the integers come straight from, and whether they are in its order.
    source: str | None
    is_in_order: bool
    # For integers in rows that have a count.
    rows: RowLayout | None

    def infer(self, *specs: TensorSpec) -> TensorSpec:
        return specs[0]

    def define(self, *arrays: Array) -> Array:
        return arrays[0]

    def view(self, layout: Strided) -> Strided:
        return layout

    def refusal(self, findings: Array) -> ServiceError | None:
        if (finding := first_finding(findings)) is None:
            return None
        cause = self.domain.fault(*finding)
        if self.source is None:
            return invalid(None, f"{self.node} cannot run: {cause}.")
        # It starts with the input's name, which a pipeline replaces with its own.
        entry = f" at entry {finding[0]}" * self.is_in_order
        return invalid(
            f"inputs.{self.source}", f"{self.source} has a value{entry} that {self.node} cannot take: {cause}."
        )
