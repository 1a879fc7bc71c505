"""Priors that cover a data set's objects better."""

from collections.abc import Sequence

import numpy as np

from ssdcli.core.boxes import iou
from ssdcli.core.types import Array, Size
from ssdcli.models.ssd.coverage import COVERED_IOU
from ssdcli.models.ssd.priors import Level

MIN_SHAPES = 3
GOOD_IOU = 0.7  # a better fit than this is worth nothing more


def fit_shapes(levels: Sequence[Level], size_wh: Size, boxes: Array) -> list[list[tuple[float, float]]]:
    """Shapes in pixels for each level, added greedily by how much each improves the objects' best IoU.

    Clustering sizes alone would forget that a small shape on a coarse grid misses most objects.
    """
    boxes = boxes[:: -(-len(boxes) // 5000)]
    wanted = max(MIN_SHAPES, *(len(level.shapes) for level in levels))
    candidates = [_candidates(level) for level in levels]
    worths = [_worth(_nearest_iou(boxes, level, own)) for level, own in zip(levels, candidates, strict=True)]
    best = np.zeros(len(boxes), np.float32)
    chosen: list[list[int]] = [[] for _ in levels]
    for _ in range(wanted * len(levels)):
        gains = [np.maximum(worth, best).sum(axis=1) + 1e-3 * worth.sum(axis=1) for worth in worths]
        for own, gain in zip(chosen, gains, strict=True):
            gain[own if len(own) < wanted else slice(None)] = -1
        at = max(range(len(levels)), key=lambda at: gains[at].max())
        chosen[at].append(int(gains[at].argmax()))
        best = np.maximum(best, worths[at][chosen[at][-1]])
    pixels = [(own[picks] * size_wh).round(1).tolist() for own, picks in zip(candidates, chosen, strict=True)]
    return [sorted(((w, h) for w, h in level), key=lambda shape: shape[0] * shape[1]) for level in pixels]


def _candidates(level: Level) -> Array:
    """From 1 to 8 cells across, so that each level keeps to objects that it can see, in 9 proportions."""
    cells, roots = np.meshgrid(2 ** np.linspace(0, 3, 13), np.sqrt(2 ** np.linspace(-2, 2, 9)))
    shapes = np.stack([cells * roots, cells / roots], axis=-1).reshape(-1, 2) * level.step
    return shapes * min(1, 0.25 / max(level.step))  # a coarse map's cell is most of the picture already


def _nearest_iou(boxes: Array, level: Level, shapes: Array) -> Array:
    """(shapes, objects): the IoU with that shape in the cell nearest to the object."""
    cells = ((boxes[:, :2] + boxes[:, 2:]) / 2 // level.step).clip(0, np.array(level.grid[::-1]) - 1)
    centres, half = (cells + 0.5) * level.step, shapes[:, None] / 2
    return iou(np.concatenate([centres - half, centres + half], axis=2), boxes)


def _worth(ious: Array) -> Array:
    return (np.minimum(ious, GOOD_IOU) + 0.5 * (ious >= COVERED_IOU)).astype(np.float32)
