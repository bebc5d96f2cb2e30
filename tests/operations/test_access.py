"""Keys, origins and TLS."""

import secrets
import ssl
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http
from tritonclient.utils import InferenceServerException
from typer.testing import CliRunner

from clserve.api.access import read_keys
from clserve.cli import app
from clserve.client import Client, ServiceError
from clserve.errors import SetupError
from clserve.settings import Settings
from tests.oip.clients import address, inputs_of, one_hot
from tests.serving import running_server, wait_until

KEYS = "first-secret", "second-secret"
PREFIX = f"clserve_test_{secrets.token_hex(4)}_"
REQUEST = {"inputs": {"indices": [1]}, "params": {"depth": 2}}
ALLOWED = "https://app.example.com"


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def locked(cache_folder, tmp_path_factory):
    file = tmp_path_factory.mktemp("keys") / "keys.txt"
    file.write_bytes(f"\ufeff# the other team\r\n\r\n {KEYS[1]} \r\n".encode())
    flags = "--api-key", KEYS[0], "--api-key-file", file, "--shared-memory", f"{PREFIX}*", "--log-level", "debug"
    with running_server(*flags, "--allow-origin", "HTTPS://App.Example.com:443/") as server:
        yield server
        last = server.http.get("/health").headers["X-Request-ID"]
        wait_until(lambda: last in server.log.read_text())
        assert "secret" not in server.log.read_text()


def test_only_the_probes_and_the_docs_are_open(locked):
    document, opened = locked.http.get("/openapi.json", headers=bearer(KEYS[0])).json(), set()
    for path, operations in document["paths"].items():
        for method in operations:
            reply = locked.http.request(method, path.replace("{name}", "one_hot"))
            if reply.status_code != 401:
                opened.add(path)
    assert opened == {"/health/live", "/health/ready", "/v2/health/live", "/v2/health/ready", "/v1/status/ping"}
    assert (locked.http.get("/docs").status_code, document["security"]) == (200, [{"key": []}])


@pytest.mark.parametrize(
    "given", ["", "Bearer", "Bearer first", f"Bearer {KEYS[1]}x", f"Basic {KEYS[1]}", KEYS[1], b"Bearer \xff"]
)
def test_what_is_not_a_key(locked, given):
    reply = locked.http.post("/v2/models/one_hot/infer", json=one_hot(), headers={"Authorization": given})
    assert (reply.status_code, reply.json()["code"], reply.headers["WWW-Authenticate"]) == (
        401,
        "unauthorized",
        "Bearer",
    )
    assert "secret" not in reply.text


def test_each_client_takes_a_key(locked, tmp_path):
    assert locked.http.get("/metrics", headers={"Authorization": f"bearer  {KEYS[0]}"}).status_code == 200
    with closing(tritonclient.http.InferenceServerClient(address(locked))) as triton:
        triton.infer("transpose", inputs_of({"data": np.ones(2)}), headers=bearer(KEYS[1]))
    np.save(tmp_path / "in.npy", np.ones(2**21))
    arguments = ["run", "transpose", str(tmp_path / "in.npy"), "--url", locked.url, "-o", str(tmp_path)]
    assert "needs an API key" in CliRunner().invoke(app, arguments).output
    assert CliRunner().invoke(app, [*arguments, "--api-key", KEYS[0]]).exit_code == 0
    assert CliRunner().invoke(app, arguments, env={"CLSERVE_API_KEY": KEYS[1] + "\n"}).exit_code == 0


def test_a_key_sees_only_its_own_tensors(locked):
    with Client(locked.url, api_key=KEYS[0]) as mine, Client(locked.url, api_key=KEYS[1]) as theirs:
        handle = mine.put("t", np.int8([1]))
        mine.primitive("transpose", {"data": handle}, keep={"output": "kept"})
        for use in (theirs.get, theirs.delete, lambda each: theirs.primitive("transpose", {"data": each})):
            with pytest.raises(ServiceError, match="No tensor"):
                use(handle)
        assert theirs.tensors() == {}
        theirs.put("t", np.int8([2]))
        theirs.primitive("transpose", {"data": handle}, keep={"output": "kept"})
        assert [each.get(name).tolist() for each in (mine, theirs) for name in ("t", "kept")] == [[1], [1], [2], [2]]


def test_a_key_sees_only_its_own_regions(locked):
    path, (mine, theirs) = Path("/dev/shm", f"{PREFIX}object"), map(bearer, KEYS)
    path.write_bytes(bytes(8))
    with closing(tritonclient.http.InferenceServerClient(address(locked))) as triton:
        try:
            triton.register_system_shared_memory("r", path.name, 8, headers=mine)
            with pytest.raises(InferenceServerException, match="another API key"):
                triton.register_system_shared_memory("r", f"/{path.name}", 8, headers=theirs)
        finally:
            path.unlink()
        triton.unregister_system_shared_memory(headers=theirs)
        assert [len(triton.get_system_shared_memory_status(headers=each)) for each in (mine, theirs)] == [1, 0]
        inputs = [tritonclient.http.InferInput("data", [8], "INT8").set_shared_memory("r", 8)]
        triton.infer("transpose", inputs, headers=mine)
        with pytest.raises(InferenceServerException, match="No shared-memory region"):
            triton.infer("transpose", inputs, headers=theirs)


def test_a_mistake_in_giving_keys_never_leaves_the_server_open(tmp_path, monkeypatch):
    (tmp_path / "empty").write_text("# none yet\n")
    (tmp_path / "wide").write_text("secret", encoding="utf-16")
    for settings in (
        {"api_key": [""]},
        {"api_key": ["top secret"]},
        {"api_key": ["top,secret"]},
        *({"api_key_file": tmp_path / name} for name in ("empty", "wide", "absent")),
    ):
        with pytest.raises(SetupError) as refusal:
            read_keys(Settings(**settings))
        assert "secret" not in str(refusal.value)
    monkeypatch.setenv("CLSERVE_API_KEY", "")
    with pytest.raises(SetupError, match="set but empty"):
        read_keys(Settings())
    monkeypatch.setenv("CLSERVE_API_KEY", "one, two,")
    assert (read_keys(Settings()), "two" in repr(Settings())) == (["one", "two"], False)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://elsewhere.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost:1", "Host": "localhost:2"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "no-cors"}, 403),
        ({"Origin": "http://rebound.example:8000", "Host": "rebound.example:8000"}, 403),
        ({"Host": "127.0.0.1.rebound.example"}, 403),
        ({"Origin": "http://localhost:2", "Host": "localhost:2", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Origin": "http://[::1]:2", "Host": "[::1]:2"}, 200),
        ({"Host": "clserve:8000"}, 200),
    ],
)
def test_a_foreign_page_cannot_drive_a_local_server(server, headers, status):
    for path, body in (("/v1/primitives/one_hot", REQUEST), ("/v2/models/one_hot/infer", one_hot())):
        reply = server.http.post(path, json=body, headers=headers)
        assert (reply.status_code, "Access-Control-Allow-Origin" in reply.headers) == (status, False)


def test_an_allowed_origin_gets_its_preflight_and_can_read_errors(locked):
    asking = {
        "Origin": ALLOWED,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization",
    }
    reply = locked.http.options("/v1/run", headers=asking)
    assert (reply.status_code, reply.headers["Access-Control-Allow-Headers"]) == (204, "authorization")
    assert locked.http.options("/v1/run", headers=asking | {"Origin": f"{ALLOWED}.elsewhere"}).status_code == 403
    for key, status in ((KEYS[0], 200), ("wrong", 401)):
        reply = locked.http.post("/v1/primitives/one_hot", json=REQUEST, headers={"Origin": ALLOWED, **bearer(key)})
        assert (reply.status_code, reply.headers["Access-Control-Allow-Origin"]) == (status, ALLOWED)


def test_tls(tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    making = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*making.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    assert "unencrypted key" in CliRunner().invoke(app, ["serve", "--tls-certificate", str(certificate)]).output
    with running_server("--tls-certificate", certificate, "--tls-key", key) as server:
        with Client(server.url) as client, pytest.raises(ConnectionError) as distrust:
            client.tensors()
        assert isinstance(distrust.value.__cause__, ssl.SSLCertVerificationError)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        array = np.arange(2**22)
        with Client(server.url) as client:
            assert (
                client.primitive("strided_slice", {"data": array}, {"index": "::-1"})["output"] == array[::-1]
            ).all()
            server.process.terminate()
            assert (server.process.wait(60), "exceeded" in server.log.read_text()) == (0, False)


@pytest.mark.parametrize(
    ("host", "loopback"),
    [("127.0.0.9", True), ("[::1]", True), ("LOCALHOST", True), ("0.0.0.0", False), ("::", False), ("gpu1", False)],
)
def test_which_addresses_are_beyond_loopback(host, loopback):
    assert Settings(host=host).on_loopback is loopback
