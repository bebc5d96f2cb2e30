"""The page at `/`, in Chromium."""

import json
import os
import shutil
import subprocess
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from clserve.client import coco_run_lengths
from tests.models import building, embedders, picture_networks
from tests.serving import running_server

NAME = "it's <b>#1?"
LABELS = ["<img src=x onerror=alert(1)>", "a&amp;b", "x" * 300, "猫", "dog"]
Image.fromarray(building.photograph()).save(_file := BytesIO(), "PNG")
PNG = _file.getvalue()
GIVE = """([kind, bytes]) => {
  const transfer = new DataTransfer();
  transfer.items.add(new File([new Uint8Array(bytes)], "given.png"));
  const [Kind, field] = kind === "drop" ? [DragEvent, "dataTransfer"] : [ClipboardEvent, "clipboardData"];
  dispatchEvent(new Kind(kind, {[field]: transfer}));
}"""
PAINTED = """(points) => {
  const canvas = document.querySelector("canvas"), scale = canvas.width / 120;
  return points.map(([x, y]) => canvas.getContext("2d").getImageData(x * scale, y * scale, 1, 1).data[3] > 0);
}"""
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "These tests need Chromium."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    building.saved(building.yolo(), folder / f"{NAME}.onnx")
    (folder / f"{NAME}.yaml").write_text(json.dumps({"labels": LABELS}))
    with running_server("--models", folder, "--api-key", "key") as server:
        yield server


@pytest.fixture
def page(browser):
    """The size of a phone."""
    page, errors, hosts = browser.new_page(viewport={"width": 360, "height": 740}), [], set()
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
    page.on("request", lambda request: hosts.add(request.url.split("/")[2].partition(":")[0]))
    yield page
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.close()
    assert (errors, hosts) == ([], {"127.0.0.1"})


def enter(page, server):
    page.goto(server.url)
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.type(" key \n")
    expect(page.get_by_label("Model")).to_be_focused()


def test_with_no_model(page, server):
    page.goto(server.url)
    expect(page.get_by_text("clserve serve --models")).to_be_visible()


def test_by_keyboard_with_labels_as_text(page, keyed, tmp_path):
    (photograph := tmp_path / "my $(photo)'s.png").write_bytes(PNG)
    page.goto(keyed.url)
    page.get_by_label("API key").fill("wröng")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not one of this server's")
    enter(page, keyed)
    page.keyboard.press("Tab")
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Space")
    chooser.value.set_files(photograph)
    expect(page.locator("#status")).to_contain_text("found in")
    before = page.get_by_role("listitem").count()
    page.keyboard.press("Tab")
    for _ in range(4):
        page.keyboard.press("PageUp")
    expect(page.locator("#curl")).to_contain_text("score_threshold=0.65")
    line, environment = page.locator("#curl").inner_text(), {"CLSERVE_API_KEY": "key", "PATH": os.environ["PATH"]}
    reply = json.loads(subprocess.run(line, shell=True, cwd=tmp_path, env=environment, capture_output=True).stdout)
    assert 0 < len(reply["predictions"]) < before
    expect(page.locator("#found bdi")).to_have_text([each["label"] for each in reply["predictions"]])
    expect(page.locator("#device")).to_contain_text(reply["device"])


@pytest.mark.parametrize("kind", ["drop", "paste"])
def test_a_bad_file_and_then_a_good_one(page, keyed, kind):
    enter(page, keyed)
    page.evaluate(GIVE, [kind, list(b"no picture")])
    expect(page.get_by_role("alert")).to_contain_text("not an image")
    page.evaluate(GIVE, [kind, list(PNG)])
    expect(page.locator("#found bdi").filter(has_text=LABELS[0]).first).to_be_visible()
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_picture_that_the_browser_cannot_show(page, keyed):
    Image.fromarray(building.photograph()).save(file := BytesIO(), "TIFF")
    enter(page, keyed)
    page.evaluate(GIVE, ["drop", list(file.getvalue())])
    expect(page.get_by_role("alert")).to_contain_text("cannot show")


def test_each_shape_is_drawn_in_its_place(page, keyed):
    mask = np.zeros((1, 90, 120), bool)
    mask[0, 30:80, 10:30] = mask[0, 70:, 30:50] = True
    shapes = [
        {"box": [5, 20, 55, 90], "mask": coco_run_lengths(mask)[0]},
        {"box": [60, 60, 115, 85], "keypoints": [[80, 75, 0.9], [100, 75, 0.1]]},
        {"box": [60, 10, 100, 50], "corners": [[80, 10], [100, 30], [80, 50], [60, 30]]},
    ]
    reply = {"image": {"height": 90, "width": 120}, "timing": {"total_ms": 1, "kernel_ms": 1}, "device": ""}
    reply["predictions"] = [{"label": "a", "class": 0, "score": 0.9} | each for each in shapes]
    page.route("**/predict?*", lambda route: route.fulfill(json=reply))
    enter(page, keyed)
    page.evaluate(GIVE, ["paste", list(PNG)])
    expect(page.get_by_role("listitem")).to_have_count(3)
    painted, clear = [(20, 50), (40, 85), (5, 60), (80, 75), (90, 40)], [(40, 50), (20, 85), (100, 75), (100, 45)]
    assert page.evaluate(PAINTED, painted + clear) == [True] * len(painted) + [False] * len(clear)


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    embedder = embedders.written(folder / "clip", embedders.clip(), embedders.clip_files())
    for task, channels in ("depth", 1), ("semantic", 3):
        picture_networks.written(
            folder, task, picture_networks.mapping(channels), f"task: {task}\nparams: {{preset: unit}}"
        )
    picture_networks.written(folder, "chain", building.yolo(), "then: model")
    with running_server("--models", folder, "--models", embedder) as server:
        yield server


def test_every_kind_of_result_is_shown(page, tasks, tmp_path):
    def choose(name):
        page.get_by_label("Model", exact=True).select_option(name)
        expect(page.locator("#status")).to_contain_text("ms")
        expect(page.get_by_role("alert")).to_be_hidden()

    page.goto(tasks.url)
    expect(page.locator("#trial")).to_be_visible()
    page.evaluate(GIVE, ["paste", list(PNG)])
    choose("chain")
    expect(page.get_by_role("listitem").first).to_contain_text(" values: ")
    choose("depth")
    expect(page.locator("#made")).to_have_js_property("naturalWidth", 120)
    expect(page.locator("#result")).to_contain_text("in white")
    choose("semantic")
    expect(page.locator("#made")).to_be_hidden()
    assert page.evaluate(PAINTED, [(5, 5), (60, 45), (110, 80)]) == [True] * 3
    choose("model")
    of_image = page.locator("#result").inner_text()
    page.get_by_label("Text", exact=True).fill("it's a cat")
    page.keyboard.press("Enter")
    expect(page.locator("#curl")).to_contain_text("--form-string")
    reply = json.loads(subprocess.run(page.locator("#curl").inner_text(), shell=True, capture_output=True).stdout)
    expect(page.locator("#result")).to_contain_text(f"values: {reply['embedding'][0]:.3f}")
    assert page.locator("#result").inner_text() != of_image
