"""The operations of networks, with samples that reach all of their kernels, for warming up and for `doctor`."""

from collections.abc import Sequence
from typing import Any

from ..variant import Variant
from .convolution import CONVOLUTIONS
from .convolution_variants import CONVOLUTION_VARIANTS
from .elementwise import CHAINS
from .grid_sample import GRID_SAMPLES
from .indexing import GATHERS, SCATTERS
from .matrix_product import PRODUCTS
from .operation import GENERAL, NetworkOperation
from .pool import POOLS
from .reduction import REDUCTIONS
from .resize import RESIZES
from .scans import SCANS, TOP_KS
from .typed import COMBINATIONS

_OF_FLOATS = PRODUCTS, POOLS, RESIZES, CHAINS, REDUCTIONS, GRID_SAMPLES
_OF_ANY_TYPE = COMBINATIONS, GATHERS, SCATTERS, SCANS, TOP_KS

NETWORK_OPERATIONS: dict[str, tuple[Sequence[NetworkOperation], tuple[Variant[Any], ...]]] = {
    "convolution": (CONVOLUTIONS[:5], CONVOLUTION_VARIANTS),
    **{samples[0].name: (samples, GENERAL) for samples in (*_OF_FLOATS, *_OF_ANY_TYPE)},
}
