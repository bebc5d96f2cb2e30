"""Several parts of a join, moved to their places in one launch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from ...plan import DeviceTraits, Dispatch
from ...tensor import Array
from ..launch import Grid, ceiling, divisor, pack, padded
from ..variant import WorstCase
from .operation import SingleKernel, in_halves
from .strided import Strided, access_fields, merged, outer_fields

# As in assembly.cl.
MAX_PARTS = 4


def _is_whole(tensor: Strided) -> bool:
    return tensor.steps[-1] == 1 and tensor.shape[-1] % 4 == 0 and tensor.is_aligned(4)


@dataclass(frozen=True)
class Assembly(SingleKernel):
    """Its source and its target are those of the first part. The other parts' places are in the same buffer."""

    name = "assembly"
    sources: tuple[Strided, ...]
    places: tuple[Strided, ...]

    @property
    def _parts(self) -> list[tuple[Strided, Strided]]:
        return [(self.source, self.target), *zip(self.sources, self.places, strict=True)]

    @property
    def reads(self) -> Sequence[Strided | None]:
        return padded([self.source, *self.sources], MAX_PARTS, None)

    float_reads = reads

    def with_types(self, reads: Sequence[str], target: str) -> Self:
        sources = tuple(each.of_type(dtype) for each, dtype in zip(self.sources, reads[1:], strict=False))
        places = tuple(each.of_type(target) for each in self.places)
        return replace(super().with_types(reads, target), sources=sources, places=places)

    @property
    def traffic(self) -> int:
        return sum(source.nbytes + place.nbytes for source, place in self._parts)

    @property
    def worst_case(self) -> WorstCase:
        return self.traffic_and(sum(5 * place.size for _, place in self._parts))

    def joins_sequences(self, device: DeviceTraits) -> bool:
        return True

    def dispatch(self, device: DeviceTraits) -> Dispatch:
        pieces, parts = 0, []
        for source, place in (merged(each) for each in self._parts):
            *outer, length = source.shape
            first, in_row = pieces, ceiling(length, 4)
            pieces += source.size // length * in_row
            fields = [*outer_fields(outer), *divisor(in_row), first, pieces, length]
            fields += _is_whole(source), _is_whole(place), source.is_half
            for each in (source, place):
                fields += access_fields(each.start, each.steps[:-1], each.steps[-1])
            parts.append(fields)
        all_fields = (field for part in padded(parts, MAX_PARTS, [0] * len(parts[0])) for field in part)
        grid = Grid(ceiling(self.traffic, 2**16), ceiling(pieces, 256))
        arguments = pack(pieces, self.target.is_half, *all_fields)
        return grid.dispatch("network/assembly.cl", device, arguments, **self.constants)

    def define(self, source: Array, *others: Array) -> Array:
        return source

    def evaluate(self, inputs: Sequence[Array | None]) -> Array:
        buffer = super().evaluate(inputs)
        for source, place, given in zip(self.sources, self.places, inputs[1:], strict=False):
            assert given is not None
            place.within(buffer)[...] = source.read(given)
        return buffer


def _sample(sources: Sequence[Strided], *columns: range) -> Assembly:
    whole = Strided.dense((3, max(each.stop for each in columns)))
    first, *others = (whole.sliced((range(3), each)) for each in columns)
    return Assembly(sources[0], first, tuple(sources[1:]), tuple(others))


Assembly.samples = (
    _sample([Strided.among_others((3, 12), 4, 0), Strided.dense((3, 12))], range(0, 24, 2), range(1, 24, 2)),
    _sample(
        [
            Strided.dense((3, 8)),
            Strided.dense((3, 261)),
            Strided.dense((3, 2), (1, 0)),
            Strided.dense((1,)).broadcast((3, 5)),
        ],
        range(8),
        range(8, 269),
        range(269, 271),
        range(271, 276),
    ),
)
Assembly.half_samples = in_halves(Assembly.samples)
