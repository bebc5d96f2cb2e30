"""Each form of each transformer takes the fewest launches for a block, and agrees with ONNX Runtime."""

import os
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from filelock import FileLock

from clserve.compiler.batched_network import BatchedNetwork
from clserve.compiler.lower import lower_primitive
from clserve.compiler.network import Network
from clserve.graph.onnx.file import read_onnx
from clserve.plan import DeviceTraits
from tests.compiler.networks import run, specs_of
from tests.models.building import assert_close

with warnings.catch_warnings(action="ignore"):
    from tests.peers.transformer_exports import FORMS, MODULES, TOKENS, file_of

# From one block's attention up to the next one's.
PLAIN = ["attention", "convolution", "reduction", "convolution", "convolution", "reduction", "convolution"]
BLOCKS = {
    **dict.fromkeys(MODULES, PLAIN),
    **dict.fromkeys(("dinov3", "timm_dinov3"), (*PLAIN, "rotation")),
    # Its gate multiplies two halves of one product.
    "eva02": [*PLAIN[:4], "elementwise", *PLAIN[4:], "rotation"],
}
DEVICES = {
    "model": DeviceTraits("cpu", 2, 4096, 2**20),
    "float16": DeviceTraits("gpu", 132, 1024, 48 * 2**10, has_tensor_cores=True),
}
CASES = [
    pytest.param(name, form, marks=[pytest.mark.slow] * ("dynamo" in form and name not in ("bert", "dinov3")))
    for name in MODULES
    for form in FORMS
    # The older exporter fails on these.
    if not (form == "fused-free" and name in ("eva02", "timm_dinov3"))
]


@pytest.fixture
def file(request, name, form):
    folder = Path(os.environ.get("ZOO_FOLDER") or request.config.cache.mkdir("zoo"))
    with FileLock(folder / f"{name}-{form}.lock"):
        return file_of(name, form, folder)


def inputs_for(network, count):
    random, (name, port) = np.random.default_rng(0), next(iter(network.file.inputs.items()))
    if name != "input_ids":
        return {name: random.standard_normal((count, *port.shape[1:]), np.float32)}
    # Padding on the left leaves the first queries of a causal mask no key to see.
    mask = np.arange(TOKENS) >= 3 * np.arange(1, count + 1)[:, None] % TOKENS
    return {name: random.integers(1, 90, (count, TOKENS)), "attention_mask": mask.astype(np.int64)}


@pytest.mark.parametrize(("name", "form"), CASES)
def test_the_launches_of_a_block(file, name, form):
    for precision, device in DEVICES.items():
        single = Network(name, read_onnx(file), precision)
        batch = single if "free" in form else BatchedNetwork(single, 8)
        for network, count in ((single, 1), (batch, 8)):
            steps = lower_primitive(network, {}, specs_of(inputs_for(single, count)), device).steps
            kinds = [getattr(step.operation, "name", "copy") for step in steps]
            first = kinds.index("attention")
            assert kinds[first : kinds.index("attention", first + 1)] == list(BLOCKS[name])
            assert "matrix_product" not in kinds


@pytest.mark.parametrize(("name", "form"), CASES)
def test_agreement(harness, file, name, form):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session, network = onnxruntime.InferenceSession(file, options), Network(name, read_onnx(file))
    inputs = inputs_for(network, 3 if "free" in form else 1)
    expected = dict(zip(network.outputs, session.run(None, inputs), strict=True))
    for kind in (None, "gpu"):
        assert_close(run(harness, network, inputs, False, kind), expected)
