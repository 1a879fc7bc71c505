import csv
import json
from pathlib import Path

import numpy as np
import pytest
from builders import blotches
from PIL import ImageDraw

import ssdcli
from ssdcli import Detections, Tracker
from ssdcli.inference.video import Frame
from ssdcli.report.video import video_writer


def follow(frames, lines=("0,100,200,100",), times=None, rate=10):
    """`frames` has, for each, rows of x, y, score and label. Returns the tracker and each frame's ids."""
    tracker, ids = Tracker(lines), []
    tracker.begin(0.3, ["car", "bus"])
    for number, rows in enumerate(frames):
        found = Detections.of(
            [(x - 20, y - 20, x + 20, y + 20) for x, y, _, _ in rows], *np.reshape(rows, (-1, 4)).T[2:]
        )
        ids.append(
            tracker.update(
                found, (400, 400), Frame(None, number, times[number] if times else number / 10, rate)
            ).tracks.tolist()
        )
    return tracker, ids


def crossings(tracker):
    return [(dict(line.forward), dict(line.backward)) for line in tracker.counts.lines]


def test_an_object_keeps_its_id_through_weak_scores_another_class_and_a_gap():
    down = [[(50, 20 + 8 * step, 0.1 if 5 < step < 9 else 0.35, step == 3)] for step in range(20)]
    tracker, ids = follow([*down[:12], [], [], [], *down[15:]])
    assert ids == [*[[1]] * 6, [], [], [], *[[1]] * 3, [], [], [], *[[1]] * 5]
    assert tracker.counts.tracks == {"car": 1} and crossings(tracker) == [({"car": 1}, {})]


def test_what_crosses_and_what_does_not():
    frames = [
        [(50, 180 - 8 * step, 0.5, 1), (120, 100 + 3 * (-1) ** step, 0.5, 0), (300, 20 + 8 * step, 0.5, 0)]
        + [(200, 300, 0.9, 0)] * (step == 7)  # a flicker
        + [(100, 300, 0.2, 0)]  # never sure
        for step in range(20)
    ]
    tracker, _ = follow(frames, ["0,100,200,100", (400, 100, 0, 100)])
    assert tracker.counts.tracks == {"bus": 1, "car": 2}
    assert crossings(tracker) == [({}, {"bus": 1}), ({"bus": 1}, {"car": 1})]


def test_a_live_source_is_judged_by_its_clock_not_by_its_frames():
    car = [[(50, y, 0.5, 0)] for y in (70, 85, 115, 130)]
    tracker, _ = follow(car, times=[0, 0.33, 0.67, 1], rate=30)
    assert crossings(tracker) == [({"car": 1}, {})]
    tracker, _ = follow(car, times=[0, 0.33, 600, 600.33], rate=30)  # an outage
    assert tracker.counts.tracks == {"car": 2} and crossings(tracker) == [({}, {})]


def test_ended_tracks_are_counted_and_forgotten():
    tracker, ids = follow([[(50, 50, 0.5, 0)] if step % 30 < 4 else [] for step in range(600)])
    assert tracker.counts.tracks == {"car": 20} and ids[-28] == [20] and not tracker._tracks


@pytest.fixture
def traffic():
    """A red rectangle goes down, and a blue one up. The frames come at uneven times."""
    with video_writer(Path("clip.mp4"), 10) as add:
        for step in range(12):
            image = blotches(1, (128, 96)).point(lambda value: value // 3)
            ImageDraw.Draw(image).rectangle((10, 4 + 4 * step, 44, 38 + 4 * step), fill="red")
            ImageDraw.Draw(image).rectangle((80, 54 - 4 * step, 114, 88 - 4 * step), fill="blue")
            add(image, step / 10 + (step > 5))
    return "clip.mp4"


def test_from_a_video_to_counts(ssd, trained, traffic):
    command = "detect", traffic, f"--weights={trained}"
    ran = ssd(*command, "--line=0,48,128,48", "--counts=counts.json", "--draw=drawn")
    counts = {
        "tracks": {"blue": 1, "red": 1},
        "lines": [{"line": [0, 48, 128, 48], "forward": {"red": 1}, "backward": {"blue": 1}}],
    }
    assert json.loads(Path("counts.json").read_text()) == counts and "2 objects in 12 frames" in ran.err
    entries = list(map(json.loads, ran.out.splitlines()))
    assert len({(one["label"], one["track"]) for entry in entries for one in entry["detections"]}) == 2
    drawn = ssdcli.Detector.load(trained).stream("drawn/clip.mp4.detected.mp4")
    assert [one.time for one in drawn] == [round(step / 10 + (step > 5), 3) for step in range(12)]

    for _ in range(2):  # it knows these files for its own
        ssd(*command, "--every=2", "--out=found.csv", "--counts=counts.json")
    rows = list(csv.DictReader(Path("found.csv").read_text("utf-8-sig").splitlines()))
    assert {row["track"] for row in rows} == {"1", "2"} and rows[-1]["frame"] == "10"
    assert ssdcli.detect(traffic, trained, lines=[(0, 48, 128, 48)]).tracked.as_json() == counts


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("clip.mp4 --line=0,0.5,1,0.5", "in pixels"),
        ("clip.mp4 --line=1,2,3", "X1,Y1,X2,Y2"),
        ("clip.mp4 --line=0,nan,9,9", "X1,Y1,X2,Y2"),
        ("clip.mp4 --line=0,200,100,200", "outside the 128x96"),
        ("samples --track", "is none"),
        ("samples --every=2", "needs a video"),
    ],
)
def test_wrong_flags(ssd, traffic, flags, words):
    assert words in ssd("detect", *flags.split(), code=2).err
