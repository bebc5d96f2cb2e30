"""The catalogue, OpenAPI, the interactive reference, health and metrics."""

import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from clserve.api.access import DEEPSTACK_STATUS, PROBES
from clserve.api.schemas import Reply
from clserve.kernels import PRIMITIVES
from tests.models.building import yolo
from tests.models.picture_networks import written
from tests.serving import running_server

KEY = {"Authorization": "Bearer key"}


@pytest.mark.parametrize("name", PRIMITIVES)
def test_the_catalogue_s_example_runs_and_is_the_one_in_openapi(server, name):
    entry = server.http.get(f"/v1/primitives/{name}").json()
    assert entry in server.http.get("/v1/primitives").json()["primitives"]
    assert entry["example"].get("params", {}).keys() <= entry["params"]["properties"].keys()
    Reply.model_validate(server.send(name, json.dumps(entry["example"])).json(), extra="forbid")
    operation = server.http.get("/openapi.json").json()["paths"][f"/v1/primitives/{name}"]["post"]
    assert operation["requestBody"]["content"]["application/json"]["example"] == entry["example"]


def test_every_reference_in_openapi_resolves(server):
    reply = server.http.get("/openapi.json")
    schemas = reply.json()["components"]["schemas"]
    assert set(re.findall(r'"\$ref":"#/components/schemas/(\w+)"', reply.text)) == schemas.keys()


def test_a_primitive_s_operation_has_its_own_inputs_and_parameters(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    one_hot, concat = (
        paths[f"/v1/primitives/{name}"]["post"]["requestBody"]["content"]["application/json"]["schema"]["properties"]
        for name in ("one_hot", "concat")
    )
    assert (one_hot["inputs"]["required"], one_hot["params"]["required"]) == (["indices"], ["depth"])
    assert concat["inputs"]["properties"]["data"]["minItems"] == 1


def test_every_route_names_its_methods_when_given_another(server):
    for path, operations in server.http.get("/openapi.json").json()["paths"].items():
        reply = server.http.request("TRACE", path.replace("{name}", "one_hot"))
        assert reply.status_code == 405, path
        assert set(map(str.upper, operations)) <= set(reply.headers["Allow"].split(", ")), path


def test_the_interactive_reference_loads_nothing_from_elsewhere(server):
    addresses = re.findall(r'(?:src|href)="([^"]+)"', server.http.get("/docs").text)
    assert len(addresses) >= 2
    for address in addresses:
        assert address.startswith("/")
        assert server.http.get(address).status_code == 200


def samples(server):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def test_metrics_count_what_happens(server):
    before = samples(server)
    server.post("one_hot", {"indices": [1]}, {"depth": 2})
    server.post("one_hot", {"indices": [1]}, {"depth": -2})
    server.send('a"b', b"")
    after = samples(server)
    for key in (
        ("clserve_requests_total", "one_hot", "200"),
        ("clserve_requests_total", "one_hot", "422"),
        ("clserve_requests_total", "unknown", "404"),
        ("clserve_stage_seconds_count", "one_hot", "kernel"),
        ("clserve_stage_seconds_count", "one_hot", "total"),
        ("clserve_kernel_cache_hits_total",),
    ):
        assert after[key] == before.get(key, 0) + 1, key
    assert after["clserve_kernel_build_seconds_total",] > 0
    assert after["clserve_memory_bytes", "host", "idle"] > 0
    assert after["clserve_queue_depth",] == 0
    assert all(name.startswith("clserve_") for name, *_ in after)


def test_health(server):
    health = server.http.get("/health").json()
    assert (health["status"], health["cache"]["set_aside"]) == ("ready", [])
    assert {"device", "driver", "version", "queue", "memory"} <= health.keys()
    assert [server.http.get(f"/health/{probe}").status_code for probe in ("live", "ready")] == [200, 200]
    assert server.http.head("/health/ready").status_code == 200


@pytest.fixture(scope="module")
def named(tmp_path_factory, cache_folder):
    """Every name that its user has chosen has `private` in it."""
    models, pipelines = tmp_path_factory.mktemp("models"), tmp_path_factory.mktemp("pipelines")
    written(models, "private boxes", yolo(), "labels: [private0, private1, private2, private3, private4]")
    nodes = [{"name": "turned", "primitive": "transpose", "inputs": {"data": "private_rows"}}]
    pipeline = {"summary": "private", "inputs": {"private_rows": {}}, "nodes": nodes, "outputs": {"output": "turned"}}
    for name in "private_pipeline", "yolo_obb":
        (pipelines / f"{name}.yaml").write_text(json.dumps(pipeline))
    with running_server("--models", models, "--pipelines", pipelines, "--api-key", "key") as server:
        yield server


def test_predict_comes_first_with_a_field_for_each_parameter(named):
    paths = named.http.get("/openapi.json", headers=KEY).json()["paths"]
    general, own = next(iter(paths.values()))["post"], paths["/v1/models/private%20boxes/predict"]["post"]
    assert (general["operationId"], general["tags"]) == ("predict", own["tags"])
    assert {"name", "score_threshold", "top_k", "timeout_ms"} < {each["name"] for each in general["parameters"]}
    defaults = named.http.get("/v1/models/private boxes", headers=KEY).json()["predict"]["params"]
    fields = {each["name"]: each["description"] for each in own["parameters"]}
    assert fields.keys() == {*defaults, "then", "timeout_ms"}
    assert fields["score_threshold"].endswith("The default is `0.25`.")


def test_only_a_key_gets_the_whole_document(named):
    whole, bare = (named.http.get("/openapi.json", headers=each) for each in (KEY, {}))
    assert {"/v1/models/private%20boxes", "/v1/pipelines/private_pipeline"} < whole.json()["paths"].keys()
    assert "/v1/primitives/one_hot" in bare.json()["paths"]
    assert "private" not in bare.text
    assert whole.headers["Cache-Control"] == "no-store"
    assert named.http.get("/openapi.json", headers={"Authorization": "Bearer other"}).status_code == 401
    assert "private_pipeline" in named.http.get("/v1/pipe/priv_pipeline", headers=KEY).json()["error"]


@pytest.mark.parametrize("method", ["GET", "POST", "DELETE", "OPTIONS"])
def test_nothing_that_is_open_has_a_users_names(named, method):
    named.http.get("/openapi.json", headers=KEY)
    near = "/v1/models/priv%2520boxes", "/v1/pipelines/priv_pipeline"
    paths = ["/", "/docs", "/openapi.json", *PROBES, *DEEPSTACK_STATUS, *near]
    paths += [f"{prefix}{path}" for prefix in ("/static-offline-docs", "/v1/vision") for path in near]
    paths += [f"/v1/vision/{path}" for path in ("detection", "custom/list", "custom/priv boxes")]
    for path in paths:
        reply = named.http.request(method, path, files={"image": b"x"} if method == "POST" else None)
        assert "private" not in reply.text, path


def test_a_refusal_does_not_show_whether_a_model_is_there(named):
    for path in "/v1/models/{}/predict", "/v1/vision/custom/{}", "/v2/models/{}/infer":
        there, absent = (named.http.post(path.format(name), files={"image": b"x"}) for name in ("private boxes", "no"))
        assert (there.status_code, there.text) == (401, absent.text)
