"""`clserve predict` on videos and streams."""

import json
import socket
import struct
import threading
from io import BytesIO

import av
import numpy as np
import pytest
from typer.testing import CliRunner

from clserve import Client
from clserve.cli import app, video_reader
from clserve.cli.sources import shown, url_in
from clserve.cli.video_options import VideoError
from clserve.cli.video_reader import VideoReader
from clserve.client.predictions import with_pixels
from tests.models import building, picture_networks
from tests.serving import wait_until

COUNT = 12


def write_video(target, count=COUNT, sides=(90, 120), codec="libx264", **options):
    with av.open(target, "w", **options) as container:
        stream = container.add_stream(codec, 10)
        stream.codec_context.height, stream.codec_context.width = sides
        for number in range(count):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(building.photograph(*sides, number), "rgb24")))
        container.mux(stream.encode(None))
    return target


def frames_of(path):
    reader = VideoReader(path)
    frames = [(frame.seconds, frame.pixels()) for frame in reader]
    reader.require_whole()
    return frames


def overwrite(path, box, offset, *numbers):
    """In a box of an MP4 file, from the end of its name."""
    content = bytearray(path.read_bytes())
    struct.pack_into(f">{len(numbers)}i", content, content.rindex(box) + 4 + offset, *numbers)
    path.write_bytes(content)


def set_display_matrix(path, a, b, c, d):
    """It takes (x, y) to (ax + cy, bx + dy). The lowest PyAV cannot write one."""
    overwrite(path, b"tkhd", 40, *(round(each * 2**16) for each in (a, b, 0, c, d)))


def predict(model, *arguments):
    result = CliRunner().invoke(app, ["predict", str(model), *map(str, arguments)], catch_exceptions=False)
    return result, [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize(("matrix", "axes"), [((1, 0, 0, 1), (0, 1, 2)), ((0, 1, 1, 0), (1, 0, 2))])
def test_each_frame_has_a_line_and_is_drawn(model, tmp_path, matrix, axes):
    stored = frames_of(video := write_video(tmp_path / "12:30 door.MP4", format="mp4"))
    set_display_matrix(video, *matrix)
    result, lines = predict(model, video, "-o", tmp_path)
    assert result.exit_code == 0
    assert [(each["frame"], each["seconds"]) for each in lines] == [(number, number / 10) for number in range(COUNT)]
    drawn = frames_of(tmp_path / "12:30 door.found.MP4")
    assert [time for time, _ in drawn] == pytest.approx([each["seconds"] for each in lines])
    with Client.local(models=model) as client:
        for line, (_, pixels), (_, picture), frame in zip(lines, stored, drawn, VideoReader(video), strict=True):
            found = client.predict("yolo", upright := pixels.transpose(axes))
            if axes == (0, 1, 2):
                # A frame that needs no turning goes to the device as it was decoded.
                found = with_pixels(
                    client.predict("yolo", frame.decoded.to_ndarray(), {"image_format": "i420"}), frame.pixels
                )
            scores = [[each["score"] for each in own] for own in (line["predictions"], found.predictions)]
            assert scores[0]
            assert scores[0] == pytest.approx(scores[1], abs=1e-4)
            distances = [np.abs(picture.astype(int) - other).mean() for other in (np.asarray(found.draw()), upright)]
            assert distances[0] < distances[1]


def test_odd_sides_to_a_named_file(model, tmp_path):
    video = write_video(tmp_path / "odd.mkv", 2, (91, 121), codec="ffv1")
    assert predict(model, video, "-o", tmp_path / "new" / "out.mkv")[0].exit_code == 0
    assert [pixels.shape for _, pixels in frames_of(tmp_path / "new" / "out.mkv")] == [(92, 122, 3)] * 2


@pytest.mark.parametrize(("suffix", "codec"), [("mpg", "mpeg2video"), ("flv", "flv")])
def test_a_format_that_names_no_streams_in_a_header(tmp_path, suffix, codec):
    assert len(frames_of(write_video(tmp_path / f"video.{suffix}", codec=codec))) == COUNT


def test_bad_videos_are_reported_and_the_rest_go_on(model, tmp_path):
    whole = write_video(tmp_path / "whole.mp4", container_options={"movflags": "faststart"})
    (tmp_path / "text.mp4").write_text("no video")
    (tmp_path / "cut.mp4").write_bytes(whole.read_bytes()[: whole.stat().st_size * 2 // 3])
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"rtsp://admin:secret@127.0.0.1:{closed.getsockname()[1]}/door?password=secret"
        result, lines = predict(model, *(tmp_path / f"{name}.mp4" for name in ("absent", "text", "cut")), url, whole)
    assert result.exit_code == 1
    faults = [line for line in result.stderr.splitlines() if line.startswith("clserve: ")]
    causes = "No such file", "Invalid data", "cut short", "refused"
    assert [cause in fault for cause, fault in zip(causes, faults, strict=True)] == [True] * 4
    assert "secret" not in result.output
    assert sum(each["file"] == str(whole) for each in lines) == COUNT


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("RTSP://admin:se@cret@camera:554/door?pwd=secret", "rtsp://camera:554/door"),
        ("rtsp://admin:12/34@camera/door", "rtsp://..."),
        ("rtsp://camera/user=admin&password=secret&channel=1.sdp", "rtsp://camera/..."),
        ("http://camera?user=me@example.com&pwd=secret", "http://camera"),
    ],
)
def test_no_password_is_shown(url, expected):
    assert shown(url_in(url)) == expected


@pytest.mark.parametrize(
    "options",
    [{"format": "mpegts"}, {"format": "mp4", "container_options": {"movflags": "frag_every_frame+empty_moov"}}],
)
def test_a_live_stream_gives_its_newest_frame(options, camera, monkeypatch):
    monkeypatch.setattr(video_reader, "_PATIENCE_SECONDS", 0)
    content = write_video(BytesIO(), 100, **options).getvalue()
    reader = VideoReader(camera(content))
    assert reader.is_live
    wait_until(lambda: None in list(reader._frames.queue))
    assert [(frame.number, frame.seconds) for frame in reader] == [(99, pytest.approx(9.9))]


def test_what_a_matte_cuts_away_is_black(tmp_path):
    opacities = np.float32([1, 0]).repeat(16).reshape(1, 1, 1, 32)
    network = picture_networks.pixelwise(
        lambda build, image: build.Add(build.Conv(image, np.zeros((1, 3, 1, 1))), opacities), (1, 3, 32, 32)
    )
    model = picture_networks.written(tmp_path, "left", network, "task: matte\nparams: {preset: unit, activation: none}")
    predict(model, video := write_video(tmp_path / "in.mp4", 1), "-o", tmp_path / "out.mp4")
    ((_, before),), ((_, after),) = frames_of(video), frames_of(tmp_path / "out.mp4")
    assert after[:, :48].mean() == pytest.approx(before[:, :48].mean(), abs=4)
    assert after[:, 72:].mean() < 2 < before[:, 72:].mean()


@pytest.fixture
def camera():
    """Gives a URL that sends each of the contents to one connection, and then refuses any other."""
    with socket.create_server(("127.0.0.1", 0)) as server:

        def send(contents):
            for content in contents:
                with server.accept()[0] as connection:
                    connection.sendall(content)
            server.close()

        def start(*contents):
            threading.Thread(target=send, args=(contents,), daemon=True).start()
            return f"tcp://127.0.0.1:{server.getsockname()[1]}"

        yield start


def test_a_stream_is_reconnected_until_it_stays_away(camera, caplog, monkeypatch):
    monkeypatch.setattr(video_reader, "_PATIENCE_SECONDS", 3)
    content = write_video(BytesIO(), format="mpegts").getvalue()
    frames = list(reader := VideoReader(camera(content, b"", content)))
    numbers, times = [each.number for each in frames], [each.seconds for each in frames]
    assert (numbers, times) == (sorted(set(numbers)), sorted(set(times)))
    assert numbers[-1] == 2 * COUNT - 1
    notices = [record.getMessage() for record in caplog.records if record.name == "clserve"]
    assert [("Reconnecting" in each, "is back" in each) for each in notices] == [(1, 0), (0, 1), (1, 0)]
    with pytest.raises(VideoError, match=r"after 24 frames, and was not back.*refused"):
        reader.require_whole()


@pytest.mark.parametrize("every", [1, 5, 50])
def test_every_nth_frame(model, tmp_path, every):
    video = write_video(tmp_path / "video.mp4")
    lines = predict(model, video, "--every", every, "-o", tmp_path / "found.mp4")[1]
    assert [(each["frame"], each["seconds"]) for each in lines] == [
        (each, each / 10) for each in range(0, COUNT, every)
    ]
    assert [time for time, _ in frames_of(tmp_path / "found.mp4")] == pytest.approx([each["seconds"] for each in lines])
