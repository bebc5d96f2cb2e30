"""Writes DETR as an ONNX file without PyTorch, for `make demo`.

    pip install '.[demo]'
    python examples/detr_onnx.py FOLDER

The weights are those of facebook/detr-resnet-50 (Apache 2.0), fetched from Hugging Face. Its two configuration files
are copied beside the model, where clserve reads the labels and the images' preparation. The folder also gets a
photograph to try, by Rachel Michetti (CC0), that scikit-image ships.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from safetensors.numpy import load_file
from skimage import data_dir

REPOSITORY = "facebook/detr-resnet-50"
WIDTH, HEADS, LAYERS, QUERIES = 256, 8, 6, 100
BACKBONE = "model.backbone.conv_encoder.model"


class Detr:
    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def node(self, operator: str, *inputs: str | np.ndarray, output: str = "", **attributes: object) -> str:
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        output = output or f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], output, **attributes))
        return output

    def constant(self, array: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def parameters(self, layer: str, *names: str) -> list[np.ndarray]:
        return [self.weights[f"{layer}.{name}"] for name in names or ("weight", "bias")]

    def convolution(self, maps: str, layer: str, norm: str, stride: int = 1) -> str:
        (filters,) = self.parameters(layer, "weight")
        maps = self.node("Conv", maps, filters, strides=[stride] * 2, pads=[filters.shape[2] // 2] * 4)
        statistics = self.parameters(norm, "weight", "bias", "running_mean", "running_var")
        return self.node("BatchNormalization", maps, *statistics)

    def bottleneck(self, maps: str, block: str, stride: int) -> str:
        branch = self.node("Relu", self.convolution(maps, f"{block}.conv1", f"{block}.bn1"))
        branch = self.node("Relu", self.convolution(branch, f"{block}.conv2", f"{block}.bn2", stride))
        branch = self.convolution(branch, f"{block}.conv3", f"{block}.bn3")
        if f"{block}.downsample.0.weight" in self.weights:
            maps = self.convolution(maps, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        return self.node("Relu", self.node("Add", branch, maps))

    def backbone(self, pixels: str) -> str:
        maps = self.node("Relu", self.convolution(pixels, f"{BACKBONE}.conv1", f"{BACKBONE}.bn1", 2))
        maps = self.node("MaxPool", maps, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for stage, blocks in enumerate((3, 4, 6, 3), 1):
            for block in range(blocks):
                maps = self.bottleneck(maps, f"{BACKBONE}.layer{stage}.{block}", 2 if stage > 1 and not block else 1)
        return maps

    def linear(self, tokens: str, layer: str, output: str = "") -> str:
        matrix, bias = self.parameters(layer)
        return self.node("Add", self.node("MatMul", tokens, matrix.T), bias, output=output)

    def norm(self, tokens: str, layer: str) -> str:
        return self.node("LayerNormalization", tokens, *self.parameters(layer))

    def attend(self, tokens: str, queries: str, keys: str, values: str, layer: str) -> str:
        def heads(source: str, projection: str, order: list[int]) -> str:
            shape = np.array([1, -1, HEADS, WIDTH // HEADS], np.int64)
            split = self.node("Reshape", self.linear(source, f"{layer}.{projection}"), shape)
            return self.node("Transpose", split, perm=order)

        scores = self.node("MatMul", heads(queries, "q_proj", [0, 2, 1, 3]), heads(keys, "k_proj", [0, 2, 3, 1]))
        shares = self.node("Softmax", self.node("Mul", scores, np.array((WIDTH // HEADS) ** -0.5, np.float32)))
        mixed = self.node("MatMul", shares, heads(values, "v_proj", [0, 2, 1, 3]))
        joined = self.node("Transpose", mixed, perm=[0, 2, 1, 3])
        update = self.linear(self.node("Reshape", joined, np.array([1, -1, WIDTH], np.int64)), f"{layer}.out_proj")
        return self.norm(self.node("Add", tokens, update), f"{layer}_layer_norm")

    def feed_forward(self, tokens: str, layer: str) -> str:
        update = self.linear(self.node("Relu", self.linear(tokens, f"{layer}.fc1")), f"{layer}.fc2")
        return self.norm(self.node("Add", tokens, update), f"{layer}.final_layer_norm")

    def sine_positions(self, maps: str) -> str:
        """[1, cells, WIDTH]: half of the channels tell a cell's row, and half its column. The sides may be any."""
        channels, one = np.arange(WIDTH // 2), np.array(1, np.float32)
        rates = (2 * np.pi * 10000.0 ** (-(channels // 2) * 4 / WIDTH)).astype(np.float32)
        sides = self.node("Shape", maps, start=2)
        shape = self.node("Concat", sides, np.array([WIDTH // 2], np.int64), axis=0)
        halves = []
        for axis in range(2):
            count = self.node("Cast", self.node("Gather", sides, np.array(axis, np.int64)), to=TensorProto.FLOAT)
            shares = self.node("Div", self.node("Range", one, self.node("Add", count, one), one), count)
            angles = self.node("Mul", self.node("Unsqueeze", shares, np.array([1 - axis, 2], np.int64)), rates)
            waves = self.node("Where", channels % 2 == 1, self.node("Cos", angles), self.node("Sin", angles))
            halves.append(self.node("Expand", waves, shape))
        return self.node("Reshape", self.node("Concat", *halves, axis=2), np.array([1, -1, WIDTH], np.int64))

    def transformer(self, memory: str, positions: str) -> str:
        for number in range(LAYERS):
            layer, placed = f"model.encoder.layers.{number}", self.node("Add", memory, positions)
            memory = self.feed_forward(self.attend(memory, placed, placed, memory, f"{layer}.self_attn"), layer)
        keys = self.node("Add", memory, positions)
        slots = self.constant(self.weights["model.query_position_embeddings.weight"][None])
        tokens = self.constant(np.zeros((1, QUERIES, WIDTH), np.float32))
        for number in range(LAYERS):
            layer, placed = f"model.decoder.layers.{number}", self.node("Add", tokens, slots)
            tokens = self.attend(tokens, placed, placed, tokens, f"{layer}.self_attn")
            tokens = self.attend(tokens, self.node("Add", tokens, slots), keys, memory, f"{layer}.encoder_attn")
            tokens = self.feed_forward(tokens, layer)
        return self.norm(tokens, "model.decoder.layernorm")

    def model(self) -> onnx.ModelProto:
        maps = self.node("Conv", self.backbone("pixel_values"), *self.parameters("model.input_projection"))
        cells = self.node("Reshape", maps, np.array([1, WIDTH, -1], np.int64))
        tokens = boxes = self.transformer(self.node("Transpose", cells, perm=[0, 2, 1]), self.sine_positions(maps))
        self.linear(tokens, "class_labels_classifier", "logits")
        for number in range(2):
            boxes = self.node("Relu", self.linear(boxes, f"bbox_predictor.layers.{number}"))
        self.node("Sigmoid", self.linear(boxes, "bbox_predictor.layers.2"), output="pred_boxes")

        classes = len(self.weights["class_labels_classifier.bias"])
        shapes = {
            "pixel_values": (1, 3, "height", "width"),
            "logits": (1, QUERIES, classes),
            "pred_boxes": (1, QUERIES, 4),
        }
        pixels, *outputs = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shapes[name]) for name in shapes)
        graph = helper.make_graph(self.nodes, "detr", [pixels], outputs, self.constants)
        return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)

    print(f"Fetching {REPOSITORY}, 167 MB.", flush=True)
    for name in ("config.json", "preprocessor_config.json"):
        shutil.copyfile(hf_hub_download(REPOSITORY, name), folder / name)
    model = Detr(load_file(hf_hub_download(REPOSITORY, "model.safetensors"))).model()
    Image.open(Path(data_dir, "coffee.png")).save(folder / "coffee.jpg", quality=95)

    # `make` takes any file of the final name for a whole one.
    partial = folder / "detr-resnet-50.partial"
    partial.write_bytes(model.SerializeToString())
    print(f"Wrote {partial.replace(partial.with_suffix('.onnx'))}.")


if __name__ == "__main__":
    main()
