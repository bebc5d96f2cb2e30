"""The operation behind most detection primitives: a few launches with scratch between them, checked as a whole."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ...fields import validated
from ...plan import DeviceTraits
from ...tensor import Array, TensorSpec
from ..conversion import CAST_VARIANTS, Conversion
from ..launch import Grid
from ..primitive import COUNT, Arrays, Parameters, ParametersType, Primitive, Specs, Step, Views, port_of, rows_of
from ..variant import GeneralVariant, Operation, Stage, Stages, Tuning, WorstCase
from .head import HEAD_TYPES, KERNEL_TYPES


class KernelCall(NamedTuple):
    """A launch in the primitive's own names. What it writes is scratch, unless the primitive has such an output."""

    # Names the kernel, and its file.
    kernel: str
    reads: Sequence[str | None]
    writes: Specs
    grid: Grid
    arguments: bytes


@dataclass(frozen=True, eq=False)
class Detection(Operation):
    has_modes = True
    primitive: "DetectionPrimitive[Any]"
    params: Parameters
    specs: Specs
    # A small case's, since few of these primitives do anything with random ones.
    values: Arrays | None = None

    @cached_property
    def calls(self) -> list[KernelCall]:
        return self.primitive.calls(self.params, self.specs)

    @cached_property
    def written(self) -> Specs:
        return {name: spec for call in self.calls for name, spec in call.writes.items()}

    @property
    def reads(self) -> tuple[str, ...]:
        return (*self.specs, *map(rows_of, self.specs))

    @property
    def writes(self) -> tuple[str, ...]:
        return (*self.primitive.outputs, *[COUNT] * self.counts_rows)

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return tuple(self.written[name] for name in self.writes)

    @property
    def counts_rows(self) -> bool:
        return COUNT in self.written

    @property
    def traffic(self) -> int:
        return sum(spec.nbytes for spec in self.written.values())

    @cached_property
    def worst_case(self) -> WorstCase:
        own = self.primitive.worst_case(self.params, self.specs)
        return own._replace(core_nanoseconds=self.traffic_and(own.core_nanoseconds).core_nanoseconds)

    @property
    def shape_class(self) -> str:
        return self.primitive.name

    @property
    def tolerance(self) -> float:
        return self.primitive.tolerance_for(self.params)

    def small_cases(self) -> Iterator["Detection"]:
        for sample in self.primitive.samples(np.random.default_rng(0)):
            params = validated(self.primitive.parameters, sample.params)
            yield Detection(self.primitive, params, sample.specs, sample.inputs)

    def random_inputs(self, random: np.random.Generator) -> list[Array | None]:
        assert self.values is not None
        return list(map(self.values.get, self.reads))

    def evaluate(self, inputs: Sequence[Array | None]) -> tuple[Array, ...]:
        given = {name: array for name, array in zip(self.reads, inputs, strict=True) if array is not None}
        answers = self.primitive.defined(self.params, given)
        return tuple(answers[name] for name in self.primitive.outputs)


class General(GeneralVariant[Detection]):
    summary = "Any request: in work-groups that share local memory on a GPU, and in vector loops on each core of a CPU."
    usual_efficiency = 0.8

    def dispatch(self, operation: Detection, device: DeviceTraits, tuning: Tuning) -> Stages:
        reads, writes = operation.reads, operation.writes
        scratch = {name: spec for name, spec in operation.written.items() if name not in writes}
        written = {name: position for position, name in enumerate((*writes, *scratch), len(reads))}
        known: dict[str | None, int] = {name: position for position, name in enumerate(reads)}
        stages = []
        for call in operation.calls:
            buffers = (*map(known.get, call.reads), *(written[name] for name in call.writes))
            constants = operation.primitive.constants_for(call, device)
            dispatch = call.grid.dispatch(f"detection/{call.kernel}.cl", device, call.arguments, **constants)
            stages.append(Stage(dispatch, buffers))
            known.update({name: written[name] for name in call.writes})
        return Stages(tuple(stages), tuple(scratch.values()))


def cast_for_kernel(name: str, spec: TensorSpec, dtypes: Sequence[str]) -> tuple[list[Step], TensorSpec]:
    """Any step that gives an input one of its kernel's types, the first unless it has another, and what results."""
    if spec.dtype in dtypes:
        return [], spec
    cast = Step(Conversion(spec.dtype, dtypes[0], spec.size), CAST_VARIANTS, (name,), (name,))
    return [cast] if spec.size else [], TensorSpec(dtypes[0], spec.shape)


class DetectionPrimitive(Primitive[ParametersType]):
    variants = (General(),)
    output_dtype = "float32"
    # By default, kernels take a head in any of `KERNEL_TYPES`, and any other input in its `bare_dtype`.
    kernel_dtypes: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    tolerance: ClassVar[float] = 0.0

    def tolerance_for(self, params: ParametersType) -> float:
        return self.tolerance

    def constants_for(self, call: KernelCall, device: DeviceTraits) -> dict[str, int]:
        return {}

    def worst_case(self, params: ParametersType, specs: Specs) -> WorstCase:
        """Apart from writing its results."""
        return WorstCase(0)

    @abstractmethod
    def calls(self, params: ParametersType, specs: Specs) -> list[KernelCall]:
        """For inputs that have the kernels' types."""

    def lower(self, params: ParametersType, specs: Specs) -> list[Step] | Views:
        casts, converted = [], {}
        for name, spec in specs.items():
            port = self.ports[port_of(name)]
            usual = KERNEL_TYPES if port.dtypes == HEAD_TYPES else (port.bare_dtype,)
            steps, converted[name] = cast_for_kernel(name, spec, self.kernel_dtypes.get(port.name, usual))
            casts += steps
        operation = Detection(self, params, converted)
        for spec in operation.written.values():
            spec.require_within_limits("An intermediate result", self.size_field)
        return [*casts, Step(operation, self.variants, operation.reads, operation.writes)]
