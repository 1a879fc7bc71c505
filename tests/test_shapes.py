"""Each labeling tool's shapes, groups and flags give the object's enclosing box."""

import base64
import io
import json
import math
from pathlib import Path

import numpy as np
import pytest
from builders import DOG, SIZE, coco_json, contents, load, photo, voc_xml, write
from PIL import Image
from pycocotools import mask as coco_mask

from ssdcli.core.problems import Fault

LEFT_PART, RIGHT_PART = [[10, 20], [20, 20], [20, 30]], [[50, 60], [40, 60], [40, 50]]
DIAMOND = [[30, 20], [50, 40], [30, 60], [10, 40]]


def read_objects(file_name, content):
    photo("data/a.jpg")
    write(f"data/{file_name}", content)
    dataset = load("data")
    return contents(dataset).get("a.jpg"), dataset


def get_details(dataset, kind):
    return [problem.detail for problem in dataset.problems if problem.kind is kind]


def read_labelme(*shapes):
    document = {"imagePath": "a.jpg", "shapes": [{"label": "dog"} | shape for shape in shapes]}
    return read_objects("a.json", json.dumps(document))


def read_cvat(shapes):
    return read_objects("a.xml", f'<annotations><image name="a.jpg">{shapes}</image></annotations>')


def read_voc(fields):
    return read_objects("a.xml", f"<annotation><object><name>dog</name>{fields}</object></annotation>")


def format_tags(**values):
    return "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())


def encode_rle(x, is_compressed=False):
    pixels = np.zeros(SIZE[::-1], np.uint8, order="F")
    pixels[20:60, x : x + 40] = 1
    boundaries = np.flatnonzero(np.diff(pixels.ravel(order="F"))) + 1
    counts = np.diff([0, *boundaries, pixels.size]).tolist()
    return {
        "size": SIZE[::-1],
        "counts": coco_mask.encode(pixels)["counts"].decode() if is_compressed else counts,
    }


@pytest.mark.parametrize("shape_type", ["rotation", "oriented_rectangle", "quadrilateral", "rectangle"])
def test_labelme_quadrilaterals(shape_type):
    assert read_labelme({"shape_type": shape_type, "points": DIAMOND, "direction": 0.78})[0] == [DOG]


def test_rotated_ellipse_is_smaller_than_its_control_rectangle():
    (box,), _ = read_labelme({"shape_type": "ellipse", "points": DIAMOND})
    radius = 10 * math.sqrt(2)
    assert box[1:] == pytest.approx((30 - radius, 40 - radius, 30 + radius, 40 + radius), abs=0.01)


def test_labelme_mask_gives_its_nonzero_pixels():
    mask, png = Image.new("L", (50, 50)), io.BytesIO()
    mask.paste(255, (5, 5, 45, 45))
    mask.save(png, "PNG")
    shape = {
        "shape_type": "mask",
        "points": [[5, 15], [54, 64]],
        "mask": base64.b64encode(png.getvalue()).decode(),
    }
    assert read_labelme(shape)[0] == [DOG]


def test_labelme_group_is_one_object_and_keypoints_are_not_classes():
    objects, dataset = read_labelme(
        {"points": LEFT_PART, "group_id": 0},
        {"points": [[40, 50], [50, 60]], "shape_type": "rectangle", "group_id": 0},
        {"label": "nose", "points": [[15, 25]], "shape_type": "point", "group_id": 0},
        {"label": "tail", "points": [[15, 25]], "shape_type": "point"},
    )
    assert (objects, dataset.classes, len(get_details(dataset, Fault.NO_AREA))) == ([DOG], ["dog"], 1)


def test_ignore_label_is_an_ignore_region_of_every_class():
    shapes = ({"label": name, "points": DIAMOND} for name in ("dog", "cat", "__ignore__", "_background_"))
    _, dataset = read_labelme(*shapes)
    (sample,) = dataset.split("all")
    assert dataset.classes == ["cat", "dog"] and sample.labels[sample.crowd].tolist() == [0, 1]


def test_unknown_shapes_and_fields_are_reported():
    objects, dataset = read_labelme({"shape_type": "spline", "points": DIAMOND, "shear": 3})
    assert objects == [DOG] and get_details(dataset, Fault.UNKNOWN_FIELD) == ["shear"]
    assert get_details(dataset, Fault.UNKNOWN_SHAPE) == ["dog: shape_type 'spline'"]


@pytest.mark.parametrize(
    "shapes",
    [
        '<polygon label="dog" points="10,20;20,20;20,30" group_id="2"/>'
        '<mask label="dog" left="40" top="50" width="10" height="10" rle="0, 100" group_id="2"/>',
        '<ellipse label="dog" cx="30" cy="40" rx="20" ry="20" rotation="30"/>',
        '<cuboid label="dog" xtl1="10" ytl1="30" xbl1="10" ybl1="60" xtr1="40" ytr1="30" xbr1="40" ybr1="60" '
        'xtl2="20" ytl2="20" xbl2="20" ybl2="50" xtr2="50" ytr2="20" xbr2="50" ybr2="50"/>',
    ],
)
def test_cvat_shapes(shapes):
    assert read_cvat(shapes)[0] == [DOG]


def test_grouped_rectangles_stay_separate_and_are_reported():
    objects, dataset = read_cvat(
        "".join(f'<box label="dog" xtl="{x}" ytl="1" xbr="{x + 9}" ybr="9" group_id="1"/>' for x in (1, 30))
    )
    assert len(objects) == 2 and get_details(dataset, Fault.GROUPED_RECTANGLES)


@pytest.mark.parametrize(
    "fields",
    [
        format_tags(robndbox=format_tags(cx=30, cy=40, w=40, h=20, angle=math.pi / 2)),
        format_tags(bndbox=format_tags(x0=30, y0=20, x1=40, y1=40, x2=30, y2=60, x3=20, y3=40)),
        format_tags(polygon=format_tags(x1=20, y1=20, x2=40, y2=30, x3=30, y3=60)),
        format_tags(polygon="".join(format_tags(pt=format_tags(x=x, y=y)) for x, y in [(20, 20), (40, 60)])),
    ],
)
def test_voc_forks(fields):
    assert read_voc(fields)[0] == [("dog", 19, 19, 40, 60)]


def test_deleted_voc_object_is_omitted():
    xml = voc_xml([DOG, DOG]).replace("<bndbox><xmin>11", "<deleted>1</deleted><bndbox><xmin>1", 1)
    assert read_objects("a.xml", xml)[0] == [DOG]


def test_unknown_voc_fields_are_reported():
    xml = voc_xml([DOG]).replace("</bndbox>", "<theta>1</theta></bndbox><angle>3</angle>")
    assert get_details(read_objects("a.xml", xml)[1], Fault.UNKNOWN_FIELD) == ["angle", "bndbox/theta"]


@pytest.mark.parametrize("is_compressed", [False, True])
def test_rle_without_bbox(is_compressed):
    document = coco_json({"a.jpg": [DOG]})
    document["annotations"][0] |= {"bbox": [], "segmentation": encode_rle(10, is_compressed)}
    assert read_objects("a.json", json.dumps(document))[0] == [DOG]


@pytest.mark.parametrize(
    ("polygon_count", "mask_count", "attributes", "setting", "expected_count", "is_ambiguous"),
    [
        (1, 2, {"occluded": False}, None, 3, False),  # CVAT
        (1, 1, {"occluded": False, "is_crowd": True}, None, 1, False),
        (0, 2, None, None, 2, False),  # only masks
        (1, 1, None, None, 1, False),  # COCO's own convention
        (1, 2, None, None, 1, True),
        (1, 2, None, "objects", 3, False),
        (1, 2, {"occluded": False}, "crowds", 1, False),
    ],
)
def test_iscrowd_masks(polygon_count, mask_count, attributes, setting, expected_count, is_ambiguous):
    boxes = [("dog", x, 20, x + 40, 60) for x in range(polygon_count + mask_count)]
    document = coco_json({"a.jpg": boxes}) | {"iscrowd_masks": setting}
    for annotation in document["annotations"][polygon_count:]:
        annotation |= {
            "iscrowd": 1,
            "segmentation": encode_rle(annotation["bbox"][0]),
            "attributes": attributes,
        }
    _, dataset = read_objects("a.json", json.dumps(document))
    assert dataset.count_objects("train").sum() == expected_count
    assert bool(get_details(dataset, Fault.AMBIGUOUS_MASKS)) == is_ambiguous


@pytest.mark.parametrize(
    ("value", "setting", "is_rotated"),
    [(270.001, "", True), (math.pi / 2, "", True), (90, "degrees", True), (0.9, "", False), (700, "", False)],
)
def test_yolo_sixth_column(value, setting, is_rotated):
    write("data/classes.txt", "dog"), write("data/data.yaml", f"names: [dog]\nextra_column: {setting}")
    (box,), _ = read_objects("a.txt", f"0 0.5 0.5 0.5 0.25 {value}")
    assert box[1:] == pytest.approx((50, 10, 70, 70) if is_rotated else (30, 30, 90, 50), abs=0.01)


def test_ambiguous_sixth_column_stops_training():
    assert get_details(read_objects("a.txt", "0 0.5 0.5 0.5 0.25 45")[1], Fault.AMBIGUOUS_EXTRA_COLUMN)


@pytest.mark.parametrize("path", ["data", "data/data.yaml"])
def test_dota_rows(path):
    photo("data/train/images/a.jpg")
    write("data/train/labelTxt/a.txt", "gsd:0.1\n30 20 50 40 30 60 10 40 small dog 1\n")
    write("data/data.yaml", "train: train/images\nnames: [small dog]")
    dataset = load(Path(path))
    assert (
        contents(dataset) == {"a.jpg": [("small dog", *DOG[1:])]} and dataset.split("all")[0].difficult.all()
    )
