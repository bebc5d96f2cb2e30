"""One-hot encoding with the axes on either side of the new one flattened."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...tensor import DTYPES, Array, TensorSpec
from ..variant import Operation, resized, shrunk


def classes_of(indices: Array, depth: int, wrap: bool) -> Array:
    """Each index as a class; one that names no class stays outside 0 to depth - 1."""
    # Doubles hold every integer that could name a class, and rounding leaves larger ones out of range.
    with np.errstate(invalid="ignore"):
        whole = np.trunc(indices.astype(np.float64))
    return np.where(wrap & (whole < 0), whole + depth, whole)


@dataclass(frozen=True)
class Encoding(Operation):
    """Indices [outer, inner] become [outer, depth, inner]. The two values are bit patterns of `width` bytes."""

    outer: int
    depth: int
    inner: int
    index_dtype: str
    wrap: bool
    width: int
    on_bits: int
    off_bits: int

    @property
    def outputs(self) -> tuple[TensorSpec]:
        return (TensorSpec(f"uint{8 * self.width}", (self.outer, self.depth, self.inner)),)

    @property
    def traffic(self) -> int:
        return self.output.nbytes + self.outer * self.inner * DTYPES[self.index_dtype].itemsize

    @property
    def shape_class(self) -> str:
        if self.inner == 1:
            form = "shallow rows" if self.depth < 64 else "deep rows"
        elif self.inner < 128:
            form = "short planes"
        else:
            form = "planes" if self.inner * self.width % 16 == 0 else "odd planes" if self.inner > 4096 else "odd runs"
        return f"one-hot {self.width}-byte {form}"

    def small_cases(self) -> Iterator["Encoding"]:
        # Distinct values, since a request's own might be equal and hide every fault.
        on_bits, off_bits = (bits % 256**self.width for bits in (0x0123456789ABCDEF, 0xF0E1D2C3B4A59687))
        inner = shrunk(self.inner, 4200)
        for depth in (resized(self.depth, 70), shrunk(self.depth, 70), shrunk(self.depth, 256)):
            outer = 3 + 40_000 // (inner * depth)
            yield replace(self, outer=outer, depth=depth, inner=inner, on_bits=on_bits, off_bits=off_bits)

    def random_inputs(self, random: np.random.Generator) -> list[Array | None]:
        indices = random.integers(0, self.depth, (self.outer, self.inner))
        indices.flat[:1000:3] = random.integers(-self.depth - 1, self.depth + 2, 334)
        return [indices.astype(DTYPES[self.index_dtype])]

    def evaluate(self, inputs: Sequence[Array | None]) -> Array:
        hot = classes_of(np.asarray(inputs[0]), self.depth, self.wrap)[:, None, :] == np.arange(self.depth)[:, None]
        return np.where(hot, np.array(self.on_bits, self.output.dtype), np.array(self.off_bits, self.output.dtype))
