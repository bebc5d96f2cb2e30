"""What a graph's nodes compute. The ones in the package's table have routes, and any others are internal."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar, Generic, Literal, NamedTuple, Protocol, TypeVar, get_args

import numpy as np

from ..errors import ServiceError, invalid
from ..fields import Model, one_of
from ..tensor import DTYPES, Array, Shape, TensorSpec
from .copy.view import View
from .variant import Operation, Variant

OUTPUT = "output"
# A step that writes this decides how many rows its node's outputs have. No network's output has a NUL in its name.
COUNT = "\0count"

Specs = Mapping[str, TensorSpec]
Arrays = Mapping[str, Array]
# None for a type that is not known yet.
Types = Mapping[str, str | None]
Layout = Annotated[Literal["nchw", "nhwc"], one_of("layout", ("nchw", "nhwc"))]


class Parameters(Model):
    pass


class Input(NamedTuple):
    name: str
    description: str
    dtypes: tuple[str, ...] = tuple(DTYPES)
    required: bool = True
    # The type of a bare JSON list, which never depends on the values.
    bare_dtype: str = "float32"
    # Where the rank is fixed. A length of -1 is free.
    shape: Shape | None = None
    # It takes a list of tensors, which are then named as in `data.0`.
    variadic: bool = False


def port_of(name: str, ports: Container[str] = ()) -> str:
    """The input that a tensor's name belongs to. A network's own `ports` may have dots in their names."""
    return name if name in ports else name.partition(".")[0]


def rows_of(name: str) -> str:
    """What a step reads to get an input's count. It is a null pointer where the input's length is fixed."""
    return f"\0rows of {name}"


def specs_of(inputs: Arrays) -> Specs:
    return {name: TensorSpec.of(array) for name, array in inputs.items()}


def wrong_shape(name: str, shape: Shape, rule: str) -> ServiceError:
    return invalid(f"inputs.{name}", f"{name} has shape {list(shape)}, but {rule}.")


class Assertion(Protocol):
    def refusal(self, findings: Array) -> ServiceError | None:
        """The fault that a step's output shows, if any."""


class Step(NamedTuple):
    """An operation, the variants that may do it, and the named buffers that it reads and writes.

    It is stored with its plan, so all of it must be tuples, frozen dataclasses and plain values.
    """

    operation: Operation
    variants: tuple[Variant[Any], ...]
    reads: tuple[str | None, ...]
    writes: tuple[str | None, ...]
    # The nodes whose work it does.
    nodes: tuple[str, ...] = ()
    # In a network: the layer, for a profile.
    layer: str | None = None
    # Its place among its primitive's steps.
    number: int = 0
    # For a step that checks values, whose output the host reads after the run.
    assertion: Assertion | None = None
    # The outputs of the steps that check its inputs. Its kernel does not read them, but they are needed if it is.
    checked_by: tuple[str, ...] = ()


class Views(NamedTuple):
    """Data movement, which may fuse: each view is taken of a copy of the one before. With none, nothing moves."""

    source: str
    chain: tuple[View, ...] = ()


class Sample(NamedTuple):
    params: dict[str, Any]
    inputs: Arrays

    @property
    def specs(self) -> Specs:
        return specs_of(self.inputs)


class Workload(NamedTuple):
    params: dict[str, Any]
    specs: Specs


ParametersType = TypeVar("ParametersType", bound=Parameters)


class Primitive(ABC, Generic[ParametersType]):
    name: str
    summary: str
    inputs: tuple[Input, ...]
    outputs: tuple[str, ...] = (OUTPUT,)
    variants: ClassVar[tuple[Variant[Any], ...]]
    # A whole request that works, for the catalogue and the interactive reference.
    example: ClassVar[dict[str, Any]]
    # Inputs that it looks rows up in, and that may have a count of their own.
    tables: ClassVar[tuple[str, ...]] = ()
    # The inputs that it takes row by row, if that depends on nothing.
    row_ports: ClassVar[tuple[str, ...]] = ()
    # By default, that of its first input.
    output_dtype: ClassVar[str | None] = None
    # Parameters that change no shape and no kernel, so that a new value needs no new executable.
    scalars: ClassVar[frozenset[str]] = frozenset()
    # Roughly what lowering it costs.
    edges = 1

    @cached_property
    def parameters(self) -> type[ParametersType]:
        """The model that its class gives as the type argument."""
        return get_args(self.__orig_bases__[0])[0]  # type: ignore[attr-defined, no-any-return]

    @cached_property
    def size_field(self) -> str:
        """The field to name when the output is too large."""
        return f"inputs.{self.inputs[0].name}"

    @cached_property
    def ports(self) -> Mapping[str, Input]:
        return {port.name: port for port in self.inputs}

    @abstractmethod
    def infer(self, params: ParametersType, specs: Specs) -> TensorSpec | Specs:
        """The output's type and shape, or several by name. Refuses what does not fit together.

        Where the length depends on the data, this gives the capacity.
        """

    @abstractmethod
    def lower(self, params: ParametersType, specs: Specs) -> Sequence[Step] | Views:
        """How to compute the outputs, which `infer` has accepted and found not all to be empty."""

    @abstractmethod
    def define(self, params: ParametersType, inputs: Arrays) -> Array | Arrays:
        """The meaning, in plain NumPy. It checks kernels and never serves a request."""

    def samples(self, random: np.random.Generator) -> Iterator[Sample]:
        """Small requests that between them reach every variant, and every kernel of the general variant."""
        return iter(())

    def workloads(self, batch: int) -> Iterator[Workload]:
        """Typical requests to tune on, the commonest first, of some tens of megabytes times `batch`."""
        return iter(())

    def check(self, params: ParametersType, dtypes: Types) -> str | Types | None:
        """Refuses what is wrong whatever the shapes, so that a pipeline fails when it is loaded.

        Returns the output's type, where that is known.
        """
        return self.output_dtype or dtypes[self.inputs[0].name]

    def check_values(self, params: ParametersType, specs: Specs, inputs: Arrays) -> None:
        """Refuses values that are surely mistakes, in those inputs that the host has. Kernels are safe without it."""

    def refusal(self, params: ParametersType, specs: Specs, notices: int) -> ServiceError:
        """For a primitive whose count can say that the values on the device show a mistake."""
        raise NotImplementedError

    def row_inputs(self, params: ParametersType, specs: Specs) -> Collection[str]:
        """The inputs that it takes row by row, which may so have a count. The outputs get that count too."""
        return self.row_ports

    def output_dtypes(self, params: ParametersType, dtypes: Types) -> Types:
        for name, dtype in dtypes.items():
            if dtype and dtype not in (choices := self.ports[port_of(name, self.ports)].dtypes):
                raise invalid(f"inputs.{name}", f"{name} is {dtype}, but it must be one of {', '.join(choices)}.")
        found = self.check(params, dtypes)
        return found if isinstance(found, Mapping) else dict.fromkeys(self.outputs, found)

    def output_specs(self, params: ParametersType, specs: Specs) -> Specs:
        self.output_dtypes(params, {name: spec.dtype for name, spec in specs.items()})
        found = self.infer(params, specs)
        outputs = found if isinstance(found, Mapping) else {self.outputs[0]: found}
        for output in outputs.values():
            output.require_within_limits("The output", self.size_field)
        return outputs

    def defined(self, params: ParametersType, inputs: Arrays) -> Arrays:
        # Infinities and NaN are answers like any other.
        with np.errstate(all="ignore"):
            found = self.define(params, inputs)
        return found if isinstance(found, Mapping) else {self.outputs[0]: found}
