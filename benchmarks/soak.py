"""An hour of mixed tasks, with uploads, unloads, changed files, overload and three kills: python -m benchmarks.soak

It fails on a wrong answer, a lost upload, or memory that ends above what it was after a sixth of the time. The kills
come before that, so that one process lives through the rest. The networks are small, so there are many requests.
"""

import argparse
import json
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from io import BytesIO
from pathlib import Path
from random import Random

import httpx2
import numpy as np
from PIL import Image

from benchmarks import servers
from benchmarks.frigate_client import FrigateClient
from benchmarks.impatience import answers_of, as_frigate, over_http
from benchmarks.video import resident_megabytes
from clserve import Client, ServiceError
from clserve.client.predictions import Predictions, predictions_of
from tests.cameras.frigate_models import MODELS as FRIGATE_MODELS
from tests.cameras.frigate_models import expected_rows, tensor_for
from tests.models import building, embedders, face_networks, picture_networks
from tests.models.test_changing import ONES, scaling
from tests.serving import COMMAND, running_server

_MOST_GROWTH = 1.05
_UPLOADS = "abcdef"
# A request that meets a server which is down or starting has no answer, which is no wrong one.
_DOWN = ConnectionError, TimeoutError, httpx2.TransportError


def _write_models(folder: Path) -> list[str]:
    folder.mkdir()
    building.saved(building.yolo(), folder / "boxes.onnx")
    building.saved(face_networks.yunet(), folder / "faces.onnx")
    picture_networks.written(folder, "kinds", building.classifier(), "head: classify\nparams: {preset: unit}")
    embedders.written(folder / "clip", embedders.clip(), embedders.clip_files())
    for name, (model, description) in picture_networks.MODELS.items():
        picture_networks.written(folder, name, model, description)
    building.saved(scaling(1), folder / "changing.onnx")
    (folder / "damaged.onnx").write_bytes(b"no model")
    return ["boxes", "faces", "kinds", "clip", *picture_networks.MODELS]


def _photograph(sides: tuple[int, int], kind: str, turn: int = 1) -> bytes:
    (tags := Image.Exif())[0x0112] = turn
    Image.fromarray(building.photograph(seed=sides[0])).resize(sides).save(file := BytesIO(), kind, exif=tags)
    return file.getvalue()


def _numbers(found: Predictions) -> np.ndarray:
    """Sorted, since rounding may swap two that are nearly level."""
    if found.embedding is not None:
        return np.array(found.embedding)
    if found.picture is not None:
        return found.picture.ravel() / np.iinfo(found.picture.dtype).max / 5
    scores = [each["score"] + each["class"] for each in found.predictions]
    return np.sort([*scores, *(edge / 1e4 for each in found.predictions for edge in each.get("box", ()))])


class Soak(ExitStack):
    def __init__(self, folder: Path, device: str) -> None:
        super().__init__()
        self.counts, self.faults, self.stopped = Counter(), [], threading.Event()
        self._folder, self._models = folder, _write_models(folder / "models")
        self._port, self._endpoint = servers.free_port(), f"tcp://127.0.0.1:{servers.free_port()}"
        self._flags = "--models", folder / "models", "--model-store", folder / "store", "--zmq", self._endpoint
        self._flags += "--device", device, "--port", str(self._port), "--idle-unload", "20", "--log-level", "info"
        self._running = self.enter_context(ExitStack())
        self._client = self.enter_context(Client(f"127.0.0.1:{self._port}", retries=0))
        self._http = self.enter_context(
            httpx2.Client(base_url=f"http://127.0.0.1:{self._port}", timeout=120, trust_env=False)
        )
        self._small = [
            _photograph((120, 90), "JPEG"),
            _photograph((333, 201), "PNG"),
            _photograph((1920, 1080), "JPEG", 6),
        ]
        self._large = _photograph((6000, 4000), "JPEG", 6)
        cases = [*((name, each) for name in self._models for each in self._small), ("boxes", self._large)]
        with Client.local(device, models=folder / "models") as own:
            self._expected = {case: _numbers(own.predict(*case)) for case in cases}
        self._camera = building.saved(FRIGATE_MODELS["yolo"][0](), folder / "camera.onnx")
        self._frame = tensor_for("yolo")
        self._rows = expected_rows("yolo", self._frame)
        # The gains that each upload may have. There are two after a request whose answer was lost, and 0 is none.
        self._gains = {name: {0} for name in _UPLOADS}
        self._written = [1]
        self._detector: FrigateClient | None = None
        self.restart()

    def restart(self) -> None:
        self._running.close()
        flags = *self._flags, "--allow-model-upload", "--allow-reload"
        self.server = self._running.enter_context(running_server(*flags, command=COMMAND))

    def require(self, is_right: bool, what: str) -> None:
        self.counts[what] += 1
        if not is_right:
            self.faults.append(f"Wrong: {what}")

    def _require_close(self, found: np.ndarray, expected: np.ndarray, what: str) -> None:
        self.require(found.shape == expected.shape and np.allclose(found, expected, 0, 1e-3), what)

    def predict(self, random: Random) -> None:
        """In turn, some models rest for long enough to be unloaded."""
        name = random.choice(self._models[int(time.monotonic() / 30) % 2 :: 2])
        case = ("boxes", self._large) if random.random() < 0.005 else (name, random.choice(self._small))
        self._require_close(_numbers(self._client.predict(*case)), self._expected[case], "predictions")

    def _gain_of(self, name: str) -> int:
        try:
            return round(self._client.model(name, ONES)["y"][0, 0] ** 0.5)
        except ServiceError as error:
            if error.status != 404:
                raise
            return 0

    def change_upload(self, random: Random) -> None:
        for name, gains in self._gains.items():
            self.require((found := self._gain_of(name)) in gains, "checks of an upload")
            self._gains[name] = {found}
        name, gain = random.choice(_UPLOADS), random.choice([0, *random.sample(range(1, 200), 4)])
        self._gains[name].add(gain)
        content = scaling(gain).SerializeToString() if gain else None
        if self._http.request("PUT" if gain else "DELETE", f"/v1/models/{name}", content=content).is_success:
            self._gains[name] = {gain}
            self.counts["uploads" if gain else "removals"] += 1

    def change_file(self, random: Random) -> None:
        """It is unloaded and loaded too."""
        self._http.post("/v2/repository/models/changing/unload")
        if self._http.post("/v2/repository/models/changing/load").is_success:
            self.require(self._gain_of("changing") == self._written[-1], "reloads")
            self._written = [self._written[-1], random.randrange(1, 200)]
            building.saved(scaling(self._written[-1]), self._folder / "models/changing.onnx")
            time.sleep(8)
            self.require(self._gain_of("changing") in self._written, "changed files")

    def detect(self, _: Random) -> None:
        self._detector = self._detector or self.enter_context(
            closing(FrigateClient(self._endpoint, self._camera, "yologeneric"))
        )
        if (rows := self._detector.detect(self._frame)) is not None:
            self._require_close(rows, self._rows, "frames")

    def overload(self, random: Random) -> None:
        def check_reply(answers: list[bytes]) -> None:
            found = _numbers(predictions_of(json.loads(answers[0]), None))
            self._require_close(found, self._expected["boxes", self._small[-1]], "answers under overload")

        def check_rows(answers: list[np.ndarray]) -> None:
            self._require_close(answers[0], self._rows, "answers under overload")

        if random.random() < 0.5:
            connect = partial(over_http, self._port, "/v1/models/boxes/predict", self._small[-1], 0.25)
            answers_of(connect, 64, 3, check_reply)
        else:
            answers_of(partial(as_frigate, self._endpoint, self._camera, self._frame, 0.05), 64, 3, check_rows)

    def repeat(self, work: Callable[[Random], None], pause: float) -> None:
        random = Random(work.__name__)
        while not self.stopped.wait(pause * random.uniform(0.5, 1.5)):
            try:
                with suppress(*_DOWN):
                    work(random)
            except ServiceError as error:
                self.counts[f"refusals: {error.code}"] += 1
                if error.code not in ("starting", "overloaded"):
                    self.faults.append(f"{work.__name__}: {error}")
            except Exception as error:
                self.faults.append(f"{work.__name__}: {error!r}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--minutes", type=float, default=60)
    seconds = 60 * (options := parser.parse_args()).minutes
    with tempfile.TemporaryDirectory() as folder, Soak(Path(folder), options.device) as soak:
        works = (
            (soak.predict, 0.2),
            (soak.detect, 0.2),
            (soak.change_upload, 3),
            (soak.change_file, 20),
            (soak.overload, 60),
        )
        threads = [threading.Thread(target=soak.repeat, args=each) for each in works]
        began, memory = time.monotonic(), []
        for thread in threads:
            thread.start()
        try:
            for tick in range(1, 601):
                time.sleep(max(began + seconds * tick / 600 - time.monotonic(), 0))
                if tick in (10, 20, 30):
                    soak.server.process.kill()
                    soak.restart()
                memory.append(resident_megabytes(soak.server.process.pid))
                if tick % 50 == 0:
                    print(
                        f"{options.minutes * tick / 600:g} minutes: {np.median(memory[-20:]):.0f} MB",
                        *soak.faults[:3],
                        flush=True,
                    )
        finally:
            soak.stopped.set()
            for thread in threads:
                thread.join()
        soak.change_upload(Random(0))
        errors = [line for line in soak.server.lines() if line["level"] == "error" and "damaged" not in str(line)]
    early, last = np.median(memory[90:110]), np.median(memory[-20:])
    print(dict(soak.counts), f"Memory: {early:.0f} MB after a sixth, and {last:.0f} MB at the end.", sep="\n")
    print(*(f"{count} times: {fault}" for fault, count in Counter(soak.faults).items()), *errors[:10], sep="\n")
    sys.exit(bool(soak.faults or errors or last > _MOST_GROWTH * early))


if __name__ == "__main__":
    main()
