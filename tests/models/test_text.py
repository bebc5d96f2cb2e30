"""text_regions and read_text. tests/peers/test_rapidocr.py has the trained models."""

import sys
from contextlib import closing
from time import perf_counter

import numpy as np
import pytest
from PIL import Image

from clserve import Client, ServiceError
from clserve.disk_cache import DiskCache
from clserve.engine.predictions import Prediction
from clserve.engine.service import Service
from clserve.errors import Code, SetupError
from clserve.settings import ServiceSettings
from clserve.tasks import TASKS
from clserve.tensor import TensorSpec
from tests.engine.test_stored_plans import without_a_compiler
from tests.models.building import saved
from tests.models.test_batching import together
from tests.models.text_networks import detector, line, page, reader

AS_IT_IS = {"min_shorter_side": 0}
BOXES = (100, 24, 150, 34), (10, 30, 70, 40), (12, 70, 52, 80)
PAGE = page((96, 160), *BOXES)


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    (folder / "characters.txt").write_text("\u3000\n7\n", encoding="utf-8")
    for name, model, description in (
        ("lines", detector(), "head: text_regions"),
        ("again", detector(), "head: text_regions"),
        ("fixed", detector((64, 64)), "task: text_regions"),
        ("reader", reader(), ""),
        ("low", reader(None, 24), "task: read_text\nlabels: characters.txt\nparams: {line_height: 24}"),
    ):
        saved(model, folder / f"{name}.onnx")
        (folder / f"{name}.yaml").write_text(description)
    return folder


@pytest.fixture(scope="module")
def service(texts, cache_folder):
    with closing(Service(ServiceSettings(models=[str(texts)]))) as service:
        yield service


def prediction_of(service, name, picture, **params):
    return Prediction.of(service.catalogue.models.find(name).model, params, picture.shape, True)


def reply(service, name, picture, **params):
    prediction = prediction_of(service, name, picture, **params)
    call = service.accept(prediction.request(TensorSpec.of(picture)), perf_counter())
    return prediction.after(service.run_here(call, {"image": picture}))


def boxes(*arguments, **params):
    return [each["box"] for each in reply(*arguments, **params)["predictions"]]


def test_regions_are_grown_and_come_row_by_row_with_their_own_scores(service):
    picture = PAGE.copy()
    picture[70:] = picture[70:] // 255 * 150
    found = reply(service, "lines", picture, **AS_IT_IS, growth="exact")["predictions"]
    # A rectangle of 60 by 10 grows by 1.6 * 600 / 140 on each side.
    assert found[0]["corners"] == [[3, 23], [77, 23], [77, 47], [3, 47]]
    assert [each["box"] for each in found] == [[3, 23, 77, 47], [93, 17, 157, 41], [6, 64, 58, 86]]
    assert found[0]["score"] == pytest.approx(600 / (61 * 11), abs=1e-3)
    assert found[2]["score"] == pytest.approx(400 / (41 * 11) / (1 + np.exp(-9 * (150 / 127.5 - 1))), abs=1e-3)
    assert len(boxes(service, "lines", picture, **AS_IT_IS, score_threshold=0.8)) == 2
    assert len(boxes(service, "lines", picture, **AS_IT_IS, pixel_threshold=0.9)) == 2


def test_a_turned_line_has_its_corners_clockwise_from_the_top_left(service):
    picture = np.asarray(Image.fromarray(page((96, 160), (30, 42, 130, 54))).rotate(20))
    (found,) = reply(service, "lines", picture, **AS_IT_IS)["predictions"]
    top, side = np.subtract([found["corners"][1], found["corners"][3]], found["corners"][0])
    assert np.degrees(np.arctan2(*np.transpose([top, side])[::-1])) == pytest.approx([-20, 70], abs=2)


@pytest.mark.parametrize(
    ("name", "sides", "params"),
    [
        ("lines", (40, 400), AS_IT_IS),
        ("lines", (20, 100), AS_IT_IS),
        ("lines", (300, 500), {"max_longer_side": 200, "min_shorter_side": 160}),
        ("lines", (300, 500), {"max_shorter_side": 96, "resize": "pillow_lanczos"}),
        ("fixed", (40, 400), {}),
    ],
)
def test_boxes_are_in_the_photographs_pixels_however_it_was_resized_and_padded(service, name, sides, params):
    box = np.multiply([0.2, 0.25, 0.7, 0.6], sides[::-1] * 2).astype(int)
    (found,) = boxes(service, name, page(sides, box), **params, unclip_ratio=0, growth="exact")
    np.testing.assert_allclose(found, box, atol=max(sides) / 100)


def test_the_sizes_of_immich():
    task = TASKS["text_regions"]
    params = task.parameters(min_shorter_side=0, max_shorter_side=736, max_longer_side=0, pad_strips=False)
    for sides, size in (((1440, 2560), [736, 1312]), ((100, 3000), [96, 3008]), ((1440, 1472), [736, 768])):
        assert task.input_params(sides, params) == {"input_size": size, "earlier_sizings": []}


def test_an_empty_page_and_too_many_contours(service):
    assert boxes(service, "lines", page((96, 160)), **AS_IT_IS) == []
    found = reply(service, "lines", PAGE, **AS_IT_IS, max_candidates=2)
    assert (len(found["predictions"]), found["truncated"]) == (2, ["contours"])
    assert "truncated" not in reply(service, "lines", PAGE, **AS_IT_IS, max_candidates=3)


def test_repeats_merge_unless_a_blank_parts_them(service):
    found = reply(service, "reader", line("-aa-ab  bb-"))
    assert (found["task"], found["text"]) == ("read_text", "aab b")
    assert found["score"] == pytest.approx(np.exp(4) / np.exp([4, 2, -4, -4]).sum(), abs=1e-5)
    assert [reply(service, "reader", line("---"))[key] for key in ("text", "score")] == ["", 0]
    assert reply(service, "reader", line("ab"), score_threshold=0.9)["text"] == ""


def test_a_line_keeps_its_proportions_however_long(service):
    assert reply(service, "reader", line("a-" * 30, 96))["text"] == "a" * 30
    assert reply(service, "low", line("aabb  bb", 24))["text"] == "\u30007 7"


def test_crops_go_in_sixes_by_their_proportions():
    task = TASKS["read_text"]
    sides = [(10, width) for width in (101, 20, 70, 30, 10, 50, 40, 90)]
    batches = [([4, 1, 3, 6, 5, 2], {"input_size": [48, 336]}), ([7, 0], {"input_size": [48, 484]})]
    assert task.crop_batches(sides, task.parameters()) == batches
    assert task.crop_batches([], task.parameters()) == []
    widest = {"input_size": [48, 8192]}
    assert task.crop_batches([(4, 9000), (9, 9), (9, 20)], task.parameters()) == [([1, 2], widest), ([0], widest)]


@pytest.mark.parametrize(("name", "sides"), [("reader", (10, 1708)), ("lines", (1900, 40))])
def test_past_the_limits(service, name, sides):
    with pytest.raises(ServiceError, match="the limit is") as refusal:
        prediction_of(service, name, page(sides))
    assert refusal.value.code == Code.TOO_LARGE


@pytest.mark.parametrize(
    ("model", "description", "cause"),
    [
        (reader(None), "task: read_text", "4 classes need 2 characters"),
        (reader(), "labels: [a, b, c, d]", "and it has 4"),
        (reader(softmax=False), "task: read_text", "its last softmax"),
        (reader(height=32), "task: read_text", "line_height: 32"),
        (detector(sigmoid=False), "head: text_regions", "its last sigmoid"),
        (detector(), "head: text_regions\nparams: {letterbox: center}", "must be stretch"),
        (detector(), "head: text_regions\nparams: {input_size: 320}", "follows the photograph"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_would_be_misread_is_refused(tmp_path, cache_folder, model, description, cause):
    (tmp_path / "model.yaml").write_text(description)
    with pytest.raises(SetupError, match=cause):
        Client.local(models=saved(model, tmp_path / "model.onnx"))


def test_a_missing_extra_is_named(service, monkeypatch):
    monkeypatch.delitem(sys.modules, "clserve.tasks.text_contours", raising=False)
    monkeypatch.setitem(sys.modules, "pyclipper", None)
    with pytest.raises(ServiceError, match=r"pip install 'clserve\[text\]'"):
        reply(service, "lines", PAGE, **AS_IT_IS)


@pytest.mark.parametrize(
    ("name", "params", "field", "pictures"),
    [
        ("lines", AS_IT_IS, "predictions", [page((96 + count, 160), *BOXES[:count]) for count in range(4)]),
        ("lines", AS_IT_IS, "predictions", [page((40, 400), (9, 9, 50 * count, 30)) for count in range(1, 5)]),
        ("reader", {}, "text", [line(each) for each in ("a", "ab", "b a", "bab-b")]),
    ],
)
def test_requests_run_as_one_batch(service, name, params, field, pictures):
    predictions = [prediction_of(service, name, each, **params) for each in pictures]
    work = [
        (own.request(TensorSpec.of(each)), {"image": each}) for own, each in zip(predictions, pictures, strict=True)
    ]
    results = together(service, work)
    assert max(each.report.get("batch", 1) for each in results) > 1
    found = [own.after(result)[field] for own, result in zip(predictions, results, strict=True)]
    assert found == [reply(service, name, each, **params)[field] for each in pictures]
    assert len(set(map(repr, found))) == 4


def test_a_warm_start_plans_nothing(texts, tmp_path, monkeypatch, cache_folder):
    monkeypatch.setattr("clserve.engine.service.DiskCache", lambda _, limit: DiskCache(tmp_path, limit))

    def answers():
        with closing(Service(ServiceSettings(models=[str(texts)], max_plan_bytes=2**30))) as service:
            found = [boxes(service, "lines", each, **AS_IT_IS) for each in (PAGE, page((40, 400), (9, 9, 90, 30)))]
            return list(map(len, found)), found, reply(service, "reader", line("ab"))["text"]

    assert (expected := answers())[::2] == ([3, 1], "ab")
    with without_a_compiler():
        assert answers() == expected


def test_a_chain_finds_lines_in_crops_only_if_it_pads_no_strips(texts, cache_folder):
    picture, plain = page((96, 320), (10, 40, 310, 46)), AS_IT_IS | {"unclip_ratio": 0, "pad_strips": False}
    with Client.local(models=texts) as client:
        then = {"model": "again", "crop": "box", "margin": 0.5, "params": plain}
        (found,) = client.predict("lines", picture, plain | {"then": then}).predictions
        np.testing.assert_allclose([each["box"] for each in found["predictions"]], [found["box"]], atol=1)
        with pytest.raises(ServiceError, match="pad_strips: false"):
            client.predict("lines", picture, plain | {"then": then | {"params": AS_IT_IS}})


def test_drawings(service):
    found = reply(service, "lines", PAGE, **AS_IT_IS)
    left, top = map(int, found["predictions"][2]["corners"][3])
    assert np.asarray(TASKS["text_regions"].draw(PAGE, found))[top, left].any()
    np.testing.assert_array_equal(TASKS["text_regions"].draw(PAGE, {"predictions": []}), PAGE)
    drawn = np.asarray(TASKS["read_text"].draw(line("ab"), {"text": "ab", "score": 0.5}))
    np.testing.assert_array_equal(drawn[:48, :16], line("ab"))
    assert drawn[48:].min() < 99


def test_lines_can_be_chosen_by_the_label_that_they_have(service):
    found = reply(service, "lines", PAGE, **AS_IT_IS, classes="text")["predictions"]
    assert [each["label"] for each in found] == ["text"] * len(BOXES)


@pytest.mark.parametrize(("characters", "text"), [("a\n \n", "a a "), ("a\r\n\u3000\r\n\r\n", "a\u3000a ")])
def test_a_dictionary_may_end_with_a_space(tmp_path, cache_folder, characters, text):
    """As PaddleOCR's for English does. Its network has the class for the space besides."""
    (tmp_path / "characters.txt").write_bytes(characters.encode())
    (tmp_path / "model.yaml").write_text("task: read_text\nlabels: characters.txt")
    with Client.local(models=saved(reader(None), tmp_path / "model.onnx")) as client:
        assert client.predict("model", line("aba ")).text == text


def test_a_table_of_many_cells_is_read(texts, cache_folder):
    cells = [(left, top, left + 20, top + 8) for top in range(8, 600, 20) for left in range(6, 640, 32)]
    params = AS_IT_IS | {"unclip_ratio": 0, "then": "reader"}
    with Client.local(models=texts) as client:
        found = client.predict("lines", page((608, 640), *cells), params).predictions
    assert [each["text"] for each in found] == ["a"] * 600
