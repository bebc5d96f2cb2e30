"""The soak's requests: good, bad and abandoned. Each checks whatever answer it gets."""

import gzip
import http.client
import json
import socket
from collections.abc import Callable

import numpy as np

from benchmarks import scenes
from benchmarks.peers import numpy_tails
from benchmarks.servers import LENGTH_HEADER, Message, clserve_message
from clserve.client import Client, ServiceError


class Traffic:
    """One client's."""

    def __init__(self, port: int, key: str, number: int) -> None:
        self._port, self._name = port, f"tensor of {number}"
        self._random = np.random.default_rng(number)
        self._client = Client(f"127.0.0.1:{port}", api_key=key)
        self._connection = http.client.HTTPConnection("127.0.0.1", port)
        self._authorization = {"Authorization": f"Bearer {key}"}
        self._values = self._random.integers(0, 2**31, 2**22, np.int32)
        self._scenes = [(scene, numpy_tails.run(scene)) for scene in (scenes.ssd(), scenes.detr(2), scenes.yolov2())]
        shares = {
            self.slices: 24,
            self.one_hot: 12,
            self.inline_pipeline: 6,
            self.detection: 10,
            self.resident: 4,
            self.protocol: 20,
            self.refused: 16,
            self.late: 3,
            self.abandoned: 5,
        }
        self._deck = [kind for kind, share in shares.items() for _ in range(share)]

    def close(self) -> None:
        self._client.close()
        self._connection.close()

    def draw(self) -> Callable[[], int | None]:
        """It returns how many requests it made, unless that is one."""
        return self._deck[self._random.integers(len(self._deck))]

    def _array(self) -> np.ndarray:
        """Of a new shape each time; one in a hundred has megabytes."""
        rows, columns = self._random.integers(1, 2000 if self._random.random() < 0.01 else 60, 2)
        start = self._random.integers(self._values.size - rows * columns)
        return self._values[start : start + rows * columns].reshape(rows, columns)

    def _post(self, path: str, body: bytes, headers: dict[str, str]) -> tuple[http.client.HTTPResponse, bytes]:
        self._connection.request("POST", path, body, self._authorization | headers)
        reply = self._connection.getresponse()
        return reply, reply.read()

    def slices(self) -> None:
        array, (down, across) = self._array(), self._random.choice([1, -1, 2, 3], 2)
        output = self._client.primitive("strided_slice", {"data": array}, {"index": f"::{down}, ::{across}"})["output"]
        assert np.array_equal(output, array[::down, ::across])

    def one_hot(self) -> None:
        depth = int(self._random.integers(1, 500))
        indices = self._random.integers(0, depth, 5)
        output = self._client.primitive("one_hot", {"indices": indices.tolist()}, {"depth": depth})["output"]
        assert np.array_equal(output, indices[:, None] == np.arange(depth))

    def inline_pipeline(self) -> None:
        array, start = self._array(), self._random.integers(1000)
        nodes = [
            {"name": "turned", "primitive": "transpose", "inputs": {"data": "x"}},
            {
                "name": "cut",
                "primitive": "strided_slice",
                "inputs": {"data": "turned"},
                "params": {"index": f":{start}"},
            },
        ]
        output = self._client.pipeline({"inputs": {"x": {}}, "nodes": nodes, "outputs": {"y": "cut"}}, {"x": array})[
            "y"
        ]
        assert np.array_equal(output, array.T[:start])

    def detection(self) -> None:
        (name, inputs, _), expected = self._scenes[self._random.integers(len(self._scenes))]
        found = self._client.pipeline(name, inputs, {"max_detections": int(self._random.integers(300, 400))})
        numpy_tails.require_same(found.outputs, expected)

    def resident(self) -> int:
        array, client = self._array(), self._client
        kept = client.primitive("transpose", {"data": client.put(self._name, array)}, keep={"output": self._name}).kept
        assert np.array_equal(client.get(kept["output"]), array.T)
        client.delete(self._name)
        return 4

    def protocol(self) -> None:
        array, form = self._array()[:99], self._random.choice(["json", "binary", "gzip"])
        values = {"data": array.tolist()} if form == "json" else {"parameters": {"binary_data_size": array.nbytes}}
        tensor = {"name": "data", "datatype": "INT32", "shape": array.shape, **values}
        text = json.dumps({"id": self._name, "inputs": [tensor]}).encode()
        body, headers = (text, {}) if form == "json" else (text + array.tobytes(), {LENGTH_HEADER: str(len(text))})
        if form == "gzip":
            body, headers = gzip.compress(body, 1), headers | {"Content-Encoding": "gzip"}
        answer = json.loads(self._post("/v2/models/transpose/infer", body, headers)[1])
        assert (answer["id"], answer["outputs"][0]["data"]) == (self._name, array.T.ravel().tolist())

    def refused(self) -> None:
        path, body, headers = clserve_message("transpose", {"data": self._array()}, {})
        cases = [
            (400, Message(path, body[: int(headers[LENGTH_HEADER]) - 2], {})),
            (400, Message(path, body, headers | {"Content-Encoding": "gzip"})),
            (401, Message(path, body, headers | {"Authorization": "Bearer wrong"})),
            (403, Message(path, body, headers | {"Origin": "https://elsewhere.example"})),
            (404, Message(f"{path}{self._random.integers(2**62)}", body, headers)),
            (404, Message(path, b'{"inputs": {"data": {"ref": "absent"}}}', {})),
            (413, clserve_message("one_hot", {"indices": np.ones(9, int)}, {"depth": 2**30})),
            (422, Message(path, body[:-1], headers)),
            (422, clserve_message("gather", {"data": self._array(), "indices": np.array([9999])}, {})),
        ]
        status, message = cases[self._random.integers(len(cases))]
        reply, text = self._post(*message)
        assert (reply.status, "error" in json.loads(text)) == (status, True), text

    def late(self) -> None:
        try:
            self._client.primitive("transpose", {"data": self._array()}, timeout_ms=0)
        except ServiceError as error:
            if error.status == 504:
                return
        raise AssertionError("A request ran after its deadline.")

    def abandoned(self) -> None:
        """It leaves in mid-request, straight after it, or in mid-reply."""
        path, body, headers = clserve_message("transpose", {"data": self._array()}, {})
        request = Message(path, body, headers | self._authorization).on_the_wire()
        when = self._random.integers(3)
        with socket.create_connection(("127.0.0.1", self._port)) as connection:
            connection.sendall(request[: -self._random.integers(1, len(body))] if when == 0 else request)
            if when == 2:
                assert connection.recv(12) == b"HTTP/1.1 200"
