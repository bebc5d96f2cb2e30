"""The page at `/` and the reference at `/docs`, in Chromium and in Firefox."""

import json
import os
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from selenium.webdriver import ActionChains, Keys

from tests.models import building
from tests.peers.browsers import encoded
from tests.serving import running_server

NAME = "it's <b>#1?"
LABELS = ["<img src=x onerror=alert(1)>", "a&amp;b", "x" * 300, "猫", "dog"]
PNG = encoded(building.photograph())
KEY = {"Authorization": "Bearer key"}
# Swagger UI takes in what was typed only after a pause.
TYPED = """const values = window.eval("ui").specSelectors.parameterValues(["/v1/models/{name}/predict", "post"]);
return values.get("query.max_detections");"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    for name in NAME, "second":
        building.saved(building.yolo(), folder / f"{name}.onnx")
    (folder / f"{NAME}.yaml").write_text(json.dumps({"labels": LABELS}))
    return folder


@pytest.fixture(scope="module")
def keyed(folder, tmp_path_factory):
    environment = {"XDG_DATA_HOME": str(tmp_path_factory.mktemp("data"))}
    flags = "--models", folder, "--api-key", "key", "--allow-model-upload"
    with running_server(*flags, environment=environment) as server:
        yield server


@pytest.fixture
def photograph(tmp_path):
    (path := tmp_path / "my $(photo)'s.png").write_bytes(PNG)
    return path


@contextmanager
def proxy_to(server):
    """While its `refusal` gives a status for a path, it answers that with a page of its own. 0 is to hang up."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if (status := proxy.refusal(self.path)) is None:
                reply = server.http.request(self.command, self.path, content=body, headers=self.headers.items())
                status, kind, content = reply.status_code, reply.headers["Content-Type"], reply.content
            else:
                kind, content = "text/html", b"<h1>nginx</h1>"
            if status:
                self.send_response(status)
                self.send_header("Content-Type", kind)
                self.end_headers()
                self.wfile.write(content)

        do_GET = do_POST = answer  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.refusal, proxy.url = lambda path: None, f"http://127.0.0.1:{proxy.server_port}"
        threading.Thread(target=proxy.serve_forever, args=[0.02]).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


def from_the_terminal(page, folder):
    line, environment = page.text("#curl"), {"CLSERVE_API_KEY": "key", "PATH": os.environ["PATH"]}
    return json.loads(subprocess.run(line, shell=True, cwd=folder, env=environment, capture_output=True).stdout)


def test_with_no_model(page, server):
    page.open(server.url)
    page.says("#no-models", "clserve serve --models")


def test_by_keyboard_with_labels_as_text(page, keyed, photograph):
    page.driver.get(keyed.url)
    page.enter("wröng")
    page.says("#problem", "not one of this server's")
    page.enter(" key ")
    page.until(lambda: page.focus() == "model")
    page.run("document.querySelector('#file').onclick = () => !(window.wasOpened = true)")
    page.press(Keys.TAB, Keys.SPACE)
    assert page.run("return window.wasOpened")
    page.pick(photograph)
    page.has_result()
    before = page.texts("#found bdi")
    page.press(Keys.TAB, *[Keys.RIGHT] * 40)
    page.says("#curl", "score_threshold=0.65")
    reply = from_the_terminal(page, photograph.parent)
    assert 0 < len(reply["predictions"]) < len(before)
    assert page.texts("#found bdi") == [each["label"] for each in reply["predictions"]]
    assert LABELS[0] in before
    assert reply["device"] in page.text("#device")


def test_it_recovers_from_a_restart_and_keeps_its_model_for_a_new_key(page, folder, photograph):
    with running_server("--models", folder) as first:
        page.open(first.url)
        page.choose("second")
        page.pick(photograph)
        page.has_result()
    page.pick(photograph)
    page.says("#notice", "cannot be reached")
    assert page.texts("#retry") == ["Try again"]
    flags = "--models", folder, "--port", first.url.rpartition(":")[2]
    with running_server(*flags):
        page.has_result()
    page.pick(photograph)
    page.says("#notice", "cannot be reached")
    with running_server(*flags, "--api-key", "key"):
        page.enter("key")
        page.has_result()
    assert page.chosen() == "second"


@pytest.mark.parametrize(
    ("kind", "content", "sentence"),
    [
        ("drop", b"", "“notes” is empty. Choose a photograph."),
        ("drop", b"{no picture", "“notes” is not a photograph, or it is damaged. Try a JPEG or a PNG."),
        ("paste", PNG[:200], "“notes” is not a photograph, or it is damaged. Try a JPEG or a PNG."),
    ],
    ids=["empty", "text", "cut short"],
)
def test_a_bad_file_gets_a_plain_sentence_in_view_until_a_good_one_comes(page, keyed, kind, content, sentence):
    page.open(keyed.url, "key")
    assert page.run("scrollTo(0, 9999); return scrollY") > 100
    page.give(content, kind, "notes")
    page.says("#problem", sentence)
    assert page.is_in_view("#problem")
    page.give(PNG, kind)
    page.has_result()


def test_boxes_follow_the_slider_with_no_request(page, keyed, tmp_path):
    (path := tmp_path / "large.jpg").write_bytes(
        encoded(building.photograph(80, 120).repeat(50, 0).repeat(50, 1), "JPEG")
    )
    page.open(keyed.url, "key")
    page.pick(path)
    page.has_result()
    page.run("""window.seen = [];
      addEventListener("input", ({ target }) => seen.push([
        target.valueAsNumber,
        document.querySelectorAll("#found li").length,
        document.querySelector("#overlay").toDataURL(),
      ]));
      document.querySelector("#threshold").scrollIntoView({ block: "center" });""")
    slider = page.find("#threshold")
    drag = ActionChains(page.driver, duration=0).click_and_hold(slider)
    for share in 0.1, 0.2, 0.3, 0, -0.2, -0.4:
        drag.move_to_element_with_offset(slider, share * slider.size["width"], 0).pause(0.05)
    drag.release().perform()
    _, counts, drawings = zip(*sorted(page.run("return seen")), strict=True)
    assert list(counts) == sorted(counts, reverse=True)
    assert len(set(drawings)) == len(set(counts)) > 3
    assert len(page.predictions_asked()) == 1
    assert page.texts("#found bdi") == [each["label"] for each in from_the_terminal(page, tmp_path)["predictions"]]

    page.run("seen.length = 0")
    page.press(*[Keys.LEFT] * 12)
    page.has_result()
    assert min(count for _, count, _ in page.run("return seen")) >= counts[0]
    assert [each.rpartition("=")[2] for each in page.predictions_asked()] == ["0.05", "0"]


@pytest.mark.parametrize("may_be_kept", [True, False])
def test_it_works_after_the_reference_and_back(page, keyed, photograph, may_be_kept):
    page.open(keyed.url, "key")
    page.choose("second")
    page.pick(photograph)
    page.has_result()
    if not may_be_kept:
        # This keeps a page out of the browser's cache for Back.
        page.run("addEventListener('unload', () => {})")
    page.find("header a").click()
    page.says(".opblock-tag", "predict")
    page.driver.back()
    page.until(lambda: page.texts("#key-form, #trial"))
    if page.texts("#key-form"):
        page.enter("key")
    page.until(lambda: page.chosen() == "second")
    asked = len(page.predictions_asked())
    page.pick(photograph)
    page.until(lambda: len(page.predictions_asked()) > asked)
    page.has_result()


def test_the_list_is_current_and_the_choice_stays(page, keyed, folder):
    page.open(keyed.url, "key")
    page.choose("second")
    page.give(PNG)
    page.has_result()
    keyed.http.put("/v1/models/added", content=(folder / "second.onnx").read_bytes(), headers=KEY).raise_for_status()
    page.until(lambda: "added (detect)" in page.models())
    assert (page.chosen(), len(page.predictions_asked())) == ("second", 1)
    page.choose("added")
    page.has_result()
    keyed.http.delete("/v1/models/added", headers=KEY).raise_for_status()
    page.run("dispatchEvent(new Event('focus'))")
    page.says("#model-note", "“added” is no longer on this server.")
    page.has_result()
    assert page.models() == [f"{NAME} (detect)", "second (detect)"]


def test_a_model_that_is_not_loaded_and_one_that_fails(page, tmp_path):
    for name in "first", "good":
        building.saved(building.yolo(), tmp_path / f"{name}.onnx")
    (tmp_path / "torn.onnx").write_bytes(b"no model")
    with running_server("--models", tmp_path, "--load", "on-demand") as server:
        page.open(server.url)
        page.until(lambda: page.models() == ["first (detect)", "good (unloaded)", "torn (unloaded)"])
        page.choose("torn")
        page.until(lambda: page.models()[2] == "torn (failed to load)")
        error = server.http.get("/v1/models/torn").json()["error"]
        assert page.text("#model-note") == error
        page.give(PNG)
        page.says("#problem", error)
        page.choose("good")
        page.has_result()
        assert (page.models()[1], page.text("#model-note")) == ("good (detect)", "")


def test_a_file_that_has_moved(page, keyed, photograph):
    page.open(keyed.url, "key")
    page.run("addEventListener('change', ({ target }) => (window.held ??= target.files[0]), true)")
    page.pick(photograph)
    page.has_result()
    photograph.rename(photograph.with_name("elsewhere.png"))
    page.choose("second")
    page.has_result()
    page.run("dispatchEvent(Object.assign(new Event('drop'), { dataTransfer: { files: [held] } }))")
    page.says("#problem", "may have been moved")
    assert len(page.predictions_asked()) == 2


def test_a_server_that_stops_behind_a_proxy(page, keyed):
    with proxy_to(keyed) as proxy:
        page.open(proxy.url, "key")
        proxy.refusal = lambda path: 502
        page.give(PNG)
        page.says("#problem", "A proxy answered (502), but clserve is not running behind it. This page keeps trying.")
        proxy.refusal = lambda path: None
        page.has_result()


@pytest.mark.parametrize(
    ("status", "part", "tries"),
    [(413, "refuses a file this large", 1), (200, "sign-in page", 1), (0, "running, but the connection broke", 2)],
)
def test_a_proxy_that_refuses_only_the_photograph(page, keyed, status, part, tries):
    with proxy_to(keyed) as proxy:
        page.open(proxy.url, "key")
        proxy.refusal = lambda path: status if "predict" in path else None
        page.give(PNG)
        page.says("#problem", part)
        assert len(page.predictions_asked()) == tries
        proxy.refusal = lambda path: None
        page.find("#retry").click()
        page.has_result()


def test_a_picture_that_the_browser_cannot_show(page, keyed):
    page.open(keyed.url, "key")
    page.give(encoded(building.photograph(), "TIFF"))
    page.says("#not-shown", "cannot show")
    page.give(PNG)
    page.until(lambda: not page.texts("#not-shown"))


def test_predict_is_first_in_the_reference_and_runs_from_its_fields(page, keyed, photograph):
    page.driver.get(f"{keyed.url}/docs")
    page.until(lambda: page.texts(".opblock-summary-path"))
    assert page.texts(".opblock-summary-path")[0] == "/v1/models/{name}/predict"
    assert "second" not in page.texts(".opblock-summary-path")[1]
    page.find("button.authorize").click()
    page.find(".modal-ux input").send_keys("key", Keys.ENTER)
    page.find(".close-modal").click()
    page.says(".opblock-summary-path", "/v1/models/second/predict")
    page.find(".opblock-summary-control").click()
    page.until(lambda: page.texts("[data-param-name=timeout_ms] input"))
    page.find("[data-param-name=name] input").send_keys("second")
    page.find("[data-param-name=max_detections] input").send_keys("2")
    page.find("input[type=file]").send_keys(str(photograph))
    page.until(lambda: page.run(TYPED) == "2")
    page.find("button.execute").click()
    page.says(".live-responses-table tbody .response-col_status", "200")
    assert page.text(".request-url pre") == f"{keyed.url}/v1/models/second/predict?max_detections=2"
