"""Each of Immich's jobs, over HTTP. tests/peers/test_immich.py compares faces and OCR with their libraries."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.immich import reference
from tests.immich.caches import (
    CLIP,
    M_CLIP,
    NLLB,
    OCR,
    SIGLIP,
    ask,
    clip_entries,
    encoded,
    face_entries,
    noise,
    ocr_entries,
    send,
)
from tests.immich.reference import assert_same_embedding
from tests.models.building import photograph
from tests.models.text_networks import page

TURNED = Image.Exif()
TURNED[ExifTags.Base.Orientation] = 6
FILES = {
    "wide": lambda: encoded(noise(90, 133)),
    "tall": lambda: encoded(noise(131, 90)),
    "small": lambda: encoded(noise(20, 31)),
    # In floats, 61 / 28 * 56 is just under 122.
    "rounded down": lambda: encoded(noise(28, 61)),
    "subsampled": lambda: encoded(noise(61, 83), subsampling=2, progressive=True),
    "grey": lambda: encoded(noise(61, 83)[..., 0]),
    "turned": lambda: encoded(noise(61, 83), exif=TURNED),
    "webp": lambda: encoded(noise(61, 83), "WEBP"),
    "turned webp with alpha": lambda: encoded(noise(61, 83, 4), "WEBP", exif=TURNED),
}
FACES = "facial-recognition"


@pytest.mark.parametrize(("name", "file"), [*((CLIP, file) for file in FILES), (SIGLIP, "wide")])
def test_search_by_image(immich, immich_cache, name, file):
    reply = ask(immich, clip_entries(name=name), content := FILES[file]())
    assert_same_embedding(reply.pop("clip"), reference.image_embedding(immich_cache / "clip" / name, content))
    assert reply == reference.size_of(content)


@pytest.mark.parametrize("name", [CLIP, SIGLIP, M_CLIP])
@pytest.mark.parametrize("text", [" A  red_cup ,\n too! ", "more words than the network has places for", " ", "größe"])
def test_search_by_text(immich, immich_cache, name, text):
    reply = ask(immich, clip_entries("textual", name, language="de"), text)
    assert_same_embedding(reply.pop("clip"), reference.text_embedding(immich_cache / "clip" / name, text))
    assert reply == {}


@pytest.mark.parametrize(
    ("language", "code"),
    [("de", "deu_Latn"), ("pt-BR", "por_Latn"), ("zh-TW", "zho_Hant"), ("nb", "eng_Latn"), (None, "")],
)
def test_nllb_is_told_the_language(immich, immich_cache, language, code):
    reply = ask(immich, clip_entries("textual", NLLB, language=language), " Tasse")
    assert_same_embedding(reply["clip"], reference.text_embedding(immich_cache / "clip" / NLLB, "Tasse", code))


def test_a_score_that_equals_the_threshold_is_kept(immich):
    content = encoded(photograph(120, 160))
    faces = ask(immich, face_entries(minScore=0.8), content)[FACES]
    assert len(faces) > 3
    assert all(len(json.loads(face["embedding"])) == 512 for face in faces)
    assert all(edge == round(edge) for face in faces for edge in face["boundingBox"].values())
    scores = [face["score"] for face in faces]
    assert [face["score"] for face in ask(immich, face_entries(minScore=scores[2]), content)[FACES]] == scores[:3]
    assert ask(immich, face_entries(minScore=1), content) == {FACES: [], "imageHeight": 120, "imageWidth": 160}


def test_a_crowd_is_whole_or_is_refused(immich):
    content = encoded(photograph(640, 640))
    assert 300 < len(ask(immich, face_entries(minScore=0.55), content)[FACES]) <= 1000
    reply = send(immich, face_entries(minScore=0), content)
    assert (reply.status_code, "the limit is 1000" in reply.json()["detail"]) == (413, True)


def green_page(sides, *boxes):
    """The reader takes green for its second character."""
    return encoded(page(sides, *boxes) | np.uint8([0, 255, 0]), "PNG")


def test_lines_of_text(immich):
    content = green_page((128, 256), (140, 22, 220, 38), (20, 20, 100, 36), (20, 80, 100, 96))
    found = ask(immich, ocr_entries(reading=0.5), content)["ocr"]
    assert found["text"] == ["b"] * 3
    centres = np.reshape(found["box"], (3, 4, 2)).mean(axis=1) * (256, 128)
    np.testing.assert_allclose(centres, [(60, 28), (180, 30), (60, 88)], atol=1)
    # The language has no detector of its own, and its characters are in a file.
    assert ask(immich, ocr_entries(f"LATIN__{OCR}", 0.5), content)["ocr"] == found | {"text": ["ß"] * 3}
    empty = {key: [] for key in found}
    assert ask(immich, ocr_entries(reading=max(found["textScore"])), content)["ocr"] == empty
    assert ask(immich, ocr_entries(reading=0, minScore=1), content)["ocr"] == empty
    for height, count in ((31, 0), (32, 1)):
        reply = ask(immich, ocr_entries(reading=0), green_page((height, 256), (20, 8, 100, 24)))
        assert (len(reply["ocr"]["text"]), reply["imageHeight"], reply["imageWidth"]) == (count, height, 256)


def test_several_tasks_in_one_request_and_the_image_wins(immich):
    entries, content = [clip_entries(), face_entries(minScore=0.8)], encoded(photograph(120, 160))
    fields = {"entries": json.dumps(entries[0] | entries[1]), "text": "a cup"}
    both = immich.http.post("/predict", data=fields, files={"image": content}).json()
    assert both == ask(immich, entries[0], content) | ask(immich, entries[1], content)


def test_requests_at_once_get_their_own_answers(immich, immich_cache):
    files = [encoded(noise(60 + number, 90)) for number in range(12)]
    with ThreadPoolExecutor(6) as threads:
        replies = list(threads.map(lambda content: ask(immich, clip_entries(name=M_CLIP), content), files))
    for reply, content in zip(replies, files, strict=True):
        assert_same_embedding(reply["clip"], reference.image_embedding(immich_cache / "clip" / M_CLIP, content))
