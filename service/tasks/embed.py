"""One vector for a photograph or a text."""

from collections.abc import Mapping
from typing import Any

from PIL import Image

from ..errors import invalid
from ..graph.format import PipelineDescription
from ..kernels.primitive import Arrays
from ..tensor import Array
from .task import Fields, Task, TaskRequest

FEATURES, MASK = "features", "attention_mask"

HEAD = PipelineDescription.model_validate(
    {
        "inputs": {FEATURES: None, MASK: {"optional": True}},
        "params": {"pooling": "none", "normalize": True},
        "nodes": [
            {
                "name": "embedding",
                "primitive": "pool_tokens",
                "inputs": {"features": FEATURES, "mask": MASK},
                "params": {"pooling": "$pooling", "normalize": "$normalize"},
            }
        ],
        "outputs": {"embedding": "embedding"},
    }
)


def read_embedding(outputs: Arrays) -> Fields:
    # A copy, so that keeping one embedding does not keep its whole batch.
    return {"embedding": outputs["embedding"][0].copy()}


class Embed(Task):
    name = "embed"
    outputs = ("embedding",)
    head = HEAD

    def read(self, request: TaskRequest, outputs: Arrays) -> Fields:
        return read_embedding(outputs)

    def draw(self, photograph: Array, found: Mapping[str, Any]) -> Image.Image:
        raise invalid(None, "An embedding cannot be drawn. `clserve predict -o FILE.npy` saves embeddings.")
