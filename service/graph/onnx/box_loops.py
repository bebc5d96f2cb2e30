"""The loops over boxes that one primitive does: pasting masks, and finding keypoints in heatmaps."""

from collections.abc import Iterator, Sequence
from itertools import permutations

import numpy as np

from ...kernels.detection.heatmap_peaks import HeatmapPeaks, HeatmapPeaksParameters
from ...kernels.detection.paste_patches import PastePatches, PastePatchesParameters
from ...tensor import Array
from ..expressions import reshape, take
from ..layers import require
from ..padding import Padding, require_apart
from ..typed_layers import Calling
from ..values import Value, apply
from .operator import OnnxNode, Tensors
from .padded_operator import source_operator
from .probing import MOST_NODES, Prober

# No file can name it, since `unsupported` sees a file before this is put in.
_PEAKS = "\0HeatmapPeaks"
# Among a loop's attributes: which of its inputs are the patches, the boxes, the height and the width.
_PASTING = "\0pasting"
_PROBE_SIZE = 19, 23
# A loop that pastes needs no greater constant, unless that is a side of a fixed image.
_GREATEST_INDEX = 3


def _are_close(found: Array | None, expected: Array) -> bool:
    return found is not None and found.shape == expected.shape and np.allclose(found, expected, 0, 1e-4)


def _roles(prober: Prober, loop: OnnxNode) -> Iterator[tuple[int, ...]]:
    """The places among its inputs that the patches, the boxes, the height and the width may have."""

    def may_have_role(name: str) -> bool:
        fixed = None if name in prober.variables else prober.result(name, {})
        return fixed is None or (fixed.ndim == 0 and fixed.item() > _GREATEST_INDEX)

    places = [place for place, name in enumerate(loop.inputs) if place > 2 and may_have_role(name)]
    if len(places) in (3, 4):
        # A square image may have one constant for both sides.
        yield from ((*order, order[-1])[:4] for order in permutations(places))


def _pasting(prober: Prober, loop: OnnxNode) -> OnnxNode:
    """With the roles of its inputs, if it pastes each patch into its box, and adds that to its one result."""
    boxes = np.array([[2, 3, 17, 9], [-3, -2, 4, 25], [18, 15, 30, 21], [7, 6, 7, 6], [5, 4, 8, 6]])
    patches = np.random.default_rng(0).random((len(boxes), 1, 6, 7), np.float32)
    for roles in _roles(prober, loop):
        size = _PROBE_SIZE if roles[2] != roles[3] else _PROBE_SIZE[:1] * 2
        arrays = len(boxes), True, np.zeros((0, *size), np.float32), patches, boxes, *size
        names = {place: f"\0input {place}" for place in (0, 1, 2, *roles)}
        probes = {names[place]: np.asarray(each) for place, each in zip((0, 1, 2, *roles), arrays, strict=True)}
        own = loop._replace(inputs=tuple(names.get(place, name) for place, name in enumerate(loop.inputs)))
        expected = PastePatches().define(PastePatchesParameters(size=size), {"patches": patches[:, 0], "boxes": boxes})
        if _are_close(prober.result(loop.outputs[0], probes, [own]), expected):
            return loop._replace(attributes={**loop.attributes, _PASTING: roles})
    return loop


def pasted_at_once(padding: Padding, node: OnnxNode, inputs: Sequence[Value | Tensors | None]) -> list[Value] | None:
    """None unless the node is a loop that pastes all of its patches. Empty if that cannot be told yet."""
    if _PASTING not in node.attributes:
        return None
    if len(values := [each for each in inputs if isinstance(each, Value)]) < len(inputs):
        return []
    (most, condition, earlier), (patches, boxes, *sides) = (
        values[:3],
        (values[each] for each in node.attributes[_PASTING]),
    )
    if not all(each.is_constant and each.spec.size == 1 for each in (condition, *sides)) or not patches.spec.size:
        return None
    size, (rows, *_), count = [each.known.item() for each in sides], padding.shape_of(patches), padding.entries_of(most)
    is_whole = count is not None and [*count.flat] == [rows] and condition.known.item() and earlier.shape == (0, *size)
    fits = patches.rank == 4 and not any(padding.of(patches)[1:]) and padding.shape_of(boxes) == [rows, 4]
    if not (is_whole and fits and (patches.spec.dtype, boxes.spec.dtype) == ("float32", "int64")):
        return None
    padding.require_fitted(padding.of(boxes))
    first = reshape(take(patches, {1: range(1)}), (patches.shape[0], *patches.shape[2:]))
    pasted = apply(Calling.of("paste_patches", {"size": size}, "patches", "boxes"), first, boxes)
    return [padding.marked(pasted, [rows, *size])]


@source_operator(_PEAKS, outputs=2)
def peaks_in_heatmaps(padding: Padding, node: OnnxNode, heatmaps: Value, boxes: Value) -> list[Value]:
    require(heatmaps.rank == 4 and boxes.shape[1:] == (4,), f"{heatmaps.spec} are not heatmaps for {boxes.spec}")
    require(heatmaps.spec.dtype == boxes.spec.dtype == "float32", "its heatmaps and boxes must be floats")
    rows, points, *_ = padding.shape_of(heatmaps)
    require_apart(padding.shape_of(boxes) == [rows, 4] and not any(padding.of(heatmaps)[1:]))
    padding.require_fitted(padding.of(boxes))
    # A large box in an unused row would take long.
    peaks = apply(Calling.of("heatmap_peaks", {}, "heatmaps", "boxes"), heatmaps, padding.filled_past(boxes, [0], 0))
    scores = reshape(take(peaks, {1: range(3, 4)}), heatmaps.shape[:2])
    return [padding.marked(take(peaks, {1: range(3)}), [rows, 3, points]), padding.marked(scores, [rows, points])]


def _finding_peaks(prober: Prober, loop: OnnxNode) -> OnnxNode:
    """One node in its place, if it gives the peak of each box's heatmaps, and the values there."""
    boxes = np.array([[2.5, 3, 17.2, 9.75], [-3, 1.5, 1.25, 20], [7, 6, 7.5, 6.25]], np.float32)
    # A file may have fixed the number of heatmaps.
    no_scores = prober.result(loop.inputs[3], {})
    shape = len(boxes), 3 if no_scores is None else min(no_scores.shape[-1], 1000), 6, 7
    heatmaps = np.random.default_rng(0).random(shape, np.float32)
    expected = HeatmapPeaks().define(HeatmapPeaksParameters(), {"heatmaps": heatmaps, "boxes": boxes})
    for name in filter(prober.variables.__contains__, loop.inputs[4:]):
        if source := prober.only_source(loop, [name]):
            found = (prober.result(each, {name: heatmaps, source: boxes}) for each in loop.outputs)
            if all(map(_are_close, found, (expected[:, :3], expected[:, 3]))):
                return loop._replace(operator=_PEAKS, inputs=(name, source), attributes={})
    return loop


def loop_over_boxes(prober: Prober, loop: OnnxNode) -> OnnxNode:
    """The loop itself, unless it is one of these."""
    if len(loop.outputs) not in (1, 2) or len(loop.attributes["body"].nodes) > MOST_NODES or len(loop.inputs) > 32:
        return loop
    return (_pasting if len(loop.outputs) == 1 else _finding_peaks)(prober, loop)
