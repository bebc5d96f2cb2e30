"""The parameters of `predict`, as the fields of the reference."""

from collections.abc import Mapping

import orjson

from .schemas import Json

PREDICT = "/v1/models/{name}/predict"

# A query has only text, which the server reads as JSON if it can.
_ANY = {"type": "string"}
_NUMBER, _INTEGER = {"type": "number"}, {"type": "integer"}
_USUAL: dict[str, tuple[Json, str]] = {
    "score_threshold": (_ANY, 'Keeps scores above this. It can also map labels to thresholds, as `{"dog": 0.6}`.'),
    "classes": ({"type": "array", "items": _ANY}, "The labels or class numbers to keep."),
    "iou_threshold": (_NUMBER, "The overlap above which NMS drops a box."),
    "max_detections": (_INTEGER, "The most objects for one image."),
    "top_k": (_INTEGER, "How many classes a classifier gives."),
    "tile": (_ANY, "Also runs on tiles with this side, in the photograph's pixels. `true` is the network's own size."),
    "tile_overlap": (_NUMBER, "The share of a tile that its neighbour also covers, up to 0.9."),
    "then": (_ANY, "Another model, which runs on each prediction. `false` leaves out the description's."),
    "timeout_ms": (
        _NUMBER | {"exclusiveMinimum": 0},
        "The milliseconds after which the request is refused instead of run.",
    ),
    "activation": (_ANY, "`softmax`, `sigmoid`, or `none` if the network gives probabilities."),
    "preset": (_ANY, "A whole preprocessing, by name."),
    "pixel_range": (_ANY, "The values of black and of white in a grey image of floats, as `[0, 1]`."),
    "input_size": (
        _ANY,
        "The size of the network's input, if the file leaves it dynamic: a side, or `[height, width]`.",
    ),
    "stride": (_INTEGER, "For a dynamic input, pads the image only up to a multiple of this."),
    "prefix": (_ANY, "For a text: what goes before it."),
}
# No model's entry in the catalogue has these.
_FOR_ANY_MODEL = ("then", "timeout_ms")


def _field(name: str, default: object = None) -> Json:
    """The default is not in the schema, or Swagger UI would send it as if it had been typed."""
    schema, meaning = _USUAL.get(name, (_ANY, ""))
    stated = "" if default is None else f"The default is `{orjson.dumps(default).decode()}`."
    return {"name": name, "in": "query", "schema": schema, "description": f"{meaning} {stated}".strip()}


def usual_fields() -> list[Json]:
    return [_field(name) for name in _USUAL]


def fields_of_model(defaults: Mapping[str, object]) -> list[Json]:
    usual = [name for name in _USUAL if name in defaults or name in _FOR_ANY_MODEL]
    return [_field(name, defaults.get(name)) for name in dict.fromkeys([*usual, *defaults])]
