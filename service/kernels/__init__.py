"""The table of primitives. Routes, OpenAPI, the catalogue, warm-up and `doctor` all come from it."""

from typing import Any

from .batch_axis import BatchAxis
from .concatenation import Concat
from .conversion import Cast
from .detection.best_classes import BestClasses
from .detection.blend_piece import BlendPiece
from .detection.class_map import ClassMap
from .detection.class_thresholds import ClassThresholds
from .detection.cut_piece import CutPiece
from .detection.decode_boxes import DecodeBoxes
from .detection.decode_faces import DecodeFaces
from .detection.gather import Gather
from .detection.gather_channels import GatherChannels
from .detection.heatmap_peaks import HeatmapPeaks
from .detection.nms import Nms
from .detection.nonzero import NonZero
from .detection.pad_rows import PadRows
from .detection.paste_masks import PasteMasks
from .detection.paste_patches import PastePatches
from .detection.pool_tokens import PoolTokens
from .detection.prepare_crops import PrepareCrops
from .detection.prepare_image import PrepareImage
from .detection.prepare_photograph import PreparePhotograph
from .detection.prototype_masks import PrototypeMasks
from .detection.resize_map import ResizeMap
from .detection.restore_boxes import RestoreBoxes
from .detection.rotate_boxes import RotateBoxes
from .detection.select import Select
from .detection.warp_crops import WarpCrops
from .network.opacities import Opacities
from .network.probabilities import Probabilities
from .one_hot.primitive import OneHot
from .primitive import Primitive
from .pyramid_roi_align.primitive import PyramidRoiAlign
from .reorg_yolo import ReorgYolo
from .reshape import Reshape
from .slicing import StridedSlice
from .transpose import Transpose

_TABLE: tuple[Primitive[Any], ...] = (
    StridedSlice(),
    ReorgYolo(),
    OneHot(),
    PyramidRoiAlign(),
    Reshape(),
    Transpose(),
    Concat(),
    Cast(),
    PrepareImage(),
    Select(),
    DecodeBoxes(),
    DecodeFaces(),
    Nms(),
    Gather(),
    GatherChannels(),
    PadRows(),
    RestoreBoxes(),
    RotateBoxes(),
    PrototypeMasks(),
    PasteMasks(),
)
PRIMITIVES = {primitive.name: primitive for primitive in _TABLE}
# These have no routes. They go before and after a network in a prediction, or are layers of one.
INTERNAL: dict[str, Primitive[Any]] = {
    each.name: each
    for each in (
        PreparePhotograph(),
        PrepareCrops(),
        WarpCrops(),
        BatchAxis(),
        ClassThresholds(),
        BestClasses(),
        Probabilities(),
        PoolTokens(),
        ClassMap(),
        ResizeMap(),
        Opacities(),
        CutPiece(),
        BlendPiece(),
        HeatmapPeaks(),
        NonZero(),
        PastePatches(),
    )
}
