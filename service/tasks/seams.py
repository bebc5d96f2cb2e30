"""One prediction for each object, from what overlapping views of a photograph have found.

Two views found the same object if their boxes agree in the part of the photograph that both see. So a fragment is
joined to the rest of its object, however little they overlap, while objects that one view tells apart stay apart.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from ..tensor import Array, Shape
from ..wire.masks import mask_of, placed_run_lengths
from .task import Fields

# Of two boxes' union; and of a fragment, which may lack more than what is out of view.
_SAME_OBJECT, _PART_OF_OBJECT = 0.45, 0.6
# A box that ends within this share of a view's side from a seam may be cut by it.
_NEAR_SEAM = 0.03


class View(NamedTuple):
    # Its left, top, right and bottom in the photograph.
    window: tuple[int, int, int, int]
    # In its own pixels.
    predictions: Sequence[Fields]


def moved(prediction: Fields, left: int, top: int) -> Fields:
    """The places that are given as points, from a window's pixels to the photograph's."""
    own = {
        name: [[x + left, y + top, *rest] for x, y, *rest in prediction[name]]
        for name in prediction.keys() & {"corners", "keypoints"}
    }
    if box := prediction.get("box"):
        own["box"] = [box[0] + left, box[1] + top, box[2] + left, box[3] + top]
    return prediction | own


def _shared(one: Array, other: Array) -> Array:
    return np.concatenate([np.maximum(one[..., :2], other[..., :2]), np.minimum(one[..., 2:], other[..., 2:])], -1)


def _area(boxes: Array) -> Array:
    area: Array = np.maximum(boxes[..., 2] - boxes[..., 0], 0) * np.maximum(boxes[..., 3] - boxes[..., 1], 0)
    return area


_Polygon = Sequence[Sequence[float]]


def _edges(polygon: _Polygon) -> Iterator[tuple[Sequence[float], Sequence[float]]]:
    return zip(polygon, [*polygon[1:], *polygon[:1]], strict=True)


def _signed_area(polygon: _Polygon) -> float:
    return sum(x * next_y - next_x * y for (x, y), (next_x, next_y) in _edges(polygon)) / 2


def _within(polygon: _Polygon, convex: _Polygon) -> _Polygon:
    """Sutherland and Hodgman's clipping."""
    turn = _signed_area(convex)
    for (x, y), (next_x, next_y) in _edges(convex):
        kept = []
        for pair in _edges(polygon):
            first, second = (turn * ((next_x - x) * (own[1] - y) - (next_y - y) * (own[0] - x)) for own in pair)
            if first > 0:
                kept.append(pair[0])
            if (first > 0) != (second > 0):
                share = first / (first - second)
                kept.append([start + (end - start) * share for start, end in zip(*pair, strict=True)])
        polygon = kept
    return polygon


def _rotated_areas(pair: Sequence[_Polygon], window: Sequence[float]) -> list[float]:
    """Of each in the window, and of what they share there."""
    left, top, right, bottom = window
    one, other = (_within(each, [[left, top], [right, top], [right, bottom], [left, bottom]]) for each in pair)
    return [abs(_signed_area(each)) for each in (one, other, _within(one, other) if other else ())]


def _rectangle_around(rectangles: Array) -> Array:
    """The least that lies along one of them, since the longest fragment of an object shows its direction best."""
    along = rectangles[:, 1] - rectangles[:, 0]
    angles = np.arctan2(along[:, 1], along[:, 0])
    turns = np.moveaxis(np.array([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]]), 2, 0)
    turned = rectangles.reshape(-1, 2) @ turns
    best = np.ptp(turned, axis=1).prod(axis=1).argmin()
    (left, top), (right, bottom) = turned[best].min(axis=0), turned[best].max(axis=0)
    corners: Array = np.array([[left, top], [right, top], [right, bottom], [left, bottom]]) @ turns[best].T
    return corners


class _Findings:
    """A row for each prediction of each view."""

    def __init__(self, views: Sequence[View], sides: Shape, class_agnostic: bool) -> None:
        self.predictions = [moved(each, *view.window[:2]) for view in views for each in view.predictions]
        self.views = np.repeat(np.arange(len(views)), [len(view.predictions) for view in views])
        self.windows, self.sides = np.array([view.window for view in views]), sides
        self.classes = np.array([0 if class_agnostic else each["class"] for each in self.predictions])
        windows = self.windows[self.views]
        self.boxes = _shared(np.reshape([each["box"] for each in self.predictions], (-1, 4)), windows)
        is_seam = windows != [0, 0, *sides[::-1]]
        reach = _NEAR_SEAM * np.tile(windows[:, 2:] - windows[:, :2], 2)
        self.is_cut = (is_seam & (np.abs(self.boxes - windows) <= reach)).any(axis=1)
        self.is_from_tile = is_seam.any(axis=1)

    def _matches(self, one: Array, other: Array, window: Array) -> list[tuple[float, int, int]]:
        """Of two views' rows, each with how well it agrees."""
        one, other = (rows[_area(_shared(self.boxes[rows], window)) > 0] for rows in (one, other))
        first, second = (_shared(self.boxes[rows], window) for rows in (one, other))
        shared = _area(_shared(first[:, None], second))
        rows, columns = np.nonzero((shared > 0) & (self.classes[one, None] == self.classes[other]))
        areas = np.array([_area(first)[rows], _area(second)[columns], shared[rows, columns]])
        one, other = one[rows], other[columns]
        for place, pair in enumerate(zip(one, other, strict=True)) if "corners" in self.predictions[0] else ():
            areas[:, place] = _rotated_areas([self.predictions[row]["corners"] for row in pair], window.tolist())
        agreement = areas[2] / np.maximum(areas[0] + areas[1] - areas[2], 1e-9)
        is_part = (self.is_cut[[one, other]] & (areas[2] > _PART_OF_OBJECT * areas[:2])).any(axis=0)
        kept = is_part | (agreement > _SAME_OBJECT)
        return list(zip(agreement[kept].tolist(), one[kept].tolist(), other[kept].tolist(), strict=True))

    def objects(self) -> list[list[int]]:
        """The rows of each. The best matches are made first, and no view gives an object two rows."""
        rows = {view: np.flatnonzero(self.views == view) for view in np.unique(self.views).tolist()}
        are_neighbours = (_area(_shared(self.windows[:, None], self.windows)) > 0).tolist()
        matches = [
            match
            for one, other in combinations(rows, 2)
            if are_neighbours[one][other]
            for match in self._matches(rows[one], rows[other], _shared(self.windows[one], self.windows[other]))
        ]
        groups = [{view: row} for row, view in enumerate(self.views.tolist())]
        for _, one, other in sorted(matches, key=itemgetter(0), reverse=True):
            if (first := groups[one]).keys().isdisjoint(second := groups[other]):
                first |= second
                for row in second.values():
                    groups[row] = first
        return [list(group.values()) for group in {id(group): group for group in groups}.values()]

    def _mask(self, rows: Sequence[int]) -> dict[str, Any]:
        if not self.is_from_tile[rows[0]]:
            return dict(self.predictions[rows[0]]["mask"])
        windows = self.windows[self.views[rows]]
        corner = windows[:, :2].min(axis=0)
        canvas = np.zeros((windows[:, 2:].max(axis=0) - corner)[::-1], bool, order="F")
        for row, (left, top, right, bottom) in zip(rows, windows - np.tile(corner, 2), strict=True):
            canvas[top:bottom, left:right] |= mask_of(self.predictions[row]["mask"])
        return placed_run_lengths(canvas, corner[1], corner[0], self.sides)

    def _of_fragments(self, rows: Sequence[int]) -> Fields:
        parts, points = [self.predictions[row] for row in rows], self.boxes[rows].reshape(-1, 2)
        whole: Fields = {}
        if "corners" in parts[0]:
            points = _rectangle_around(np.array([each["corners"] for each in parts]))
            whole["corners"] = points.tolist()
        if "keypoints" in parts[0]:
            choices = zip(*(each["keypoints"] for each in parts), strict=True)
            whole["keypoints"] = [max(own, key=itemgetter(2)) for own in choices]
        return whole | {"box": [*points.min(axis=0).tolist(), *points.max(axis=0).tolist()]}

    def joined(self, rows: list[int]) -> Fields:
        """As the view that saw all of it at the finest scale has it, or else from all its fragments."""
        best = max((self.predictions[row] for row in rows), key=itemgetter("score"))
        if rows[1:]:
            boxes, windows = self.boxes[rows], self.windows[self.views[rows]]
            sees_all = (_shared(boxes, windows[:, None]) == boxes).all(axis=(1, 2))
            if uncut := np.compress(sees_all | ~self.is_cut[rows], rows).tolist():
                rows = [max(uncut, key=lambda row: (self.is_from_tile[row], self.predictions[row]["score"]))]
            rows = sorted(rows, key=lambda row: -_area(self.boxes[row]))
        whole = self.predictions[rows[0]] | (self._of_fragments(rows) if rows[1:] else {})
        whole |= {"mask": self._mask(rows)} if "mask" in whole else {}
        return whole | {name: best[name] for name in ("label", "class", "score")}


def joined_objects(views: Sequence[View], sides: Shape, class_agnostic: bool = False) -> list[Fields]:
    """The best first. `sides` is the photograph's height and width."""
    findings = _Findings(views, sides, class_agnostic)
    return sorted(map(findings.joined, findings.objects()), key=itemgetter("score"), reverse=True)
