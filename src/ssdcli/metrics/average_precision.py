"""Average precision, and how far its mean could move on another sample of pictures like these."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ssdcli.core.kinds import Metric
from ssdcli.core.types import Array

RECALL_POINTS = {Metric.VOC07: 11, Metric.VOC12: None, Metric.COCO: 101}  # None: the area under the curve
RESAMPLES = 200
MAX_CELLS = 2**20  # hits times resamples, at once


class Ranking(NamedTuple):
    """One class at one IoU: its detections by falling score, and where they and its objects are."""

    hits: Array  # for each detection: true or false positive
    pictures: Array  # for each detection: its picture's index
    objects: Array  # for each picture: how many objects it has


def envelope(found: Array, shown: Array) -> Array:
    """At each hit, the best precision from there on.

    found, shown: at each hit, by falling score, the count of hits and of all detections until then.
    """
    return np.maximum.accumulate((found / np.maximum(shown, 1))[::-1])[::-1]


def average_precision(found: Array, shown: Array, objects: Array | int, metric: Metric) -> Array:
    """As for `envelope`. With columns, there is a count of objects and a result for each."""
    precision = envelope(found, shown)
    if not (points := RECALL_POINTS[metric]):
        return (precision * np.diff(found, axis=0, prepend=0)).sum(axis=0) / objects
    reached = found * (points - 1) // objects  # in integers: 3 * 0.1 > 0.3 in floats
    return (precision * np.diff(reached, axis=0, prepend=-1)).sum(axis=0) / points


def weighted_aps(ranking: Ranking, weights: Array, metric: Metric) -> Array:
    """AP when each picture counts as often as a row of `weights` says. NaN where no object is left."""
    from scipy.sparse import csr_array  # training's validation does without

    at_hits, by_picture = np.flatnonzero(ranking.hits), np.ascontiguousarray(weights.T)
    pictures = ranking.pictures[: at_hits.max(initial=-1) + 1]  # what follows the last hit changes nothing
    shape, ones = (len(at_hits), len(by_picture)), np.ones(len(pictures), weights.dtype)
    since_last_hit = csr_array((ones, pictures, np.append(0, at_hits + 1)), shape)
    found, shown = by_picture[pictures[at_hits]].cumsum(axis=0), (since_last_hit @ by_picture).cumsum(axis=0)
    present = np.flatnonzero(ranking.objects)
    objects = ranking.objects[present] @ by_picture[present]
    return np.where(objects > 0, average_precision(found, shown, np.maximum(objects, 1), metric), np.nan)


def resampled_maps(rankings: Sequence[Ranking], metric: Metric) -> Array:
    """mAP on resampled pictures. The same pictures are always drawn in the same way."""
    rankings = [ranking for ranking in rankings if ranking.objects.any()]
    count = len(rankings[0].objects)
    weights = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    weights = np.asfortranarray(weights, np.int32)

    def in_parts(ranking: Ranking) -> Array:
        parts = np.array_split(weights, min(ranking.hits.sum() * RESAMPLES // MAX_CELLS + 1, RESAMPLES))
        return np.concatenate([weighted_aps(ranking, part, metric) for part in parts])

    aps = np.array(list(map(in_parts, rankings)))  # class, resample
    return np.nanmean(aps[:, ~np.isnan(aps).all(axis=0)], axis=0)


def middle(values: Array) -> tuple[float, float]:
    """95% of them."""
    low, high = np.quantile(values, [0.025, 0.975])
    return float(low), float(high)
