"""Rules that hold for every format alike."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from builders import DOG, coco_json, contents, load, photo, problems, voc_xml, write, write_labels
from PIL import Image

import ssdcli
from ssdcli.core.classes import COCO, VOC, join_classes
from ssdcli.training.augment import Augmenter
from ssdcli.training.batches import TrainingSet

FORMATS = ["voc", "coco", "yolo", "cvat", "labelme"]


def found(*objects):
    return [{"label": name, "score": 0.9, "box": box} for name, *box in objects]


def scores(ssd, pictures):
    write(
        "found.json",
        json.dumps([{"image": name, "detections": found(*own)} for name, own in pictures.items()]),
    )
    ssd("eval", "--dataset=data", "--detections=found.json", "--split=all", "--out=scores.json")
    return json.loads(Path("scores.json").read_text())


@pytest.mark.parametrize("format", FORMATS)
def test_one_flag_says_what_unlabelled_photos_are(ssd, format):
    done, waiting = {f"{n}.jpg": [DOG] for n in range(3)}, {f"new{n}.jpg": [] for n in range(6)}
    write_labels(format, "data", done | (waiting if format in ("coco", "cvat") else {}))
    for name in waiting:
        photo(f"data/{name}", seed=name)
    assert contents(load("data", unlabelled="skip")) == done
    assert contents(load("data", unlabelled="background")) == done | waiting
    if format in ("voc", "labelme"):
        assert contents(load("data")) == done
    else:
        assert "--unlabelled" in ssd("check", "data", code=1).err


@pytest.mark.parametrize("format", FORMATS)
def test_unlabelled_photos_in_a_folder_of_their_own(format):
    write_labels(format, "data/done", {"a.jpg": [DOG]})
    photo("data/empty scenes/b.jpg")
    assert contents(load("data")) == {"a.jpg": [DOG]}
    assert problems(load("data"), "no label")[0].file == "data/empty scenes/b.jpg"
    assert contents(load("data", unlabelled="background")) == {"a.jpg": [DOG], "b.jpg": []}


@pytest.mark.parametrize("format", FORMATS)
def test_repeated_rows_count_once(ssd, format):
    cat = ("cat", *DOG[1:])
    write_labels(format, "data", {"a.jpg": [DOG, cat, DOG, cat], "b.jpg": [DOG]})
    assert len(problems(load("data"), "repeated")) == 2
    assert scores(ssd, {"a.jpg": [DOG, cat], "b.jpg": [DOG]})["map"] == pytest.approx(1)


def long_rows(tail):
    rng, expected = np.random.default_rng(0), {}
    for number in range(12):
        (x, y), (w, h) = rng.uniform(0.25, 0.75, 2), rng.uniform(0.1, 0.3, 2)
        box = np.array([x - w / 2, y - h / 2, x + w / 2, y + h / 2])
        photo(f"data/{number}.jpg")
        write(f"data/{number}.txt", "0 " + " ".join(map(str, tail(box, [x, y, w, h]))))
        expected[f"{number}.jpg"] = [("0", *(pytest.approx(v, abs=0.01) for v in box * [120, 80, 120, 80]))]
    return expected


def marks(box, *flag):
    return [v for share in (0.3, 0.5, 0.6) for v in (*(box[:2] + share * (box[2:] - box[:2])), *flag)]


@pytest.mark.parametrize(
    "row",
    [
        lambda box, cxcywh: [*cxcywh, *marks(box)],
        lambda box, cxcywh: [*cxcywh, *marks(box, 2)],
        lambda box, cxcywh: [*cxcywh, *marks(box), -1, -1],
        lambda box, cxcywh: box[[0, 1, 2, 1, 2, 3, 0, 3]],
    ],
    ids=["landmarks", "with visibility", "one hidden", "four corners"],
)
def test_boxes_with_landmarks_are_told_from_polygons(row):
    expected = long_rows(row)
    assert contents(load("data")) == expected
    assert not any(problem.fatal for problem in load("data").problems)


def test_rows_that_read_both_ways_are_a_question(ssd):
    write_labels("yolo", "data", {"a.jpg": []})
    write("data/a.txt", "0 0.5 0.5 0.6 0.5 0.55 0.7")
    assert "task: segment" in ssd("check", "data", code=1).err
    Path("data/classes.txt").unlink()
    write("data/data.yaml", "task: segment\nnames: [dog]")
    assert contents(load("data")) == {"a.jpg": [("dog", 60, 40, 72, 56)]}


@pytest.mark.parametrize("format", ["yolo", "coco"])
def test_classes_that_one_list_declares_stay_apart(ssd, format):
    pictures = {"a.jpg": [("k", *DOG[1:])], "b.jpg": [("K", *DOG[1:])]}
    write_labels(format, "data", pictures, classes=("K", "k"))
    assert contents(load("data")) == pictures
    assert scores(ssd, pictures)["per_class"] == pytest.approx({"K": 1, "k": 1})
    assert join_classes(["K", "k", "Q"], ["k", "q"]).tolist() == [-1, 0, 1]


def test_vocs_classes_are_cocos():
    assert [COCO[label] for label in join_classes(VOC, COCO)[[0, 10, 13, 15, 17, 19]]] == [
        *("airplane", "dining table", "motorcycle", "potted plant", "couch", "tv")
    ]
    assert join_classes(VOC, COCO).min() >= 0
    detector = ssdcli.Detector.load("builtin")
    assert detector.labels_of(["aeroplane", "TVmonitor"]).nonzero()[0].tolist() == [4, 62]


def test_a_box_marked_to_be_ignored_is_neither_object_nor_background(ssd):
    write_labels("coco", "data", {"a.jpg": [DOG]})
    document = coco_json({"a.jpg": [DOG, ("dog", 60, 0, 120, 40)]})
    document["annotations"][1] |= {"ignore": 1, "iscrowd": 0}
    write("data/labels.json", json.dumps(document))
    plain = Augmenter(ssdcli.config.schema.AugmentConfig(), (64, 64), (0, 0, 0)).plain()
    _, boxes, _, crowds, _ = TrainingSet(load("data").splits["train"], plain, 0).batch([(0, 0)])
    assert (boxes.shape, crowds.tolist()) == ((1, 1, 4), [[[0.5, 0, 1, 0.5]]])
    assert scores(ssd, {"a.jpg": [DOG]})["map"] == pytest.approx(1)


def turned_photo(name, orientation, size):
    exif = Image.Exif()
    exif[0x0112] = orientation
    photo(f"data/{name}.jpg", exif=exif)
    write(f"data/{name}.xml", voc_xml([DOG], size=size))


def test_the_set_settles_whether_labels_follow_the_exif_rotation():
    turned_photo("upside down", 3, (120, 80))
    assert contents(load("data"))["upside down.jpg"] == [DOG]
    turned_photo("stored", 6, (120, 80))
    assert contents(load("data"))["upside down.jpg"] == [("dog", 70, 20, 110, 60)]
    turned_photo("upright", 8, (80, 120))
    assert set(contents(load("data"))) == {"stored.jpg", "upright.jpg"}
    assert problems(load("data"), "some do not")[0].file == "data/upside down.xml"


def test_borrowed_photos_do_not_change_the_metric():
    write_labels("voc", "data", {"a.jpg": [DOG]})
    origin = "<folder>VOC2007</folder><source><database>The VOC2007 Database</database></source>"
    write("data/a.xml", voc_xml([DOG]).replace("<filename>", f"{origin}<filename>"))
    shutil.copytree("data", "mine")
    write_labels("voc", "mine", {"b.jpg": [DOG]})
    assert (load("data").metric, load("mine").metric) == ("voc07", "voc12")
