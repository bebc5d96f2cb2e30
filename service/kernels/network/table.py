"""The operations of networks, with samples that reach all of their kernels, for warming up and for `doctor`."""

from collections.abc import Sequence
from typing import Any

from ..variant import Variant
from .convolution import CONVOLUTIONS
from .convolution_variants import CONVOLUTION_VARIANTS
from .elementwise import CHAINS
from .matrix_product import PRODUCTS
from .operation import GENERAL, NetworkOperation
from .pool import POOLS
from .reduction import REDUCTIONS
from .resize import RESIZES

NETWORK_OPERATIONS: dict[str, tuple[Sequence[NetworkOperation], tuple[Variant[Any], ...]]] = {
    "convolution": (CONVOLUTIONS[:5], CONVOLUTION_VARIANTS),
    **{samples[0].name: (samples, GENERAL) for samples in (PRODUCTS, POOLS, RESIZES, CHAINS, REDUCTIONS)},
}
