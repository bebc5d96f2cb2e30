"""An ONNX file, read into plain data, or refused with its cause."""

import os
import secrets
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter
from hashlib import sha256
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...errors import SetupError, clipped
from ...tensor import DTYPES, MAX_RANK, Array, TensorSpec, as_bytes
from ..values import Value, constant
from .four_bits import store_four_bits_as_bytes
from .operator import Branch, OnnxNode
from .types import COMPUTED_TYPES, STORED_TYPES

if TYPE_CHECKING:
    import onnx

MAX_FILE_BYTES = 2**31
MAX_NODES = 50_000
_OLDEST_OPSET = 11

_PYTORCH = "`yolo export model={name} format=onnx` if it is from Ultralytics, and otherwise with `torch.onnx.export`"
_EXPORTS = {
    ".pt": _PYTORCH,
    ".pth": _PYTORCH,
    ".tflite": "`python -m tf2onnx.convert --tflite {name} --output {stem}.onnx`, from the package tf2onnx",
    ".safetensors": "`optimum-cli export onnx --model {folder} {stem}-onnx`, from the package optimum-onnx",
}


class Port(NamedTuple):
    dtype: str
    # A free length is its name, which may be empty. None where the file does not give the rank.
    shape: tuple[int | str, ...] | None


class OnnxFile(NamedTuple):
    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    # Those that the outputs need, each after those that it reads.
    nodes: tuple[OnnxNode, ...]
    weights: Mapping[str, Value]
    metadata: Mapping[str, str]
    opset: int
    # Of all its bytes. None for one that is in no folder, whose plans are not stored.
    digest: bytes | None = None

    @property
    def weight_bytes(self) -> int:
        return _bytes_in(self.nodes, self.weights)


def _bytes_in(nodes: Iterable[OnnxNode], weights: Mapping[str, Value]) -> int:
    """Some exporters put the weights in Constant nodes."""
    held = [*weights.values(), *(each for node in nodes for each in node.attributes.values())]
    own = sum(each.spec.nbytes for each in held if isinstance(each, Value))
    return own + sum(_bytes_in(each.nodes, each.weights) for each in held if isinstance(each, Branch))


def require_onnx_suffix(path: Path) -> None:
    if advice := _EXPORTS.get(path.suffix.lower()):
        command = advice.format(name=path, stem=path.stem, folder=path.parent)
        raise SetupError(f"{path} is not an ONNX file. Export it with {command}.")


def read_onnx(path: Path) -> OnnxFile:
    require_onnx_suffix(path)
    try:
        _require_small(path.stat().st_size)
        return parse_onnx(path.read_bytes(), str(path), path.parent)
    except OSError as error:
        raise SetupError(f"The model {path} cannot be read: {error}") from None
    except ValueError as error:
        raise SetupError(f"The model {path} cannot be used: {error}.") from None


def parse_onnx(content: bytes, name: str, folder: Path | None = None) -> OnnxFile:
    """With no folder, it may not have external data."""
    try:
        _require_small(len(content))
        if folder is None:
            return _read(_parsed(content), _Weights(None, secrets.token_bytes(32)))
        with ThreadPoolExecutor(1) as thread:
            hashed = thread.submit(sha256, content)
            model, weights = _parsed(content), _Weights(folder, hashed.result().digest())
        return _read(model, weights)._replace(digest=weights.digest.digest())
    except (ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise SetupError(f"The model {name} cannot be used: {clipped(str(error), 500)}.") from None


def external_files(path: Path) -> set[str]:
    """The files that its tensors name, from its own folder. A damaged file names none, and is refused later."""
    try:
        _require_small(path.stat().st_size)
        graph = _parsed(path.read_bytes()).graph
    except ValueError:
        return set()
    attributes = [each for node in _every_node(graph.node) for each in node.attribute]
    tensors = [*graph.initializer, *(tensor for each in attributes for tensor in (each.t, *each.g.initializer))]
    return {each.value for tensor in tensors for each in tensor.external_data if each.key == "location"}


def _require_small(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ValueError(f"it has {size} bytes, and the limit is {MAX_FILE_BYTES}")


def _parsed(content: bytes) -> "onnx.ModelProto":
    # It takes a tenth of a second, which a service without models is spared.
    import onnx
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(content)
    except DecodeError:
        raise ValueError("it is not an ONNX file, or it is cut short or damaged") from None
    if not (model.graph.output and model.opset_import):
        raise ValueError("it is not an ONNX file, or it is cut short")
    if model.functions:
        import onnx.inliner

        _require_few_nodes(model)
        with _in_onnx("its functions cannot be inlined"):
            model = onnx.inliner.inline_local_functions(model)
    if _opset(model) < _OLDEST_OPSET:
        _require_few_nodes(model)
        with _in_onnx(f"its opset, {_opset(model)}, cannot be converted to {_OLDEST_OPSET}"):
            model = onnx.version_converter.convert_version(model, _OLDEST_OPSET)
    if _opset(model) > (newest := onnx.defs.onnx_opset_version()):
        raise ValueError(f"its opset is {_opset(model)}, and the newest that is known here is {newest}")
    _require_few_nodes(model)
    return model


@contextmanager
def _in_onnx(failure: str) -> Iterator[None]:
    """Its native code raises errors of many classes."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"{failure}: {error}") from None


def _opset(model: "onnx.ModelProto") -> int:
    return max((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=_OLDEST_OPSET)


def _every_node(nodes: Iterable["onnx.NodeProto"]) -> Iterator["onnx.NodeProto"]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from _every_node(graph.node)


def _require_few_nodes(model: "onnx.ModelProto") -> None:
    """Counts what inlining its functions would leave, which can be exponentially many, and their constants' bytes."""
    bodies: dict[tuple[str, str], list[tuple[str, str]]] = {}
    own_bytes: Counter[tuple[str, str]] = Counter()
    for each in model.functions:
        bodies.setdefault((each.domain, each.name), []).extend(
            (node.domain, node.op_type) for node in _every_node(each.node)
        )
        own_bytes[each.domain, each.name] += each.ByteSize()
        if any(
            attribute.type in (attribute.GRAPH, attribute.GRAPHS) and attribute.ref_attr_name
            for node in _every_node(each.node)
            for attribute in node.attribute
        ):
            raise ValueError("one of its functions takes a graph as an attribute")
    counts: dict[tuple[str, str], int] = {}
    sizes: Counter[tuple[str, str]] = Counter()
    try:
        for name in TopologicalSorter(bodies).static_order():
            counts[name] = 1 + sum(counts[each] for each in bodies.get(name, ()))
            sizes[name] = own_bytes[name] + sum(sizes[each] for each in bodies.get(name, ()))
    except CycleError:
        raise ValueError("one of its functions calls itself") from None
    called = [((node.domain, node.op_type), node) for node in _every_node(model.graph.node)]
    if (count := sum(counts.get(name, 1) for name, _ in called)) > MAX_NODES:
        raise ValueError(f"it has {count} nodes, and the limit is {MAX_NODES}")
    # Each node of a function may get a copy of the caller's attributes.
    largest = max((node.ByteSize() for each in model.functions for node in each.node), default=0)
    _require_small(
        sum(sizes[name] + counts[name] * max(node.ByteSize(), largest) for name, node in called if name in bodies)
    )


def _read(model: "onnx.ModelProto", reader: "_Weights") -> OnnxFile:
    graph, opset = model.graph, _opset(model)
    store_four_bits_as_bytes(graph, _every_node(graph.node))
    whole = _graph(graph, opset, reader)
    inputs = {each.name: _port(each) for each in graph.input if each.name not in whole.weights}
    outputs = {each.name: _port(each) for each in graph.output}
    if not all(isinstance(name, str) and name and "\0" not in name for name in (*inputs, *outputs)):
        raise ValueError("one of its inputs or outputs has no name in UTF-8")
    for name in sorted(whole.captured - inputs.keys(), key=str):
        raise ValueError(f"nothing in it makes the value {clipped(str(name))!r}")
    metadata = {str(each.key): str(each.value) for each in model.metadata_props}
    return OnnxFile(inputs, outputs, whole.nodes, whole.weights, metadata, opset)


def _graph(graph: "onnx.GraphProto", opset: int, reader: "_Weights") -> Branch:
    weights = {tensor.name: reader.read(tensor) for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        attributes = {each.name: _attribute(each, opset, reader) for each in node.attribute}
        if not all(isinstance(text, str) for text in (node.op_type, node.domain, *attributes)):
            raise ValueError("a name in it is not in UTF-8")
        captured = {name for each in attributes.values() if isinstance(each, Branch) for name in each.captured}
        nodes.append(
            OnnxNode(
                clipped(str(node.name or next(iter(node.output), "")), 200),
                node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}",
                opset,
                (*node.input, *sorted(captured, key=str)),
                tuple(node.output),
                attributes,
            )
        )
    outputs, inputs = (tuple(each.name for each in ports) for ports in (graph.output, graph.input))
    ordered, given = in_order(nodes, {*inputs, *weights}, outputs)
    captured = given - {*weights, *inputs}
    return Branch(ordered, outputs, weights, frozenset(captured), inputs, tuple(map(_declared, graph.output)))


def _declared(described: "onnx.ValueInfoProto") -> TensorSpec | None:
    tensor = described.type.tensor_type
    if tensor.elem_type not in STORED_TYPES:
        return None
    shape = tuple(max(each.dim_value, 0) for each in tensor.shape.dim)
    return TensorSpec(COMPUTED_TYPES[STORED_TYPES[tensor.elem_type]], shape)


def _type_name(number: int) -> str:
    from onnx import TensorProto

    return str(TensorProto.DataType.Name(number)).lower()


def _port(described: "onnx.ValueInfoProto") -> Port:
    tensor = described.type.tensor_type
    if tensor.elem_type not in STORED_TYPES or len(tensor.shape.dim) > MAX_RANK:
        kind = f"is {_type_name(tensor.elem_type)}, and " if tensor.elem_type not in (0, *STORED_TYPES) else ""
        raise ValueError(
            f"{clipped(str(described.name))!r} {kind}is not a tensor of numbers with at most {MAX_RANK} axes"
        )
    lengths = (each.dim_value if each.dim_value > 0 else str(each.dim_param) for each in tensor.shape.dim)
    return Port(STORED_TYPES[tensor.elem_type], tuple(lengths) if tensor.HasField("shape") else None)


def _attribute(attribute: "onnx.AttributeProto", opset: int, reader: "_Weights") -> Any:
    from onnx.helper import get_attribute_value

    if attribute.type == attribute.GRAPH:
        return _graph(attribute.g, opset, reader)
    if attribute.type == attribute.TENSOR:
        return reader.read(attribute.t)
    if attribute.type in (attribute.INT, attribute.INTS, attribute.FLOAT, attribute.FLOATS):
        return get_attribute_value(attribute)
    return attribute.s.decode(errors="replace")


class _Weights:
    """A tensor's key is the digest of the file, of the external data so far, and of its place among the tensors."""

    def __init__(self, folder: Path | None, file_digest: bytes) -> None:
        from onnx import __version__

        self._folder = folder
        # Its version converter has a say in what an old file means.
        self.digest = sha256(file_digest + __version__.encode())

    def read(self, tensor: "onnx.TensorProto") -> Value:
        from onnx.numpy_helper import to_array

        name = repr(clipped(str(tensor.name)))
        if tensor.data_type not in STORED_TYPES:
            raise ValueError(f"the tensor {name} is {_type_name(tensor.data_type)}, which is not supported")
        if min(tensor.dims, default=0) < 0 or len(tensor.dims) > MAX_RANK:
            raise ValueError(f"the tensor {name} has a negative length, or more than {MAX_RANK} axes")
        dtype = STORED_TYPES[tensor.data_type]
        if tensor.data_location == tensor.EXTERNAL:
            if self._folder is None:
                raise ValueError(f"the tensor {name} names external data, but the model is in no folder")
            fields = {each.key: each.value for each in tensor.external_data}
            array = _external(name, fields, self._folder, dtype, prod(tensor.dims))
            self.digest.update(as_bytes(array).data)
        else:
            try:
                array = to_array(tensor)
            except ValueError:
                raise ValueError(f"the tensor {name} does not have the values that its shape needs") from None
        self.digest.update(b"next")
        return constant(array.reshape(tensor.dims).astype(COMPUTED_TYPES[dtype], copy=False), self.digest.digest())


def _external(name: str, fields: Mapping[str, str], folder: Path, dtype: str, count: int) -> Array:
    """Links are followed, since a hub's cache is made of them, but only from inside the folder."""
    location = str(fields.get("location", ""))
    relative = Path(os.path.normpath(location))
    if relative.anchor or relative.parts[:1] in ((), ("..",)):
        raise ValueError(f"the tensor {name} names external data outside its folder, {clipped(location)!r}")
    path, offset, size = folder / relative, int(fields.get("offset", 0)), count * DTYPES[dtype].itemsize
    if not path.is_file():
        raise ValueError(f"its external data, {clipped(location)!r}, is missing from its folder")
    if not 0 <= offset <= path.stat().st_size - size or int(fields.get("length", size)) != size:
        raise ValueError(f"its external data, {clipped(location)!r}, is cut short or belongs to another model")
    return np.fromfile(path, DTYPES[dtype], count, offset=offset)


def in_order(nodes: list[OnnxNode], given: set[str], outputs: Iterable[str]) -> tuple[tuple[OnnxNode, ...], set[str]]:
    """Those that the outputs need, and the names that they read but do not make."""
    outside = set()
    makers: dict[str, int] = {}
    for number, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if makers.setdefault(name, number) != number or name in given:
                raise ValueError(f"two things in it have the name {clipped(str(name))!r}")
    feeders: dict[int, list[int]] = {}
    pending = list(outputs)
    while pending:
        if (name := pending.pop()) not in makers:
            outside.add(name)
        elif makers[name] not in feeders:
            pending += (reads := list(filter(None, nodes[makers[name]].inputs)))
            feeders[makers[name]] = [makers[each] for each in reads if each in makers]
    try:
        return tuple(nodes[number] for number in TopologicalSorter(feeders).static_order()), outside
    except CycleError as error:
        cycle = " feeds ".join(repr(nodes[number].name) for number in error.args[1][:6])
        raise ValueError(f"it has a cycle: {cycle}") from None
