"""A file that takes a fixed number of images at once, as a network that takes one."""

from hashlib import sha256

import numpy as np

from ..compiler.network import Network
from ..graph.onnx.file import Port
from ..graph.onnx.operator import OnnxNode
from ..graph.values import constant

# A file's own names for its inputs and outputs have no NUL.
_COPIES, _WHOLE, _REPEATS, _ZERO, _ONE = (f"\0{each}" for each in ("copies", "whole", "repeats", "zero", "one"))


def _with_one_row(port: Port) -> Port:
    return port._replace(shape=(1, *(port.shape or ())[1:]))


def for_one_image(network: Network) -> Network:
    """It runs on copies of the image, since a file's constants may hold its batch's length in any form.

    Unless every input and output is declared with that length first, an image's own share is not known.
    """
    file = network.file
    lengths = {port.shape[0] if port.shape else None for port in (*file.inputs.values(), *file.outputs.values())}
    takes_images = any(len(port.shape or ()) == 4 for port in file.inputs.values())
    count = lengths.pop() if len(lengths) == 1 else None
    if not (takes_images and isinstance(count, int) and count > 1):
        return network
    renamed = {name: name + _COPIES for name in file.inputs} | {name: name + _WHOLE for name in file.outputs}
    # No node makes such an output, so there is none to rename.
    if not file.outputs.keys().isdisjoint({*file.weights, *file.inputs}):
        return network

    def node(operator: str, inputs: tuple[str, ...], output: str) -> OnnxNode:
        return OnnxNode(f"{operator} for one image", operator, file.opset, inputs, (output,), {})

    def within(own: OnnxNode) -> OnnxNode:
        inputs, outputs = (tuple(renamed.get(name, name) for name in names) for names in (own.inputs, own.outputs))
        return own._replace(inputs=inputs, outputs=outputs)

    numbers = {name + _REPEATS: [count, *[1] * (len(port.shape or ()) - 1)] for name, port in file.inputs.items()}
    constants = {name: constant(np.array(own, np.int64)) for name, own in (numbers | {_ZERO: [0], _ONE: [1]}).items()}
    single = file._replace(
        inputs={name: _with_one_row(port) for name, port in file.inputs.items()},
        outputs={name: _with_one_row(port) for name, port in file.outputs.items()},
        nodes=(
            *(node("Tile", (name, name + _REPEATS), renamed[name]) for name in file.inputs),
            *map(within, file.nodes),
            *(node("Slice", (renamed[name], _ZERO, _ONE, _ZERO), name) for name in file.outputs),
        ),
        weights={**file.weights, **constants},
        digest=file.digest and sha256(file.digest + b"for one image").digest(),
    )
    return Network(network.name, single, network.precision)
