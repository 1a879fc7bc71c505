"""Cuts a large picture into overlapping tiles, and joins what was found in them."""

import math
from collections.abc import Sequence

import numpy as np

from ssdcli.config.schema import DetectConfig
from ssdcli.core.boxes import intersection, iou
from ssdcli.core.detections import Detections
from ssdcli.core.nms import suppress
from ssdcli.core.types import Array

OVERLAP = 0.25  # of a tile: an object up to this size lies whole in some tile
SEAM = 0.01  # of a tile: a box this near an inner edge was probably cut by it
SAME_OBJECT = 0.5  # IoU, within the area that two tiles share
PIECE_DISCOUNT = 0.8  # a whole view of an object outranks one that was pieced together


def tile_windows(size_wh: tuple[int, int], tile: int) -> Array:
    """The whole picture, then its tiles if it is larger than one, as (n, 4) whole pixels."""
    windows = [[0, 0, *size_wh]]
    if tile and max(size_wh) > tile:
        xs, ys = (_starts(side, tile) for side in size_wh)
        windows += [[x, y, min(x + tile, size_wh[0]), min(y + tile, size_wh[1])] for y in ys for x in xs]
    return np.array(windows)


def describe_tiling(tile: int) -> str:
    """For the users of an export, whose graph sees one window at a time."""
    return (
        f"The model was trained on tiles. Run it on the whole picture, and on tiles of {tile} pixels that "
        f"overlap by {OVERLAP:.0%}. Then move the tiles' boxes into the picture, and join them by NMS."
    )


def _starts(side: int, tile: int) -> list[int]:
    spare = max(side - tile, 0)
    return np.linspace(0, spare, 1 + math.ceil(spare / (tile * (1 - OVERLAP)))).round().astype(int).tolist()


def merge(found: Sequence[Detections], windows: Array, config: DetectConfig) -> Detections:
    """`found` has the detections of each window, from 0 to 1 within it. The result is in picture pixels."""
    source = np.repeat(windows, [len(one) for one in found], axis=0)  # each detection's window
    boxes = np.concatenate([one.boxes for one in found])
    boxes = (boxes * np.tile(source[:, 2:] - source[:, :2], 2) + np.tile(source[:, :2], 2)).astype(np.float32)
    scores, labels = (np.concatenate([getattr(one, name) for one in found]) for name in ("scores", "labels"))
    if len(windows) == 1:
        return Detections(boxes, scores, labels)

    tile = (windows[1, 2:] - windows[1, :2]).max()
    sides = boxes[:, 2:] - boxes[:, :2]
    small = sides < (OVERLAP - 2 * SEAM) * tile
    cut = (np.abs(boxes - source) < SEAM * tile) & (source != windows[0])  # by edge
    from_whole = np.arange(len(boxes)) < len(found[0])
    # A small piece is seen better in the next tile, and a small object better in a tile than in the whole.
    keep = np.where(from_whole, ~small.all(axis=1), ~(cut & np.tile(small, 2)).any(axis=1))
    is_piece = cut.any(axis=1)
    pieces = np.flatnonzero(keep & is_piece)
    tiles = windows[1:]
    members = np.split(np.arange(len(boxes)), np.cumsum([len(one) for one in found]))[1:-1]  # of each tile
    for at in pieces[np.argsort(-scores[pieces], kind="stable")]:
        while keep[at]:
            touched = np.flatnonzero(intersection(boxes[at], tiles))
            near = np.concatenate([[at], *(members[n] for n in touched)])
            alike = near[keep[near] & (labels[near] == labels[at]) & (scores[near] > scores[at] / 2)]
            twins = _twins(at, alike, boxes, source)
            if not len(twins):
                break
            if is_piece[twins].all():  # joined, they may reach a further tile
                boxes[at], source[at] = _hull(boxes[[at, *twins]]), _hull(source[[at, *twins]])
                keep[twins] = False
                for n in np.flatnonzero(intersection(boxes[at], tiles)):
                    members[n] = np.union1d(members[n], at)
            else:
                keep[at] = False  # another tile saw all of it
    scores = np.where(is_piece | from_whole, scores * PIECE_DISCOUNT, scores)
    joined = Detections(boxes, scores, labels)[keep]
    return suppress(joined, config.nms_iou, config.max_detections * len(windows))


def _hull(boxes: Array) -> Array:
    return np.concatenate([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])


def _twins(at: int, others: Array, boxes: Array, source: Array) -> Array:
    """Those of `others`, from other tiles, that look like box `at` where both tiles can see."""
    others = others[(source[others] != source[at]).any(axis=1) & (iou(boxes[at], boxes[others]) > 0)]
    low = np.tile(np.maximum(source[others, :2], source[at, :2]), 2)
    high = np.tile(np.minimum(source[others, 2:], source[at, 2:]), 2)
    return others[iou(boxes[at].clip(low, high), boxes[others].clip(low, high)) > SAME_OBJECT]
