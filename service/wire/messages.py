"""Whole messages: JSON alone, or JSON followed by raw tensors in the Open Inference Protocol's framing."""

from collections.abc import Iterator, Mapping
from typing import Any

import orjson

from ..tensor import Array, Handle, TensorSpec, as_bytes
from .json_encoder import write_values

LENGTH_HEADER = "Inference-Header-Content-Length"
ALIGNMENT = 64

Parts = list[bytes | memoryview]
Outputs = Mapping[str, Array | Handle]


class Payload:
    """The bytes that follow a message's JSON. The tensors' parts are views, not copies."""

    def __init__(self) -> None:
        self._arrays: list[tuple[int, Array]] = []
        self._end = 0

    def add(self, array: Array) -> dict[str, Any]:
        """Returns the tensor's description."""
        padding = -self._end % ALIGNMENT
        dtype, shape = TensorSpec.of(array)
        described = {"dtype": dtype, "shape": shape, "offset": self._end + padding, "bytes": array.nbytes}
        self._arrays.append((padding, array))
        self._end += padding + array.nbytes
        return described

    def after(self, text: bytes) -> Parts:
        """The whole message, whose first part is the JSON."""
        parts: Parts = [text + b" " * (-len(text) % ALIGNMENT)]
        for padding, array in self._arrays:
            parts += bytes(padding), as_bytes(array).data
        return list(filter(len, parts))


def frame(tensors: Outputs, rest: Mapping[str, Any]) -> Parts:
    payload = Payload()
    described = {name: each if isinstance(each, Handle) else payload.add(each) for name, each in tensors.items()}
    return payload.after(orjson.dumps({"outputs": described, **rest}))


def write_tensor(array: Array) -> Iterator[bytes]:
    yield orjson.dumps(TensorSpec.of(array)._asdict())[:-1] + b',"data":['
    yield from write_values(array)
    yield b"]}"


def write_json(tensors: Outputs, rest: Mapping[str, Any]) -> Iterator[bytes]:
    """`rest` must not be empty."""
    yield b'{"outputs":{'
    for position, (name, tensor) in enumerate(tensors.items()):
        yield b"%b%b:" % (b"," if position else b"", orjson.dumps(name))
        yield from [orjson.dumps(tensor)] if isinstance(tensor, Handle) else write_tensor(tensor)
    yield b"}," + orjson.dumps(rest)[1:]


class Scatter:
    """Copies the bytes that follow a message's JSON into their tensors, as they arrive."""

    def __init__(self, targets: list[tuple[int, Array]]) -> None:
        self._targets = [(offset, offset + array.nbytes, as_bytes(array).data) for offset, array in targets]
        self.received = 0

    def vacancy(self) -> memoryview | None:
        """Where the next bytes go, if that is one place. Whoever fills some of it adds their number to `received`."""
        ahead = [each for each in self._targets if each[1] > self.received and each[0] < each[1]]
        if ahead:
            offset, end, target = min(ahead, key=lambda each: each[0])
            if offset <= self.received and sum(start < end for start, _, _ in ahead) == 1:
                return target[self.received - offset :]
        return None

    def feed(self, chunk: bytes | memoryview) -> None:
        first = self.received
        self.received += len(chunk)
        for offset, end, target in self._targets:
            start, stop = max(offset, first), min(end, self.received)
            if start < stop:
                target[start - offset : stop - offset] = memoryview(chunk)[start - first : stop - first]
