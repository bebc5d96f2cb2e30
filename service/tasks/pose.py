"""A box and keypoints for each object."""

import numpy as np

from ..kernels.primitive import Arrays
from .detect import Detect
from .task import Fields, TaskRequest


class Pose(Detect):
    name = "pose"
    outputs = (*Detect.outputs, "keypoints")
    geometry = ("box", "keypoints")

    def objects(self, request: TaskRequest, outputs: Arrays) -> list[Fields]:
        points = outputs["keypoints"]
        # A point that has no score of its own gets 1.
        scored = np.concatenate([points, np.ones((*points.shape[:2], 1))], axis=2)[..., :3].tolist()
        return [each | {"keypoints": own} for each, own in zip(super().objects(request, outputs), scored, strict=True)]
