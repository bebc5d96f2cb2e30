"""The catalogue, OpenAPI, the interactive reference, health and metrics."""

import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from clserve.api.schemas import Reply
from clserve.kernels import PRIMITIVES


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
