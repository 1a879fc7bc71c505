"""Which score threshold to use, from the curves of all classes together."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ssdcli.core.types import Array
from ssdcli.metrics.voc import Curve


class OperatingPoint(NamedTuple):
    """What keeping the detections that score at least `threshold` gives, at IoU 0.5."""

    threshold: float
    precision: float
    recall: float


def operating_points(curves: Iterable[Curve]) -> Array:
    """(n, 3) rows of threshold, precision and recall, by falling threshold."""
    curves = [curve for curve in curves if curve.objects]
    if not any(len(curve.scores) for curve in curves):
        return np.zeros((0, 3))
    scores = np.concatenate([curve.scores for curve in curves])
    order = np.argsort(-scores, kind="stable")
    hits = np.concatenate([curve.hits for curve in curves])[order]
    pooled = Curve(scores[order], hits, np.zeros(len(hits), int), sum(curve.objects for curve in curves))
    last_of_tie = np.append(pooled.scores[1:] < pooled.scores[:-1], True)  # no threshold can part a tie
    # Halfway to the next score, so that rounding it for display or in another engine changes nothing.
    halfway = (pooled.scores + np.append(pooled.scores[1:], pooled.scores[-1])) / 2
    return np.column_stack([halfway, pooled.precision, pooled.recall])[last_of_tie]


def best_f1(points: Array) -> OperatingPoint | None:
    f1 = 2 * points[:, 1] * points[:, 2] / np.maximum(points[:, 1] + points[:, 2], 1e-12)
    return OperatingPoint(*points[f1.argmax()].tolist()) if f1.any() else None


def for_precision(points: Array, wanted: float) -> OperatingPoint | None:
    """The point of most recall among those that are precise enough."""
    enough = points[points[:, 1] >= wanted]
    return OperatingPoint(*enough[enough[:, 2].argmax()].tolist()) if len(enough) else None


def for_recall(points: Array, wanted: float) -> OperatingPoint | None:
    """The most precise point among those with enough recall."""
    enough = points[points[:, 2] >= wanted]
    return OperatingPoint(*enough[enough[:, 1].argmax()].tolist()) if len(enough) else None
