"""A client that behaves as Frigate's `zmq` detector does. It shares no code with the server."""

import json
from pathlib import Path

import numpy as np
import zmq

GREETING_MS = 30_000


class FrigateClient:
    def __init__(self, endpoint: str, model: Path, model_type: str, timeout_ms: int = 200) -> None:
        self._endpoint, self._model, self._model_type, self.timeout_ms = endpoint, model, model_type, timeout_ms
        self.socket: zmq.Socket | None = None
        self.uploads = self.timeouts = 0
        self.greet()

    def exchange(self, header: dict, *rest: bytes, timeout_ms: int = GREETING_MS) -> bytes | None:
        self.socket.send_multipart([json.dumps(header).encode(), *rest])
        if not self.socket.poll(timeout_ms):
            return None
        (reply,) = self.socket.recv_multipart()
        return reply

    def greet(self) -> None:
        """On a new connection."""
        self.is_ready = self._begin()

    def _begin(self) -> bool:
        self.close()
        self.socket = zmq.Context.instance().socket(zmq.REQ)
        self.socket.connect(self._endpoint)
        name = {"model_name": self._model.name}
        if (reply := self.exchange({"model_request": True, **name})) is None:
            return False
        if (answer := json.loads(reply))["model_available"]:
            return answer["model_loaded"]
        if not self._model.exists():
            return False
        self.uploads += 1
        reply = self.exchange({"model_data": True, **name}, self._model.read_bytes())
        return reply is not None and json.loads(reply) == {"model_saved": True, "model_loaded": True}

    def detect(self, tensor: np.ndarray) -> np.ndarray | None:
        """None if it timed out. It has then connected and greeted again."""
        if not self.is_ready:
            raise RuntimeError("A greeting failed, so Frigate would detect nothing until it was restarted.")
        header = {"shape": tensor.shape, "dtype": tensor.dtype.name, "model_type": self._model_type}
        if (reply := self.exchange(header, tensor.tobytes(), timeout_ms=self.timeout_ms)) is not None:
            return np.frombuffer(reply, np.float32).reshape(20, 6)
        self.timeouts += 1
        self.greet()
        return None

    def close(self) -> None:
        if self.socket:
            self.socket.close(linger=0)
