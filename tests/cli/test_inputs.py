"""What `clserve predict` makes of folders, globs and lists, and where it draws each input."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from typer.testing import CliRunner

from clserve import SetupError
from clserve.cli import app
from clserve.cli.inputs import Listing
from tests.cli.test_video import frames_of, write_video
from tests.models import building

TREE = "a.jpg", "day 1/a.jpg", "day 1/a.png", "day 1/late/b.JPG", "day 2/a.jpg", "z.webp"


def write_photographs(folder, names):
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(building.photograph(seed=seed)).save(folder / name)
    return folder


def contents_of(folder):
    return {each.relative_to(folder).as_posix(): each.read_bytes() for each in folder.rglob("*") if each.is_file()}


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_photographs(Path("photos"), TREE)


def predict(model, *arguments, listed=None):
    return CliRunner().invoke(app, ["predict", str(model), *map(str, arguments)], listed, catch_exceptions=False)


def files_in(result):
    return [json.loads(line)["file"] for line in result.stdout.splitlines()]


def names_of(*given):
    return [each.name for each in Listing(given, []).inputs]


def test_a_folder_is_read_whole_and_drawn_as_the_same_tree(model, photos):
    write_photographs(photos, [".hidden.jpg", "@eaDir/a.jpg", ".thumbnails/a.jpg"])
    (photos / "notes.txt").write_text("no image")
    (photos / "day 2/cut.jpg").write_bytes(b"")
    result = predict(model, photos, "--json", "-o", "found")
    assert (result.exit_code, files_in(result)) == (1, [f"photos/{name}" for name in TREE])
    assert contents_of(Path("found")).keys() == {*TREE[:-1], "z.webp.png"}
    fault, closing = result.stderr.splitlines()[-2:]
    assert fault.startswith("clserve: photos/day 2/cut.jpg: ")
    assert closing.startswith("6 done, 1 failed, 1 skipped")


@pytest.mark.parametrize("given", ["photos", "photos/**/*.*"])
@pytest.mark.parametrize("output", ["photos", "photos/found", "photos/day 1"])
def test_no_photograph_is_overwritten_and_no_output_is_read(model, photos, given, output):
    before = contents_of(photos)
    flags = "--json", "-o", output, "--export", "crops=photos/crops", "--export", "yolo=photos"
    first, after = predict(model, given, *flags), contents_of(photos)
    assert before.items() < after.items()
    expected = [f"photos/{name}" for name in TREE if "day 1" not in output or "day 1" not in name]
    assert files_in(first) == files_in(predict(model, given, *flags)) == expected
    assert contents_of(photos).keys() == after.keys()


def test_an_output_that_is_a_link_to_an_input_is_not_followed(model, photos):
    Path("found").mkdir()
    Path("found/a.jpg").symlink_to((photos / "z.webp").resolve())
    before = contents_of(photos)
    assert predict(model, photos, "-o", "found").exit_code == 0
    assert contents_of(photos) == before


def test_no_two_inputs_share_an_output(model, photos):
    write_photographs(photos, ["z.webp.png", "A.jpg"])
    assert predict(model, photos, "-o", "found", "--export", "yolo=labels").exit_code == 0
    for folder in ("found", "labels"):
        assert len({name.casefold() for name in contents_of(Path(folder)) if name[0] != "."}) == len(TREE) + 2


def test_names_that_collide_keep_their_folders(photos):
    assert names_of("photos/day 1/late", "photos/a.jpg") == ["b.JPG", "a.jpg"]
    assert names_of("photos/day 2", "photos/day 1/a.jpg") == ["day 2/a.jpg", "day 1/a.jpg"]


def test_a_link_back_to_a_folder_is_followed_once(photos):
    (photos / "day 2/back").symlink_to(photos.resolve())
    assert names_of("photos") == list(TREE)


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("photos/*.jpg", ["a.jpg"]),
        ("photos/**/a.jpg", ["a.jpg", "day 1/a.jpg", "day 2/a.jpg"]),
        ("photos/day ?", TREE[1:-1]),
        ("photos/**", TREE),
    ],
)
def test_globs(photos, pattern, names):
    assert names_of(pattern) == list(names)


def test_a_name_with_brackets_is_no_glob(photos):
    assert names_of(str(write_photographs(Path("trip [2]"), ["a.jpg"]))) == ["a.jpg"]


@pytest.mark.parametrize(("given", "cause"), [("photos/*.tif", "No file matches"), ("empty", "no images or videos")])
def test_nothing_to_read_is_an_error(photos, given, cause):
    Path("empty").mkdir()
    with pytest.raises(SetupError, match=cause):
        names_of(given)


@pytest.mark.parametrize("form", ["{}\n{}", "\ufeff{}\r\n\r\n{}\r\n", "{}\0{}\0", '"{}" \n"{}"\n'])
def test_a_list_on_standard_input(model, photos, form):
    names = ["photos/day 2/a.jpg", "photos/day 1/a.jpg"]
    assert files_in(predict(model, "-", "--json", "-o", "found", listed=form.format(*names))) == names
    assert contents_of(Path("found")).keys() == {"day 1/a.jpg", "day 2/a.jpg"}


def test_an_animated_gif_is_a_video_and_so_is_a_file_in_a_folder(model, tmp_path):
    first, *others = (Image.fromarray(building.photograph(seed=seed)) for seed in range(3))
    first.save(tmp_path / "moving.gif", save_all=True, append_images=others, duration=200)
    first.save(tmp_path / "still.gif")
    write_video(tmp_path / "video.mp4", 2)
    lines = map(json.loads, predict(model, tmp_path, "--json", "-o", tmp_path / "found").stdout.splitlines())
    assert [each.get("seconds") for each in lines] == [0, 0.2, 0.4, None, 0, 0.1]
    assert len(frames_of(tmp_path / "found/moving.gif.mp4")) == 3


def test_a_terminal_shows_the_rate_and_the_results_stay_plain(model, photos):
    terminal, own_end = pty.openpty()
    command = [sys.executable, "-m", "clserve", "predict", model, photos, "--json"]
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=own_end, env=os.environ | {"TERM": "xterm"}, check=True
    )
    shown = os.read(terminal, 2**16).decode()
    os.close(terminal)
    os.close(own_end)
    assert len(files_in(result)) == len(TREE)
    assert "6/6" in shown
    assert shown.count("images a second") > 1
