"""Captions outside ASCII."""

import numpy as np
import pytest
from PIL import ImageFont

from clserve.tasks import TASKS
from clserve.wire.masks import coco_run_lengths

(MASK,) = coco_run_lengths(np.ones((1, 60, 200), bool))
PLACE = {"box": [5, 5, 150, 50], "corners": [[5, 5], [150, 5], [150, 50], [5, 50]], "mask": MASK}


def drawn(task, text):
    found = {"text": text, "score": 0.5, "predictions": [{"label": text, "class": 0, "score": 0.5, **PLACE}]}
    return TASKS[task].draw(np.zeros((60, 200, 3), np.uint8), found).tobytes()


@pytest.mark.parametrize("task", ["detect", "classify", "semantic", "text_regions", "read_text"])
def test_each_letter_has_its_own_shape(task):
    try:
        ImageFont.truetype("DejaVuSans.ttf")
    except OSError:
        pytest.skip("DejaVu Sans is not installed.")
    assert len({drawn(task, letter) for letter in "\xe9\xdf\u20ac\u0416\uffff"}) == 5


def test_with_no_font_installed_pillows_own_is_used(monkeypatch):
    monkeypatch.setattr("clserve.tasks.fonts._installed", list)
    assert drawn("detect", "\xe9") == drawn("detect", "\uffff") != drawn("detect", "e")
