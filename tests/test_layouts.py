"""Exports as the labeling tools lay them out, and the splits that result."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from builders import DOG, contents, load, names, photo, voc_xml, write, write_labels
from PIL import Image

from ssdcli import SsdError
from ssdcli.core import classes
from ssdcli.core.problems import Fault
from ssdcli.data.load import load_dataset
from ssdcli.data.mirroring import is_mirror_safe
from ssdcli.data.source import Data, DataSource
from ssdcli.data.splits import restore_split
from ssdcli.formats import archive

CAT = ("cat", *DOG[1:])


def get_problems(dataset, kind):
    return [problem for problem in dataset.problems if problem.kind is kind]


@pytest.fixture
def export(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    return Path(shutil.make_archive("export", "zip", write_labels("yolo", "source", {"a.jpg": [DOG]})))


def test_zip_is_read_again_when_it_changes(export):
    assert contents(load(export)) == contents(load(export)) == {"a.jpg": [DOG]}
    shutil.make_archive("export", "zip", write_labels("yolo", "source", {"a.jpg": [CAT]}))
    assert contents(load(export)) == {"a.jpg": [CAT]}


def test_invalid_zip_is_refused(export, monkeypatch):
    with pytest.raises(SsdError, match="cannot be read as a ZIP"):
        load(write("truncated.zip", export.read_bytes()[:200]))
    with zipfile.ZipFile(export, "a") as file:
        file.writestr("../a.txt", "")
    with pytest.raises(SsdError, match="outside the archive"):
        load(export)
    monkeypatch.setattr(archive, "MAX_EXTRACTED_BYTES", 10)
    with pytest.raises(SsdError, match="its limit is"):
        load(export)


@pytest.mark.parametrize("stem", ["0a1b2c3d-my_dog", "0a1b2c3d__my%20dog"])
def test_label_studio_prefix(stem):
    photo("originals/my dog.jpg")
    write(f"data/labels/{stem}.xml", voc_xml([DOG]))
    assert contents(load("data", images="originals")) == {"my dog.jpg": [DOG]}


@pytest.mark.parametrize("directory", ["AnnotationsVisualization", "previews"])
def test_drawings_do_not_replace_images(directory):
    photo("data/JPEGImages/a.jpg"), photo(f"data/{directory}/a.jpg")
    write("data/Annotations/a.xml", voc_xml([DOG]))
    assert [sample.path.parent.name for sample in load("data").split("all")] == ["JPEGImages"]


@pytest.mark.parametrize(
    ("class_list", "expected_object", "kind"),
    [
        ("dog\ncat", DOG, Fault.NEARER_CLASS_LIST),
        ("Katze\nHund", CAT, Fault.UNUSED_CLASS_LIST),
    ],
)
def test_class_list_near_the_labels(class_list, expected_object, kind):
    write_labels("yolo", "data/train", {"a.jpg": [DOG]})
    write("data/train/classes.txt", class_list)
    write("data/data.yaml", "train: train\nnames: [cat, dog]")
    dataset = load("data")
    assert contents(dataset) == {"a.jpg": [expected_object]} and get_problems(dataset, kind)


def test_irreconcilable_class_lists_stop_training():
    write_labels("yolo", "data/train", {"a.jpg": [DOG, ("fox", 1, 1, 9, 9)]}, ["dog", "fox"])
    write("data/data.yaml", "train: train\nnames: [cat, dog]")
    assert get_problems(load("data"), Fault.CONFLICTING_CLASS_LISTS)


@pytest.mark.parametrize("path", ["data", "data/data.yaml", "data/train", "voc"])
def test_missing_image_is_named(path):
    write_labels("yolo", "data/train", {"a.jpg": [DOG], "lost.jpg": [DOG]})
    write("data/data.yaml", "train: train\nnames: [dog, cat]")
    Path("data/train/lost.jpg").unlink()
    write(write_labels("voc", "voc", {"a.jpg": [DOG]}) / "lost.xml", voc_xml([DOG], "a.jpg"))
    (problem,) = (problem for problem in load(path).problems if problem.loses_labels)
    assert problem.kind is Fault.PHOTO_NOT_FOUND and problem.detail.startswith("lost.*")


def test_vott_lists():
    write_labels("voc", "data", {f"{index}.jpg": [DOG] for index in range(4)})
    lists = {"dog_train": "0.jpg 1\n1.jpg -1\n2.jpg 1", "dog_val": "3.jpg 1", "train_val": "2.jpg -1"}
    for name, text in lists.items():
        write(f"data/ImageSets/Main/{name}.txt", text)
    write("data/ImageSets/Main/val.csv", "0.jpg")
    dataset = load("data")
    assert names(dataset) == {"train": ["0.jpg", "1.jpg"], "val": ["2.jpg", "3.jpg"]}
    assert [Path(problem.file).name for problem in dataset.problems] == ["val.csv"]


@pytest.mark.parametrize("format", ["voc", "yolo", "labelme", "coco", "cvat"])
def test_background_dataset_is_negative_for_every_class(format):
    write_labels("voc", "dogs", {"a.jpg": [DOG]})
    write_labels(format, "empty", {"b.jpg": []}, classes=())
    samples = load_dataset(Data([DataSource("dogs"), DataSource("empty")])).split("all")
    assert [(sample.path.name, sample.unlabelled) for sample in samples] == [("a.jpg", None), ("b.jpg", None)]


def test_directory_name_does_not_change_the_metric():
    write_labels("voc", "VOC2007", {"a.jpg": [DOG]})
    write("VOC2007/a.xml", voc_xml([DOG]).replace("<filename>", "<folder>VOC2007</folder><filename>"))
    assert load("VOC2007").metric == "voc12"
    write_labels("voc", "copy", {"000001.jpg": [(name, *DOG[1:]) for name in classes.VOC]})
    assert load("copy").metric == "voc07"


def test_every_class_is_trained_and_added_images_move_none_to_val():
    def add_images(indices):
        write_labels("voc", "data", {f"{i}.jpg": [(f"class{i % 16}", *DOG[1:])] for i in indices})
        dataset = load("data")
        assert dataset.count_objects("train").all()
        return set(names(dataset)["train"])

    assert add_images(range(32)) <= add_images(range(32, 56))


def test_restored_split_is_in_reading_order():
    dataset = load(write_labels("voc", "data", {f"{index:02}.jpg": [DOG] for index in range(16)}))
    saved = {"train": dataset.split("all"), "val": []}
    write("run/split.json", json.dumps({name: {s.digest: "" for s in x} for name, x in saved.items()}))
    assert restore_split(dataset, Path("run"))
    assert [sample.path.name for sample in dataset.splits["train"]] == [f"{i:02}.jpg" for i in range(16)]


@pytest.mark.parametrize(("name", "step"), [("clip{}_frame_{:06}", 64), ("{}-{}", 8)])
def test_frames_of_a_panning_camera_stay_in_one_split(name, step):
    for clip in range(4):
        blocks = np.random.default_rng(clip).integers(0, 256, (16, 128, 3), np.uint8)
        panorama = Image.fromarray(blocks).resize((512, 64), Image.Resampling.NEAREST)
        for frame in range(8):
            write(f"data/{name.format(clip, frame)}.xml", voc_xml([DOG], size=None))
            panorama.crop((step * frame, 0, step * frame + 64, 64)).save(
                f"data/{name.format(clip, frame)}.png"
            )
    train, val = ({file.removeprefix("clip")[0] for file in files} for files in names(load("data")).values())
    assert not train & val


def test_recurring_objects_do_not_disable_flips():
    """Each object is in two scenes, so mirroring removes its best match without swapping any classes."""
    rng = np.random.default_rng(0)
    textures = rng.integers(0, 256, (96, 16, 16, 3), np.uint8)
    for index, texture_ids in enumerate(
        np.concatenate([rng.permutation(96) for _ in range(2)]).reshape(-1, 8)
    ):
        objects = [(f"class{x % 8}", 16 * i, 0, 16 * i + 16, 16) for i, x in enumerate(texture_ids)]
        write(f"data/{index}.xml", voc_xml(objects, size=None))
        Image.fromarray(np.hstack(textures[texture_ids])).save(f"data/{index}.png")
    assert is_mirror_safe(load("data"))


def test_class_lookup_is_linear(monkeypatch):
    calls, tidy_name = [], classes.tidy_name
    monkeypatch.setattr(classes, "tidy_name", lambda name: calls.append(name) or tidy_name(name))
    load(write_labels("coco", "data", {"a.jpg": [DOG]}, ["dog", *(f"product {i}" for i in range(300))]))
    assert len(calls) < 20 * 300


def test_check_takes_the_dataset_flag(ssd):
    write_labels("voc", "dogs", {"a.jpg": [DOG]}), write_labels("voc", "cats", {"b.jpg": [CAT]})
    assert json.loads(ssd("check", "dogs", "--dataset", "cats", "--json").out)["classes"] == ["dog", "cat"]
    assert "--dataset" in ssd("check", code=2).err
