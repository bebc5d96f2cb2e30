"""Narrow transformers of two blocks, in each form that PyTorch's exporters give them."""

import warnings
from functools import partial

import timm
import torch
import transformers

from benchmarks.peers.networks import exported

WIDTH, HEADS, TOKENS, BLOCKS = 64, 2, 12, 2


class Outputs(torch.nn.Module):
    def __init__(self, network, output):
        super().__init__()
        self.network, self.output = network, output

    def forward(self, *inputs):
        return getattr(self.network(*inputs), self.output)


def _images(side):
    return {"images": torch.rand(2, 3, side, side)}


def _tokens():
    mask = (torch.arange(TOKENS) < torch.tensor([[TOKENS], [7]])).long()
    return {"input_ids": torch.randint(1, 90, (2, TOKENS)), "attention_mask": mask}


def _timm(name, side, is_fused, **settings):
    timm.layers.set_fused_attn(is_fused)
    sizes = {"img_size": side, "depth": BLOCKS, "embed_dim": WIDTH, "num_heads": HEADS}
    return timm.create_model(name, **sizes, **settings), _images(side)


def _sizes(is_fused):
    attention = "sdpa" if is_fused else "eager"
    return {"hidden_size": WIDTH, "num_attention_heads": HEADS, "num_hidden_layers": BLOCKS} | {
        "attn_implementation": attention
    }


def _depth_anything(is_fused):
    stages = {"out_indices": [1, 2], "reshape_hidden_states": False, "image_size": 56, "patch_size": 14}
    config = transformers.DepthAnythingConfig(
        backbone_config=transformers.Dinov2Config(**_sizes(is_fused), **stages),
        reassemble_hidden_size=WIDTH,
        reassemble_factors=[2, 1],
        neck_hidden_sizes=[16, 32],
        fusion_hidden_size=16,
    )
    config._attn_implementation = {"backbone_config": "sdpa" if is_fused else "eager", "": "eager"}
    return Outputs(transformers.DepthAnythingForDepthEstimation(config), "predicted_depth"), _images(56)


def _text(family, is_fused):
    sizes = _sizes(is_fused) | {"vocab_size": 99, "intermediate_size": 2 * WIDTH}
    if family == "clip":
        config = transformers.CLIPTextConfig(**sizes, bos_token_id=0, eos_token_id=2)
        return Outputs(transformers.CLIPTextModel(config), "last_hidden_state"), _tokens()
    return Outputs(transformers.BertModel(transformers.BertConfig(**sizes)), "last_hidden_state"), _tokens()


def _dinov3(is_fused):
    config = transformers.DINOv3ViTConfig(**_sizes(is_fused), intermediate_size=2 * WIDTH, num_register_tokens=2)
    return Outputs(transformers.DINOv3ViTModel(config), "last_hidden_state"), _images(48)


class Encoder(torch.nn.Module):
    """Of `MultiheadAttention`, to whose queries and keys DETR adds positions."""

    def __init__(self, is_fused, has_positions):
        super().__init__()
        layer = partial(torch.nn.TransformerEncoderLayer, WIDTH, HEADS, 2 * WIDTH, batch_first=True)
        self.layers, self.is_fused = torch.nn.ModuleList(layer() for _ in range(BLOCKS)), is_fused
        self.positions = torch.nn.Parameter(torch.randn(TOKENS, WIDTH)) if has_positions else None

    def forward(self, tokens):
        for layer in self.layers:
            placed = tokens if self.positions is None else tokens + self.positions
            tokens = layer.norm1(tokens + layer.self_attn(placed, placed, tokens, need_weights=not self.is_fused)[0])
            tokens = layer.norm2(tokens + layer.linear2(layer.linear1(tokens).relu()))
        return tokens


def _encoder(has_positions, is_fused):
    torch.backends.mha.set_fastpath_enabled(False)
    return Encoder(is_fused, has_positions), {"tokens": torch.randn(2, TOKENS, WIDTH)}


MODULES = {
    "clip": partial(_timm, "vit_base_patch32_clip_224", 96),
    "siglip": partial(_timm, "vit_base_patch16_siglip_224", 48),
    "dinov2": partial(_timm, "vit_small_patch14_dinov2", 42),
    "depth_anything": _depth_anything,
    "clip_text": partial(_text, "clip"),
    "bert": partial(_text, "bert"),
    "eva02": partial(_timm, "eva02_tiny_patch14_224", 42),
    "timm_dinov3": partial(_timm, "vit_small_patch16_dinov3", 48),
    "dinov3": _dinov3,
    "multihead": partial(_encoder, False),
    "positioned": partial(_encoder, True),
}
# The exporter, whether attention is `scaled_dot_product_attention`, and whether the batch axis is free.
FORMS = {
    "eager": ({"dynamo": False, "opset_version": 14}, False, False),
    "fused-free": ({"dynamo": False}, True, True),
    "dynamo-eager-free": ({"dynamo": True}, False, True),
    "dynamo-fused": ({"dynamo": True}, True, False),
    "dynamo-operators-free": ({"dynamo": True, "opset_version": 23}, True, True),
}


def _export(name, form, path):
    settings, is_fused, is_free = FORMS[form]
    torch.manual_seed(0)
    was_fused = timm.layers.use_fused_attn()
    network, inputs = MODULES[name](is_fused)
    timm.layers.set_fused_attn(was_fused)
    # As they start, biases are zero, scales are one, and layer scales leave the blocks no say.
    for key, weights in network.named_parameters():
        is_scale = weights.ndim == 1 and "bias" not in key
        torch.nn.init.normal_(weights, is_scale, 0.2 if weights.ndim == 1 else weights[0].numel() ** -0.5)
    given = tuple(each if is_free else each[:1] for each in inputs.values())
    if is_free and settings["dynamo"]:
        shapes = tuple({0: torch.export.Dim.DYNAMIC} for _ in inputs)
        settings = settings | {"dynamic_shapes": (shapes,) if isinstance(network, Outputs) else shapes}
    elif is_free:
        settings = settings | {"dynamic_axes": {key: {0: "batch"} for key in inputs}}
    torch.onnx.export(network.eval(), given, path, input_names=list(inputs), verbose=False, **settings)


def file_of(name, form, folder):
    with warnings.catch_warnings(action="ignore"):
        return exported(f"{name}-{form}-{BLOCKS}", folder, partial(_export, name, form))
