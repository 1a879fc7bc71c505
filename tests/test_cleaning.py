"""What is done about wrong labels, and how `ssd check` tells of it."""

import json
import math
import shutil
from pathlib import Path

import pytest
from builders import DOG, blotches, contents, load, photo, problems, voc_xml, write, write_labels

GOOD = {f"good{n}.jpg": [DOG] for n in range(3)}


@pytest.mark.parametrize("format", ["coco", "yolo", "cvat", "labelme"])
@pytest.mark.parametrize(
    ("box", "becomes", "words"),
    [
        ((5, 5, 5, 30), None, "no area"),
        ((5, math.nan, 20, 30), None, "non-numeric"),
        ((5, 5, math.inf, 30), None, "non-numeric"),
        ((55, 60, 10, 20), (10, 20, 55, 60), "wrong order"),
        ((-4, 5, 125, 30), (0, 5, 120, 30), "reaches outside"),
        ((100, 50, 900, 700), None, "wrong units or resized"),
    ],
)
def test_a_wrong_box(format, box, becomes, words):
    dataset = load(write_labels(format, "data", GOOD | {"bad.jpg": [DOG, ("dog", *box)]}))
    assert contents(dataset)["bad.jpg"] == [DOG, *([("dog", *becomes)] if becomes else [])]
    (problem,) = problems(dataset, words)
    assert "bad." in problem.file + problem.detail and not problem.fatal


def test_voc_corners_are_ordered_before_counting_from_1():
    write_labels("voc", "data", {"a.jpg": [("dog", 49, 59, 11, 21), ("dog", 4, 4, 5, 5)]})
    assert contents(load("data")) == {"a.jpg": [DOG, ("dog", 4, 4, 5, 5)]}


def test_a_picture_whose_boxes_are_all_lost_is_no_background():
    assert contents(load(write_labels("coco", "data", GOOD | {"bad.jpg": [("dog", 5, 5, 5, 5)]}))) == GOOD


@pytest.mark.parametrize(
    ("format", "box"),
    [("coco", (0.1, 0.2, 0.5, 0.6)), ("voc", (-0.9, -0.8, 0.5, 0.6)), ("yolo", (900, 900, 5000, 4000))],
)
def test_wrong_units_stop_training(ssd, format, box):
    write_labels(format, "data", {name: [("dog", *box)] for name in GOOD})
    ran = ssd("check", "data", code=1)
    assert "wrong units" in ran.out and "check the units" in ran.err


@pytest.mark.parametrize("size", [(0, 0), None, ("", "unknown")])
def test_without_a_recorded_size_the_pictures_own_counts(size):
    photo("data/a.jpg")
    write("data/a.xml", voc_xml([DOG], size=size))
    assert load("data").splits["train"][0].size_wh == (120, 80)


def test_photos_changed_after_labelling():
    write_labels("voc", "data", GOOD | {"half.jpg": [DOG], "cropped.jpg": [DOG]})
    photo("data/half.jpg", (60, 40)), photo("data/cropped.jpg", (80, 80))
    dataset = load("data")
    assert contents(dataset) == GOOD | {"half.jpg": [("dog", 5, 10, 25, 30)]}
    assert [problem.file for problem in problems(dataset, "resized")] == ["data/cropped.xml", "data/half.xml"]


@pytest.mark.parametrize("format", ["voc", "labelme"])
def test_a_photo_without_a_label_file_is_not_labelled_yet(format):
    write_labels(format, "data", GOOD)
    photo("data/new.jpg")
    assert contents(load("data")) == GOOD
    assert [problem.file for problem in problems(load("data"), "no label file")] == ["data/new.jpg"]


def test_yolo_photos_without_label_files(ssd):
    write_labels("yolo", "data", {f"{n}.jpg": [DOG] for n in range(9)})
    photo("data/sky.jpg")
    assert contents(load("data"))["sky.jpg"] == []
    photo("data/sea.jpg")
    assert "--unlabelled" in ssd("check", "data", code=1).err
    assert [len(contents(load("data", unlabelled=choice))) for choice in ("background", "skip")] == [11, 9]


@pytest.mark.parametrize(("format", "suffix"), [("voc", "xml"), ("labelme", "json"), ("yolo", "txt")])
def test_a_damaged_label_file_costs_one_picture(format, suffix):
    write_labels(format, "data", GOOD | {"bad.jpg": [DOG]})
    write(f"data/bad.{suffix}", Path(f"data/bad.{suffix}").read_bytes()[:8])
    assert contents(load("data")) == GOOD
    assert problems(load("data"), "damaged")[0].file == f"data/bad.{suffix}"


def test_missing_and_damaged_photos():
    write_labels("voc", "data", GOOD | {"gone.jpg": [DOG], "half.jpg": [DOG]})
    Path("data/gone.jpg").unlink()
    write("data/half.jpg", Path("data/half.jpg").read_bytes()[:1200])
    dataset = load("data")
    assert contents(dataset) == GOOD
    assert [problem.file for problem in problems(dataset, "photo")] == ["data/gone.xml", "data/half.jpg"]


def test_spellings_are_one_class():
    write_labels("voc", "data", {"a.jpg": [DOG, DOG, ("Dog", *DOG[1:]), (" dog", *DOG[1:])]})
    assert load("data").classes == ["dog"]
    assert "'Dog'" in problems(load("data"), "spelt")[0].detail


def val_names(folder):
    return {sample.path.name for sample in load(folder).splits["val"]}


def test_a_made_split_stays_put():
    write_labels("voc", "data", {f"{n}.jpg": [DOG] for n in range(0, 120, 2)})
    before = val_names("data")
    write_labels("voc", "data", {f"{n}.jpg": [DOG] for n in range(1, 120, 2)})
    assert {name for name in val_names("data") if int(name[:-4]) % 2 == 0} == before
    assert 12 < len(val_names("data")) < 36
    assert val_names(shutil.copytree("data", "moved")) == val_names("data")


def test_near_identical_shots_stay_together():
    write_labels("voc", "data", {f"{n}.jpg": [DOG] for n in range(40)})
    before = val_names("data")
    for n in range(40):
        shot = blotches(f"{n}.jpg").transform((120, 80), 1, (1, 0, 120, 79), 2).point(lambda value: value + 6)
        shot.save(f"data/{n} again.jpg", quality=60)
        write(f"data/{n} again.xml", voc_xml([DOG]))
    assert val_names("data") == before | {name.replace(".", " again.") for name in before}


def test_a_test_split_is_never_the_validation_split():
    write_labels("voc", "data/train", GOOD)
    write_labels("voc", "data/test", {"t.jpg": [DOG]})
    assert val_names("data") < set(GOOD)


def test_leaks_and_classes_without_validation_objects():
    write_labels("voc", "data/train", {"a.jpg": [DOG, ("cat", 1, 1, 9, 9)]})
    write_labels("voc", "data/val", {"b.jpg": [DOG]})
    shutil.copy("data/train/a.jpg", "data/val/b.jpg")
    dataset = load("data")
    assert [(p.file, p.detail) for p in problems(dataset, "same photo")] == [
        ("data/val/b.jpg", "data/train/a.jpg")
    ]
    assert [p.detail for p in problems(dataset, "no validation object")] == ["cat"]


def test_check_groups_repeats_and_draws(ssd):
    write_labels("labelme", "data", {f"[b]{n}.jpg": [DOG, ("dog", 5, 5, 5, 5)] for n in range(40)})
    shown = ssd("check", "data", "--draw", "drawn").out
    assert "40 x box with no area: the box is dropped" in shown and "[b]0.json" in shown
    assert len(shown.splitlines()) < 16
    assert {path.name.split("-")[0] for path in Path("drawn").iterdir()} == {"train", "val", "augmented"}
    assert len(json.loads(ssd("check", "data", "--json").out)["problems"]) == 40
    ssd("check", "data", "--draw", "data/drawn", code=2)
