"""One parser under atheris: python -m tests.fuzz.parsers NAME CORPUS [libFuzzer's flags]."""

import io
import json
import sys
import tempfile
import warnings
import zlib
from contextlib import suppress
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["clserve"]):
    from clserve.api.compression import Inflater
    from clserve.api.oip.inference_parser import InferenceParser
    from clserve.compiler.lower import lower, lower_primitive
    from clserve.compiler.network import Network
    from clserve.engine.catalogue import Catalogue
    from clserve.engine.parser import Parser
    from clserve.errors import ServiceError, SetupError
    from clserve.graph.onnx.file import parse_onnx
    from clserve.graph.shipped import SHIPPED
    from clserve.kernels import PRIMITIVES
    from clserve.tensor import DTYPES, TensorSpec
    from clserve.wire import npy
    from clserve.wire.messages import Scatter

CATALOGUE = Catalogue(None)
MODELS = [entry for entry in CATALOGUE.everything.entries.values() if entry.description["example"]]
PARSERS = [Parser(entry.source) for entry in MODELS]
INFERENCE_PARSERS = [InferenceParser(entry) for entry in MODELS]
FOLDER = tempfile.TemporaryDirectory()


def follow(parsed, payload=b""):
    """As far as a request goes without a device."""
    request = parsed.request
    if request.refs or request.nbytes > 2**20:
        return
    lower(request.source.graph(request.params, request.specs), request.specs)
    arrays = {name: np.zeros(spec.shape, DTYPES[spec.dtype]) for name, spec in request.specs.items()}
    Scatter([(offset, arrays[name]) for name, (_, offset) in parsed.located.in_binary.items()]).feed(payload)
    parsed.read_json_tensors(arrays)


def tensors(data):
    follow(PARSERS[data[0] % len(MODELS)].read(data[1:]))


def framing(data):
    text, _, payload = data[1:].partition(b"\0")
    if data[0] >= 128:
        inflater = Inflater("deflate")
        inflater.feed(data[1:])
        for _ in range(9):
            inflater.piece()
        inflater.require_finished()
    follow(INFERENCE_PARSERS[data[0] % len(MODELS)].read(text).parsed, payload)


def index(data):
    lower_primitive(
        PRIMITIVES["strided_slice"], {"index": data.decode(errors="replace")}, {"data": TensorSpec("int8", (3, 4, 5))}
    )


def npy_files(data):
    npy.read_file(np.frombuffer(data, np.uint8))


def pipelines(data):
    if data.startswith(b'{"pipeline"'):
        follow(Parser(CATALOGUE.inline).read(data))
        return
    path = Path(FOLDER.name, "fuzzed.json" if data.startswith(b"{") else "fuzzed.yaml")
    path.write_bytes(data)
    CATALOGUE.read_file(path)


def models(data):
    network = Network("model", parse_onnx(data, "model"))
    shapes = {
        name: [3 if length < 0 else length for length in port.shape or ()] for name, port in network.ports.items()
    }
    specs = {name: TensorSpec(network.ports[name].bare_dtype, tuple(shape)) for name, shape in shapes.items()}
    for spec in specs.values():
        spec.require_within_limits("An input")
    lower_primitive(network, {}, specs)


def seeds(name):
    if name == "models":
        from tests.graph.test_onnx_suite import cases, with_constants

        contents = (with_constants(case)[0].SerializeToString() for case in cases())
        yield from (content for content in contents if len(content) < 2000)

    for number, entry in enumerate(MODELS):
        example = entry.description["example"]
        if name == "tensors":
            yield bytes([number]) + json.dumps(example).encode()
        elif name == "framing":
            specs = PARSERS[number].read(json.dumps(example).encode()).request.specs.items()
            inputs = [
                {"name": port, "datatype": spec.dtype, "shape": spec.shape}
                | ({"parameters": {"binary_data_size": spec.nbytes}} if place % 2 else {"data": [1] * spec.size})
                for place, (port, spec) in enumerate(specs, number)
            ]
            text = json.dumps({"id": "1", "inputs": inputs, "parameters": example.get("params", {})}).encode()
            yield from (bytes([number]) + text + bytes(64), b"\xff" + zlib.compress(text))
        elif name == "pipelines" and "pipeline" in entry.description:
            yield json.dumps({"pipeline": entry.description["pipeline"], **example}).encode()
    if name == "pipelines":
        texts = ("".join(f"{key}: {json.dumps(value)}\n" for key, value in each.items()) for each in SHIPPED.values())
        yield from (text.encode() for text in texts if len(text) < 1000)
    elif name == "index":
        yield from (b"..., ::2, None, 0", b"[-1, 1:-2:-3]", b"np.newaxis, :")
    elif name == "npy_files":
        for array in (np.ones((2, 3), ">f4", order="F"), np.array(True), np.zeros(2, "i1,f2"), np.array([None])):
            np.save(file := io.BytesIO(), array)
            yield file.getvalue()


def main():
    name, corpus, *flags = sys.argv[1:]
    target = {each.__name__: each for each in (tensors, framing, index, npy_files, pipelines, models)}[name]
    Path(corpus).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds(name)):
        Path(corpus, f"seed{number}").write_bytes(seed)
    warnings.simplefilter("ignore")

    def one(data):
        """Anything but a refusal is a finding."""
        with suppress(ServiceError, SetupError):
            target(data or b"\0")

    atheris.Setup([sys.argv[0], corpus, *flags], one)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
