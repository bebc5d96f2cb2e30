"""SAHI's sliced prediction, from a file to rows of corners, a score and a class."""

import torch
from sahi import AutoDetectionModel
from sahi.predict import get_sliced_prediction

from benchmarks.peers.networks import DETR, yolo
from benchmarks.peers.with_torch_calls import Call


def _sliced(detector: object, path: str, batch: int) -> list[torch.Tensor]:
    found = get_sliced_prediction(path, detector, 640, 640, verbose=0, batch_size=batch, force_postprocess_type=True)
    rows = [[*each.bbox.to_xyxy(), each.score.value, each.category.id] for each in found.object_prediction_list]
    return [torch.tensor(rows)]


def with_ultralytics(work: tuple[str, str, float], device: str) -> Call:
    path, precision, threshold = work
    wrapper = yolo("yolov8n")
    wrapper.overrides |= {"iou": 0.45, "quantize": 16 if precision == "float16" else None}
    settings = {"confidence_threshold": threshold, "device": "cuda:0" if device == "cuda" else "cpu", "image_size": 640}
    detector = AutoDetectionModel.from_pretrained("ultralytics", model=wrapper, **settings)
    return lambda: _sliced(detector, path, 16 if device == "cuda" else 1)


def with_detr(work: tuple[str, float], device: str) -> Call:
    path, threshold = work
    detector = AutoDetectionModel.from_pretrained("huggingface", DETR, confidence_threshold=threshold, device=device)
    return lambda: _sliced(detector, path, 1)
