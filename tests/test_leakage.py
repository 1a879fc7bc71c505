"""Training images and their near-duplicates are recognized, whichever way they reach an evaluation."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from builders import DOG, TINY, blotches, load, photo, sample, voc_xml, write, write_labels
from PIL import Image, ImageOps
from scripted import ScriptedBackend, install_scripted_model, read_json, write_weights

import ssdcli
from ssdcli.data.source import Data, DataSource
from ssdcli.inference.backends import SOURCE_DIGEST, SOURCE_NAME, file_digest
from ssdcli.metrics.errors import count_confusion
from ssdcli.metrics.pool import Pool
from ssdcli.metrics.scores import Scored, score
from ssdcli.workflows.train_data import load_training_data
from ssdcli.workflows.train_setup import _hash_training_images
from ssdcli.zoo.locate import BUILTIN

WEIGHTS = "--weights=model.safetensors"


def evaluate_dataset(ssd, *arguments):
    ssd("eval", *arguments, "--out=scores.json")
    return read_json("scores.json")


def load_with_teacher(*sources, **options):
    data = Data(list(map(DataSource, sources)), teacher="model.safetensors", **options)
    return load_training_data(data, "cpu", print, lambda *_: None)


def test_near_duplicates_of_absent_training_images_are_recognized(ssd, monkeypatch):
    install_scripted_model(monkeypatch)
    dataset = load(write_labels("voc", "data", {f"{name}.jpg": [DOG] for name in "abcdefgh"}))
    hashes = _hash_training_images(dataset, [])
    write_weights("model.safetensors", trained_on="".join(dataset.training_digests), perceptual_hashes=hashes)
    write_labels("voc", "other", {f"other-{name}.jpg": [DOG] for name in "abcdefgh"})
    transforms = ImageOps.mirror, ImageOps.flip, lambda image: image.point(lambda value: value * 0.8)
    for name, original, transform in zip("abc", dataset.splits["train"], transforms, strict=False):
        transform(Image.open(original.path)).save(f"other/other-{name}.jpg", quality=60)
    caveats = evaluate_dataset(ssd, "--dataset=other", WEIGHTS, "--negatives=other")["caveats"]
    assert "3 of the 8" in caveats["seen"] and "3 of the 8" in caveats["seen_negatives"]


def test_a_copy_within_the_scored_split_is_reported(ssd, monkeypatch):
    install_scripted_model(monkeypatch)
    write_labels("voc", "data", {f"{name}.jpg": [DOG] for name in "abc"})
    shutil.copy("data/a.jpg", "data/b.jpg")
    assert "1 of the 3" in evaluate_dataset(ssd, "--dataset=data", WEIGHTS)["caveats"]["repeated"]


@pytest.mark.parametrize("source", [WEIGHTS, "--detections=r.json"])
def test_a_class_filter_keeps_confusion_with_other_classes(ssd, monkeypatch, source):
    install_scripted_model(monkeypatch)
    detector, images = ssdcli.Detector.load("model.safetensors"), {}
    for name in (f"{letter}.png" for letter in "abcdefgh"):
        detections = detector(photo(name, seed=name), threshold=0.01)
        labels = [{"dog": "cat", "cat": "dog"}.get(label, label) for label in detections.names]
        images[name] = [(label, *box) for label, box in zip(labels, detections.boxes.tolist(), strict=True)]
    write_labels("voc", "data", images)
    ssd("detect", "data", WEIGHTS, "--threshold=0.01", "--out=r.json")
    errors = evaluate_dataset(ssd, "--dataset=data", source, "--class=dog")["errors"]
    assert errors == {"wrong class": 1, "poor box": 0, "duplicate": 0, "background": 0, "missed": 0}


def test_later_frames_of_a_fixed_camera_are_used(monkeypatch):
    install_scripted_model(monkeypatch)
    for index in range(30):
        pixels = np.array(blotches("camera"))
        pixels[:4, index : index + 4] = 0
        path = write(f"{'data' if index < 20 else 'extra'}/frame{index:02}.png", b"")
        Image.fromarray(pixels).save(path)
        if index < 20:
            write(path.with_suffix(".xml"), voc_xml([DOG]))
    shutil.copy("data/frame00.png", "extra/copy.png")
    samples = load_with_teacher("data", extra_photos=[Path("extra")]).splits["train"]
    assert [sample.path.stem for sample in samples if sample.origin] == [f"frame{n}" for n in range(20, 30)]


def test_a_teacher_adds_nothing_to_explicit_negatives(monkeypatch):
    install_scripted_model(monkeypatch)
    write_labels("voc", "dogs", {f"dog-{name}.png": [DOG] for name in "abcd"})
    write_labels("voc", "empty", {f"empty-{name}.png": [] for name in "abcd"})
    photo("extra/new.png"), shutil.copy("empty/empty-a.png", "extra/copy.png")
    samples = load_with_teacher("dogs", "empty", classes=["dog", "cat"], extra_photos=[Path("extra")]).split(
        "all"
    )
    assert [len(sample.boxes) for sample in samples if sample.origin == 1] == [0] * 4
    assert [sample.path.name for sample in samples if sample.origin == 2] == ["new.png"]


def test_an_onnx_file_without_metadata_uses_its_description(ssd):
    graph = onnx.load(BUILTIN.with_suffix(".onnx"))
    facts = {"ssd_export": "onnx"} | {entry.key: entry.value for entry in graph.metadata_props}
    del graph.metadata_props[:]
    onnx.save(graph, "model.onnx")
    assert "model.onnx.json" in ssd("detect", "samples", "--weights=model.onnx", code=1).err
    write("model.onnx.json", json.dumps(facts))
    assert ssdcli.Detector.load("model.onnx").classes == ssdcli.Detector.load("builtin").classes


def test_a_run_on_prelabels_records_them_and_its_kept_classes_stay_kept(ssd, monkeypatch):
    for name in "abcdefgh":
        photo(f"data/{name}.png")
    with monkeypatch.context() as patch:
        install_scripted_model(patch)
        ssd("detect", "data", WEIGHTS, "--format=yolo", "--out=data")
    options = "--dataset=data", *TINY[1:], "--set=train.steps=1"
    ssd("train", *options, TINY[0], "--class=dog", "--class=cat", "--out=first")
    result = read_json("first/result.json")
    assert "model_labelled" in result["caveats"] and sum(x["images"] for x in result["prelabels"]) == 8
    assert ssdcli.Detector.load("first").card.training.perceptual_hashes
    ssd("train", *options, "--weights=first", "--class=bird", "--keep=dog", "--keep=cat", "--out=second")
    command = "train", *options, "--weights=second", "--dry-run"
    assert "a frozen network for dog, cat" in ssd(*command).err
    write_labels("voc", "birds", {f"{name}.png": [("bird", *DOG[1:])] for name in "abcd"})
    output = ssd("train", "--dataset=birds", *command[2:], "--class=bird", "--class=cat").err
    assert "a frozen network for cat" in output and "drops the kept classes dog" in output


def test_an_export_is_scored_like_its_source_weights(ssd, monkeypatch):
    install_scripted_model(monkeypatch)
    dataset = load(write_labels("voc", "data", {f"{name}.jpg": [DOG] for name in "abcdefghij"}))
    write_weights("source.safetensors", step=1, made_split=True, trained_on="".join(dataset.training_digests))
    write_weights("model.safetensors", step=1, made_split=True)  # as an export's card is
    metadata = {SOURCE_NAME: "source.safetensors", SOURCE_DIGEST: file_digest(Path("source.safetensors"))}
    monkeypatch.setattr(ScriptedBackend, "metadata", metadata, raising=False)
    scores = evaluate_dataset(ssd, "--dataset=data", WEIGHTS)
    assert (scores["split"], scores["caveats"]) == ("val", {})
    Path("source.safetensors").unlink()
    scores = evaluate_dataset(ssd, "--dataset=data", WEIGHTS)
    assert (scores["split"], list(scores["caveats"])) == ("val", ["unknown_training"])


def test_unscored_classes_share_a_row_of_the_confusion_matrix():
    boxes = [[0, 0, 9, 9], [50, 50, 70, 70]]
    samples, detections = [sample(boxes[:1])], [ssdcli.Detections.of(boxes, [0.9, 0.9], [0, 0])]
    scores = score(samples, detections, ["dog"], "voc12")
    scores.unfiltered_pool = Pool.of([sample(boxes, [0, 2])], detections)
    counts, names = count_confusion(Scored(scores, samples, detections))
    assert names == ["dog", "other classes"] and counts[:, 0].tolist() == [1, 1, 0]
