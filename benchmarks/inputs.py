"""Inputs of any size for the benchmarks, made from a data set's photos."""

import itertools
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from ssdcli.core.boxes import to_xywh
from ssdcli.core.types import Array, Sample

CLASSES = ["person", *(f"class {n}" for n in range(1, 20))]  # the built-in model knows the first


def photos(folder: Path, samples: Sequence[Sample], count: int) -> Path:
    folder.mkdir(parents=True)
    for n, sample in zip(range(count), itertools.cycle(samples)):
        # Bytes after a JPEG's end change no pixel, but make it a file of its own.
        (folder / f"{n}.jpg").write_bytes(sample.path.read_bytes() + b"%d" % n)
    return folder


def collage(path: Path, samples: Sequence[Sample], megapixels: float) -> Path:
    side = round(megapixels**0.5 * 1000)
    canvas = Image.new("RGB", (side, side))
    for corner, sample in zip(itertools.product(range(0, side, 330), repeat=2), itertools.cycle(samples)):
        canvas.paste(Image.open(sample.path), corner)
    canvas.save(path.with_suffix(".jpg"))
    return path.with_suffix(".jpg")


def labelled(folder: Path, samples: Sequence[Sample], count: int) -> Path:
    """Photos with their own labels, and 100 detections for each."""
    chosen = list(itertools.islice(itertools.cycle(samples), count))
    photos(folder / "data", samples, count)
    return _write(folder, [(s.size_wh, s.boxes, s.labels) for s in chosen], 100)


def crowded(folder: Path, samples: Sequence[Sample], objects: int) -> Path:
    """Ten pictures with that many objects of one class, and twice as many detections."""
    rng, pictures, side = np.random.default_rng(0), [], 2000
    (folder / "data").mkdir(parents=True)
    for n in range(10):
        Image.open(samples[n].path).resize((side, side)).save(folder / f"data/{n}.jpg")
        corners = rng.uniform(0, side - 40, (objects, 2))
        boxes = np.hstack([corners, corners + rng.uniform(16, 40, (objects, 2))])
        pictures.append(((side, side), boxes, np.zeros(objects, int)))
    return _write(folder, pictures, 2 * objects)


def _write(folder: Path, pictures: list[tuple[tuple[int, int], Array, Array]], detections: int) -> Path:
    """COCO's labels in `folder`/data, and its results in found.json: the objects, moved and misnamed."""
    rng, images, objects, results = np.random.default_rng(0), [], [], []
    for n, ((width, height), boxes, labels) in enumerate(pictures):
        images.append({"id": n, "file_name": f"{n}.jpg", "width": width, "height": height})
        boxes = to_xywh(boxes.astype(float))
        for box, label in zip(boxes.tolist(), labels.tolist(), strict=True):
            objects.append({"id": len(objects) + 1, "image_id": n, "category_id": label, "bbox": box})
        seen, scores = rng.integers(len(boxes), size=detections), rng.random(detections) ** 4
        moves = rng.normal(0, 0.3, (detections, 4)).clip(-0.8) * (1.1 - scores[:, None])
        moved = boxes[seen] + moves * np.tile(boxes[seen, 2:], 2)
        named = np.where(scores < 0.05, rng.integers(len(CLASSES), size=detections), labels[seen])
        for box, label, score in zip(moved.round(2).tolist(), named.tolist(), scores.tolist(), strict=True):
            results.append({"image_id": n, "category_id": label, "bbox": box, "score": round(score, 5)})
    categories = [{"id": label, "name": name} for label, name in enumerate(CLASSES)]
    document = {"images": images, "categories": categories, "annotations": objects}
    (folder / "data/labels.json").write_text(json.dumps(document))
    (folder / "found.json").write_text(json.dumps(results))
    return folder
