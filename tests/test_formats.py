"""Layouts and formats, as the labelling tools export them."""

import json
from pathlib import Path

import numpy as np
import pytest
from builders import DOG, coco_json, contents, load, names, photo, problems, voc_xml, write, write_labels

from ssdcli.core.errors import SsdError

FORMATS = ["voc", "coco", "yolo", "cvat", "labelme"]
PICTURES = {"a.jpg": [DOG, ("chat é 猫", 60.5, 0, 120, 33.25)], "b.v2 x.png": [DOG], "empty.jpg": []}
CLASSES = ("dog", "chat é 猫")
ROW = "0 0.25 0.5 0.33333333 0.5\n"


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_gives_the_same_data(format):
    folder = write_labels(format, "data", PICTURES, CLASSES)
    for junk in (".DS_Store", "._a.xml", "._a.json", "._a.txt", "._a.jpg", "Thumbs.db", "__MACOSX/a.jpg"):
        write(folder / junk, b"\0\5\x16\7\xff")
    write(folder / "README.txt", "Exported in 2026")
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert contents(load(folder)) == PICTURES
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("format", FORMATS)
def test_files_saved_on_windows(format):
    for path in write_labels(format, "data", PICTURES, CLASSES).iterdir():
        if path.suffix in (".xml", ".json", ".txt"):
            write(path, "\ufeff" + path.read_text("utf-8").replace("\n", " \r\n\r\n"))
    assert contents(load("data")) == PICTURES


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("val", ["val", "valid", "Validation"])
def test_split_folders_with_equal_file_names(format, val):
    write_labels(format, "data/train", {"a.jpg": [DOG]})
    write_labels(format, f"data/{val}", {"a.jpg": [("cat", 1, 2, 30, 40)]}, classes=("cat", "dog"))
    dataset = load("data")
    found = {
        split: (s.path.parent.name, dataset.classes[s.labels[0]]) for split, (s,) in dataset.splits.items()
    }
    assert found == {"train": ("train", "dog"), "val": (val, "cat")}


@pytest.mark.parametrize("format", FORMATS)
def test_photos_elsewhere(format):
    write_labels(format, "export", {"a.jpg": [DOG]})
    Path("photos").mkdir()
    Path("export/a.jpg").rename("photos/a.jpg")
    with pytest.raises(SsdError, match="--images"):
        load("export")
    assert contents(load("export", images=Path("photos"))) == {"a.jpg": [DOG]}


@pytest.mark.parametrize(
    "recorded",
    [
        "C:\\Users\\x\\my pic.v1.jpg",
        "/home/x/my pic.v1.jpg",
        "../train/images/my pic.v1.JPG",
        "my pic.v1",
        "my%20pic.v1.jpg",
    ],
)
def test_names_from_another_machine(recorded):
    photo("coco/images/my pic.v1.JPG")
    write("coco/result.json", json.dumps(coco_json({recorded: [DOG]})))
    photo("voc/images/my pic.v1.JPG")
    write("voc/annotations/1.xml", voc_xml([DOG], recorded))
    for path in ("coco", "coco/result.json", "voc", "voc/annotations"):
        assert contents(load(path)) == {"my pic.v1.JPG": [DOG]}


def test_a_renamed_photo_goes_with_its_label_file():
    photo("data/new.jpg"), photo("data/old.jpg")
    write("data/new.xml", voc_xml([DOG], "old.jpg"))
    assert contents(load("data")) == {"new.jpg": [DOG]}


def test_voc_lists():
    write_labels("voc", "data", {f"{name}.jpg": [DOG] for name in "abcd"})
    for name, text in {
        "trainval": "a\nb\ngone",
        "val": "JPEGImages/b.jpg",
        "test": "c",
        "dog_train": "a 1",
    }.items():
        write(f"data/ImageSets/Main/{name}.txt", text)
    dataset = load("data")
    assert names(dataset) == {"train": ["a.jpg"], "val": ["b.jpg"], "test": ["c.jpg"]}
    assert problems(dataset, "no label file")[0].detail == "gone"
    assert problems(dataset, "in no list")[0].file == "data/d.xml"


def test_voc_parts_are_no_objects_and_difficult_is_read():
    photo("data/a.jpg")
    corners = "<xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax>"
    part = f"<part><name>head</name><bndbox>{corners}</bndbox></part>"
    write("data/a.xml", voc_xml([DOG]).replace("<object>", f"<object>{part}<difficult> 1 </difficult>"))
    dataset = load("data")
    assert contents(dataset) == {"a.jpg": [DOG]}
    assert dataset.splits["train"][0].difficult.tolist() == [True]


def test_cocos_official_layout():
    for split in ("train", "val"):
        photo(f"data/{split}2017/a.jpg")
        document = coco_json({"a.jpg": [DOG, DOG]})
        document["annotations"][1] |= {"iscrowd": "1", "image_id": "0", "category_id": "1"}
        for task in ("instances", "person_keypoints"):
            write(f"data/annotations/{task}_{split}2017.json", json.dumps(document))
    dataset = load("data")
    assert [(s.path.parent.name, s.crowd.tolist()) for s in dataset.split("all")] == [
        ("train2017", [False, True]),
        ("val2017", [False, True]),
    ]
    assert names(load("data/annotations/instances_val2017.json")) == {"val": ["a.jpg"]}


def test_category_0_is_a_parent_for_roboflow_and_real_for_label_studio():
    photo("data/a.jpg")
    document = coco_json({"a.jpg": [DOG]}, ("pets", "dog", "cat"), first_id=0)
    write("data/labels.json", json.dumps(document))
    assert load("data").classes == ["pets", "dog", "cat"]
    for category, parent in zip(document["categories"], ("none", "pets", "pets"), strict=True):
        category["supercategory"] = parent
    write("data/labels.json", json.dumps(document))
    assert load("data").classes == ["dog", "cat"]


@pytest.mark.parametrize("text", ["names: [no, on, 010, 猫]", "names:\n  3: 猫\n  0: no\n  1: on\n  2: 010"])
def test_yaml_names_stay_strings(text):
    for folder, split in ("one", "train"), ("two", "val"):
        photo(f"data/images/{folder}/{split}.jpg")
        write(f"data/labels/{folder}/{split}.txt", ROW)
    write("data/data.yaml", f"train: C:\\old\\images\\one\nval: ../images/two\ntest: ../test/images\n{text}")
    for path in ("data", "data/data.yaml"):
        assert load(path).classes == ["no", "on", "010", "猫"]
        assert names(load(path)) == {"train": ["train.jpg"], "val": ["val.jpg"]}


def test_darknets_lists():
    for name, split in ("a", "train"), ("b", "valid"):
        photo(f"data/obj/{name}.jpg")
        write(f"data/obj/{name}.txt", ROW)
        write(f"data/{split}.txt", f"/content/darknet/data/obj/{name}.jpg\ngone.jpg\n")
    write("data/obj.names", "dog\n")
    assert problems(load("data"), "listed, but")[0].detail == "gone.jpg"
    assert names(load("data")) == {"train": ["a.jpg"], "val": ["b.jpg"]}


@pytest.mark.parametrize(
    "row",
    [
        "0 0.08333333 0.25 0.41666667 0.5 0.2 0.75",
        "0.0\t0.25\t0.5\t0.33333333\t0.5\t0.93",
        "0 0,25 0,5 0,33333333 0,5",
        "0,0.25,0.5,0.33333333,0.5",
        "0 2.5e-1 .5 0.33333333 0.5  # a dog",
    ],
)
def test_yolo_rows(row):
    write_labels("yolo", "data", {"a.jpg": []})
    write("data/a.txt", row)
    assert contents(load("data")) == {"a.jpg": [DOG]}


def test_polygons_circles_and_turned_boxes():
    photo("cvat/a.jpg"), photo("labelme/a.jpg"), photo("coco/a.jpg")
    shapes = '<polygon label="dog" points="10,20;50,30;20,60"/>'
    shapes += '<box label="dog" xtl="10" ytl="30" xbr="50" ybr="50" rotation="90"/>'
    write(
        "cvat/a.xml",
        f'<annotations><image name="a.jpg">{shapes}<points label="dog" points="1,1"/></image></annotations>',
    )
    assert contents(load("cvat")) == {"a.jpg": [DOG, ("dog", 20, 20, 40, 60)]}
    pieces = [[10, 20], [20, 20], [20, 30]], [[50, 60], [40, 60], [40, 50]]
    shapes = [{"label": "dog", "points": points, "group_id": 1} for points in pieces]
    shapes.append({"label": "dog", "points": [[31, 40], [43, 56]], "shape_type": "circle"})
    write("labelme/a.json", json.dumps({"imagePath": "a.jpg", "shapes": shapes}))
    assert contents(load("labelme")) == {"a.jpg": [DOG, ("dog", 11, 20, 51, 60)]}
    document = coco_json({"a.jpg": [DOG]})
    document["annotations"][0] |= {"bbox": [], "segmentation": [[10, 20, 50, 30, 20, 60]]}
    write("coco/a.json", json.dumps(document))
    assert contents(load("coco")) == {"a.jpg": [DOG]}


def test_a_folder_that_reads_in_two_ways_or_none(ssd):
    photo("data/a.jpg")
    told = ssd("check", "data", code=1).err
    assert "Looked in data" in told and "1 .jpg" in told
    for format in ("voc", "coco"):
        write_labels(format, "data", {"a.jpg": [DOG]})
    told = ssd("check", "data", code=1).err
    assert "data/a.xml" in told and "data/labels.json" in told
    assert [load(path).format for path in ("data/a.xml", "data/labels.json")] == ["VOC XML", "COCO JSON"]


def test_two_files_that_disagree_on_a_photo(ssd):
    write_labels("coco", "data", {"a.jpg": [DOG]})
    write("data/old.json", json.dumps(coco_json({"a.jpg": [("cat", 1, 1, 9, 9)]})))
    assert "labelled in two ways" in ssd("check", "data", code=1).err


@pytest.mark.parametrize(
    ("format", "file", "content", "words"),
    [
        ("voc", "a.xml", '<!DOCTYPE a [<!ENTITY e SYSTEM "b.xml">]><annotation>&e;</annotation>', "entities"),
        ("voc", "a.xml", "<annotation>" + "<a>" * 5000, "nested"),
        ("coco", "labels.json", '{"images": [{"a":' + "[" * 100_000, "nested"),
        ("yolo", "data.yaml", "names: !!python/object/apply:os.mkdir [ran]", "tag"),
        ("yolo", "data.yaml", "names: " + "[" * 5000, "nested"),
        ("yolo", "data.yaml", "a: &a [x, x]\nb: &b [*a, *a]\nnames: [*b, *b]", "names must be"),
        ("yolo", "data.yaml", "names: [dog]\n" + "#" * 2**21, "limit"),
        ("yolo", "a.txt", "7 0.5 0.5 0.1 0.1", "unknown class"),
        ("coco", "labels.json", '{"images": [{"id": 1}], "annot', "not valid"),
        ("coco", "labels.json", '{"images": [{"id": 1}]}', "categories"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(ssd, format, file, content, words):
    write_labels(format, "data", {"a.jpg": [DOG], "b.jpg": [DOG]})
    write(f"data/{file}", content)
    told = ssd("check", "data", code=1).err
    assert words in told and file in told
    assert not Path("ran").exists()


@pytest.mark.real_data
def test_the_same_photos_in_five_formats(real):
    folder = real / "exports/same-photos"
    first, *others = (contents(load(folder / format, images=folder / "images")) for format in FORMATS)
    for other in (first, *others):
        assert (len(other), sum(map(len, other.values()))) == (100, 273)
        for name, objects in first.items():
            for label, *box in objects:
                assert (
                    min(np.abs(np.subtract(o[1:], box)).max() for o in other[name] if o[0] == label) <= 1.01
                )


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "classes", "expected"),
    [
        ("bccd", 3, [(205, 2805), (87, 1138), (72, 945)]),
        ("aquarium", 7, [(448, 3324), (127, 909), (63, 582)]),
        ("exports/coco", 80, [(50, 465), (50, 377)]),
        ("exports/roboflow-coco", 20, [(30, 82)]),
    ],
)
def test_real_exports(ssd, real, name, classes, expected):
    summary = json.loads(ssd("check", real / name, "--json").out)
    counts = np.array([(split["images"], split["objects"]) for split in summary["splits"].values()])
    np.testing.assert_array_equal(
        counts.sum(axis=0, keepdims=True) if summary["made_split"] else counts, expected
    )
    assert len(summary["classes"]) == classes


def yolo_photos(*paths):
    for path in paths:
        photo(f"data/images/{path}.jpg")
        write(f"data/labels/{path}.txt", ROW)


def test_data_yaml_limits_what_is_trained_on():
    yolo_photos("day/a", "night/b", "rejected/c", "test/d")
    write("data/data.yaml", "train: images/day\nval: images/night\nnames: [dog]")
    write("data/unrelated.yaml", "x: !tag y")
    write("elsewhere/my.yaml", "path: ../data\ntrain: images/day\nval: images/night\nnames: [dog]")
    for path in ("data", "elsewhere/my.yaml"):
        assert names(load(path)) == {"train": ["a.jpg"], "val": ["b.jpg"], "test": ["d.jpg"]}
    write("data/data.yaml", "train: images/day\nval: images/nigth\nnames: [dog]")
    assert problems(load("data"), "entry names no")[0].detail == "val: images/nigth"
    assert "b.jpg" not in contents(load("data"))
    assert load("data/labels", images=Path("data/images")).classes == ["dog"]


def test_darknets_data_file():
    yolo_photos("a", "b")
    write(
        "data/cfg/obj.data", "classes = 1\ntrain = cfg/one.txt\nvalid = cfg/test.txt\nnames = cfg/obj.names"
    )
    for name, text in {
        "one.txt": "images/a.jpg",
        "test.txt": "images/b.jpg",
        "obj.names": "dog",
        "coco.names": "cat",
    }.items():
        write(f"data/cfg/{name}", text)
    assert (load("data").classes, names(load("data"))) == (["dog"], {"train": ["a.jpg"], "val": ["b.jpg"]})


def test_voc_lists_with_subfolders():
    for camera, split in ("one", "Train"), ("two", "Validation"):
        photo(f"data/JPEGImages/{camera}/a.jpg")
        write(f"data/Annotations/{camera}/a.xml", voc_xml([DOG]))
        write(f"data/ImageSets/Main/{split}.txt", f"{camera}/a")
    assert [sample.path.parent.name for sample in load("data").split("all")] == ["one", "two"]


@pytest.mark.parametrize("format", FORMATS)
def test_a_namesake_does_not_replace_a_missing_photo(format):
    for split in ("train", "val"):
        write_labels(format, f"data/{split}", {"a.jpg": [DOG], f"{split}2.jpg": [DOG]})
    Path("data/val/a.jpg").unlink()
    assert names(load("data")) == {"train": ["a.jpg", "train2.jpg"], "val": ["val2.jpg"]}
    assert problems(load("data"), "not found")


def test_an_empty_validation_file_is_reported():
    for split in ("train", "valid"):
        write_labels("coco", f"data/{split}", {f"{split}.jpg": [DOG]})
    write("data/valid/labels.json", "")
    assert problems(load("data"), "no readable labels")[0].file == "data/valid"


def test_cvats_rotation_in_its_other_exports():
    photo("voc/a.jpg"), photo("coco/a.jpg")
    lying, turn = ("dog", 10, 30, 50, 50), "<attribute><name>rotation</name><value>90.0</value></attribute>"
    write("voc/a.xml", voc_xml([lying]).replace("</object>", f"<attributes>{turn}</attributes></object>"))
    document = coco_json({"a.jpg": [lying]})
    document["annotations"][0]["attributes"] = {"rotation": 90}
    write("coco/a.json", json.dumps(document))
    for format in ("voc", "coco"):
        assert contents(load(format))["a.jpg"][0][1:] == pytest.approx((20, 20, 40, 60), abs=1)


def test_a_picture_with_only_a_line_is_no_background():
    write_labels("labelme", "data", {"a.jpg": [DOG], "b.jpg": [DOG]})
    write("data/b.json", Path("data/b.json").read_text().replace("rectangle", "line"))
    assert contents(load("data")) == {"a.jpg": [DOG]}
