import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from builders import TINY_SETTINGS, load, network, photo, write
from PIL import Image

from ssdcli import Detector
from ssdcli.core.boxes import pairwise_iou
from ssdcli.core.errors import SsdError
from ssdcli.export.verify import verify_detections
from ssdcli.models.weights import save_weights
from ssdcli.report.video import video_writer
from ssdcli.zoo.locate import BUILTIN


@pytest.fixture
def photos(shapes):
    Path("photos/deep").mkdir(parents=True)
    for number, name in enumerate(["b.jpg", "deep/b.jpg", "a[red]é.JPG"]):
        shutil.copy(shapes / f"JPEGImages/val0{number}.jpg", f"photos/{name}")
    write("photos/._b.jpg", "resource fork")
    write("photos/notes.txt", "no picture")
    return Path("photos")


def test_folders_to_json_and_drawings(ssd, trained, photos):
    ran = ssd("detect", photos, "--weights", trained, "--out", "results.json", "--draw", "drawn")
    entries = json.loads(Path("results.json").read_text())
    assert [entry["image"] for entry in entries] == [
        "photos/a[red]é.JPG",
        "photos/b.jpg",
        "photos/deep/b.jpg",
    ]
    assert (entries[0]["width"], entries[0]["height"]) == (128, 96)
    assert {found["label"] for found in entries[0]["detections"]} == {"red", "blue"}
    assert ran.out == "" and "blue" in ran.err and str(trained) in ran.err.splitlines()[0]
    assert json.loads(ssd("detect", photos, "--weights", trained).out) == entries
    for name in ("b.jpg", "deep/b.jpg"):
        assert np.abs(np.asarray(Image.open(f"drawn/{name}"), int) - Image.open(photos / name)).max() > 100


def test_an_unreadable_file_is_named_and_skipped(ssd, trained, photos):
    write("photos/half[/b].jpg", (photos / "b.jpg").read_bytes()[:1500])
    write("photos/\x1b[2J.jpg", "")
    ran = ssd("detect", photos, "gone.jpg", "--weights", trained, "--out", "results.json", code=1)
    assert "half[/b].jpg" in ran.err and "gone.jpg" in ran.err and "\x1b" not in ran.err
    assert len(json.loads(Path("results.json").read_text())) == 3


def test_photos_are_never_overwritten(ssd, trained, photos):
    before = {path: path.read_bytes() for path in photos.rglob("*.jpg")}
    ssd("detect", photos, "--weights", trained, "--draw", photos, code=2)
    ssd("detect", photos, "--weights", trained, "--draw", photos / "deep", code=2)
    ssd("detect", photos, "--weights", trained, "--out", photos / "b.jpg", code=2)
    assert {path: path.read_bytes() for path in before} == before


def test_our_own_drawings_are_not_detected_on(ssd, trained, photos):
    first, second = (
        ssd("detect", photos, "--weights", trained, "--draw", photos / "out").out for _ in range(2)
    )
    assert first == second


def test_detect_output_scores_like_the_model(ssd, trained, shapes):
    ssd("detect", shapes / "JPEGImages", "--weights", trained, "--threshold", 0.01, "--out", "found.json")
    direct = ssd("eval", "--dataset", shapes, "--weights", trained).out
    assert "VOC2012" in direct
    assert ssd("eval", "--dataset", shapes, "--detections", "found.json").out == direct


def test_paths_images_and_arrays(trained, photos):
    detector, image = Detector.load(trained), Image.open(photos / "b.jpg")
    results = [detector(source) for source in ("photos/b.jpg", photos / "b.jpg", image, np.asarray(image))]
    assert len(results[0]) >= 2
    assert all(np.array_equal(found.boxes, results[0].boxes) for found in results)
    assert len(detector(image, threshold=results[0].scores[0])) == 1
    with pytest.raises(SsdError, match="uint8"):
        detector(np.zeros((3, 10, 10)))


def test_class_names_stay_text(ssd):
    model = network("lite", *TINY_SETTINGS, "detect.min_score=0", classes=["[bold]a[/b]"])
    save_weights(Path("w.safetensors"), model.state_dict(), model.card)
    assert "[bold]a[/b]" in ssd("detect", photo("a.jpg"), "--weights", "w.safetensors", "--threshold", 0).err


def test_a_model_that_knows_none_of_the_classes(ssd, shapes):
    model = network("lite", *TINY_SETTINGS)
    save_weights(Path("w.safetensors"), model.state_dict(), model.card)
    assert (
        "none of the data's classes"
        in ssd("eval", "--dataset", shapes, "--weights", "w.safetensors", code=1).err
    )


def test_filters_by_class(ssd, trained, photos):
    entries = json.loads(ssd("detect", photos, "--weights", trained, "--class", "RED").out)
    assert {found["label"] for entry in entries for found in entry["detections"]} == {"red"}
    assert "Did you mean 'blue'" in ssd("detect", photos, "--weights", trained, "--class", "bleu", code=2).err


def test_class_agnostic_nms(trained, photos):
    detector = Detector.load(trained)
    overlaps = [
        np.triu(pairwise_iou(found.boxes, found.boxes), 1).max()
        for found in (detector(photos / "b.jpg", 0, agnostic_nms=choice) for choice in (False, True))
    ]
    assert overlaps[0] > detector.card.detect.nms_iou >= overlaps[1]


def test_json_lines_and_csv_hold_the_same(ssd, trained, photos):
    shutil.copy(photos / "b.jpg", "=1+1.jpg")
    Image.new("RGB", (50, 50)).save("empty.png")
    for name in ("r.json", "r.jsonl", "r.csv"):
        ssd("detect", "=1+1.jpg", "empty.png", "--weights", trained, "--out", name)
    entries = json.loads(Path("r.json").read_text())
    assert list(map(json.loads, Path("r.jsonl").read_text().splitlines())) == entries
    *rows, empty = csv.DictReader(Path("r.csv").read_text("utf-8-sig").splitlines())
    assert [[float(row[key]) for key in ("x1", "y1", "x2", "y2")] for row in rows] == [
        found["box"] for found in entries[0]["detections"]
    ]
    assert (rows[0]["image"], empty["image"], empty["label"]) == ("'=1+1.jpg", "empty.png", "")


@pytest.mark.parametrize(("format", "out"), [("coco", "labels.json"), ("voc", "labels"), ("yolo", "labels")])
def test_labels_are_read_back_with_the_same_boxes(ssd, trained, photos, format, out):
    arguments = "detect", photos, "--weights", trained
    entries = json.loads(ssd(*arguments).out)
    ssd(*arguments, "--format", format, "--out", out)
    ssd("check", out, "--images", photos)
    dataset = load(out, images=photos)
    read = {str(sample.path): sample for sample in dataset.split("all")}
    for entry in entries:
        sample, found = read[entry["image"]], entry["detections"]
        assert [dataset.classes[label] for label in sample.labels] == [one["label"] for one in found]
        np.testing.assert_allclose(sample.boxes, [one["box"] for one in found], atol=0.011)
    assert "never overwritten" in ssd(*arguments, "--format", format, "--out", out, code=2).err


@pytest.mark.parametrize("source", ["clip.mp4", "0"])
def test_a_video_or_camera_gives_a_line_a_frame(ssd, trained, shapes, monkeypatch, source):
    with video_writer(Path("clip.mp4"), 10) as write_frame:
        for number in range(5):
            write_frame(Image.open(shapes / f"JPEGImages/val0{number}.jpg"), number / 10)
    capture = cv2.VideoCapture
    monkeypatch.setattr(cv2, "VideoCapture", lambda name: capture("clip.mp4" if name == 0 else name))
    is_camera = source == "0"  # this one hurries through the clip, and stops answering
    ran = ssd("detect", source, "--weights", trained, "--draw", "drawn", code=int(is_camera))
    lines = list(map(json.loads, ran.out.splitlines()))
    assert lines[-1]["frame"] == 4
    assert is_camera or [line["time"] for line in lines] == [n / 10 for n in range(5)]
    for line in lines:
        sample = load(shapes).splits["val"][line["frame"]]
        red = next(found["box"] for found in line["detections"] if found["label"] == "red")
        assert pairwise_iou(np.array([red]), sample.boxes[sample.labels == 1]) > 0.6
    drawn = Detector.load(trained).stream(f"drawn/{source}.detected.mp4")
    assert [result.size_wh for result in drawn] == [(128, 96)] * len(lines)


def test_a_file_that_is_no_video(ssd, trained):
    assert "bad.mp4" in ssd("detect", write("bad.mp4", "text"), "--weights", trained, code=1).err


def test_the_first_command_needs_no_model_photo_or_torch():
    command = [sys.executable, "-X", "importtime", "-m", "ssdcli", "detect", "samples", "--device", "cpu"]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    cat, coffee, photographer = (
        [one["label"] for one in entry["detections"]] for entry in json.loads(ran.stdout)
    )
    assert (cat[0], photographer[0]) == ("cat", "person") and "cup" in coffee
    assert "built-in" in ran.stderr
    assert "torch" not in {line.rsplit("|", 1)[-1].strip() for line in ran.stderr.splitlines()}


def test_the_built_in_models_copy_agrees_with_it():
    fast, plain = (Detector.load("builtin", "cpu", precision) for precision in ("auto", "float32"))
    assert (type(fast.backend).__name__, type(plain.backend).__name__) == ("OnnxBackend", "TorchBackend")
    assert fast.card == plain.card
    assert verify_detections(plain.backend.model, fast.backend, tolerance=0.01) < 0.01
    assert BUILTIN.stat().st_size <= 8_000_000


def test_out_follows_a_link(ssd, trained, photos):
    Path("link.json").symlink_to("real.json")
    ssd("detect", photos, "--weights", trained, "--out", "link.json")
    assert Path("link.json").is_symlink() and len(json.loads(Path("real.json").read_text())) == 3


def test_earlier_results_and_labels_are_not_lost(ssd):
    ssd("detect", "samples", "--out=found.json")
    ssd("detect", "samples", "--out=labels.json", "--format=coco")
    before = {name: Path(name).read_bytes() for name in ("found.json", "labels.json")}
    assert "left as it was" in ssd("detect", "sampels", "--out=found.json", code=1).err
    assert "no earlier result" in ssd("detect", "samples", "--out=labels.json", code=2).err
    assert before == {name: Path(name).read_bytes() for name in before}
    assert "labels.json" in ssd("detect", "samples", "--out=labels", "--format=coco", code=2).err
    for kind in ("jsonl", "json"):
        ssd("detect", "samples", "--out=found.json", f"--format={kind}")
