"""Candidate selection and non-maximum suppression in NumPy, for one picture."""

from typing import Protocol

import numpy as np

from ssdcli.core.detections import Detections
from ssdcli.core.overlaps import pairs_within
from ssdcli.core.types import Array


class Limits(Protocol):
    min_score: float
    per_class: int
    nms_iou: float
    max_detections: int


def select(boxes: Array, scores: Array, limits: Limits) -> Detections:
    """Per class: scores over the threshold, the best few hundred, greedy NMS. Then the best of all.

    boxes: (candidates, 4) in fractions of the input. scores: (classes, candidates).
    """
    kept = suppress(_candidates(boxes, scores, limits), limits.nms_iou, limits.max_detections)
    return Detections.of(kept.boxes.clip(0, 1), kept.scores, kept.labels)


def suppress(found: Detections, threshold: float, limit: int, by_class: bool = True) -> Detections:
    """Greedy NMS: the best `limit` detections that overlap no better survivor by more than `threshold`.

    No box is suppressed by a worse one. So once the best candidates alone leave enough survivors, the
    thousands below them cannot change the result, and are never looked at.
    """
    best_first = np.argsort(-found.scores)
    keep, band = best_first[:0], max(2 * limit, 1)
    for start in range(0, len(found), band):
        rows = np.concatenate([keep, best_first[start : start + band]])
        groups = found.labels[rows] * by_class
        better, worse = pairs_within(found.boxes.take(rows, axis=0), groups, threshold)
        keep = rows[_survivors(len(rows), better, worse)]
        if len(keep) >= limit:
            break
    return found[keep[:limit]]


def _survivors(count: int, better: Array, worse: Array) -> Array:
    """Greedy NMS as a fixed point: a box stays if no better box that stays overlaps it."""
    stays = np.ones(count, bool)
    while True:
        before, stays = stays, np.ones(count, bool)
        stays[worse[before[better]]] = False
        if np.array_equal(stays, before):
            return stays


def _candidates(boxes: Array, scores: Array, limits: Limits) -> Detections:
    """The best few hundred of each class that are over the threshold."""
    over = scores > limits.min_score
    if scores.flags.c_contiguous:
        labels, rows = np.divmod(np.flatnonzero(over), scores.shape[1])
    else:  # as a network gives them. Sorting the few is cheaper than transposing them all
        rows, labels = np.divmod(np.flatnonzero(over.T), len(scores))
        order = labels.astype(np.uint16).argsort(kind="stable")
        rows, labels = rows[order], labels[order]
    values = scores[labels, rows]
    ends = np.searchsorted(labels, np.arange(len(scores) + 1))
    wanted = np.ones(len(rows), bool)
    for label in np.flatnonzero(np.diff(ends) > limits.per_class):
        own = slice(ends[label], ends[label + 1])
        wanted[own][np.argpartition(values[own], -limits.per_class)[: -limits.per_class]] = False
    return Detections(boxes.take(rows[wanted], axis=0), values[wanted], labels[wanted])
