"""A program written against release ca05543. Never edit it: expected.json is what it printed there.

python program.py URL, where the server has this folder's pipelines.
"""

import asyncio
import json
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import numpy as np

from service.client import AsyncClient, Client, Handle, Result, ServiceError, SetupError, coco_run_lengths

URL, PIPELINES = sys.argv[1], Path(__file__).with_name("pipelines")
BOXES = np.float32([[0, 0, 9, 9], [1, 1, 9, 9], [20, 20, 30, 30], [21, 20, 30, 30]])
CROWD = {"boxes": BOXES, "scores": [0.8, 0.9, 0.3, 0.2]}


def shown(result):
    assert isinstance(result, Result)
    arrays = {name: [each.dtype.name, each.shape, each.tolist()] for name, each in result.outputs.items()}
    return [arrays, sorted(result.timing), [sorted(each) for each in result.kernels[:1]], result.truncated]


def refusal(call):
    try:
        call()
    except ServiceError as error:
        return [error.status, error.code, error.field]


def calls(client):
    data = np.arange(16, dtype=np.int32).reshape(1, 4, 2, 2)
    head = np.zeros((1, 84, 8400), np.float32)
    head[0, :5, :2] = [[320, 324], [320, 320], [100, 100], [50, 50], [0.75, 0.5]]
    yield shown(client.primitive("reorg_yolo", {"data": data}))
    yield shown(client.primitive("one_hot", {"indices": [0, 2]}, {"depth": 3, "on_value": 5}, variant="general"))
    yield shown(client.primitive("concat", {"data": [data, data]}, {"axis": 1}))
    pooling = {"convention": "torchvision", "pool_size": 2, "sampling_ratio": 1}
    grid = np.arange(1, 10, dtype=np.float32).reshape(1, 1, 3, 3)
    yield shown(client.primitive("pyramid_roi_align", {"boxes": [[0, 0, 2, 2]], "p0": grid}, pooling))
    yield shown(client.pipeline("yolo_detect", {"head": head, "image_sizes": [[720, 1280]]}))
    yield shown(client.pipeline("yolo_detect", {"head": head}, {"max_candidates": 1}))
    for params in ({}, {"overlap": 0.95}, {"least": 0.5, "depth": 4}):
        yield shown(client.pipeline("crowd", CROWD, params))
    yield shown(client.pipeline("crowd", CROWD | {"classes": [0, 1, 0, 0]}))
    flip = {"name": "flip", "primitive": "transpose", "inputs": {"data": "x"}}
    yield shown(client.pipeline({"inputs": {"x": {}}, "nodes": [flip], "outputs": {"y": "flip"}}, {"x": [[1, 2]]}))
    stored = client.put("stored", data, ttl=60)
    kept = client.primitive("strided_slice", {"data": stored}, {"index": "0, ::2"}, keep={"output": "part"}).kept
    yield [kept["output"] == Handle("int32", (2, 2, 2), "part"), client.get("part").tolist(), sorted(client.tensors())]
    client.delete(stored)
    client.delete("part")
    explained = client.primitive("transpose", {"data": data}, explain=True)
    yield [bool(explained.selection), bool(explained.plan["launches"])]
    yield [sorted(client.primitives()["nms"]), sorted(client.pipelines()["crowd"])]
    yield refusal(lambda: client.get("stored"))
    yield refusal(lambda: client.primitive("one_hot", {"indices": [0]}))
    yield refusal(lambda: client.primitive("one_hot", {"index": [0]}, {"depth": 1}))
    yield refusal(lambda: client.primitive("one_hot", {"indices": [0.5]}, {"depth": 1}))
    yield refusal(lambda: client.primitive("one_hot", {"indices": [0]}, {"depth": 1}, keep={"other": "x"}))
    yield refusal(lambda: client.primitive("onehot", {}))
    yield refusal(lambda: client.pipeline("crowd", {"boxes": BOXES}))
    yield refusal(lambda: client.pipeline("crowd", CROWD, {"overlap": 2}))


def posted(path, document):
    request = urllib.request.Request(URL + path, document and json.dumps(document).encode())
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return json.load(reply)
    except urllib.error.HTTPError as error:
        refused = json.load(error)
        return [error.code, refused["code"], refused.get("field")]


def routes():
    yield posted("/v1/primitives/one_hot", {"inputs": {"indices": [1]}, "params": {"depth": 2}})["outputs"]
    inputs = [{"name": "indices", "datatype": "INT32", "shape": [1], "data": [1]}]
    yield posted("/v2/models/one_hot/infer", {"inputs": inputs, "parameters": {"depth": 2}})["outputs"]
    yield posted("/v2/models/one_hot/infer", {"inputs": inputs, "parameters": {"depth": -2}})
    yield posted("/v2/models/crowd", None)
    health = posted("/health", None)
    yield [health["status"], health["tuning"]["problem"], health["cache"]["set_aside"], health["queue"]["depth"]]


def command():
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "boxes.npy"), BOXES)
        arguments = ["run", "strided_slice", "boxes.npy", "--param", "index=1:3, ::2", "--url", URL]
        subprocess.run([sys.executable, "-m", "service", *arguments], cwd=folder, check=True, capture_output=True)
        return np.load(Path(folder, "output.npy")).tolist()


async def awaited():
    async with AsyncClient(URL) as client:
        return shown(await client.pipeline("crowd", CROWD))


with Client(URL, timeout=120, retries=2) as remote, Client.local(pipelines=PIPELINES, max_store_bytes="1MiB") as local:
    found = {"remote": list(calls(remote)), "local": list(calls(local))}
found |= {"routes": list(routes()), "command": command(), "awaited": asyncio.run(awaited())}
found["masks"] = coco_run_lengths(np.eye(3, dtype=bool)[None])
try:
    Client.local(devise="cpu")
except SetupError:
    found["refuses a wrong setting"] = True
print(json.dumps(found))
