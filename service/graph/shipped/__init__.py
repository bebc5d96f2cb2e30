"""The pipelines that come with clserve. Each is a document of the users' format, put together from shared parts."""

from copy import deepcopy

from ..format import PipelineDescription
from . import detectors, faces, rcnn, tensors, torchvision, yolo

_GROUPS = detectors, faces, rcnn, tensors, torchvision, yolo
SHIPPED = dict(sorted(entry for group in _GROUPS for entry in group.PIPELINES.items()))


def shipped_pipeline(name: str) -> PipelineDescription:
    # Documents share their parts, and an in-process client is handed the description's own lists.
    return PipelineDescription.model_validate({"format": 1, **deepcopy(SHIPPED[name])})
