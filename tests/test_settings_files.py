"""data.yaml, darknet's files and lists of splits are followed exactly."""

import json
from pathlib import Path

import pytest
from builders import DOG, contents, load, names, photo, problems, write, write_labels

ROW = "0 0.25 0.5 0.33333333 0.5\n"


def yolo_set(root, **splits):
    for split, stems in splits.items():
        for stem in stems.split():
            photo(f"{root}/images/{split}/{stem}.jpg")
            write(f"{root}/labels/{split}/{stem}.txt", ROW)


@pytest.mark.parametrize(
    ("file", "text", "train"),
    [
        (
            "sets/v2/both.yaml",
            "train: [images/train, ../v1/images/train]\nval: ../v1/images/val",
            ["a1", "a2"],
        ),
        ("sets/inside.yaml", "train: [v1/images/train, v2/images/train]\nval: v1/images/val", ["a1", "a2"]),
        ("cfg/absolute.yaml", "train: {top}/sets/v1/images/train\nval: {top}/sets/v1/images/val", ["a1"]),
        ("cfg/relative.yaml", "train: ../sets/v1/images/train\nval: ../sets/v1/images/val", ["a1"]),
        ("cfg/from_here.yaml", "path: sets/v1\ntrain: images/train\nval: images/val\ntest:", ["a1"]),
        ("cfg/windows.yaml", "path: ..\\sets\ntrain: v3\\images\\train\nval: v1\\images\\val", ["a3"]),
        ("cfg/lists.yaml", "path: ../sets\ntrain: v3/some.txt\nval: v1/images/val", ["a3"]),
    ],
)
def test_paths_that_exist_are_not_guessed_at(file, text, train):
    for version in "123":
        yolo_set(f"sets/v{version}", train=f"a{version}", val=f"b{version}")
    write("sets/v3/some.txt", "./images/train/a3.jpg\n")
    write("sets/v3/labels/val/b3.txt", "7 0.5 0.5 0.1 0.1")  # not named, so no concern of ours
    write(file, text.format(top=Path.cwd()) + "\nnames: [dog]")
    dataset = load(file)
    assert names(dataset) == {"train": [f"{stem}.jpg" for stem in train], "val": ["b1.jpg"]}
    assert dataset.problems == []


def test_each_set_in_a_folder_follows_its_own_file():
    for name in ("cat", "dog"):
        yolo_set(f"data/{name}", train=f"{name}1", val=f"{name}2")
        write(f"data/{name}/data.yaml", f"train: images/train\nval: images/val\nnames: [{name}]")
    assert {name: objects[0][0] for name, objects in contents(load("data")).items()} == {
        f"{name}{n}.jpg": name for name in ("cat", "dog") for n in (1, 2)
    }


def test_two_files_that_name_other_photos_are_a_question(ssd):
    yolo_set("data", train="a", val="b", night="c")
    write("data/day.yaml", "train: images/train\nval: images/val\nnames: [dog]")
    write("data/night.yaml", "train: images/night\nval: images/val\nnames: [dog]")
    assert "night.yaml" in ssd("check", "data", code=1).err


@pytest.mark.parametrize("passed", ["darknet/cfg/x.data", "darknet"])
def test_darknets_paths_start_above_the_file(passed):
    write_labels("yolo", "darknet/data/obj", {"a.jpg": [DOG], "b.jpg": [DOG], "c.jpg": [DOG]}).joinpath(
        "classes.txt"
    ).unlink()
    write("darknet/cfg/x.data", "train = data/one.txt\nvalid = data/two.txt\nnames = data/x.names")
    for name, text in {"one.txt": "data/obj/a.jpg", "two.txt": "data/obj/b.jpg", "x.names": "dog"}.items():
        write(f"darknet/data/{name}", text)
    write("darknet/cfg/x.names", "cat")
    assert (load(passed).classes, names(load(passed))) == (["dog"], {"train": ["a.jpg"], "val": ["b.jpg"]})


@pytest.mark.parametrize("format", ["voc", "yolo", "labelme", "coco"])
@pytest.mark.parametrize(
    ("train", "val"),
    [
        ("ImageSets/Main/default.txt", "ImageSets/Main/Validation.txt"),
        ("ImageSets/train_list.txt", "ImageSets/val_list.txt"),
        ("autosplit_train.txt", "autosplit_val.txt"),
        ("splits/trainSet.txt", "splits/dev.txt"),
        (None, "val2017.txt"),
    ],
)
def test_lists_however_their_tool_names_them(format, train, val):
    write_labels(format, "data", {f"{stem}.jpg": [DOG] for stem in "abc"}, ["dog"])
    if train:
        write(f"data/{train}", "a\n./images/c.jpg\n")
    write(f"data/{val}", "b\n")
    write("data/ImageSets/Main/dog_default.txt", "a  1\nb -1\n")
    dataset = load("data")
    assert (names(dataset), dataset.problems) == ({"train": ["a.jpg", "c.jpg"], "val": ["b.jpg"]}, [])


def test_lists_that_cannot_be_used_are_named():
    write_labels("voc", "data", {f"{stem}.jpg": [DOG] for stem in "abc"})
    for name, text in {"train": "a\nc", "val": "b", "train_small": "a", "night": "c", "test": "zzz"}.items():
        write(f"data/ImageSets/Main/{name}.txt", text)
    assert {Path(problem.file).stem for problem in problems(load("data"), "no split's own")} == {
        "train_small",
        "night",
        "test",
    }


def test_label_studios_yolo_export():
    photo("data/images/a.jpg")
    write("data/labels/a.txt", ROW)
    write("data/classes.txt", "dog\n")
    write("data/notes.json", json.dumps({"categories": [{"id": 0, "name": "dog"}], "info": {"year": 2026}}))
    assert contents(load("data")) == {"a.jpg": [DOG]}


@pytest.mark.parametrize(
    "name", ["ImageSets/Main/holdout.txt", "train_errors.txt", "removed_from_training.txt"]
)
def test_a_stray_list_takes_no_photo_away(name):
    write_labels("voc", "data", {f"{stem}.jpg": [DOG] for stem in "abcd"})
    write(f"data/{name}", "a\n")
    assert len(contents(load("data"))) == 4
    assert problems(load("data"), "no split's own")[0].file == f"data/{name}"


@pytest.mark.parametrize("names_of_lists", ["trainlist vallist", "cars_train cars_val", "train_val dev"])
def test_other_names_of_lists(names_of_lists):
    write_labels("voc", "data", {f"{stem}.jpg": [DOG] for stem in "abc"})
    for name, text in zip(names_of_lists.split(), ("a\nc", "b"), strict=True):
        write(f"data/{name}.txt", text)
    assert names(load("data")) == {"train": ["a.jpg", "c.jpg"], "val": ["b.jpg"]}


def test_a_labelled_photo_never_passes_for_background():
    yolo_set("data", train="a b c d", val="e")
    write("data/data.yaml", "train: images/train\nval: images/val\nnames: [dog]")
    Path("data/labels/train/a.txt").rename("data/labels/train/a.TXT")
    Path("data/labels/train/b.txt").rename("data/labels/train/b.jpg.txt")
    Path("data/images/train/c.jpg").rename("data/images/val/c.jpg")
    assert contents(load("data/data.yaml")) == {f"{stem}.jpg": [DOG] for stem in "abde"}
    assert problems(load("data"), "another split")[0].file == "data/images/val/c.jpg"
