"""The parameters of pyramid_roi_align, and what each convention makes of them."""

from itertools import pairwise
from math import log2
from typing import Annotated, get_args

from pydantic import AfterValidator, Field, Strict

from ...errors import invalid
from ...fields import Flag, Positive, Whole, one_of
from ..detection.values import Pair, listed
from ..primitive import Layout, Parameters
from .levels import Convention, LevelRule

MAX_SAMPLING_RATIO = 64
MAX_POOL_SIDE = 4096

_CONVENTIONS = get_args(Convention)

Side = Annotated[int, Strict(), Field(ge=1, le=MAX_POOL_SIDE), Whole]
PoolSize = Annotated[Pair[Side], listed(2, Side | Pair[Side])]


def _not_reciprocal(stride: float) -> float:
    if stride < 1:
        raise ValueError(f"should be a stride of at least 1, such as {1 / stride:g}, and not its reciprocal")
    return stride


Stride = Annotated[float, Strict(), Field(gt=0, le=2**20), AfterValidator(_not_reciprocal)]


class PyramidRoiAlignParameters(Parameters):
    pool_size: PoolSize = Field((7, 7), description="The output's side, or its height and width.")
    convention: Annotated[Convention, one_of("convention", _CONVENTIONS)] | None = Field(
        None, description="The library to match. Required, except that `image_meta` implies `matterport`."
    )
    image_size: Pair[Positive] | None = Field(
        None, description="The network's input height and width, from which `matterport` chooses levels."
    )
    sampling_ratio: Annotated[int, Strict(), Field(ge=0, le=MAX_SAMPLING_RATIO), Whole] | None = Field(
        None, description="Samples along each side of a bin; 0 is adaptive. 2 for `torchvision`, otherwise 0."
    )
    aligned: Flag | None = Field(None, description="Shifts boxes by half a pixel. True by default for `detectron2`.")
    pyramid_scales: Annotated[tuple[Stride, ...], Field(max_length=32)] | None = Field(
        None, description="Each map's stride in image pixels, finest first. By default `pK` has stride 2^K."
    )
    layout: Layout = Field("nchw", description="The layout of the maps and the output.")

    def checked_convention(self, has_image_meta: bool) -> Convention:
        convention = self.convention or ("matterport" if has_image_meta else None)
        if convention is None:
            message = f"convention is required, since a wrong guess gives plausible numbers: {', '.join(_CONVENTIONS)}."
            raise invalid("params.convention", message)
        if convention == "matterport":
            for name in ("sampling_ratio", "aligned", "pyramid_scales"):
                if getattr(self, name) is not None:
                    raise invalid(f"params.{name}", f"The matterport convention has no {name}; leave it out.")
            if not has_image_meta and self.image_size is None:
                raise invalid("params.image_size", "The matterport convention needs image_size or image_meta.")
        elif has_image_meta:
            raise invalid("inputs.image_meta", f"image_meta belongs to the matterport convention, not {convention}.")
        if convention == "torchvision" and self.aligned:
            raise invalid("params.aligned", "The torchvision convention is never aligned; detectron2 is.")
        return convention

    def strides(self, convention: Convention, numbers: list[int]) -> list[float]:
        if self.pyramid_scales is None:
            return [2.0**number for number in numbers]
        given = len(self.pyramid_scales)
        # OpenVINO's models often list more strides than they have maps.
        if given < len(numbers) or (given > len(numbers) and convention != "openvino"):
            raise invalid("params.pyramid_scales", f"pyramid_scales has {given} strides for {len(numbers)} maps.")
        return list(self.pyramid_scales[: len(numbers)])


def level_rule(convention: Convention, strides: list[float]) -> LevelRule:
    if convention in ("matterport", "openvino") or len(strides) == 1:
        return LevelRule(convention, 2, 1 + len(strides))
    exponents = [log2(stride) for stride in strides]
    gaps = [coarser - finer for finer, coarser in pairwise(exponents)]
    whole = all(exponent.is_integer() for exponent in exponents)
    if not whole or min(gaps) < 1 or (convention == "detectron2" and max(gaps) > 1):
        rule = "consecutive" if convention == "detectron2" else "increasing"
        message = f"pyramid_scales is {strides}, but {convention} needs strides that are {rule} powers of two."
        raise invalid("params.pyramid_scales", message)
    return LevelRule(convention, int(exponents[0]), int(exponents[-1]))
