"""Which of many boxes overlap. Sorted by their left edge, each needs comparing only with a few neighbours."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ssdcli.core.boxes import iou
from ssdcli.core.types import Array

MAX_PAIRS = 2**18  # compared at once


class Pairs(NamedTuple):
    firsts: Array  # rising
    seconds: Array
    ious: Array

    def where(self, keep: Array) -> "Pairs":
        return Pairs(self.firsts[keep], self.seconds[keep], self.ious[keep])

    def best(self, count: int) -> Array:
        """For each of `count` firsts: the second that it overlaps most, the earliest of equals; or -1."""
        most, none = np.zeros(count), np.iinfo(np.int64).max
        np.maximum.at(most, self.firsts, self.ious)
        best, top = np.full(count, none), self.where(self.ious == most[self.firsts])
        np.minimum.at(best, top.firsts, top.seconds)
        return np.where(best == none, -1, best)


def pairs_between(a: Array, a_groups: Array, b: Array, b_groups: Array, least: float) -> Pairs:
    """The pairs of a box of `a` and one of `b`, of one group, that meet with an IoU of at least `least`."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    low, high = b[:, 0].min(initial=0), b[:, 2].max(initial=0)
    spacing = 2 * (high - low) + 1  # groups must not meet
    order = np.argsort(lefts := b[:, 0] + b_groups * spacing)
    # A box that starts earlier is too wide, and one that starts later shares too little.
    widths, share = a[:, 2] - a[:, 0], max(0.999 * least, 1e-9)
    earliest = a[:, 0] - np.minimum(widths * (1 / share - 1), (b[:, 2] - b[:, 0]).max(initial=0))
    starts = lefts[order].searchsorted(earliest.clip(low, high) + a_groups * spacing)
    ends = lefts[order].searchsorted((a[:, 2] - share * widths).clip(low, high) + a_groups * spacing, "right")
    parts = [x.where((x.ious >= least) & (x.ious > 0)) for x in _compared(a, b[order], starts, ends)]
    firsts, seconds, ious = map(np.concatenate, zip(*parts, strict=True))
    return Pairs(firsts, order[seconds], ious)


def pairs_within(boxes: Array, groups: Array, threshold: float) -> tuple[Array, Array]:
    """The pairs i < j of one group whose IoU is over `threshold`."""
    spans = boxes[:, ::2].astype(np.float64)
    spans += groups[:, None] * (np.ptp(spans) + 1 if len(spans) else 0)
    order = np.argsort(spans[:, 0])
    (left, right), boxes = spans[order].T, boxes.take(order, axis=0)
    ends = left.searchsorted(right - 0.999 * threshold * (right - left))
    parts = [x.where(x.ious > threshold) for x in _compared(boxes, boxes, np.arange(len(left)) + 1, ends)]
    first, second = (order[np.concatenate([part[side] for part in parts])] for side in (0, 1))
    return np.minimum(first, second), np.maximum(first, second)


def _compared(a: Array, b: Array, starts: Array, ends: Array) -> Iterator[Pairs]:
    """Each box of `a` with its own range of `b`, a part at a time."""
    sizes, columns = np.maximum(ends - starts, 0), np.ascontiguousarray(b.T)
    for own in np.split(np.arange(len(a)), np.flatnonzero(np.diff(sizes.cumsum() // MAX_PAIRS)) + 1):
        counts = sizes[own]
        firsts = np.repeat(own, counts)
        seconds = np.arange(len(firsts)) + np.repeat(starts[own] - (counts.cumsum() - counts), counts)
        ious = iou(np.repeat(a[own].T, counts, axis=1).T, columns.take(seconds, axis=1).T)
        yield Pairs(firsts, seconds, ious)
