"""Whether a mirrored object is still of its class. A left turn is not, whatever its class is called."""

import re
from collections import Counter
from collections.abc import Sequence

import cv2
import numpy as np

from ssdcli.core.boxes import corners
from ssdcli.core.images import read_picture
from ssdcli.core.threads import in_threads
from ssdcli.core.types import Array, Sample
from ssdcli.data.dataset import Dataset

PHOTOS_A_CLASS, MAX_PHOTOS, CROPS_A_PHOTO = 60, 600, 8
CROP = (16, 16)
MIN_LOSS, MIN_SURENESS = 0.4, 3  # of a class's recognised objects; in standard deviations


def is_mirror_safe(dataset: Dataset) -> bool:
    """False if names say left and right, or if mirroring swaps the appearance of two classes.

    Each object is recognised by its most similar one from another source: once as it is, once mirrored.
    """
    if len(dataset.classes) < 2:
        return True
    if _have_sides(dataset.classes):
        return False
    samples = _some_of_each_class(dataset.splits["train"], len(dataset.classes))
    crops = list(in_threads(lambda sample: _crops(sample, dataset), samples))
    pixels, labels = (np.concatenate(column) for column in zip(*crops, strict=True))
    sources = np.repeat([dataset.sources.get(s.digest, 0) for s in samples], [len(own) for _, own in crops])
    if np.bincount(sources).max() > len(sources) / 2:  # a fixed camera: other photos will have to do
        sources = np.repeat(np.arange(len(samples)), [len(own) for _, own in crops])

    known = _features(pixels)

    def predict_labels(features: Array) -> Array:
        similarity = np.where(sources[:, None] == sources, -np.inf, features @ known.T)
        return labels[similarity.argmax(axis=1)]

    plain_labels, mirrored_labels = predict_labels(known), predict_labels(_features(pixels[:, :, ::-1]))
    plain, mirrored = plain_labels == labels, mirrored_labels == labels
    lost, gained, count = (
        np.bincount(labels, own, len(dataset.classes)) for own in (plain & ~mirrored, mirrored & ~plain, None)
    )
    net = lost - gained
    is_degraded = (net > MIN_LOSS * count) & (net > MIN_SURENESS * np.sqrt(lost + gained))
    # An object that recurs in other frames also loses its best match when mirrored, but to arbitrary classes.
    # If mirrored A is B, then mirrored B is A.
    confusion = Counter(zip(labels.tolist(), mirrored_labels.tolist(), strict=True))
    margins = {
        (a, b): (pair_count - confusion[a, a]) / np.sqrt(pair_count + confusion[a, a])
        for (a, b), pair_count in confusion.items()
    }
    return not any(
        is_degraded[a] and margin > MIN_SURENESS and margins.get((b, a), 0) > 0
        for (a, b), margin in margins.items()
    )


def _have_sides(classes: Sequence[str]) -> bool:
    names = {name.casefold() for name in classes}
    return any("left" in name and re.sub("left", "right", name) in names for name in names)


def _some_of_each_class(samples: Sequence[Sample], classes: int) -> list[Sample]:
    chosen: list[Sample] = []
    counts = np.zeros(classes, int)
    for at in np.random.default_rng(0).permutation(len(samples)):
        labels = np.unique(samples[at].labels[~samples[at].crowd])
        if (counts[labels] < PHOTOS_A_CLASS).any() and len(chosen) < MAX_PHOTOS:
            chosen.append(samples[at])
            counts[labels] += 1
    return chosen


def _crops(sample: Sample, dataset: Dataset) -> tuple[Array, Array]:
    """Small pictures of some of its objects, the rarest classes in it first, and their labels."""
    pixels = read_picture(sample.path, (256, 256), dataset.value_range).pixels
    boxes, labels = sample.boxes[~sample.crowd], sample.labels[~sample.crowd]
    chosen = np.argsort(np.bincount(labels)[labels], kind="stable")[:CROPS_A_PHOTO]
    size = corners((pixels.shape[1], pixels.shape[0]))
    windows = (boxes[chosen] / corners(sample.size_wh) * size).clip(0, size - 1).astype(int)
    parts = (pixels[y1 : y2 + 1, x1 : x2 + 1] for x1, y1, x2, y2 in windows)
    return np.stack([cv2.resize(part, CROP, interpolation=cv2.INTER_AREA) for part in parts]), labels[chosen]


def _features(crops: Array) -> Array:
    """Unit vectors that tell a shape, whatever its brightness."""
    shapes = (crops - crops.mean(axis=(1, 2), keepdims=True, dtype=np.float32)).reshape(len(crops), -1)
    return shapes / np.maximum(np.linalg.norm(shapes, axis=1, keepdims=True), 1e-6)
