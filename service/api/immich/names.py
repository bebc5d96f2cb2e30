"""The names by which Immich asks for its models, and the folders that they stand for."""

import re
from typing import NamedTuple

from ...errors import clipped, invalid, unknown_name

CLIP, FACES, OCR = "clip", "facial-recognition", "ocr"
VISUAL, TEXTUAL, DETECTION, RECOGNITION = "visual", "textual", "detection", "recognition"
TYPES = {CLIP: (VISUAL, TEXTUAL), FACES: (DETECTION, RECOGNITION), OCR: (DETECTION, RECOGNITION)}

# Immich adds to these with most releases, so only their form is checked.
_OPEN_CLIP = re.compile(r"[A-Za-z0-9][A-Za-z0-9-]{0,60}__[A-Za-z0-9_-]{1,60}")
_OCR_SIZES = ("PP-OCRv5_mobile", "PP-OCRv5_server")
_LISTED = {
    CLIP: ("LABSE-Vit-L-14", *(f"XLM-Roberta-Large-Vit-{size}" for size in ("B-32", "B-16Plus", "L-14"))),
    FACES: ("antelopev2", "buffalo_l", "buffalo_m", "buffalo_s"),
    OCR: (
        *(prefix + size for prefix in ("", "CH__") for size in _OCR_SIZES),
        *(f"{language}__{_OCR_SIZES[0]}" for language in ("EL", "EN", "ESLAV", "KOREAN", "LATIN", "TH")),
    ),
}


class ModelName(NamedTuple):
    """The three folders between the cache and a model's file."""

    task: str
    name: str
    type: str

    @classmethod
    def of(cls, task: str, given: str, kind: str) -> "ModelName":
        if task not in TYPES:
            raise invalid("entries", unknown_name("task", task, TYPES))
        if kind not in TYPES[task]:
            raise invalid("entries", unknown_name(f"type of model for {task},", kind, TYPES[task]))
        if given.startswith(("/", "\\")) or ".." in re.split(r"[/\\]", given):
            raise invalid("entries", f"The model's name {clipped(given)!r} leads out of the cache folder.")
        name = re.sub(r"[:\\]", "_", given.rpartition("/")[2]).replace(".", "")
        if name in _LISTED[task] or (task == CLIP and _OPEN_CLIP.fullmatch(name)):
            return cls(task, name, kind)
        advice = " OpenCLIP's are like ViT-B-32__openai." * (task == CLIP)
        raise invalid("entries", unknown_name("model", given, _LISTED[task]) + advice)

    def __str__(self) -> str:
        return "/".join(self)

    @property
    def without_language(self) -> "ModelName":
        """For OCR, whose languages share one detector."""
        return self._replace(name=self.name.rpartition("__")[2])
