"""Models through HTTP, pipelines and the command line."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.http as triton
from PIL import Image
from typer.testing import CliRunner

from clserve import Client, ServiceError, SetupError
from clserve.api.schemas import PredictionReply
from clserve.cli import app
from tests.harness import define
from tests.models import building
from tests.models.building import answers, assert_close, photograph, saved
from tests.models.conftest import CROP_THEN_CLASSIFY
from tests.models.test_predictions import PHOTOGRAPH, encoded
from tests.serving import framed

BATCH = np.random.default_rng(0).random((2, 3, 32, 32), np.float32)


def test_raw_tensors_go_by_the_file_s_own_names(either):
    expected = answers(building.classifier(), {"input.1": BATCH})
    assert_close(either.model("kinds", {"input.1": BATCH}).outputs, expected)
    kept = either.model("kinds", {"input.1": either.put("batch", BATCH)}, keep={"head/logits.0": "logits"}).kept
    assert_close({name: either.get(handle) for name, handle in kept.items()}, expected)
    assert either.model("kinds", {"input.1": BATCH[:0]})["head/logits.0"].shape == (0, 10)
    for wrong, words in ((BATCH[0], r"the model takes \[-1, 3, 32, 32\]"), (BATCH.astype(np.float64), "float32")):
        with pytest.raises(ServiceError, match=words) as refusal:
            either.model("kinds", {"input.1": wrong})
        assert refusal.value.field == "inputs.input.1"


def test_a_pipeline_s_node_may_be_a_model(either):
    prepared = define("prepare_image", {"input_size": 32}, {"image": PHOTOGRAPH})
    (logits,) = answers(building.classifier(), {"input.1": prepared}).values()
    result = either.pipeline("classify", {"image": PHOTOGRAPH})
    assert_close(result.outputs, {"first": logits[:, :3]})
    assert [each["node"] for each in result.kernels] == ["input", "network", "first"]
    with pytest.raises(ServiceError, match="did you mean 'kinds'"):
        either.pipeline(
            {"inputs": {}, "nodes": [{"name": "a", "model": "kind", "inputs": {}}], "outputs": {"a": "a"}}, {}
        )


def test_triton_s_client_reads_the_file_s_metadata_and_runs_it(model_server):
    key = {"Authorization": "Bearer key"}
    with triton.InferenceServerClient(model_server.url.removeprefix("http://")) as client:
        assert client.get_model_metadata("kinds", headers=key)["inputs"] == [
            {"name": "input.1", "datatype": "FP32", "shape": [-1, 3, 32, 32]}
        ]
        assert client.get_model_config("kinds", headers=key)["output"][0]["name"] == "head/logits.0"
        given = triton.InferInput("input.1", BATCH.shape, "FP32").set_data_from_numpy(BATCH)
        found = client.infer("kinds", [given], headers=key).as_numpy("head/logits.0")
    assert_close({"head/logits.0": found}, answers(building.classifier(), {"input.1": BATCH}))


def test_a_file_a_form_and_a_frame_give_the_same_reply(model_server):
    post, path, content = model_server.http.post, "/v1/models/yolo/predict", encoded(PHOTOGRAPH)
    body, headers = framed({"image": PHOTOGRAPH}, {"classes": ["dog", "traffic light", "7"]})
    replies = [
        post(f"{path}?classes=dog&classes=traffic+light,7&score_threshold=0.1", content=content),
        post(
            f"{path}?classes=dog",
            files={"image": ("a.png", content)},
            data={"classes": '[2, "7"]', "score_threshold": "0.1"},
        ),
        post(f"{path}?score_threshold=0.1", content=body, headers=headers),
    ]
    found = [PredictionReply.model_validate(each.json(), extra="forbid").predictions for each in replies]
    assert found[0] == found[1] == found[2] != []
    assert {each.number for each in found[0]} <= {2, 3, 4}
    assert "kernel;dur=" in replies[0].headers["Server-Timing"]
    assert "its fields are photo" in post(path, files={"photo": content}).json()["error"]
    assert post(path, content=b"--", headers={"Content-Type": "multipart/form-data"}).status_code == 400
    assert post(path).status_code == 422


def test_keys_metrics_and_the_reference_cover_models(model_server):
    http = model_server.http
    for method, path in (("GET", ""), ("GET", "/yolo"), ("POST", "/yolo"), ("POST", "/yolo/predict")):
        assert http.request(method, f"/v1/models{path}", headers={"Authorization": "Bearer other"}).status_code == 401
    assert http.post("/v1/models/queries/predict", content=encoded(PHOTOGRAPH)).status_code == 200
    assert 'clserve_requests_total{primitive="model/queries",status="200"}' in http.get("/metrics").text
    assert {"/v1/models/yolo", "/v1/models/{name}/predict"} < http.get("/openapi.json").json()["paths"].keys()
    assert [each["name"] for each in http.get("/v1/models").json()["models"]] == [
        "free",
        "kinds",
        "queries",
        "undescribed",
        "yolo",
    ]


def test_a_photograph_waits_for_room_to_be_decoded(model_server):
    """Its file is tiny, so only its header shows what it will take."""
    http, flat = model_server.http, encoded(Image.new("L", (5000, 4000)))
    with ThreadPoolExecutor(1) as thread:
        reply = thread.submit(http.post, "/v1/models/yolo/predict", content=flat)
        most = 0
        while not reply.done():
            most = max(most, http.get("/health").json()["admission"]["bytes"])
    assert reply.result().json()["image"] == {"height": 4000, "width": 5000}
    assert most > 3 * 5000 * 4000


def test_names_that_clash_are_refused_but_a_model_hides_a_shipped_pipeline(tmp_path):
    with pytest.raises(SetupError, match="primitive's name"):
        Client.local(models=saved(building.detr(), tmp_path / "nms.onnx"))
    path = saved(building.yolo(), tmp_path / "yolo_detect.onnx")
    with Client.local(models=path) as client:
        assert client.predict("yolo_detect", PHOTOGRAPH).predictions
        assert client._backend._service.catalogue.everything.find("yolo_detect").label == "model/yolo_detect"
    (tmp_path / "other").mkdir()
    with pytest.raises(SetupError, match="same name"):
        Client.local(models=[path, saved(building.detr(), tmp_path / "other" / path.name)])


def clserve(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), env={"COLUMNS": "200"})
    assert result.exit_code == status, result.output
    return result


@pytest.mark.parametrize("where", ["here", "on a server"])
def test_predict_goes_on_past_a_bad_image_and_draws_the_rest(folder, local, request, tmp_path, where):
    photos = tmp_path / "photos"
    photos.mkdir()
    files = {
        "a.png": encoded(PHOTOGRAPH),
        "b.JPG": b"broken",
        "c.webp": encoded(photograph(50, 40), "WEBP"),
        "._a.png": b"",
        "notes.txt": b"",
    }
    for name, content in files.items():
        (photos / name).write_bytes(content)
    model = (
        [folder / "yolo.onnx"]
        if where == "here"
        else ["yolo", "--url", request.getfixturevalue("model_server").url, "--api-key", "key"]
    )
    result = clserve(
        "predict",
        *model,
        photos,
        tmp_path / "absent.png",
        "--json",
        "-o",
        photos,
        "--param",
        "max_detections=2",
        status=1,
    )
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [line["file"] for line in lines] == [str(photos / "a.png"), str(photos / "c.webp")]
    # A server may batch the photographs, or have swapped in specialised kernels. Those round differently.
    tolerance = 0 if where == "here" else 1e-4
    assert len(lines[0]["predictions"]) == 2
    for found, expected in zip(lines[0]["predictions"], local.predict("yolo", PHOTOGRAPH).predictions[:2], strict=True):
        assert found == expected | {key: pytest.approx(expected[key], abs=tolerance) for key in ("score", "box")}
    assert "b.JPG: This is not an image" in result.stderr
    assert "absent.png" in result.stderr
    assert {path.name for path in photos.iterdir()} - files.keys() == {"a.found.png", "c.webp.png"}
    assert (photos / "a.png").read_bytes() == files["a.png"]
    assert lines[0]["predictions"][0]["label"] in clserve("predict", *model, photos / "a.png").stdout
    assert clserve("predict", *model, photos, "--param", "classes=cow", status=1).stderr.count("Unknown label") == 1


def test_one_folder_may_hold_models_and_pipelines(tmp_path):
    saved(building.classifier(), tmp_path / "kinds.onnx")
    (tmp_path / "kinds.yaml").write_text("params: {top_k: 2, preset: imagenet}")
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "labels.json").write_text("[]")
    (tmp_path / "classify.json").write_text(json.dumps(CROP_THEN_CLASSIFY))
    with Client.local(models=tmp_path, pipelines=tmp_path) as client:
        assert len(client.predict("kinds", building.photograph()).predictions) == 2
        assert client.pipeline("classify", {"image": building.photograph()})["first"].shape == (1, 3)


@pytest.mark.usefixtures("specialising")
def test_run_and_inspect(folder, tmp_path):
    np.save(tmp_path / "batch.npy", BATCH)
    clserve("run", folder / "kinds.onnx", tmp_path / "batch.npy", "-o", tmp_path / "out.npy")
    assert_close({"head/logits.0": np.load(tmp_path / "out.npy")}, answers(building.classifier(), {"input.1": BATCH}))
    shown = clserve("inspect", folder / "free.onnx", "--profile").stdout
    for words in (
        "[-1, 3, -1, -1]",
        "yolo_detect",
        "the file's metadata",
        "5: person, bicycle",
        " launches take",
        "measured peaks are",
        "/Conv.",
    ):
        assert words in shown
    build = building.Builder()
    path = saved(build.model({"y": build.Hardmax(build.input("x", [1, 2]))}), tmp_path / "odd.onnx")
    assert "Hardmax" in clserve("inspect", path).stdout
    assert "Hardmax" in clserve("serve", "--models", path, "--port", "0", status=1).stderr
