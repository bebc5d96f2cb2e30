"""A pointwise convolution and the depthwise one that follows it, as in MobileNet's blocks, in one kernel for CPUs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...plan import DeviceTraits, Dispatch
from ...tensor import Array
from ..launch import Grid, bits_of, ceiling
from ..variant import RowsVariant, Tuning, WorstCase
from .convolution import Convolution
from .convolution_constants import fixed_constants
from .functions import CODES, Function
from .operation import NetworkOperation
from .strided import Strided
from .window import Epilogue, Window

# As in expansion.cl.
_MAX_WINDOW, _RUN, _COLUMNS = 7, 8, 56
# Smaller images stay in the cache anyway, and deeper layers are faster by themselves.
_LEAST_BYTES, _MAX_DEPTH = 2**19, 48
# A band's first rows are expanded again, and its source and its target should stay in the second-level cache.
_BAND_ROWS = 16


def expansion_pays(first: Convolution, second: Convolution) -> bool:
    """Of two layers, of which only the second reads the first's result."""
    size, strides, dilations, *_ = second.window
    is_pointwise = first.window == Window() and first.groups == 1 and first.source.runs_along(3)
    is_depthwise = second.is_depthwise and max(size) <= _MAX_WINDOW and max(strides) <= 2 and dilations == (1, 1)
    is_plain = not (first.half_weights or first.residual or second.residual) and first.target == second.source
    is_large = first.target.nbytes >= _LEAST_BYTES and first.depth <= _MAX_DEPTH and first.source.shape[2] >= _RUN
    return is_pointwise and is_depthwise and is_plain and is_large


@dataclass(frozen=True)
class Expansion(NetworkOperation):
    """Its inputs are the source, and each layer's packed weights."""

    name = "expansion"
    first: Convolution
    second: Convolution

    @classmethod
    def of(cls, first: Convolution, second: Convolution) -> "Expansion":
        return cls(first.source, second.target, first, second)

    @property
    def reads(self) -> Sequence[Strided | None]:
        return self.source, self.first.reads[1], self.second.reads[1]

    @property
    def arithmetic(self) -> int:
        return self.first.arithmetic + self.second.arithmetic

    @property
    def worst_case(self) -> WorstCase:
        return WorstCase(self.first.worst_case.core_nanoseconds + self.second.worst_case.core_nanoseconds)

    def random_inputs(self, random: np.random.Generator) -> list[Array | None]:
        return [*self.first.random_inputs(random)[:2], self.second.random_inputs(random)[1]]

    def define(self, source: Array, first_weights: Array, weights: Array) -> Array:
        return self.second.define(self.first.define(source, first_weights), weights)

    def small_cases(self) -> Iterator["Expansion"]:
        """Wider than a work item's columns, and higher than its band."""
        first, second = self.first, self.second
        gap = first.source.steps[2] - first.depth
        if 0 <= gap <= 4096:
            shape = (1, 2 * _BAND_ROWS + 5, _COLUMNS + 11, first.depth)
            yield _sample(
                Strided.among_others(shape, 0, gap), first.channels, second.window, first.epilogue, second.epilogue
            )
        yield from Expansion.samples


class General(RowsVariant[Expansion]):
    name = "general"
    summary = "Each core expands a few rows at a time, and filters them while they are in its first-level cache."
    general = True
    usual_efficiency = 0.5

    def joins_sequences(self, operation: Expansion, device: DeviceTraits, tuning: Tuning) -> bool:
        return True

    def dispatch(self, operation: Expansion, device: DeviceTraits, tuning: Tuning) -> Dispatch:
        first, second, cores = operation.first, operation.second, device.compute_units
        (images, height, width, _), activation = operation.target.shape, first.epilogue.activation
        columns = images * ceiling(width, _COLUMNS // second.window.strides[1])
        bands = ceiling(cores * ceiling(columns * ceiling(height, _BAND_ROWS), cores), columns)
        band = ceiling(height, bands)
        fixed = {
            "source_step": first.source.steps[2],
            "first_depth": first.depth,
            "first_activation": CODES[activation.name],
        }
        numbers = {"first_alpha": bits_of(activation.alpha), "first_beta": bits_of(activation.beta)}
        source = first.source._replace(shape=second.source.shape)
        arguments = replace(second, source=source).arguments({"band": band, **fixed, **numbers})
        constants = fixed_constants(second, fixed) if self.specialised else {}
        return Grid(columns * ceiling(height, band), 0).dispatch("network/expansion.cl", device, arguments, **constants)


class Specialised(General):
    name = "specialised"
    summary = "The same, with the layers' channels, window and activations compiled in."
    general = False
    specialised = True
    usual_efficiency = 0.6


EXPANSION_VARIANTS = General(), Specialised()


def _sample(source: Strided, channels: int, window: Window, first: Epilogue, second: Epilogue) -> Expansion:
    images, *sides, _ = source.shape
    between = Strided.dense((images, *sides, channels))
    target = Strided.among_others((images, *window.sides(tuple(sides)), channels), 1, 0)
    return Expansion.of(
        Convolution(source, between, Window(), 1, first), Convolution(between, target, window, channels, second)
    )


Expansion.samples = (
    _sample(
        Strided.among_others((2, 19, 59, 5), 1, 2),
        21,
        Window((3, 3), before=(1, 1), after=(1, 1)),
        Epilogue(Function("clip", 0.1, 2.0)),
        Epilogue(Function("silu")),
    ),
    _sample(
        Strided.dense((1, 9, 8, 16)),
        32,
        Window((5, 4), (2, 2), (1, 1), (1, 3), (2, 0)),
        Epilogue(Function("hard_swish")),
        Epilogue(Function("leaky_relu", 0.3)),
    ),
)
