"""Counts the people who cross a line, and those who enter a zone, with supervision and trackers.

    pip install '.[track]'
    python examples/counting.py MODEL.onnx VIDEO --line 640 432 640 0 --zone 200 100 560 100 560 430 200 430

Places are in the video's pixels, and a person is where the centre of their box is. Left and right are as seen from the
line's start, so across a line that is drawn upwards, they are the picture's own.
"""

import argparse
from pathlib import Path

import numpy as np
import supervision as sv
from trackers import ByteTrackTracker

from clserve import Client


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("video")
    parser.add_argument("--line", nargs=4, type=int, required=True, metavar=("X1", "Y1", "X2", "Y2"))
    parser.add_argument("--zone", nargs="+", type=int, required=True, metavar="X Y", help="a polygon's corners")
    parser.add_argument("--label", default="person")
    parser.add_argument("--threshold", type=float, default=0.5, help="the score that starts a track")
    options = parser.parse_args()
    if len(options.zone) % 2 or len(options.zone) < 6:
        parser.error("--zone takes the x and y of at least three corners")

    rate, centre = sv.VideoInfo.from_video_path(options.video).fps, [sv.Position.CENTER]
    tracker = ByteTrackTracker(
        frame_rate=rate, track_activation_threshold=options.threshold, high_conf_det_threshold=options.threshold
    )
    # A box trembles, so it must stay across the line for two frames.
    line = sv.LineZone(sv.Point(*options.line[:2]), sv.Point(*options.line[2:]), centre, minimum_crossing_threshold=2)
    zone = sv.PolygonZone(np.reshape(options.zone, (-1, 2)), centre)
    visitors: set[int] = set()

    # The tracker follows a person who is partly hidden by boxes that score less.
    params = {"image_format": "bgr", "classes": [options.label], "score_threshold": options.threshold / 2}
    with Client.local(models=options.model) as client:
        for found in client.predict_many(options.model.stem, sv.get_video_frames_generator(options.video), params):
            people = tracker.update(found.to_supervision())
            people = people[people.tracker_id >= 0]
            line.trigger(people)
            visitors.update(people.tracker_id[zone.trigger(people)].tolist())

    print(f"Crossed to the right: {line.out_count}")
    print(f"Crossed to the left: {line.in_count}")
    print(f"Entered the zone: {len(visitors)}")


if __name__ == "__main__":
    main()
