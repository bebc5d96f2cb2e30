"""NumPy's file format: a header, and then the values. Nothing here ever unpickles."""

import io
import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from ..errors import Code, ServiceError, clipped, invalid
from ..tensor import DTYPES, Array, TensorSpec, as_bytes

# Enough to tell a header's length.
PREFIX_BYTES = 12
_MAX_HEADER_BYTES = 10_000
_LOOKALIKES = {b"\x80": "a pickle, which is never loaded", b"PK\x03\x04": "a zip archive, such as an .npz file"}
# NumPy has no name for bfloat16, and saves it as two raw bytes.
_RAW_PAIR = np.dtype("V2")


class Header(NamedTuple):
    spec: TensorSpec
    swapped: bool
    fortran_order: bool
    length: int

    def as_stored(self, values: Array) -> Array:
        """The tensor that a buffer of the file's bytes stands for."""
        flat = as_bytes(values).view(values.dtype.newbyteorder() if self.swapped else values.dtype)
        return flat.reshape(self.spec.shape, order="F" if self.fortran_order else "C")

    def require_values(self, available: int) -> None:
        if available != self.spec.nbytes:
            problem = "is truncated" if available < self.spec.nbytes else "has bytes after its array"
            raise _unreadable(
                f"{problem}: {self.spec} takes {self.spec.nbytes} bytes, and {available} follow the header"
            )


def _unreadable(problem: str) -> ServiceError:
    return ServiceError(Code.UNREADABLE, f"The .npy file {problem}.")


def is_npy(start: bytes) -> bool:
    """Refuses the files that get mistaken for one."""
    for magic, kind in _LOOKALIKES.items():
        if start.startswith(magic):
            raise ServiceError(Code.UNREADABLE, f"This is {kind}; save one array with numpy.save.")
    return start[:1] == npy_format.MAGIC_PREFIX[:1]


def header_length(start: bytes) -> int:
    if not npy_format.MAGIC_PREFIX.startswith(start[:6]):
        raise _unreadable("does not start as one must")
    if len(start) < PREFIX_BYTES:
        raise _unreadable("is truncated in its header")
    if start[6:8] not in (b"\1\0", b"\2\0", b"\3\0"):
        raise _unreadable(f"has version {start[6]}.{start[7]}, and only 1.0, 2.0 and 3.0 exist")
    end = 10 if start[6] == 1 else 12
    if (length := int.from_bytes(start[8:end], "little")) > _MAX_HEADER_BYTES:
        raise _unreadable(f"has a header of {length} bytes, and the limit is {_MAX_HEADER_BYTES}")
    return end + length


def read_header(start: bytes) -> Header:
    length = header_length(start)
    if len(start) < length:
        raise _unreadable("is truncated in its header")
    # Version 3 differs from 2 only in the names of fields, which no type of ours has.
    read: Any = npy_format.read_array_header_1_0 if start[6] == 1 else npy_format.read_array_header_2_0
    try:
        # It remarks on headers that Python 2 wrote.
        with warnings.catch_warnings(action="ignore"):
            shape, fortran_order, stored = read(io.BytesIO(start[8:length]))
    # It parses Python literals, and lets through whatever that raises.
    except Exception as error:
        raise _unreadable(f"has a damaged header ({clipped(str(error))})") from None
    if stored.hasobject:
        raise _unreadable("holds pickled Python objects, which are never loaded")
    dtype = "bfloat16" if stored == _RAW_PAIR else stored.name
    if dtype not in DTYPES:
        raise invalid("dtype", f"The .npy file holds {clipped(str(stored))}, and the types are {', '.join(DTYPES)}.")
    if not all(0 <= side < 2**63 for side in shape):
        raise _unreadable(f"has the impossible shape {clipped(str(shape))}")
    spec = TensorSpec(dtype, tuple(map(int, shape)))
    spec.require_within_limits("The array", "shape")
    return Header(spec, not stored.isnative, fortran_order, length)


def file_parts(array: Array) -> list[bytes | memoryview]:
    """The header, and a view of the values."""
    header = io.BytesIO()
    npy_format.write_array_header_1_0(header, {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape})
    return [header.getvalue(), as_bytes(array).data]


def read_file(contents: Array) -> Array:
    """The array in a whole file's bytes, without a copy."""
    header = read_header(contents[: PREFIX_BYTES + _MAX_HEADER_BYTES].tobytes())
    header.require_values(len(contents) - header.length)
    return header.as_stored(contents[header.length :].view(DTYPES[header.spec.dtype]))
