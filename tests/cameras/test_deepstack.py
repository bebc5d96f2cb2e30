"""The routes of DeepStack and CodeProject.AI. tests/peers has their real clients."""

import re
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from tests.docs.pages import ROOT
from tests.models.building import Builder, photograph
from tests.serving import raw_request

DETECTION = "/v1/vision/detection"
KEY = {"Authorization": "Bearer key"}
Image.fromarray(photograph(300, 310)).save(_file := BytesIO(), "JPEG")
JPEG = _file.getvalue()


def post(server, path=DETECTION, image=JPEG, headers=None, **fields):
    return server.http.post(path, files={"image": ("image", image)}, data={"api_key": "key", **fields}, headers=headers)


def own_predictions(server, model, query):
    return server.http.post(f"/v1/models/{model}/predict?{query}", content=JPEG, headers=KEY).json()["predictions"]


@pytest.mark.parametrize(
    ("path", "fields", "model", "query", "most"),
    [
        (DETECTION, {}, "yolo", "score_threshold=0.4", 20),
        (DETECTION, {"min_confidence": "0,7", "userid": "x"}, "yolo", "score_threshold=0.7", 20),
        (f"{DETECTION}?classes=person", {"min_confidence": ""}, "yolo", "score_threshold=0.4&classes=person", 20),
        (f"{DETECTION}?max_detections=25", {"min_confidence": "0"}, "yolo", "score_threshold=0", 25),
        (f"{DETECTION}?min_confidence=0", {"min_confidence": "1"}, "yolo", "score_threshold=0", 20),
        ("/v1/vision/custom/free", {}, "free", "score_threshold=0.4", 20),
    ],
)
def test_predictions_are_our_own_in_whole_pixels(camera_server, path, fields, model, query, most):
    reply, own = post(camera_server, path, **fields).json(), own_predictions(camera_server, model, query)
    assert len(own) > (most if query.endswith("=0") else 0)
    assert (reply["success"], reply["count"]) == (True, len(own[:most]))
    for found, expected in zip(reply["predictions"], own[:most], strict=True):
        edges = dict(zip(("x_min", "y_min", "x_max", "y_max"), map(round, expected["box"]), strict=True))
        assert found == {"label": expected["label"], "confidence": pytest.approx(expected["score"], abs=1e-4), **edges}
    assert reply.keys() >= {"duration", "message", "inferenceMs", "processMs", "analysisRoundTripMs", "canUseGPU"}
    assert reply.keys() >= {"moduleId", "moduleName", "command", "executionProvider"}


def street():
    """A YOLO that always finds one of each of its classes, side by side, with the best first."""
    build, labels = Builder(), ["kite", "truck", "person", "car", "dog"]
    head = np.zeros((1, 9, 400))
    head[0, :4, :5] = [[6, 18, 30, 42, 54], [32] * 5, [10] * 5, [10] * 5]
    head[0, 4:, :5] = np.diag([0.9, 0.8, 0.7, 0.6, 0.5])
    nothing = build.Mul(build.ReduceMean(build.input("images", [1, 3, 64, 64]), keepdims=0), 0.0)
    described = {"task": "detect", "names": repr(dict(enumerate(labels))), "imgsz": "[64, 64]"}
    return build.model({"output0": build.Add(nothing, head)}, described)


def test_the_documented_url_gives_frigate_its_trucks(camera_server):
    """Frigate's plug-in takes a truck for a car, and stops at a label that it does not know."""
    query = re.search(r"api_url: \S+/v1/vision/detection(\S*)", (ROOT / "docs/cameras.md").read_text())[1]
    camera_server.http.put("/v1/models/street", content=street().SerializeToString(), headers=KEY).raise_for_status()
    found = post(camera_server, f"/v1/vision/custom/street{query}").json()["predictions"]
    assert [each["label"] for each in found] == ["truck", "person", "car", "dog"]


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        ({"api_key": ""}, 401, "api_key"),
        ({"api_key": "other", "path": "/v1/vision/custom/absent"}, 401, "not one of"),
        ({"api_key": "", "path": "/v1/vision/custom/list"}, 401, "api_key"),
        ({"image": b"not a picture"}, 400, "not an image"),
        ({"image": b""}, 400, "empty"),
        ({"image": bytes(5 * 2**20)}, 413, "limit"),
        ({"min_confidence": "40"}, 400, "from 0 to 1"),
        ({"min_confidence": "nan"}, 400, "from 0 to 1"),
        ({"path": f"{DETECTION}?clases=dog"}, 400, "'classes'"),
        ({"path": "/v1/vision/custom/yollo"}, 404, "'yolo'"),
        ({"path": "/v1/vision/custom/kinds"}, 400, "classifier"),
        ({"path": "/v1/vision/face"}, 404, "faces"),
    ],
)
def test_errors_have_deepstacks_form(camera_server, request_, status, cause):
    reply = post(camera_server, **request_)
    assert (reply.status_code, reply.json().keys(), reply.json()["success"]) == (status, {"success", "error"}, False)
    assert cause in reply.json()["error"]


def test_a_form_takes_nothing_from_the_budget_before_its_key_is_known(camera_server):
    with camera_server.connect() as connection:
        connection.sendall(raw_request(DETECTION, bytes(2**21), {})[: 2**20])
        assert post(camera_server).json()["success"]
        assert camera_server.http.get("/health", headers=KEY).json()["admission"]["bytes"] == 0


def test_the_key_may_be_a_header(camera_server):
    assert post(camera_server, api_key="", headers=KEY).json()["success"]


def test_the_list_has_those_that_find_boxes(camera_server):
    models = camera_server.http.post("/v1/vision/custom/list", data={"api_key": "key"}).json()["models"]
    assert ("yolo" in models, "kinds" in models, "ssd" in models) == (True, False, False)


@pytest.mark.parametrize("prefix", ["/v1/status", "/v1/server/status"])
def test_status_needs_no_key(camera_server, prefix):
    assert all(
        camera_server.http.get(f"{prefix}/{name}").json()["success"] for name in ("ping", "version", "updateavailable")
    )
    assert camera_server.http.get("/").headers["content-type"].startswith("text/html")


def test_a_server_with_no_model_says_so(server):
    assert "--models" in post(server).json()["error"]
