"""Right and wrong detections, by the rules of the PASCAL VOC devkit."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ssdcli.core.kinds import Metric
from ssdcli.core.types import Array
from ssdcli.metrics.average_precision import average_precision
from ssdcli.metrics.pool import Pool, by_class

MIN_IOU = 0.5
FALSE, IGNORED = -1, -2  # a verdict that is 0 or more is the index of the object found


@dataclass(frozen=True, eq=False)
class Curve:
    """The detections of one class that count, pooled over the pictures, by falling score."""

    scores: Array
    hits: Array  # true or false positive
    pictures: Array  # the index of each one's picture
    objects: int

    @property
    def precision(self) -> Array:
        return self.hits.cumsum() / np.arange(1, len(self.hits) + 1)

    @property
    def recall(self) -> Array:
        return self.hits.cumsum() / max(self.objects, 1)

    def average_precision(self, metric: Metric) -> float | None:
        shown = np.flatnonzero(self.hits) + 1
        if not self.objects:
            return None
        return float(average_precision(np.arange(len(shown)) + 1, shown, self.objects, metric))


def judge(pool: Pool) -> Array:
    """A verdict for each detection. Only its best overlap counts, even with an object that is claimed."""
    verdicts = np.full(len(pool.found.scores), FALSE)
    # The devkit's "+ 1" is in the boxes already: the readers take 1 from each minimum.
    best = pool.pairs(MIN_IOU, same_class=True).best(len(verdicts))
    close = np.flatnonzero(best >= 0)
    winners = best_of_each(close, best, pool.found.scores)
    verdicts[winners] = best[winners]
    verdicts[close[~pool.objects.scored[best[close]]]] = IGNORED
    return verdicts


def best_of_each(rows: Array, targets: Array, scores: Array) -> Array:
    """Of those detections, the one with the highest score for each object that they are about."""
    rows = rows[np.argsort(-scores[rows], kind="stable")]
    return rows[np.unique(targets[rows], return_index=True)[1]]


def class_curves(pool: Pool, classes: int) -> list[Curve]:
    verdicts = judge(pool)
    found, hits = pool.found.where(verdicts != IGNORED), verdicts[verdicts != IGNORED] >= 0
    objects = np.bincount(pool.objects.labels[pool.objects.scored], minlength=classes)
    return [
        Curve(found.scores[own], hits[own], found.pictures[own], int(count))
        for own, count in zip(by_class(found.labels, found.scores, classes), objects, strict=True)
    ]


def mean_ap(aps: Iterable[float | None]) -> float | None:
    """Over the classes that have objects."""
    defined = [ap for ap in aps if ap is not None]
    return float(np.mean(defined)) if defined else None
