"""Tracking in video: a 1080p file beside Ultralytics, the host's time for each stage, and memory over an hour.

python -m benchmarks.video
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import av
import numpy as np
from PIL import Image

from benchmarks.model_files import PHOTOGRAPHS, model
from benchmarks.parts import compared, parser_for, run_parts
from benchmarks.peers.worker import Peer
from benchmarks.timing import median_ms
from clserve import Client
from clserve.cli.reports import as_json
from clserve.cli.video import predict_video
from clserve.cli.video_options import VideoOptions
from clserve.cli.video_reader import VideoReader
from clserve.cli.video_tracks import Tracker

# Its sides are free, so it takes the rectangle that Ultralytics does.
NAME = "yolov8n-free"
RATE = 25
# That start tracks. Weaker ones, which only continue them, are to be added.
BOXES = 12
_MOST_BUILDING_SECONDS = 15


def _panning(path: Path, height: int, width: int, count: int) -> Path:
    """In H.264, across rows of photographs, at two pixels a frame."""
    side = height // 2
    tiles = cycle([np.asarray(Image.fromarray(each()).resize((side, side))) for each in PHOTOGRAPHS])
    scene = np.vstack([np.hstack(list(islice(tiles, (width + 2 * count) // side | 1))) for _ in range(2)])
    scene = np.pad(scene, ((0, 0), (0, side), (0, 0)), "reflect")
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(unfinished := path.with_suffix(".part"), "w", "mp4") as container:
        stream = container.add_stream("libx264", RATE, {"preset": "veryfast", "crf": "18", "g": str(2 * RATE)})
        stream.codec_context.height, stream.codec_context.width = height, width
        for left in range(0, 2 * count, 2):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(scene[:, left : left + width].copy(), "rgb24")))
        container.mux(stream.encode(None))
    return unfinished.replace(path)


def _clip(options: argparse.Namespace) -> Path:
    count = options.frames or (240 if options.on_gpu else 40)
    return path if (path := options.models / f"1080p-{count}.mp4").exists() else _panning(path, 1080, 1920, count)


def _threshold(client: Client, clip: Path) -> float:
    """At the usual one, an untrained network finds hundreds of boxes."""
    found = (client.predict(NAME, frame.pixels(), {"score_threshold": 0.01}) for frame in VideoReader(clip, 30))
    return float(np.median([each.predictions[BOXES]["score"] for each in found]))


def _job(client: Client, clip: Path, threshold: float) -> list[int]:
    """All that `clserve predict --track` does once it has its model, but print. Gives each frame's count of boxes."""
    counts, options = [], VideoOptions(track=True, threshold=threshold)
    for each in predict_video(partial(client.predict, NAME), clip, None, options, lambda _: None):
        as_json(clip, each.found, frame=each.number, seconds=each.seconds)
        counts.append(len(each.found.predictions))
    return counts


def _until_built(job: Callable[[], object], client: Client) -> bool:
    """Each size of batch has kernels of its own. False if some are still to come."""
    deadline, quiet = time.monotonic() + _MOST_BUILDING_SECONDS, 0
    while quiet < 2 and time.monotonic() < deadline:
        job()
        quiet = 0 if client.health()["cache"]["building"] else quiet + 1
    return quiet == 2


def beside_ultralytics(options: argparse.Namespace) -> Iterator[dict]:
    """It gets the same thresholds, and ByteTrack. Its default tracker adds optical flow, which ours does not have."""
    function, path = "with_ultralytics.track", model(options, NAME)
    with (
        closing(Peer(options.peer_python, "torch", options.on_gpu)) as peer,
        Client.local(options.device, models=path, precision=options.precision) as client,
    ):
        threshold = _threshold(client, clip := _clip(options))
        least = Tracker(RATE, threshold).params["score_threshold"]
        peer.send("prepare_call", function, (str(clip), options.precision, least, threshold), 1)
        is_built = _until_built(job := partial(_job, client, clip, threshold), client)
        (theirs,) = peer.receive()
        timers = {"clserve": partial(median_ms, job, 1), "Ultralytics": partial(peer.call, "time_ms", function)}
        row = compared(options, f"YOLOv8n with tracking, on {len(theirs)} frames of 1080p H.264", timers)
        process, thread = time.process_time(), time.thread_time()
        ours = job()
        processor = {"in all": time.process_time() - process, "serial": time.thread_time() - thread}
        if len(ours) != len(theirs):
            raise SystemExit(f"clserve gave {len(ours)} frames, and Ultralytics {len(theirs)}.")
        yield row | {
            "frames a second": {name: 1e3 * len(ours) / ms for name, ms in row["ms"].items()},
            "boxes a frame": {"clserve": float(np.mean(ours)), "Ultralytics": float(theirs.mean())},
            "processor ms a frame": {name: 1e3 * seconds / len(ours) for name, seconds in processor.items()},
            "precision": options.precision,
            "kernels built": is_built,
        }


def _processor_ms(results: Iterable[object]) -> float:
    """For each, on all threads together."""
    started = time.process_time()
    count = sum(1 for _ in results)
    return 1e3 * (time.process_time() - started) / count


def stages(options: argparse.Namespace) -> Iterator[dict]:
    with Client.local(options.device, models=model(options, NAME), precision=options.precision) as client:
        threshold = _threshold(client, clip := _clip(options))
        tracker = Tracker(RATE, threshold)
        frames = list(VideoReader(clip))
        found = [
            client.predict(NAME, each.decoded.to_ndarray(), {**tracker.params, **each.display.yuv_params(each.decoded)})
            for each in frames
        ]
    followed = []
    works = {
        "decoding": (each for path in [clip] for each in VideoReader(path)),
        "copying YUV": (each.decoded.to_ndarray() for each in frames),
        "RGB in its place": (each.pixels() for each in frames),
        "tracking": (followed.append(tracker.follow(each, number / RATE)) for number, each in enumerate(found)),
        "JSON": (as_json(clip, each) for each in followed),
    }
    yield {"work": "Processor ms for a frame of 1080p"} | {name: _processor_ms(work) for name, work in works.items()}


def _repeated(minute: Path, path: Path, times: int) -> Path:
    with av.open(path, "w") as container:
        for turn in range(times):
            with av.open(minute) as source:
                own = source.streams.video[0]
                stream = container.streams[0] if turn else container.add_stream_from_template(own)
                for packet in (each for each in source.demux(own) if each.size):
                    shift = round(60 * turn / float(own.time_base))
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    container.mux(packet)
    return path


def resident_megabytes(process: int) -> float:
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.partition("VmRSS:")[2].split()[0]) * 1024 / 1e6


def memory(options: argparse.Namespace) -> Iterator[dict]:
    """Of the command itself, once for each second of video. The frames and the model are small, for speed."""
    from tests.models import building

    with tempfile.TemporaryDirectory() as folder:
        minute = _panning(Path(folder, "minute.mp4"), 120, 160, 60 * RATE)
        video = _repeated(minute, Path(folder, "hour.mp4"), options.minutes)
        path = building.saved(building.yolo(), Path(folder, "small.onnx"))
        flags = "--track", "--device", options.device, "--param", "max_detections=15"
        command = [sys.executable, "-m", "clserve", "predict", *flags, path]
        # A compiler's memory would flatter the first minute.
        subprocess.run([*command, minute], check=True, stdout=subprocess.DEVNULL)
        with subprocess.Popen([*command, video], stdout=subprocess.PIPE) as process:
            # It is still there, because its last seconds' lines do not fit in the pipe.
            last = (60 * options.minutes - 4) * RATE
            samples = [resident_megabytes(process.pid) for _ in islice(process.stdout, 0, last, RATE)]
            process.stdout.read()
        if process.returncode:
            raise SystemExit("clserve predict failed.")
    first, most = max(samples[:60]), max(samples)
    work = f"Memory over {options.minutes} minutes of video, with tracking"
    yield {"work": work, "MB": {"first minute": first, "most": most}, "ratio": most / first}


if __name__ == "__main__":
    parser = parser_for(__doc__, PARTS := {"ultralytics": beside_ultralytics, "stages": stages, "memory": memory})
    parser.add_argument("--precision", choices=("model", "float16"), default="model")
    parser.add_argument("--frames", type=int, help="of the 1080p file: 240 on a GPU, and otherwise 40")
    parser.add_argument("--minutes", type=int, default=60)
    parser.set_defaults(rounds=3)
    run_parts(parser.parse_args(), PARTS)
