"""Mask R-CNN from a JPEG's bytes to each object's mask on the host: in torchvision, and in ONNX Runtime."""

from io import BytesIO
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision.io import decode_jpeg

from benchmarks.peers.torchvision_detectors import module_of
from benchmarks.peers.with_torch_calls import Call


def _found(boxes: torch.Tensor, scores: torch.Tensor, masks: torch.Tensor, threshold: float) -> list[torch.Tensor]:
    kept = scores > threshold
    return [boxes[kept].float().cpu(), (masks[kept, 0] > 0.5).cpu()]


def mask_rcnn(work: tuple[str, bytes, str, float], device: str) -> Call:
    """Halves are by autocast, since boxes in halves would be a pixel out. Convolutions of floats use TF32."""
    name, jpeg, precision, threshold = work
    torch.backends.cudnn.benchmark = True
    network = module_of(name).to(device, memory_format=torch.channels_last)
    file = torch.frombuffer(bytearray(jpeg), dtype=torch.uint8)

    def call() -> list[torch.Tensor]:
        with torch.autocast(device, torch.float16, precision == "float16"):
            (found,) = network([decode_jpeg(file, device=device) / 255])
        return _found(found["boxes"], found["scores"], found["masks"], threshold)

    return call


def mask_rcnn_in_floats(work: tuple[str, bytes, str, float], device: str) -> Call:
    """With no TF32, which has the 10 bits of a half."""

    def call(own: Call = mask_rcnn(work, device)) -> list[torch.Tensor]:  # noqa: B008
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
            return own()

    return call


def exported_mask_rcnn(work: tuple[Path, bytes, float], device: str) -> Call:
    import onnxruntime

    path, jpeg, threshold = work
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def call() -> list[torch.Tensor]:
        pixels = np.asarray(Image.open(BytesIO(jpeg))).transpose(2, 0, 1) / np.float32(255)
        boxes, _, scores, masks = map(torch.from_numpy, session.run(None, {"images": pixels}))
        return _found(boxes, scores, masks, threshold)

    return call
