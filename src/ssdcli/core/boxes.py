"""Box geometry in NumPy. Boxes are (..., 4) x1, y1, x2, y2 unless the name says otherwise."""

import numpy as np

from ssdcli.core.types import Array, Size


def area(boxes: Array) -> Array:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection(a: Array, b: Array) -> Array:
    width = np.minimum(a[..., 2], b[..., 2]) - np.maximum(a[..., 0], b[..., 0])
    height = np.minimum(a[..., 3], b[..., 3]) - np.maximum(a[..., 1], b[..., 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def iou(a: Array, b: Array) -> Array:
    """Intersection over union of boxes that broadcast against each other."""
    shared = intersection(a, b)
    return shared / np.maximum(area(a) + area(b) - shared, 1e-12)


def pairwise_iou(a: Array, b: Array) -> Array:
    """(n, m), for each of the n boxes in `a` with each of the m in `b`."""
    return iou(a[:, None], np.asfortranarray(b))  # contiguous coordinates let the CPU vectorise


def from_cxcywh(boxes: Array) -> Array:
    half = boxes[..., 2:] / 2
    return np.concatenate([boxes[..., :2] - half, boxes[..., :2] + half], axis=-1)


def to_xywh(boxes: Array) -> Array:
    return np.concatenate([boxes[..., :2], boxes[..., 2:] - boxes[..., :2]], axis=-1)


def corners(size_wh: Size) -> Array:
    """Width, height, width, height: multiplies fractions into pixels."""
    return np.array([*size_wh, *size_wh], np.float32)


def crop(boxes: Array, window: Array) -> tuple[Array, Array]:
    """Boxes clipped to `window` and relative to its corner, and which have their centre inside it."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    inside = ((centres >= window[:2]) & (centres < window[2:])).all(axis=1)
    origin = window[[0, 1, 0, 1]]
    return boxes.clip(origin, window[[2, 3, 2, 3]]) - origin, inside
