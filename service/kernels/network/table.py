"""The operations of networks, with samples that reach all of their kernels, for warming up and for `doctor`."""

from collections.abc import Sequence
from typing import Any

from ..variant import Variant
from .assembly import Assembly
from .attention import Attention
from .attention_variants import ATTENTION_VARIANTS
from .convolution import Convolution
from .convolution_variants import CONVOLUTION_VARIANTS
from .deformable_attention import DeformableAttention
from .elementwise import Elementwise
from .expansion import EXPANSION_VARIANTS, Expansion
from .gate import Excite, Squeeze
from .grid_sample import GridSample
from .indexing import Gather, Scatter
from .matrix_product import MatrixProduct
from .normalisation import REDUCTION_VARIANTS
from .operation import GENERAL, NetworkOperation
from .pool import Pool
from .pool_cascade import PoolCascade
from .range_check import RangeCheck
from .rearrangement import Rearrangement
from .reduction import Reduction
from .resize import Resize
from .rotation import Rotation
from .scans import Scan, TopK
from .staged_winograd import STAGED_WINOGRAD_VARIANTS, StagedWinograd
from .typed import Combination
from .winograd import WINOGRAD_VARIANTS, Winograd

_OF_BLOCKS = Rotation, Rearrangement, Assembly, Squeeze, Excite, DeformableAttention, PoolCascade
_OF_FLOATS = MatrixProduct, Attention, Pool, Resize, Elementwise, GridSample, *_OF_BLOCKS
_OF_ANY_TYPE = Combination, Gather, Scatter, RangeCheck, Scan, TopK

SINGLE_OPERATIONS: dict[str, tuple[Sequence[NetworkOperation], tuple[Variant[Any], ...]]] = {
    "convolution": (Convolution.samples[:7], CONVOLUTION_VARIANTS),
    "winograd": (Winograd.samples, WINOGRAD_VARIANTS),
    "expansion": (Expansion.samples, EXPANSION_VARIANTS),
    "staged_winograd": (StagedWinograd.samples, STAGED_WINOGRAD_VARIANTS),
    **{each.name: (each.samples, GENERAL) for each in (*_OF_FLOATS, *_OF_ANY_TYPE)},
    "reduction": (Reduction.samples, REDUCTION_VARIANTS),
}
# These are built when a model in float16 first needs them.
HALF_OPERATIONS: dict[str, tuple[Sequence[NetworkOperation], tuple[Variant[Any], ...]]] = {
    "convolution in float16": ([Convolution.half_samples[place] for place in (0, 7, 10, 12, -1)], CONVOLUTION_VARIANTS),
    **{
        f"{each.name} in float16": (each.half_samples[:2], GENERAL) for each in (Pool, Resize, Elementwise, *_OF_BLOCKS)
    },
    "staged_winograd in float16": (StagedWinograd.half_samples[:1], STAGED_WINOGRAD_VARIANTS),
    "attention in float16": (Attention.half_samples, ATTENTION_VARIANTS),
    "reduction in float16": ([Reduction.half_samples[place] for place in (0, 4)], REDUCTION_VARIANTS),
}
NETWORK_OPERATIONS = SINGLE_OPERATIONS | HALF_OPERATIONS
