"""Whole preparations by name, and how the parameters from several sources combine where one gives only a part."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple, cast

from ..errors import invalid
from ..fields import Model, one_of, validated
from ..graph.values import LayerGraph
from ..kernels.detection.prepare_image import NetworkInput
from ..kernels.detection.sizing import Sizing
from ..tasks import task_with_head
from ..tensor import Shape
from .description import Description
from .evidence import Evidence, UnstatedError
from .faces import FACE_PREPARATIONS, is_resized
from .tracing import input_arithmetic
from .wiring import QUERY_HEADS

IMAGENET = {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]}
CLIP = {"mean": [122.7709383, 116.7460125, 104.09373615], "std": [68.5005327, 66.6321579, 70.32316305]}
_PLAIN = {"letterbox": "stretch", "crop_fraction": 1, "resize": "pillow_bilinear", "channel_order": "rgb"}
PRESETS: dict[str, dict[str, Any]] = {
    "imagenet": _PLAIN | IMAGENET | {"letterbox": "crop", "crop_fraction": 0.875},
    "clip": _PLAIN | CLIP | {"letterbox": "crop", "resize": "pillow_bicubic"},
    "inception": _PLAIN | {"mean": 127.5, "std": 127.5},
    "caffe": _PLAIN | {"mean": [103.939, 116.779, 123.68], "std": 1, "channel_order": "bgr", "resize": "opencv"},
    "unit": _PLAIN | {"mean": 0, "std": 255},
    "raw": _PLAIN | {"mean": 0, "std": 1},
}
USUAL_CLASSIFIER_SIDE = 224
_DETR_SIZING = {"mode": "cover", "size": [800, 800], "longest_side": 1333}
DETR = _PLAIN | IMAGENET | {"input_size": 800, "resize": "torchvision_bilinear", "sizing": _DETR_SIZING}


class _Named(Model):
    preset: Annotated[str, one_of("preset", tuple(PRESETS))]


def preset_for_own_scaling(graph: LayerGraph) -> str | None:
    """If a network scales its pixels itself, the one that it seems to expect."""
    gain, offset = input_arithmetic(graph)
    takes_levels = abs(gain) < 0.1 or abs(offset) > 50 * max(abs(gain), 1)
    return "raw" if takes_levels else "unit" if abs(gain) > 1.5 or offset else None


def usual_params(head: str | None) -> dict[str, Any]:
    """A classifier has no usual mean and deviation. These are the rest, for one whose source states only those."""
    if task := task_with_head(head):
        rest = {name: value for name, value in PRESETS["imagenet"].items() if name not in IMAGENET}
        return rest | {"input_size": USUAL_CLASSIFIER_SIDE, **task.usual_params}
    if head == "detr_detect":
        return DETR
    if head in FACE_PREPARATIONS:
        return FACE_PREPARATIONS[head]
    usual = {"input_size": 640, "mean": 0, "std": 255, "resize": "opencv"}
    if head in ("rtdetr_detect", "labelled_detect"):
        return usual | _PLAIN
    return usual | ({"std": 1, "channel_order": "bgr"} if head == "yolox_detect" else {})


def sizing_of(params: Mapping[str, Any]) -> Sizing | None:
    return None if params.get("sizing") is None else validated(Sizing, params["sizing"], "params.sizing")


def _one(params: Mapping[str, Any], name: str) -> Any:
    return getattr(validated(NetworkInput, {name: params[name]}, "params"), name)


class Settings(NamedTuple):
    params: dict[str, Any]
    # Where each came from.
    sources: dict[str, str]
    # Each photograph gets an input of its own size, and `input_size` says nothing.
    follows_photograph: bool

    def input_size_for(self, image: Shape) -> Shape:
        if (sizing := sizing_of(self.params)) and self.follows_photograph:
            return sizing.input_size_for(image)
        return cast(Shape, _one(self.params, "input_size"))

    def require_one_size(self) -> None:
        """One that does not resize suits a photograph that has the input's size already."""
        sizing = sizing_of(self.params)
        if sizing and not (sizing.input_size or self.follows_photograph or sizing.mode == "none"):
            cause = f"As {self.sources['sizing']} has it, each photograph gets an input of its own proportions"
            raise UnstatedError(f"{cause}, but its input has one size.", "`params: {letterbox: stretch}`, or `crop`,")


def with_presets(own: Sequence[Evidence], dtype: str) -> list[Evidence]:
    """What a user states, with each preset spelled out below the parameters beside it."""
    spelled = []
    for each in own:
        params = {name: value for name, value in each.says.params.items() if value is not None}
        levels = {name: params[name] for name in ("mean", "std") if name in params}
        validated(NetworkInput, levels, "params").require_in_levels(dtype != "uint8")
        name = params.pop("preset", None)
        spelled.append(each._replace(says=each.says.model_copy(update={"params": params})))
        if name is not None:
            name = validated(_Named, {"preset": name}, "params").preset
            # A network that takes bytes scales them itself.
            preset = {key: value for key, value in PRESETS[name].items() if dtype != "uint8" or key not in IMAGENET}
            spelled.append(Evidence(f"the preset {name}", Description(params=preset)))
    return spelled


def _sizing_under(sizing: Sizing, lower: Mapping[str, Any], higher: Mapping[str, Any]) -> Sizing | None:
    """What is left of it under a source that counts more."""
    if "letterbox" in higher:
        return None
    if "input_size" in higher and sizing.input_size:
        sizing = sizing.for_input(_one(higher, "input_size"))
    elif "input_size" in higher and sizing.mode == "none" and sizing.pad_multiple > 1:
        # YuNet's kind, which otherwise takes each photograph at its own size.
        sizing = Sizing.at_top_left(_one(higher, "input_size"))
    elif "input_size" in higher and lower.get("letterbox") == "stretch":
        # DETR's kind, whose boxes are fractions of any input.
        return None
    if "crop_fraction" in higher and sizing.crop and sizing.mode != "none":
        sizing = sizing.model_copy(update={"size": None, "crop_fraction": _one(higher, "crop_fraction")})
    return sizing


def merged(evidence: Sequence[Evidence]) -> Settings:
    """That which counts most comes first."""
    params: dict[str, Any] = {}
    sources: dict[str, str] = {}
    follows_photograph = False
    for each in reversed(evidence):
        given = dict(each.says.params)
        if (sizing := sizing_of(given)) is not None:
            given, follows_photograph = _implied_by(sizing) | given, not sizing.input_size
        elif (sizing := sizing_of(params)) is not None:
            sizing = _sizing_under(sizing, params, given)
            follows_photograph &= bool(sizing) and "input_size" not in given
        params |= given
        sources |= dict.fromkeys(given, each.source)
        if sizing:
            params["sizing"] = sizing.model_dump(mode="json", exclude_defaults=True)
        elif "sizing" in params:
            del params["sizing"], sources["sizing"]
    return Settings(params, sources, follows_photograph)


def _implied_by(sizing: Sizing) -> dict[str, Any]:
    """These serve if a source that counts more gives a `letterbox`."""
    implied: dict[str, Any] = {"input_size": list(sizing.input_size)} if sizing.input_size else {}
    if sizing.crop and (sizing.crop_fraction or sizing.size):
        share = sizing.crop_fraction or sizing.crop[0] / (sizing.size or sizing.crop)[0]
        implied["crop_fraction"] = min(max(share, 0.1), 1)
    return implied


def require_restorable(params: dict[str, Any], head: str) -> None:
    """A head undoes a letterbox or a stretch, and nothing else."""
    if head in FACE_PREPARATIONS:
        params["resized"] = is_resized(sizing_of(params), head)
    elif sizing := sizing_of(params):
        # The libraries of DETR's kind take a box's fractions to be of the photograph, whether or not it was padded.
        if sizing.crop or sizing.source_crop or ((sizing.pad or sizing.pad_multiple > 1) and head not in QUERY_HEADS):
            raise invalid("params.sizing", f"The head {head!r} cannot undo its sizing. Give a `letterbox` instead.")
        params["letterbox"] = "stretch"
    elif "crop" in str(params.get("letterbox")).lower():
        advice = "Give `letterbox: stretch` or `center`, beside any preset."
        raise invalid("params.letterbox", f"Only a classifier's image can be cropped. {advice}")
