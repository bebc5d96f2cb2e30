"""Missing models, from a hub and a file server on loopback."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from hashlib import sha1, sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants

from clserve import SetupError
from clserve.api.immich import downloads
from clserve.api.immich.cache import read_model
from clserve.api.immich.names import ModelName
from tests.immich import reference
from tests.immich.caches import CLIP, OCR, SIGLIP, ask, clip_entries, contents, encoded, noise, put_clip, send
from tests.models import text_networks
from tests.serving import running_server, wait_until

COMMIT = "1" * 40
JPEG = encoded(noise(40, 50))


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        host, path = self.server, unquote(urlsplit(self.path).path)
        file = path.partition(f"/resolve/{COMMIT}/")[2] or path[1:]
        content = host.files.get(file)
        if path.startswith(f"/api/models/immich-app/{CLIP}/tree/"):
            files = [{"type": "file", "path": name, "size": len(each), "oid": "0"} for name, each in host.files.items()]
            content = json.dumps(files).encode()
        elif path.startswith(f"/api/models/immich-app/{CLIP}"):
            siblings = [{"rfilename": name} for name in host.files]
            content = json.dumps({"id": f"immich-app/{CLIP}", "sha": COMMIT, "siblings": siblings}).encode()
        elif self.command == "GET" and content is not None:
            host.sent.append(file)
            host.is_open.wait(60)
        self.send_response(404 if content is None else 403 if file in host.refused else 200)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", sha1(content or b"").hexdigest())
        self.send_header("Content-Length", str(len(content or b"")))
        self.end_headers()
        self.wfile.write((content or b"") * (self.command == "GET"))

    do_GET = do_HEAD = answer  # noqa: N815

    def log_message(self, *given):
        pass


@pytest.fixture
def host():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.files, server.sent, server.refused = f"http://127.0.0.1:{server.server_port}", {}, [], []
        server.is_open = threading.Event()
        server.is_open.set()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.is_open.set()
        server.shutdown()


def files_in(folder):
    return {path.relative_to(folder).as_posix(): content for path, (content, _) in contents(folder).items()}


@pytest.fixture
def beside_hub(host, immich_cache, tmp_path):
    host.files = files_in(immich_cache / "clip" / CLIP) | {"visual/model.armnn": b"1", "visual/rk3588/model.rknn": b"1"}
    environment = {"HF_ENDPOINT": host.url, "HF_HUB_OFFLINE": "0", "HF_HOME": str(tmp_path / "hub"), "HF_TOKEN": ""}
    flags = "--immich", tmp_path / "cache", "--max-jobs", "1"
    with running_server(*flags, environment=environment | {"no_proxy": "*"}) as server:
        yield server


def test_a_repository_comes_once_and_holds_up_no_other_model(beside_hub, host, immich_cache, tmp_path):
    put_clip(tmp_path / "cache" / "clip" / SIGLIP)
    host.is_open.clear()
    with ThreadPoolExecutor() as threads, ExitStack() as stack:
        stack.callback(host.is_open.set)
        by_image = threads.submit(ask, beside_hub, clip_entries(), JPEG + bytes(2**20))
        by_text = threads.submit(ask, beside_hub, clip_entries("textual"), "a cup")
        wait_until(lambda: host.sent or by_image.done())
        ask(beside_hub, clip_entries(name=SIGLIP), JPEG)
        assert not (tmp_path / "cache" / "clip" / CLIP).exists()
    home = immich_cache / "clip" / CLIP
    reference.assert_same_embedding(by_image.result()["clip"], reference.image_embedding(home, JPEG))
    reference.assert_same_embedding(by_text.result()["clip"], reference.text_embedding(home, "a cup"))
    assert files_in(tmp_path / "cache" / "clip" / CLIP) == files_in(home)
    assert sorted(host.sent) == sorted(files_in(home))
    assert any("Downloading" in each.get("message", "") for each in beside_hub.lines())


def test_a_failed_download_adds_nothing_and_a_later_one_replaces_nothing(beside_hub, host, tmp_path):
    (home := tmp_path / "cache" / "clip" / CLIP).mkdir(parents=True)
    (home / "config.json").write_text("the user's own")
    before, host.refused = contents(home), ["textual/tokenizer.json"]
    for name, status in ((CLIP, "403"), ("unknown__one", "404")):
        reply = send(beside_hub, clip_entries(name=name), JPEG)
        assert (reply.status_code, status in reply.json()["detail"]) == (500, True), reply.text
    assert contents(home) == before
    assert {each.name for each in home.parent.iterdir()} <= {CLIP, ".clserve-lock"}
    host.refused = []
    wait_until(lambda: send(beside_hub, clip_entries(), JPEG).status_code == 200, 30)
    assert before.items() < contents(home).items()


def test_ocr_files_must_match_their_checksums(host, monkeypatch, tmp_path):
    monkeypatch.setattr(downloads, "_RAPID_OCR", host.url)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setenv("no_proxy", "*")
    for kind, file, folder, network in (
        ("detection", "det/ch_PP-OCRv5_det_mobile.onnx", OCR, text_networks.detector()),
        ("recognition", "rec/korean_PP-OCRv5_rec_mobile.onnx", f"KOREAN__{OCR}", text_networks.reader()),
    ):
        model, content = ModelName.of("ocr", f"KOREAN__{OCR}", kind), network.SerializeToString()
        with pytest.raises(SetupError, match="404"):
            read_model(tmp_path, model)
        host.files[file] = content
        with pytest.raises(SetupError, match="SHA-256"):
            read_model(tmp_path, model)
        assert not (tmp_path / "ocr" / folder).exists()
        monkeypatch.setitem(downloads._CHECKSUMS, file, sha256(content).hexdigest())
        for _ in range(2):
            read_model(tmp_path, model)
        assert files_in(tmp_path / "ocr" / folder) == {f"{kind}/model.onnx": content}
        assert host.sent.count(file) == 2
