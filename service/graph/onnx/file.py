"""An ONNX file, read into plain data, or refused with its cause."""

import os
import secrets
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...errors import SetupError, clipped
from ...tensor import DTYPES, MAX_RANK, Array
from ..values import Value, constant
from .operator import OnnxNode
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


def require_onnx_suffix(path: Path) -> None:
    if advice := _EXPORTS.get(path.suffix.lower()):
        command = advice.format(name=path, stem=path.stem, folder=path.parent)
        raise SetupError(f"{path} is not an ONNX file. Export it with {command}.")


def read_onnx(path: Path) -> OnnxFile:
    require_onnx_suffix(path)
    try:
        return _read(path)
    except OSError as error:
        raise SetupError(f"The model {path} cannot be read: {error}") from None
    except (ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise SetupError(f"The model {path} cannot be used: {clipped(str(error), 500)}.") from None


def _parsed(path: Path) -> "onnx.ModelProto":
    # It takes a tenth of a second, which a service without models is spared.
    import onnx
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise ValueError(f"it has {size} bytes, and the limit is {MAX_FILE_BYTES}")
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(path.read_bytes())
    except DecodeError:
        raise ValueError("it is not an ONNX file, or it is cut short or damaged") from None
    if not (model.graph.output and model.opset_import):
        raise ValueError("it is not an ONNX file, or it is cut short")
    if model.functions:
        import onnx.inliner

        _require_few_nodes(model)
        model = onnx.inliner.inline_local_functions(model)
    if _opset(model) < _OLDEST_OPSET:
        model = onnx.version_converter.convert_version(model, _OLDEST_OPSET)
    if _opset(model) > (newest := onnx.defs.onnx_opset_version()):
        raise ValueError(f"its opset is {_opset(model)}, and the newest that is known here is {newest}")
    _require_few_nodes(model)
    return model


def _opset(model: "onnx.ModelProto") -> int:
    return max((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=_OLDEST_OPSET)


def _require_few_nodes(model: "onnx.ModelProto") -> None:
    """Counts what inlining its functions would leave, which can be exponentially many."""
    bodies = {(each.domain, each.name): [(node.domain, node.op_type) for node in each.node] for each in model.functions}
    sizes: dict[tuple[str, str], int] = {}
    try:
        for name in TopologicalSorter(bodies).static_order():
            sizes[name] = sum(sizes[each] for each in bodies[name]) if name in bodies else 1
    except CycleError:
        raise ValueError("one of its functions calls itself") from None
    if (count := sum(sizes.get((node.domain, node.op_type), 1) for node in model.graph.node)) > MAX_NODES:
        raise ValueError(f"it has {count} nodes, and the limit is {MAX_NODES}")


def _read(path: Path) -> OnnxFile:
    model = _parsed(path)
    graph, opset = model.graph, _opset(model)
    weights = {tensor.name: _weights(tensor, path.parent) for tensor in graph.initializer}
    inputs = {each.name: _port(each) for each in graph.input if each.name not in weights}
    outputs = {each.name: _port(each) for each in graph.output}
    nodes = [
        OnnxNode(
            clipped(str(node.name or next(iter(node.output), "")), 200),
            node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}",
            opset,
            tuple(node.input),
            tuple(node.output),
            {each.name: _attribute(each, path.parent) for each in node.attribute},
        )
        for node in graph.node
    ]
    texts = [*inputs, *outputs, *(text for node in nodes for text in (node.operator, *node.attributes))]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("a name in it is not in UTF-8")
    ordered = tuple(_in_order(nodes, {*inputs, *weights}, outputs))
    return OnnxFile(
        inputs, outputs, ordered, weights, {str(each.key): str(each.value) for each in model.metadata_props}, opset
    )


def _port(described: "onnx.ValueInfoProto") -> Port:
    tensor = described.type.tensor_type
    if tensor.elem_type not in STORED_TYPES or len(tensor.shape.dim) > MAX_RANK:
        raise ValueError(f"{clipped(str(described.name))!r} is not a tensor of numbers with at most {MAX_RANK} axes")
    lengths = (each.dim_value if each.dim_value > 0 else str(each.dim_param) for each in tensor.shape.dim)
    return Port(STORED_TYPES[tensor.elem_type], tuple(lengths) if tensor.HasField("shape") else None)


def _attribute(attribute: "onnx.AttributeProto", folder: Path) -> Any:
    from onnx.helper import get_attribute_value

    if attribute.type == attribute.TENSOR:
        return _weights(attribute.t, folder)
    if attribute.type in (attribute.INT, attribute.INTS, attribute.FLOAT, attribute.FLOATS):
        return get_attribute_value(attribute)
    return attribute.s.decode(errors="replace")


def _weights(tensor: "onnx.TensorProto", folder: Path) -> Value:
    from onnx.numpy_helper import to_array

    name = repr(clipped(str(tensor.name)))
    if tensor.data_type not in STORED_TYPES or min(tensor.dims, default=0) < 0:
        raise ValueError(f"the tensor {name} has a type or a shape that is not supported")
    dtype = STORED_TYPES[tensor.data_type]
    if tensor.data_location == tensor.EXTERNAL:
        array = _external(
            name, {each.key: each.value for each in tensor.external_data}, folder, dtype, prod(tensor.dims)
        )
    else:
        try:
            array = to_array(tensor)
        except ValueError:
            raise ValueError(f"the tensor {name} does not have the values that its shape needs") from None
    # Hashing every weight would take longer than reading it.
    return constant(array.reshape(tensor.dims).astype(COMPUTED_TYPES[dtype], copy=False), secrets.token_bytes(32))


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


def _in_order(nodes: list[OnnxNode], given: set[str], outputs: Mapping[str, Port]) -> Iterator[OnnxNode]:
    makers: dict[str, int] = {}
    for number, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if makers.setdefault(name, number) != number or name in given:
                raise ValueError(f"two things in it have the name {clipped(str(name))!r}")
    feeders: dict[int, list[int]] = {}
    pending = list(outputs)
    while pending:
        if (name := pending.pop()) not in makers and name not in given:
            raise ValueError(f"nothing in it makes the value {clipped(str(name))!r}")
        if name in makers and makers[name] not in feeders:
            pending += (reads := list(filter(None, nodes[makers[name]].inputs)))
            feeders[makers[name]] = [makers[each] for each in reads if each in makers]
    try:
        return (nodes[number] for number in list(TopologicalSorter(feeders).static_order()))
    except CycleError as error:
        cycle = " feeds ".join(repr(nodes[number].name) for number in error.args[1][:6])
        raise ValueError(f"it has a cycle: {cycle}") from None
