"""Ultralytics' own predictions, and its post-processing as its predictors call it."""

import os
import tempfile

import numpy as np
import torch

# With torchvision loaded, Ultralytics takes its nms, and not a slower one of its own.
import torchvision  # noqa: F401

from benchmarks.peers.networks import yolo
from benchmarks.peers.with_torch_calls import Call
from benchmarks.scenes import Scene

# Importing it would otherwise probe the network.
os.environ["YOLO_OFFLINE"] = "true"

from ultralytics.utils import ROOT, YAML, nms, ops


def yolo_detect(scene: Scene, device: str) -> Call:
    head, sizes = torch.from_numpy(scene.inputs["head"]).to(device), scene.inputs["image_sizes"].tolist()

    def call() -> list[torch.Tensor]:
        results = []
        for rows, size in zip(nms.non_max_suppression(head), sizes, strict=True):
            results += [ops.scale_boxes((640, 640), rows[:, :4], size), rows[:, 4], rows[:, 5]]
        return results

    return call


def yolo_segment(scene: Scene, device: str) -> Call:
    head, (prototypes,) = (torch.from_numpy(array).to(device) for array in scene.inputs.values())

    def call() -> list[torch.Tensor]:
        (rows,) = nms.non_max_suppression(head, max_det=scene.params["max_detections"], nc=80)
        masks = ops.process_mask(prototypes, rows[:, 6:], rows[:, :4], (640, 640), upsample=True)
        return [rows[:, :4], rows[:, 4], rows[:, 5], masks]

    return call


def predict(work: tuple[str | np.ndarray, str, float], device: str) -> Call:
    """Its whole job with YOLOv8n, from a file or from a frame in RGB to boxes on the host."""
    source, precision, threshold = work
    wrapper = yolo("yolov8n")
    source = source if isinstance(source, str) else np.ascontiguousarray(source[..., ::-1])
    settings = {"conf": threshold, "iou": 0.45, "quantize": 16 if precision == "float16" else None, "verbose": False}
    settings["device"] = 0 if device == "cuda" else "cpu"
    return lambda: [wrapper.predict(source, **settings)[0].boxes.data.cpu()]


def track(work: tuple[str, str, float, float], device: str) -> Call:
    """Its whole job with YOLOv8n and ByteTrack, from a video file. It gives each frame's count of boxes."""
    video, precision, least, threshold = work
    wrapper = yolo("yolov8n")
    thresholds = {"track_low_thresh": least, "track_high_thresh": threshold, "new_track_thresh": threshold}
    tracker = YAML.load(ROOT / "cfg/trackers/bytetrack.yaml") | thresholds
    settings = {"conf": least, "iou": 0.45, "quantize": 16 if precision == "float16" else None, "verbose": False}
    settings["device"] = 0 if device == "cuda" else "cpu"

    def call() -> list[torch.Tensor]:
        with tempfile.NamedTemporaryFile(suffix=".yaml") as file:
            YAML.save(file.name, tracker)
            results = wrapper.track(video, stream=True, tracker=file.name, **settings)
            return [torch.tensor([len(each.boxes.data.cpu()) for each in results])]

    return call
