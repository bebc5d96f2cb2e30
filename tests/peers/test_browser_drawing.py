"""What the page at `/` puts on the screen for each task, beside what the server answers."""

import json
import subprocess
from base64 import b64decode
from io import BytesIO

import numpy as np
import pytest
from PIL import ExifTags, Image
from selenium.webdriver import Keys

from clserve.tasks import TASKS
from clserve.wire.masks import mask_of
from tests.models import building, embedders, picture_networks, text_networks
from tests.models.test_families import RECOGNISED
from tests.peers.browsers import DESK, encoded
from tests.serving import running_server

# Whatever is drawn has a colour, and so stands out on it.
GREY = np.full((720, 1280, 3), 90, np.uint8)
COLOURS = building.photograph()
PHOTOGRAPHS = dict.fromkeys(("detect", "segment", "pose", "obb"), GREY) | {
    "text_regions": text_networks.page((192, 320), (40, 80, 200, 120)),
    "read_text": text_networks.line("ab-a"),
}


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    """Each model has the name of its task."""
    folder, maps = tmp_path_factory.mktemp("tasks"), picture_networks.MODELS
    models = {
        "detect": (RECOGNISED["v8"][0], ""),
        **{name: (RECOGNISED[name][0], "") for name in ("segment", "pose", "obb")},
        "classify": (building.classifier(), "task: classify\nparams: {preset: unit}"),
        "text_regions": (text_networks.detector(), "head: text_regions\nparams: {min_shorter_side: 0}"),
        "read_text": (text_networks.reader(), ""),
        **{"semantic": maps["scene"], "depth": maps["far"], "matte": maps["subject"], "image": maps["larger"]},
        "chain": (RECOGNISED["v8"][0], "then: {model: embed, max_crops: 1}\nparams: {score_threshold: 0.85}"),
    }
    for name, (model, description) in models.items():
        picture_networks.written(folder, name, model, description)
    embedder = embedders.written(tmp_path_factory.mktemp("clip"), embedders.clip(), embedders.clip_files(), "embed")
    with running_server("--models", folder, "--models", embedder) as server:
        yield server


def shown(page, server, name, content):
    """The server's own answer."""
    page.resize(DESK)
    page.open(server.url)
    page.choose(name)
    page.give(content)
    page.has_result()
    return server.http.post(f"/v1/models/{name}/predict", content=content).json()


def is_marked(changed, x, y):
    reach = max(len(changed[0]) // 160, 1)
    return changed[max(int(y) - reach, 0) : int(y) + reach, max(int(x) - reach, 0) : int(x) + reach].any()


def corners_of(found):
    left, top, right, bottom = found["box"]
    return np.array(found.get("corners") or [[left, top], [right, top], [right, bottom], [left, bottom]])


def check_shapes(page, reply, photograph):
    screen = page.picture(*photograph.shape[1::-1])
    changed = np.abs(screen - photograph).max(axis=2) > 30
    assert page.texts("#found bdi") == [each["label"] for each in reply["predictions"]] != []
    for found in reply["predictions"]:
        corners = corners_of(found)
        for point in *corners, *(corners + np.roll(corners, 1, axis=0)) / 2:
            assert is_marked(changed, *point), point
    best = reply["predictions"][0]
    left, top, right, bottom = map(int, best["box"])
    if "mask" in best:
        inside = np.s_[top + 12 : bottom - 12, left + 12 : right - 12]
        assert (changed[inside] == mask_of(best["mask"])[inside]).mean() > 0.95
        assert 0.1 < changed[inside].mean() < 0.9
    elif "keypoints" in best:
        assert all(is_marked(changed, x, y) for x, y, score in best["keypoints"] if score > 0.5)
        assert not is_marked(changed, *best["keypoints"][1][:2])
    else:
        assert not is_marked(changed, *corners_of(best).mean(axis=0))
    assert not changed[-10:, -10:].any()


def check_regions(page, reply, photograph):
    """Under its tint, each class's region is the photograph."""
    tints = (page.picture(*photograph.shape[1::-1]) - 0.55 * photograph) / 0.45
    colours = page.run("return [...document.querySelectorAll('#found li')].map((each) => each.style.borderColor)")
    assert len(set(colours)) == len(reply["predictions"]) > 1
    for found, colour in zip(reply["predictions"], colours, strict=True):
        listed = [int(each) for each in colour[4:-1].split(",")]
        np.testing.assert_allclose(np.median(tints[mask_of(found["mask"])], axis=0), listed, atol=20)


def check_picture(page, reply, photograph):
    made = Image.open(BytesIO(b64decode(reply["picture"])))
    made = Image.fromarray((np.asarray(made) >> 8).astype(np.uint8)) if made.mode.startswith("I") else made
    expected = np.asarray(made.convert("RGB").resize((24, 18), Image.Resampling.BOX))
    page.until(lambda: page.find("#made").get_property("naturalWidth") == made.width)
    assert np.abs(page.picture(24, 18) - expected).mean() < expected.std() / 4
    assert ("in white" in page.text("#result")) == ("range" in reply)


def check_classes(page, reply, photograph):
    assert page.texts("#found li") == [f"{each['label']}{each['score']:.2f}" for each in reply["predictions"]] != []


def check_text(page, reply, photograph):
    assert page.text("#result") == reply["text"] == "aba"


def check_embedding(page, reply, photograph):
    assert page.text("#result").startswith(f"{len(reply['embedding'])} values: {reply['embedding'][0]:.3f} ")


CHECKS = {
    **dict.fromkeys(("detect", "segment", "pose", "obb", "text_regions"), check_shapes),
    **dict.fromkeys(("depth", "matte", "image"), check_picture),
    **{"semantic": check_regions, "classify": check_classes, "read_text": check_text, "embed": check_embedding},
}


@pytest.mark.parametrize("task", TASKS)
def test_each_task_is_drawn(page, tasks, task):
    photograph = PHOTOGRAPHS.get(task, COLOURS)
    reply = shown(page, tasks, task, encoded(photograph))
    assert reply["task"] == task
    CHECKS[task](page, reply, photograph)


def test_a_chain_with_too_many_faint_objects(page, tasks):
    reply = shown(page, tasks, "chain", encoded(GREY))
    captions = [f"{each['label']}: {len(each['embedding'])} values" for each in reply["predictions"]]
    assert [each.rpartition(":")[0] for each in page.texts("#found bdi")] == captions != []
    assert [each.rpartition("=")[2] for each in page.predictions_asked()] == ["0.05", "0.85"]


def test_a_text_is_embedded(page, tasks):
    of_image = shown(page, tasks, "embed", encoded(COLOURS))
    page.find("#text").send_keys("it's a cat", Keys.ENTER)
    page.says("#curl", "--form-string")
    page.has_result()
    reply = json.loads(subprocess.run(page.text("#curl"), shell=True, capture_output=True).stdout)
    assert reply["embedding"] != of_image["embedding"]
    check_embedding(page, reply, None)


def turned(pixels, orientation, kind, in_xmp=False):
    """A file that gives these pixels once it has been turned as it asks."""
    undone = {2: pixels[:, ::-1], 3: pixels[::-1, ::-1], 4: pixels[::-1], 5: pixels.swapaxes(0, 1)}
    undone |= {6: np.rot90(pixels), 7: pixels[::-1, ::-1].swapaxes(0, 1), 8: np.rot90(pixels, -1)}
    (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
    metadata = {"xmp": f'<a tiff:Orientation="{orientation}"/>'.encode()} if in_xmp else {"exif": exif}
    return encoded(undone[orientation], kind, quality=95, **metadata)


@pytest.mark.parametrize(
    "cases",
    [
        [(orientation, "WEBP") for orientation in range(2, 9)],
        [(6, "JPEG"), (3, "PNG"), (8, "AVIF"), (3, "JPEG", True), (6, "WEBP", True)],
    ],
    ids=["WebP", "others"],
)
def test_a_box_is_on_its_object_in_a_turned_file(page, tasks, cases):
    photograph = PHOTOGRAPHS["text_regions"]
    page.open(tasks.url)
    page.choose("text_regions")
    for case in cases:
        page.give(content := turned(photograph, *case), name=repr(case))
        page.says("#file-name", repr(case))
        page.has_result()
        reply = tasks.http.post("/v1/models/text_regions/predict", content=content).json()
        check_shapes(page, reply, photograph)
        left, top, right, bottom = reply["predictions"][0]["box"]
        rows, columns = np.nonzero((np.abs(page.picture(320, 192) - [0, 0, 255]) < 40).all(axis=2))
        assert left < columns.min() < columns.max() < right, case
        assert top < rows.min() < rows.max() < bottom, case
