"""Small data sets, written the way the labelling tools write them."""

import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace
from xml.sax.saxutils import escape, quoteattr

import cv2
import numpy as np
from PIL import Image, ImageDraw

from ssdcli.core.types import Sample
from ssdcli.data.load import load_dataset
from ssdcli.data.source import DataSource

TINY_SETTINGS = [
    "model.backbone=test_resnet",
    "model.size=96",
    "model.width=24",
    "train.batch_size=8",
    "train.freeze_stride=0",
    "train.backbone_lr_factor=1",
    "train.lr=0.01",
    "train.precision=float32",
    "train.validations=2",
    "train.onnx_copy=false",
    "augment.colour=false",
    "augment.mosaic=0",
]
TINY = ["--weights=random", "--device=cpu", *(f"--set={setting}" for setting in TINY_SETTINGS)]
SIZE = (120, 80)
DOG = ("dog", 10, 20, 50, 60)


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def blotches(seed, size=SIZE):
    coarse = np.random.default_rng(list(str(seed).encode())).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BILINEAR)


def photo(path, size=SIZE, seed=None, **options):
    """A picture that looks like no other, unless they share a seed."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    blotches(path if seed is None else seed, size).save(path, **options)
    return path


def voc_xml(objects, filename="", size=SIZE):
    """Boxes are given 0-based, and written from 1."""
    items = "".join(
        f"<object><name>{escape(name)}</name><bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for name, x1, y1, x2, y2 in objects
    )
    size = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>" if size else ""
    return f"<annotation>\n<filename>{filename}</filename>{size}\n{items}</annotation>\n"


def coco_json(pictures, classes=("dog", "cat"), first_id=1):
    """`pictures` maps file names to their objects."""
    ids = {name: number for number, name in enumerate(classes, first_id)}
    boxes = [(image, box) for image, objects in enumerate(pictures.values()) for box in objects]
    return {
        "images": [
            {"id": image, "file_name": name, "width": SIZE[0], "height": SIZE[1]}
            for image, name in enumerate(pictures)
        ],
        "categories": [{"id": number, "name": name} for name, number in ids.items()],
        "annotations": [
            {"id": 0, "image_id": image, "category_id": ids[name], "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for image, (name, x1, y1, x2, y2) in boxes
        ],
    }


def write_labels(format, folder, pictures, classes=("dog", "cat")):
    """Labels for `pictures` (file name -> objects), and the photos beside them."""
    folder, (width, height) = Path(folder), SIZE
    for name, objects in pictures.items():
        path = photo(folder / name, seed=name)
        if format == "voc":
            write(path.with_suffix(".xml"), voc_xml(objects, name))
        elif format == "labelme":
            shapes = [{"label": o[0], "points": [o[1:3], o[3:]], "shape_type": "rectangle"} for o in objects]
            document = {"shapes": shapes, "imagePath": name, "imageWidth": width, "imageHeight": height}
            write(path.with_suffix(".json"), json.dumps(document, indent=1, ensure_ascii=False))
        elif format == "yolo":
            rows = (
                f"{classes.index(n)} {(a + c) / 2 / width} {(b + d) / 2 / height} "
                f"{(c - a) / width} {(d - b) / height}\n"
                for n, a, b, c, d in objects
            )
            write(path.with_suffix(".txt"), "".join(rows))
    if format == "yolo":
        write(folder / "classes.txt", "\n".join(classes) + "\n")
    elif format == "coco":
        write(folder / "labels.json", json.dumps(coco_json(pictures, classes), indent=1, ensure_ascii=False))
    elif format == "cvat":
        images = "".join(
            f'<image name="{name}" width="{width}" height="{height}">'
            + "".join(
                f'<box label={quoteattr(n)} xtl="{a}" ytl="{b}" xbr="{c}" ybr="{d}"/>'
                for n, a, b, c, d in objects
            )
            + "</image>\n"
            for name, objects in pictures.items()
        )
        write(folder / "annotations.xml", f"<annotations>\n{images}</annotations>\n")
    return folder


def shapes_dataset(root, counts=(("train", 24), ("val", 8))):
    """Red and blue rectangles on dark blotches, in the VOC devkit's layout."""
    rng = np.random.default_rng(0)
    for split, count in counts:
        names = [f"{split}{number:02}" for number in range(count)]
        write(root / f"ImageSets/Main/{split}.txt", "\n".join(names))
        for name in names:
            image, objects = blotches(name, (128, 96)).point(lambda value: value // 3), []
            for colour, left in zip(rng.permutation(["red", "blue"]).tolist(), (0, 64), strict=True):
                x, y, w, h = rng.integers([left + 2, 2, 26, 26], [left + 20, 44, 42, 50]).tolist()
                ImageDraw.Draw(image).rectangle((x, y, x + w - 1, y + h - 1), fill=colour)
                objects.append((colour, x, y, x + w, y + h))
            write(root / f"Annotations/{name}.xml", voc_xml(objects, f"{name}.jpg", image.size))
            (root / "JPEGImages").mkdir(exist_ok=True)
            image.save(root / f"JPEGImages/{name}.jpg", quality=95)
    return root


def load(path, **options):
    return load_dataset(DataSource(str(path), **options))


def contents(dataset):
    """File name -> objects, in the form that the builders take."""
    return {
        sample.path.name: [
            (dataset.classes[label], *np.round(box.astype(float), 3).tolist())
            for label, box in zip(sample.labels, sample.boxes, strict=True)
        ]
        for sample in dataset.split("all")
    }


def problems(dataset, words):
    return [problem for problem in dataset.problems if words in problem.kind.text]


def sample(boxes, labels=None, difficult=None, crowd=None, id=1, size_wh=(200, 200)):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    labels, difficult, crowd = (np.array(x or [0] * len(boxes), int) for x in (labels, difficult, crowd))
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    return Sample(id, Path(f"{id}.jpg"), size_wh, boxes, labels, difficult > 0, crowd > 0, areas)


def plan_for(recipe, pictures=3200, coco=False, has_cuda=False, processes=1, **flags):
    """On a machine that takes any batch."""
    from ssdcli.config.overrides import Overrides, requested_recipe
    from ssdcli.config.plan import DataFacts, make_plan

    machine = SimpleNamespace(
        processes=processes, has_cuda=has_cuda, workers=lambda: 0, pictures_at_once=lambda *_: 999
    )
    machine.precision = lambda wish: "float32" if wish == "auto" else wish
    overrides = Overrides(recipe, **flags)
    wished = requested_recipe(overrides, on_coco=coco)
    return make_plan(wished, overrides, DataFacts(pictures), machine)


def network(recipe, *settings, classes=("a", "b")):
    from ssdcli.config.card import Card
    from ssdcli.config.recipe import load_recipe
    from ssdcli.models.build import build_model

    return build_model(Card.of(load_recipe(recipe, settings), list(classes))).eval()


def clip(path, frames, codec="mp4v", rate=30):
    """A video that pans over some blotches."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), rate, (160, 120))
    for number in range(frames):
        writer.write(np.roll(blotches(0, (160, 120)), number, axis=1))
    writer.release()
    return Path(path)


def names(dataset):
    """Split -> its photos' file names."""
    return {
        split: sorted(sample.path.name for sample in samples) for split, samples in dataset.splits.items()
    }


def chromium(*arguments):
    """The command for a browser that keeps to itself."""
    import pytest

    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --user-data-dir=profile"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    return [shutil.which("chromium") or pytest.skip("chromium is not installed"), *flags.split(), *arguments]
