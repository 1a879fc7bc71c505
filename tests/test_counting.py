"""Tracking and counting on scripted detections."""

import json
import os
import signal
from pathlib import Path

import pytest
from builders import clip, photo
from PIL import Image

from ssdcli import Detections, Detector, Tracker
from ssdcli.core.interrupts import OTHER_SIGNALS, stop_requests
from ssdcli.inference import detector as detector_module
from ssdcli.inference.sequences import split_sequences
from ssdcli.inference.video import Frame
from ssdcli.workflows import detect

FRAME_SIZE = 800, 400


def create_row(x, y, score=0.6, label=0, size=40):
    return [x - size / 2, y - size / 2, x + size / 2, y + size / 2], score, label


def run_tracker(frames, lines=((400, 0, 400, 400),), rate=30):
    """Boxes are clipped to the frame, and missed if less than 60% is visible."""
    tracker, outputs = Tracker(lines), []
    tracker.begin(0.3, ["car", "person"])
    for number, rows in enumerate(frames):
        detections = Detections.of(*zip(*rows, strict=True))
        boxes = detections.boxes.clip(0, FRAME_SIZE * 2)
        visible_area, area = ((x[:, 2:] - x[:, :2]).prod(axis=1) for x in (boxes, detections.boxes))
        detections = Detections(boxes, detections.scores, detections.labels)[visible_area >= 0.6 * area]
        outputs.append(tracker.update(detections, FRAME_SIZE, Frame(None, number, number / rate, rate)))
    return tracker.counts, outputs


def get_crossings(counts):
    return [(line.forward.total(), line.backward.total()) for line in counts.lines]


def test_tracking_only_adds_ids():
    frames = [
        [
            create_row(300 + 10 * step, 200, label=1),
            create_row(300 + 10 * step, 210, 0.2 if step == 7 else 0.5),
        ]
        for step in range(20)
    ]
    counts, outputs = run_tracker(frames)
    assert counts.tracks == {"person": 1, "car": 1} and get_crossings(counts) == [(0, 2)]
    assert [x.tracks.tolist() for x in outputs] == [[1] if step == 7 else [1, 2] for step in range(20)]
    for rows, output in zip(frames, outputs, strict=True):
        actual = zip(output.boxes.tolist(), output.scores, output.labels, strict=True)
        assert list(actual) == [row for row in rows if row[1] >= 0.3]


def test_one_box_with_two_classes_is_one_object():
    counts, outputs = run_tracker([[create_row(99, 99), create_row(100, 99, 0.4, 1)]] * 10)
    assert counts.tracks == {"car": 1} and outputs[-1].labels.tolist() == [0, 1]


@pytest.mark.parametrize("speed", [3, 20, 70])
def test_lines_near_the_border_count_every_object(speed):
    frames = [
        [create_row(200, y, size=120), create_row(600, 400 - y, size=120)] for y in range(-99, 540, speed)
    ]
    counts, _ = run_tracker(frames, [(0, y, 800, y) for y in (1, 10, 30, 200, 370, 399)])
    assert get_crossings(counts) == [(1, 1)] * 6 and not counts.warnings


@pytest.mark.parametrize(
    "centers",
    [
        [*[(200, 20 + step % 3) for step in range(30)], *[None] * 60],  # stationary at the border
        [*[None] * 9, *[(200 + 5 * step, 20) for step in range(30)], *[None] * 60],  # along the border
        [(200, 20 + 5 * step) for step in range(30)],  # already inside in the first frame
        [(200, 165 - 5 * step) for step in range(30)],  # still inside in the last frame
        [*[(200, 300 - 5 * step) for step in range(30)], *[None] * 60],  # occluded far from the border
    ],
)
def test_no_crossing_is_invented_at_the_border(centers):
    counts, _ = run_tracker([[create_row(*center)] if center else [] for center in centers], [(0, 5, 800, 5)])
    assert counts.tracks == {"car": 1} and get_crossings(counts) == [(0, 0)]


@pytest.mark.parametrize("rate", [5, 30, 60])
@pytest.mark.parametrize("speed", [36, 60, 100])
def test_an_object_faster_than_its_width_is_counted(speed, rate):
    frames = [[create_row(x, 80), create_row(800 - x, 320)] for x in range(25, 780, speed)]
    counts, _ = run_tracker(frames, rate=rate)
    assert counts.tracks == {"car": 2} and get_crossings(counts) == [(1, 1)] and not counts.warnings


@pytest.mark.parametrize(
    ("frames", "rate"),
    [
        ([[create_row(x, 200)] for x in range(30, 800, 240)], 30),
        ([[create_row(400, 200)], [], []], 0.5),
        ([[create_row(300, 200)], [create_row(230, 200), create_row(380, 200)]], 5),
    ],
)
def test_counts_warn_of_a_low_frame_rate(frames, rate):
    assert "frame rate" in run_tracker(frames, rate=rate)[0].as_json()["warnings"][0]


def test_weak_boxes_continue_a_track_after_a_gap():
    scores = [0.6] * 10 + [0] * 5 + [0.1] * 60 + [0.6] * 10
    frames = [[create_row(200 + 4 * step, 200, score)] if score else [] for step, score in enumerate(scores)]
    counts, _ = run_tracker(frames)
    assert counts.tracks == {"car": 1} and get_crossings(counts) == [(0, 1)]


@pytest.mark.parametrize(
    "expected",
    [
        [["1.jpg", "2.jpg", "10.jpg"]],
        [["a/f9.png", "a/f10.png"], ["b/f9.png", "b/f10.png"]],
        [["cam1_9.jpg", "cam1_10.jpg"], ["cam2_9.jpg", "cam2_10.jpg"]],
        [["12-00-58.jpg", "12-00-59.jpg", "12-01-00.jpg", "12-01-01.jpg"]],
        [["9_1700000001.jpg", "10_1700000002.jpg"]],
    ],
)
def test_numbered_images_form_sequences(expected):
    assert split_sequences(sorted(path for paths in expected for path in paths)) == expected


@pytest.fixture
def scripted_model(monkeypatch):
    """In each run of 12 frames, one box moves down through y=60."""
    steps = iter(range(1000))

    def merge(*_):
        box, score, label = create_row(50, 27 + 6 * (next(steps) % 12))
        return Detections.of([box], [score], [label])

    monkeypatch.setattr(detector_module, "merge", merge)
    monkeypatch.setattr(Detector, "_run", lambda self, inputs, *_, **__: (Detections.of() for _ in inputs))


def test_a_directory_of_frames_is_tracked_in_numeric_order(ssd, scripted_model):
    expected = [str(photo(f"frames/{number}.jpg")) for number in range(1, 13)]
    entries = json.loads(ssd("detect", "frames", "--line=0,60,100,60", "--counts=counts.json").out)
    assert [entry["image"] for entry in entries] == expected
    assert json.loads(Path("counts.json").read_text())["lines"][0]["forward"] == {"person": 1}
    assert [x.source for x in Detector.load("builtin").stream("frames", tracker=Tracker())] == expected
    assert "--resume" in ssd("detect", "frames", "--track", "--out=r.json", "--resume", code=2).err


def test_an_error_costs_only_its_source(ssd, scripted_model):
    Path("empty").mkdir(), Path("small").mkdir(), Image.new("RGB", (20, 20)).save("small/1.jpg")
    sources = "empty", "small", "missing.mp4", clip("a.mp4", 12)
    stderr = ssd("detect", *sources, "--line=0,60,100,60", "--counts=c.json", "--out=r.jsonl", code=1).err
    assert "small: The line" in stderr and "empty" in stderr and "missing.mp4" in stderr
    assert len(Path("r.jsonl").read_text().splitlines()) == 12
    assert json.loads(Path("c.json").read_text())["tracks"] == {"person": 1}


@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGHUP")
def test_sighup_leaves_every_output_and_replaces_no_complete_one(ssd, scripted_model, monkeypatch):
    command = "detect", clip("a.mp4", 12), "--out=r.jsonl", "--counts=c.json", "--draw=drawn"
    create_entry = detect.Entry.of

    def raise_sighup(*arguments, **frame):
        if frame["frame"] == 8:
            signal.raise_signal(signal.SIGHUP)
        return create_entry(*arguments, **frame)

    def read_outputs():
        return {path.name: path.read_bytes() for path in Path().rglob("*.*") if path.name != "a.mp4"}

    def run_until_sighup():
        with monkeypatch.context() as patch:
            patch.setattr(detect.Entry, "of", raise_sighup)
            previous = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the suite may run under nohup
            ssd(*command, code=1)
            signal.signal(signal.SIGHUP, previous)
        return read_outputs()

    partial = run_until_sighup()
    assert len(partial) == 3 and b"partial" in partial["c.json"] and partial["r.jsonl"].count(b"\n") == 9
    ssd(*command)
    complete, both = read_outputs(), run_until_sighup()
    assert len(complete) == 3 and len(both) == 6 and complete.items() <= both.items()
    ssd(*command)
    assert read_outputs().keys() == complete.keys()


def test_a_closed_stdout_leaves_the_other_outputs(scripted_model):
    class ClosedTerminal:
        def write(self, _):
            raise OSError(5, "Input/output error")

    request = detect.DetectRequest([str(clip("a.mp4", 3))], draw=Path("drawn"), counts=Path("c.json"))
    with pytest.raises(OSError):
        detect.detect(request, ClosedTerminal(), print)
    assert Path("c.json").exists() and Path("drawn/a.mp4.detected.mp4").exists()


@pytest.mark.parametrize("number", OTHER_SIGNALS)
@pytest.mark.parametrize("handler", [signal.SIG_DFL, signal.SIG_IGN])
def test_a_terminating_signal_requests_a_stop_unless_ignored(number, handler):
    previous = signal.signal(number, handler)
    with stop_requests() as stop:
        signal.raise_signal(number)
    assert signal.signal(number, previous) == handler and stop.is_set() == (handler == signal.SIG_DFL)


def test_drawings_are_skipped_and_counted(ssd, scripted_model):
    photo("images/a.jpg"), photo("images/b.png")
    ssd("detect", "images", "--draw=images/drawn")
    result = ssd("detect", "images")
    assert len(json.loads(result.out)) == 2 and "Skipped 2 images drawn by ssd" in result.err
    assert len(json.loads(ssd("detect", "images/drawn/a.jpg").out)) == 1
    ssd("detect", clip("a.mp4", 1), "--draw=.")
    assert "Skipped 1 file" in ssd("detect", *Path().glob("*.mp4")).err
