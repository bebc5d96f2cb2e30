"""hf:// against a hub on loopback."""

import json
import threading
from collections import Counter
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import onnx
import pytest
from huggingface_hub import close_session, constants
from huggingface_hub.utils import _cache_assets, _http

from clserve import SetupError
from clserve.engine.catalogue import Catalogue
from clserve.models import hub as fetching
from tests.models import building

MODEL = building.classifier().SerializeToString()


def configuration(mean, folder=""):
    said = {"image_processor_type": "ViTImageProcessor", "image_mean": mean / 255}
    return {f"{folder}preprocessor_config.json": json.dumps(said).encode()}


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        hub, parts = self.server, [*map(unquote, urlsplit(self.path).path.split("/"))]
        is_listing = parts[1] == "api"
        revision, file = (parts[6], "the list") if is_listing else (parts[4], "/".join(parts[5:]))
        commits = {
            key: sha1(name.encode()).hexdigest()
            for name in hub.revisions
            for key in (name, sha1(name.encode()).hexdigest())
        }
        files = next(hub.revisions[name] for name in hub.revisions if commits[name] == commits[revision])
        listing = json.dumps([{"type": "file", "path": name, "size": 1, "oid": "0"} for name in files]).encode()
        status, content = 200, listing if is_listing else files.get(file)
        if hub.failures[file, self.command]:
            hub.failures[file, self.command] -= 1
            status, content = hub.status, b""
        self.send_response(404 if content is None else status)
        self.send_header("X-Repo-Commit", commits[revision])
        self.send_header(
            *(("X-Error-Code", "EntryNotFound") if content is None else ("ETag", sha1(content).hexdigest()))
        )
        self.send_header("Content-Length", str(len(content or b"")))
        self.end_headers()
        self.wfile.write((content or b"") * (self.command == "GET"))

    do_GET = do_HEAD = answer  # noqa: N815

    def log_message(self, *given):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.revisions, server.failures, server.status = {"main": {"model.onnx": MODEL}}, Counter(), 503
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(_cache_assets, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(fetching, "sleep", lambda seconds: None)
        monkeypatch.setattr(_http, "time", type("Clock", (), {"sleep": staticmethod(lambda seconds: None)}))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        close_session()
        server.shutdown()


def described(address="owner/name/model.onnx"):
    return Catalogue(None, [f"hf://{address}"]).models.find("model").description["predict"]


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(
    "request_", [("preprocessor_config.json", "HEAD"), ("preprocessor_config.json", "GET"), ("the list", "GET")]
)
def test_a_busy_hub_is_tried_again_and_is_then_an_error(hub, status, request_):
    hub.revisions["main"] |= configuration(9)
    hub.status, hub.failures[request_] = status, 999
    with pytest.raises(SetupError, match=f"cannot be fetched.*{status}"):
        described()
    hub.failures[request_] = 2
    assert described()["params"]["mean"] == [9]


@pytest.mark.parametrize(("written", "revision"), [("v1.0", "v1.0"), ("refs/pr/2", "refs/pr/2"), ("a%2Fb", "a/b")])
def test_every_file_comes_from_the_revision(hub, written, revision):
    hub.revisions["main"] |= configuration(1)
    hub.revisions[revision] = {"onnx/model.onnx": MODEL} | configuration(2)
    assert described(f"owner/name@{written}/onnx/model.onnx")["params"]["mean"] == [2]


def test_the_nearest_configuration_counts_and_only_if_it_is_this_models(hub, monkeypatch):
    models = {f"{folder}/model.onnx": MODEL for folder in "ab"} | {"a/model_fp16.onnx": MODEL}
    hub.revisions["main"] = models | configuration(1) | configuration(2, "a/")
    assert "add `configuration: ..`" in described("owner/name/b/model.onnx")["problem"]
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "add `configuration: ..`" in described("owner/name/b/model.onnx")["problem"]
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    assert described("owner/name/a/model.onnx")["params"]["mean"] == [2]


def test_a_whole_cache_needs_no_hub(hub):
    hub.revisions["main"] |= configuration(9)
    first = described()
    hub.failures = Counter({(file, "HEAD"): 999 for file in ("model.onnx", *fetching.CONFIGURATIONS)})
    hub.failures["the list", "GET"] = 999
    assert described() == first


def test_external_data_under_any_name_and_a_file_of_labels(hub, tmp_path):
    options = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 99}
    onnx.save(building.classifier(), tmp_path / "model.onnx", **options)
    hub.revisions["main"] = {f"onnx/{name}": (tmp_path / name).read_bytes() for name in ("model.onnx", "weights.bin")}
    hub.revisions["main"] |= {"onnx/model.yml": b"labels: ../names.txt\nparams: {preset: unit}"}
    hub.revisions["main"] |= {"names.txt": "\n".join("abcdefghij").encode()}
    assert described("owner/name/onnx/model.onnx")["labels"]["2"] == "c"


@pytest.mark.parametrize("key", ["labels", "configuration"])
@pytest.mark.parametrize("place", ["../mine", "/mine", "~/mine"])
def test_a_fetched_description_reads_nothing_outside_its_repository(hub, key, place):
    hub.revisions["main"]["model.yaml"] = f"{key}: {place}".encode()
    with pytest.raises(SetupError, match="outside its repository"):
        described()


@pytest.mark.parametrize("address", ["owner/name", "owner/name/model.onnx@main", "owner//model.onnx"])
def test_a_wrong_address_is_shown_the_forms(address):
    with pytest.raises(SetupError, match="REPOSITORY@REVISION/FILE"):
        described(address)
