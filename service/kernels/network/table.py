"""The operations of networks, with samples that reach all of their kernels, for warming up and for `doctor`."""

from collections.abc import Sequence
from typing import Any

from ..variant import Variant
from .attention import ATTENTION_VARIANTS, ATTENTIONS, HALF_ATTENTIONS
from .convolution import CONVOLUTIONS, HALF_CONVOLUTIONS
from .convolution_variants import General, Specialised
from .elementwise import CHAINS
from .grid_sample import GRID_SAMPLES
from .indexing import GATHERS, SCATTERS
from .matrix_product import PRODUCTS
from .operation import GENERAL, NetworkOperation, in_halves
from .pool import POOLS
from .range_check import RANGE_CHECKS
from .reduction import HALF_REDUCTIONS, REDUCTIONS
from .resize import RESIZES
from .scans import SCANS, TOP_KS
from .tensor_cores import SpecialisedTensorCores, TensorCores
from .typed import COMBINATIONS
from .winograd import WINOGRAD_VARIANTS, WINOGRADS

CONVOLUTION_VARIANTS = General(), Specialised(), TensorCores(), SpecialisedTensorCores()

_OF_FLOATS = PRODUCTS, ATTENTIONS, POOLS, RESIZES, CHAINS, REDUCTIONS, GRID_SAMPLES
_OF_ANY_TYPE = COMBINATIONS, GATHERS, SCATTERS, RANGE_CHECKS, SCANS, TOP_KS

SINGLE_OPERATIONS: dict[str, tuple[Sequence[NetworkOperation], tuple[Variant[Any], ...]]] = {
    "convolution": (CONVOLUTIONS[:7], CONVOLUTION_VARIANTS),
    "winograd": (WINOGRADS, WINOGRAD_VARIANTS),
    **{samples[0].name: (samples, GENERAL) for samples in (*_OF_FLOATS, *_OF_ANY_TYPE)},
}
# These are built when a model in float16 first needs them.
HALF_OPERATIONS: dict[str, tuple[Sequence[NetworkOperation], tuple[Variant[Any], ...]]] = {
    "convolution in float16": ([HALF_CONVOLUTIONS[place] for place in (0, 7, 10, 12)], CONVOLUTION_VARIANTS),
    **{f"{each[0].name} in float16": (in_halves(each[:2])[:2], GENERAL) for each in (POOLS, RESIZES, CHAINS)},
    "attention in float16": (HALF_ATTENTIONS, ATTENTION_VARIANTS),
    "reduction in float16": (HALF_REDUCTIONS[:1], GENERAL),
}
NETWORK_OPERATIONS = SINGLE_OPERATIONS | HALF_OPERATIONS
