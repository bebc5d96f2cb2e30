"""Draws detections on their photograph."""

from collections.abc import Mapping, Sequence
from colorsys import hsv_to_rgb
from itertools import pairwise

import numpy as np
from PIL import Image, ImageDraw

from ..errors import SetupError
from ..tensor import Array
from .fonts import font_for

_GOLDEN_TURN = 0.618
_VISIBLE = 0.5
_PERSON_POINTS = 17
# Chains of COCO's keypoints: the face, the arms, the legs, and the sides.
_LIMBS = ((3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (15, 13, 11, 12, 14, 16), (5, 11), (6, 12))


def draw(photograph: Array, found: Mapping[str, Array], names: Sequence[str] = ()) -> Array:
    """Takes `boxes`, and whichever of `scores`, `classes`, `tracks`, `corners`, `keypoints` and `masks` there are."""
    if found.get("batch_indices", np.zeros(0)).any():
        raise SetupError("--draw takes one photograph, but these detections are of several images.")
    picture, boxes = Image.fromarray(photograph), found["boxes"].reshape(-1, 4)
    pen, line = ImageDraw.Draw(picture), max(round(max(picture.size) / 320), 1)
    classes = found.get("classes", np.zeros(len(boxes), int)).tolist()
    tracks = found.get("tracks", np.zeros(0)).tolist()
    colours = [colour_of(label) for label in tracks or classes]
    for mask, colour in zip(found.get("masks", ()), colours, strict=False):
        picture.paste(colour, mask=Image.fromarray(_pixels(mask, picture.size) * np.uint8(110)))
    # The best come first, and must end up on top.
    for row in reversed(range(len(boxes))):
        corners = _near(boxes[row].reshape(2, 2), picture.size)
        (left, top), (right, bottom) = np.sort(corners, axis=0).tolist()
        if "corners" in found:
            turned = [tuple(each) for each in _near(found["corners"][row], picture.size).tolist()]
            pen.line([*turned, *turned[:2]], colours[row], line, "curve")
            left, top = min(turned, key=lambda corner: corner[1])
        else:
            pen.rectangle((left, top, right, bottom), outline=colours[row], width=line)
        if "keypoints" in found:
            _draw_keypoints(pen, found["keypoints"][row], picture.size, colours[row], line)
        words = [" ".join(names[row].split()) if names else str(classes[row])] if "classes" in found else []
        if label := ": ".join([*words, f"{found['scores'][row]:.2f}"] if "scores" in found else words):
            label = f"#{tracks[row]} {label}" if tracks else label
            place, font = (max(left, 0) + line, max(top, 0) + line), font_for(label, 8 + 3 * line)
            pen.rectangle(pen.textbbox(place, label, font, "lt", stroke_width=line), colours[row])
            pen.text(place, label, "black", font, "lt")
    return np.asarray(picture)


def _draw_keypoints(
    pen: ImageDraw.ImageDraw, points: Array, size: tuple[int, int], colour: tuple[int, ...], line: int
) -> None:
    places = _near(points[:, :2], size).tolist()
    visible = {number: tuple(places[number]) for number, point in enumerate(points) if (point[2:] > _VISIBLE).all()}
    for ends in (pair for limb in _LIMBS for pair in pairwise(limb)) if len(points) == _PERSON_POINTS else ():
        if visible.keys() >= set(ends):
            pen.line([visible[end] for end in ends], colour, max(line // 2, 1))
    for x, y in visible.values():
        pen.ellipse((x - line, y - line, x + line, y + line), colour)


def colour_of(label: int) -> tuple[int, ...]:
    return tuple(round(255 * share) for share in hsv_to_rgb((label * _GOLDEN_TURN + 0.3) % 1, 0.75, 1))


def _near(points: Array, size: tuple[int, int]) -> Array:
    """Pillow overflows on wild coordinates."""
    near: Array = np.nan_to_num(points.astype(np.float64)).clip(-100, np.add(size, 100))
    return near


def _pixels(mask: Array, size: tuple[int, int]) -> Array:
    width, height = size
    if mask.shape != (height, width if mask.dtype == bool else -(-width // 8)):
        raise SetupError(f"--draw needs masks of the photograph's size: give mask_size=[{height},{width}].")
    return mask if mask.dtype == bool else np.unpackbits(mask, axis=1, count=width)
