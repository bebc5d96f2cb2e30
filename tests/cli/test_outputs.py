"""The outputs of `clserve predict` among the user's own files, with odd names, and where they cannot be written."""

import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.test_exports import NAMES, export_flags, rows_of
from tests.cli.test_exports import photos as photos
from tests.cli.test_inputs import contents_of, files_in, predict, write_photographs
from tests.cli.test_video import write_video
from tests.models import embedders


def test_a_photograph_of_the_same_name_is_not_drawn_over(model, photos):
    before = contents_of(write_photographs(Path("other"), ["8.png"]))
    for flags in (["--resume"], []):
        assert predict(model, photos / "8.png", "-o", "other", *flags).exit_code == 0
        after = contents_of(Path("other"))
        assert (after.keys(), after["8.png"]) == ({"8.png", "8.found.png"}, before["8.png"])


def test_a_video_that_was_killed_before_its_header_is_drawn_again(model):
    predict(model, write_video("door.mp4", 2), "-o", "drawn")
    whole = contents_of(Path("drawn"))
    Path("drawn/door.mp4").write_bytes(whole["door.mp4"][:36])
    predict(model, "door.mp4", "-o", "drawn", "--resume")
    assert contents_of(Path("drawn")) == whole


def test_labels_that_people_drew_are_not_overwritten(model, photos):
    for name in (NAMES[0], "deep", NAMES[0]):
        assert predict(model, photos / name, "--export", "yolo=labels").exit_code == 0
    Path("labels/8.txt").write_text("0 0.5 0.5 0.1 0.1\n")
    before, result = contents_of(Path()), predict(model, photos, "--export", "yolo=labels", "--export", "csv=found.csv")
    assert "would overwrite labels/8.txt" in result.stderr
    assert contents_of(Path()) == before


def test_a_photograph_with_the_name_of_a_crop_is_not_overwritten(model, photos):
    label = json.loads(predict(model, photos / "8.png", "--json").stdout)["predictions"][0]["label"]
    before = contents_of(write_photographs(Path("sorted"), [f"{label}/8_1.jpg"]))
    assert "would overwrite" in predict(model, photos / "8.png", "--export", "crops=sorted").stderr
    assert before.items() <= contents_of(Path("sorted")).items()


def test_the_list_of_embeddings_does_not_replace_the_list_of_inputs(photos):
    model = embedders.written(Path("clip"), embedders.clip(), embedders.clip_files())
    Path("chosen.txt").write_text(listed := "photos/8.png\nphotos/elsewhere.png\n")
    assert "would overwrite chosen.txt" in predict(model, "-", "-o", "chosen.npy", listed=listed).stderr
    assert Path("chosen.txt").read_text() == listed


@pytest.mark.parametrize(
    "names",
    [
        ["é" * 124 + f"{number}.webp" for number in (10, 11)],
        [os.fsdecode(name) for name in (b"caf\xe8.jpg", b"caf\xe9.jpg")],
        ["-o.jpg", "a\nb.jpg"],
    ],
    ids=["longest", "Latin-1", "like a flag"],
)
def test_odd_names_stay_apart(model, names):
    write_photographs(Path("odd"), names)
    flags = "odd", "--json", "-o", "drawn", *export_flags("out")
    result = predict(model, *flags)
    assert (result.exit_code, len(set(files_in(result))), len(contents_of(Path("drawn")))) == (0, 2, 2)
    assert len({each["image_id"] for each in json.loads(Path("out/results.json").read_text())}) == 2
    assert len(list(Path("out/crops").rglob("*.jpg"))) == len(rows_of("out/results.csv"))
    assert predict(model, *flags, "--resume").stderr.startswith("0 done, 0 failed, 2 skipped")


def test_a_name_that_no_file_can_have_fails_alone(model):
    result = predict(model, "x" * 300 + ".jpg", "photos/8.png", "--json", "-o", "drawn")
    assert (result.exit_code, files_in(result)) == (1, ["photos/8.png"])


def run(model, *arguments, **options):
    command = [sys.executable, "-m", "clserve", "predict", model, *arguments]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False, **options)


def test_an_export_is_finished_though_nobody_reads_the_output(model, photos):
    reading, writing = os.pipe()
    os.close(reading)
    result = run(model, photos, "--export", "csv=found.csv", stdout=writing)
    os.close(writing)
    assert (result.returncode, {row["file"] for row in rows_of("found.csv")}) == (0, {f"photos/{n}" for n in NAMES})


def test_standard_output_that_is_full(model, photos):
    with Path("/dev/full").open("wb") as full:
        result = run(model, photos, stdout=full)
    assert result.returncode == 1
    assert result.stderr.endswith("clserve: Standard output cannot be written: No space left on device.\n")


@pytest.mark.parametrize(
    ("given", "flags"),
    [
        ("photos", ["--export", "coco=out/results.json"]),
        ("photos", ["-o", "out"]),
        ("door.mp4", ["-o", "out", "--export", "yolo=out/labels"]),
    ],
)
def test_a_run_that_has_no_room_ends_and_can_be_resumed(model, given, flags):
    write_video("door.mp4", 45)
    # This also builds the kernels, whose files would pass the limit.
    assert predict(model, given, *flags).exit_code == 0
    whole = contents_of(Path("out"))
    shutil.rmtree("out")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max(map(len, whole.values())) * 2 // 3, limits[1]))
    try:
        result = predict(model, given, *flags)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (result.exit_code, result.stderr.count("\n"), "cannot be written" in result.stderr) == (1, 1, True)
    assert not list(Path("out").glob("*.draft"))
    assert predict(model, given, *flags, "--resume").exit_code == 0
    assert contents_of(Path("out")) == whole
