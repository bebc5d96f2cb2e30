"""Exports PaddleDetection's networks. benchmarks/peers/detectors.py runs this, and says what it is given."""

import json
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import paddle
import paddle2onnx
import yaml
from ppdet.core.workspace import load_config
from ppdet.data.reader import Compose
from ppdet.engine import Trainer

LABELS, THRESHOLD = ["person", "bicycle", "car", "cat", "dog"], 0.3
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225], "is_scale": True}
NMS = {
    "name": "MultiClassNMS",
    "nms_top_k": 1000,
    "keep_top_k": 100,
    "score_threshold": THRESHOLD,
    "nms_threshold": 0.5,
}
FEATURES = {"feat_in": 32, "feat_out": 32, "num_convs": 2, "num_fpn_stride": 4, "share_cls_reg": True, "use_se": True}
# The normalisation of each, the names of the layers that give its scores, and its parts.
NETWORKS = {
    "ppyoloe": (
        {"mean": [0.0] * 3, "std": [1.0] * 3, "norm_type": "none"},
        ".pred_cls.",
        {
            "architecture": "YOLOv3",
            "depth_mult": 0.33,
            "width_mult": 0.25,
            "YOLOv3": {
                "backbone": "CSPResNet",
                "neck": "CustomCSPPAN",
                "yolo_head": "PPYOLOEHead",
                "post_process": None,
            },
            "CSPResNet": {"return_idx": [1, 2, 3], "use_large_stem": True, "use_alpha": True},
            "CustomCSPPAN": {"out_channels": [768, 384, 192], "act": "swish", "spp": True},
            "PPYOLOEHead": {"nms": NMS},
        },
    ),
    "picodet": (
        IMAGENET,
        ".head_cls",
        {
            "architecture": "PicoDet",
            "PicoDet": {"backbone": "LCNet", "neck": "LCPAN", "head": "PicoHeadV2"},
            "LCNet": {"scale": 0.35, "feature_maps": [3, 4, 5]},
            "LCPAN": {"out_channels": 32, "num_features": 4},
            "PicoHeadV2": {
                "conv_feat": {"name": "PicoFeat", "norm_type": "bn", **FEATURES},
                "fpn_stride": [8, 16, 32, 64],
                "feat_in_chan": 32,
                "reg_max": 7,
                "cell_offset": 0.5,
                "loss_class": {"name": "VarifocalLoss"},
                "nms": NMS,
            },
        },
    ),
    # Of these, only this one keeps the input im_shape.
    "ppyolo": (
        IMAGENET,
        ".yolo_output.",
        {
            "architecture": "YOLOv3",
            "YOLOv3": {"backbone": "MobileNetV3", "neck": "PPYOLOTinyFPN", "yolo_head": "YOLOv3Head"},
            "MobileNetV3": {"scale": 0.5, "extra_block_filters": [], "feature_maps": [7, 13, 16]},
            "PPYOLOTinyFPN": {"detection_block_channels": [160, 128, 96], "spp": True},
            "BBoxPostProcess": {"decode": {"name": "YOLOBox", "conf_thresh": 0.005, "scale_x_y": 1.05}, "nms": NMS},
        },
    ),
}


def configuration(name, folder, sides):
    normalisation, _, parts = NETWORKS[name]
    (folder / "labels.txt").write_text("\n".join(LABELS))
    resize = {"target_size": list(sides), "keep_ratio": False, "interp": 2}
    steps = [{"Decode": {}}, {"Resize": resize}, {"NormalizeImage": normalisation}, {"Permute": {}}]
    settings = parts | {
        "metric": "VOC",
        "num_classes": len(LABELS),
        "use_gpu": False,
        "eval_size": list(sides),
        "export": {"post_process": True, "nms": True},
        "TestReader": {"inputs_def": {"image_shape": [3, *sides]}, "sample_transforms": steps},
        "TestDataset": {"name": "ImageFolder", "anno_path": str(folder / "labels.txt")},
    }
    (folder / "network.yml").write_text(yaml.safe_dump(json.loads(json.dumps(settings))))
    return load_config(str(folder / "network.yml"))


def batch_of(pictures, config):
    prepare = Compose(config["TestReader"]["sample_transforms"][1:])
    samples = [prepare({"image": each, "im_shape": np.float32(each.shape[:2])}) for each in pictures]
    names = ("image", "im_shape", "scale_factor")
    return {name: paddle.to_tensor(np.stack([each[name] for each in samples]), "float32") for name in names}


def condition(network, settling, scenes, scoring, damping):
    """Only the normalisations are put in training mode, since a head in that mode wants labels."""
    network.eval()
    norms = [each for each in network.sublayers() if "BatchNorm" in type(each).__name__]
    for norm in norms:
        norm.training, norm._momentum, norm._use_global_stats = True, 0.0, False
        norm.weight.set_value(paddle.uniform(norm.weight.shape, min=0.4, max=0.8))
        norm.bias.set_value(paddle.normal(0.3, 0.2, norm.bias.shape))
    for name, layer in network.named_sublayers():
        if isinstance(layer, paddle.nn.Conv2D) and "proj_conv" not in name:
            # Scores that reach 1 would tie.
            deviation = (damping if scoring in f".{name}." else 1) * np.prod(layer.weight.shape[1:]) ** -0.5
            layer.weight.set_value(paddle.normal(0, deviation, layer.weight.shape))
    network(settling)
    for norm in norms:
        norm.training, norm._use_global_stats = False, True
    biases = [each for name, each in network.named_parameters() if scoring in name and name.endswith("bias")]
    low, high = -12.0, 4.0
    for _ in range(10):
        for bias in biases:
            bias.set_value(paddle.full(bias.shape, (low + high) / 2))
        is_too_many = (network(scenes)["bbox_num"].numpy() == 0).mean() < 0.25
        low, high = (low, (low + high) / 2) if is_too_many else ((low + high) / 2, high)


@paddle.no_grad()
def main(path, pictures, name, scratch):
    paddle.seed(0)
    settling = np.uint8(255 * pictures.pop("settling")[:24]).transpose(0, 2, 3, 1)
    trainer = Trainer(config := configuration(name, scratch, settling.shape[1:3]), mode="test")
    batches = batch_of(settling, config), batch_of(pictures.values(), config)
    condition(trainer.model, *batches, NETWORKS[name][1], 0.08 if name == "ppyoloe" else 0.3)
    found = {key: trainer.model(batch_of([each], config))["bbox"].numpy().tolist() for key, each in pictures.items()}
    path.with_suffix(".json").write_text(json.dumps(found))
    # The library was written when Paddle always converted a whole graph.
    paddle.jit.to_static = partial(paddle.jit.to_static, full_graph=True)
    trainer.export(str(scratch))
    shutil.copy(scratch / "network/infer_cfg.yml", path.parent)
    paddle2onnx.export(*(str(scratch / f"network/model.{each}") for each in ("pdmodel", "pdiparams")), str(path), 11)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), dict(np.load(sys.argv[2])), sys.argv[3], Path(scratch))
