"""Immich's routes beside the server's own: refusals, keys, metrics, the log and idle models."""

import json
import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from clserve import SetupError
from clserve.api.access import Access
from clserve.settings import ENVIRONMENT_PREFIX, Settings
from tests.immich.caches import CLIP, OFFLINE, ask, clip_entries, encoded, face_entries, noise, ocr_entries, send
from tests.serving import running_server, wait_until

JPEG = encoded(noise(40, 50))
KEY = {"Authorization": "Bearer key"}


def test_the_greeting_and_the_page_share_a_path(immich, server):
    assert immich.http.get("/").json() == {"message": "Immich ML"}
    assert immich.http.get("/ping").text == "pong"
    page = immich.http.get("/", headers={"Accept": "text/html,application/xhtml+xml,*/*;q=0.8"})
    assert (page.text, page.headers["Vary"]) == (server.http.get("/").text, "Accept")
    assert "/predict" in immich.http.get("/openapi.json").json()["paths"]
    assert server.http.get("/ping").status_code == send(server, clip_entries(), JPEG).status_code == 404


@pytest.mark.parametrize(
    ("entries", "given", "status", "detail"),
    [
        ("{", JPEG, 422, r"^Invalid request format\.$"),
        ("[" * 9000, JPEG, 422, "Invalid request format"),
        ({"clip": {"visual": {}}}, JPEG, 422, "Invalid request format"),
        (face_entries(minScore="high"), JPEG, 422, "Invalid request format"),
        (clip_entries(), None, 400, "^Either image or text must be provided$"),
        (clip_entries("textual"), "", 400, "Either image or text"),
        ({"ocr": {"recognition": ocr_entries()["ocr"]["recognition"]}}, JPEG, 400, "detection"),
        ({"scenes": {"visual": {"modelName": CLIP}}}, JPEG, 500, "Unknown task 'scenes'"),
        (clip_entries("detection"), JPEG, 500, "Unknown type"),
        (face_entries("Buffalo_L"), JPEG, 500, "did you mean 'buffalo_l'"),
        (clip_entries(name=""), JPEG, 500, "Unknown model"),
        (clip_entries(name="a__\0"), JPEG, 500, "Unknown model"),
        *((clip_entries(name=name), JPEG, 500, "leads out") for name in ("..", f"../clip/{CLIP}", f"/{CLIP}")),
        (clip_entries(), b"no image", 500, "not an image"),
        (clip_entries(), JPEG[:-900], 500, "cut short"),
        (clip_entries(), "a cup", 500, "does not take text"),
        (clip_entries("textual"), JPEG, 500, "takes text"),
        (clip_entries(name="damaged__one"), JPEG, 500, "model clip/damaged__one/visual/model.onnx cannot be used"),
        (clip_entries(name="missing__one"), JPEG, 500, "HF_HUB_OFFLINE"),
        (clip_entries(), bytes(2**22), 413, "the limit is"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals(immich, entries, given, status, detail):
    reply = send(immich, entries, given)
    assert (reply.status_code, list(reply.json())) == (status, ["detail"])
    assert re.search(detail, reply.json()["detail"])


def test_a_form_needs_entries_and_need_not_be_multipart(immich):
    reply = immich.http.post("/predict", files={"image": JPEG})
    assert (reply.status_code, reply.json()["detail"][0]["loc"]) == (422, ["body", "entries"])
    plain = immich.http.post("/predict", data={"entries": json.dumps(clip_entries("textual")), "text": "a cup"})
    assert plain.json() == ask(immich, clip_entries("textual"), "a cup")


def test_a_name_is_cleaned(immich):
    assert ask(immich, clip_entries(name="immich-app/ViT-B-3.2::openai"), JPEG) == ask(immich, clip_entries(), JPEG)


def test_only_its_own_routes_need_no_key(immich):
    ask(immich, clip_entries(), JPEG)
    assert immich.http.get("/v1/models").status_code == 401
    assert CLIP not in immich.http.get("/v1/models", headers=KEY).text
    # With no key to stop it, a stranger's page could otherwise point its own name at this machine.
    for headers in ({"Host": "example.com"}, {"Origin": "https://example.com"}):
        assert send(immich, clip_entries(), JPEG, **headers).status_code == 403
    as_node = {"Host": "immich-machine-learning:3003", "User-Agent": "node", "Sec-Fetch-Mode": "cors"}
    assert send(immich, clip_entries(), JPEG, **as_node).status_code == 200


def test_a_server_with_keys_must_mean_to_open_them_to_a_network(tmp_path):
    settings = {"immich": tmp_path, "host": "0.0.0.0", "api_key": ["key"]}
    with pytest.raises(SetupError, match="--immich-without-keys"):
        Access(Settings(**settings))
    assert Access(Settings(**settings, immich_without_keys=True)).has_keys


def test_metrics_and_the_log(immich):
    immich.http.get("/ping")
    ask(immich, clip_entries(), JPEG)
    send(immich, face_entries("stranger"), JPEG, **{"X-Request-ID": "stranger"})
    metrics = immich.http.get("/metrics", headers=KEY).text
    assert set(re.findall(r'primitive="(.*?)"', metrics)) - {"unknown"} == {"immich"}
    assert {"200", "500"} <= set(re.findall(r'requests_total{primitive="immich",status="(\d+)"', metrics))
    (line,) = wait_until(lambda: [each for each in immich.lines() if each.get("id") == "stranger"])
    assert (line["status"], "Unknown model 'stranger'" in line["error"]) == (500, True)
    assert "/ping" not in [each.get("path") for each in immich.lines()]


def test_an_idle_model_is_freed_and_comes_back(immich_cache):
    with running_server("--immich", immich_cache, "--idle-unload", "0.3", environment=OFFLINE) as server:
        assert server.http.get("/health").json()["models"]["loads"] == 0
        first = ask(server, clip_entries(), JPEG)
        wait_until(lambda: server.http.get("/health").json()["models"]["unloads"])
        assert ask(server, clip_entries(), JPEG) == first
        assert server.http.get("/health").json()["models"]["loads"] == 2


def test_the_compose_file_sets_what_the_server_reads(monkeypatch):
    compose = YAML().load(Path(__file__).parents[2] / "deploy" / "immich" / "compose.yaml")
    service = compose["services"]["immich-machine-learning"]
    for name, value in service["environment"].items():
        if name.startswith(ENVIRONMENT_PREFIX):
            assert name.removeprefix(ENVIRONMENT_PREFIX).lower() in Settings.model_fields
            monkeypatch.setenv(name, value)
    settings = Settings()
    assert (settings.port, settings.models, service["ports"]) == (3003, (), [])
    assert service["volumes"] == [f"model-cache:{settings.immich}", f"clserve-kernels:{settings.cache_dir}"]
