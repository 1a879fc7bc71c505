"""What each kind of error costs: the mAP gained by mending it alone (after Bolya et al., "TIDE", 2020)."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ssdcli.core.kinds import Metric
from ssdcli.core.types import Array
from ssdcli.metrics.pool import Pool
from ssdcli.metrics.scores import Scored
from ssdcli.metrics.voc import FALSE, MIN_IOU, Curve, best_of_each, class_curves, judge

NEAR_IOU = 0.1  # under this, a detection is not about that object at all
NO_ERROR = 0


class ErrorKind(IntEnum):
    WRONG_CLASS = 1
    POOR_BOX = 2
    DUPLICATE = 3
    BACKGROUND = 4
    MISSED = 5

    @property
    def text(self) -> str:
        return self.name.lower().replace("_", " ")


WRONG_CLASS, POOR_BOX, DUPLICATE, BACKGROUND, MISSED = ErrorKind


class Diagnosis(NamedTuple):
    """Detections and objects, sorted into right and wrong."""

    kinds: Array  # for each detection: a kind of error, or NO_ERROR if it is right or ignored
    targets: Array  # for each detection: the object that it is about, or -1
    unclaimed: Array  # for each object: it counts, and no detection got it right


class Cost(NamedTuple):
    kind: ErrorKind
    map_gain: float


def diagnose(pool: Pool) -> Diagnosis:
    verdicts, pairs = judge(pool), pool.pairs(NEAR_IOU)
    kinds, targets = np.where(verdicts == FALSE, BACKGROUND, NO_ERROR), verdicts.clip(min=-1)
    same, close = pool.found.labels[pairs.firsts] == pool.objects.labels[pairs.seconds], pairs.ious >= MIN_IOU
    # Later rules overrule earlier ones.
    for kind, among in (POOR_BOX, same), (WRONG_CLASS, ~same & close), (DUPLICATE, same & close):
        best = pairs.where(among).best(len(verdicts))
        fits = (verdicts == FALSE) & (best >= 0)
        kinds[fits], targets[fits] = kind, best[fits]
    unclaimed = pool.objects.scored
    unclaimed[verdicts[verdicts >= 0]] = False
    return Diagnosis(kinds, targets, unclaimed)


def at_half(metric: Metric) -> Metric:
    """The metric for figures that are taken at IoU 0.5 alone."""
    return Metric.VOC12 if metric == Metric.COCO else metric


def error_costs(scored: Scored) -> list[Cost]:
    """At IoU 0.5, the most costly first."""
    pool = scored.scores.unfiltered_pool or Pool.of(scored.samples, scored.detections)
    present = np.unique(pool.objects.labels[pool.objects.scored])
    present = present[present < len(scored.scores.per_class)]
    classes = 1 + max(labels.max(initial=0) for labels in (pool.objects.labels, pool.found.labels))

    def score(curves: list[Curve]) -> float:
        aps = [curves[label].average_precision(at_half(scored.scores.metric)) for label in present]
        return float(np.mean([1 if ap is None else ap for ap in aps]))  # None: nothing is left to miss

    diagnosis, base = diagnose(pool), score(list(scored.scores.curves.values()))
    mended = {kind: score(class_curves(_mend(kind, pool, diagnosis), classes)) for kind in ErrorKind}
    return sorted((Cost(kind, max(ap - base, 0)) for kind, ap in mended.items()), key=lambda x: -x.map_gain)


def _mend(kind: ErrorKind, pool: Pool, diagnosis: Diagnosis) -> Pool:
    (kinds, targets, unclaimed), (_, objects, found) = diagnosis, pool
    if kind == MISSED:  # objects that no detection came near stop counting
        missed = unclaimed & ~np.isin(np.arange(len(unclaimed)), targets)
        return pool._replace(objects=objects._replace(difficult=objects.difficult | missed))
    wrong = kinds == kind
    # The best wrong detection of an unclaimed object becomes right. The others go.
    mended = best_of_each(np.flatnonzero(wrong & np.append(unclaimed, False)[targets]), targets, found.scores)
    boxes, labels, own = found.boxes.copy(), found.labels.copy(), targets[mended]
    boxes[mended], labels[mended], wrong[mended] = objects.boxes[own], objects.labels[own], False
    return pool._replace(found=found._replace(boxes=boxes, labels=labels).where(~wrong))


def confusion(pool: Pool, classes: int) -> Array:
    """Rows are true classes, columns detected ones. The last row is background, the last column missed."""
    (kinds, targets, unclaimed), (_, objects, found) = diagnose(pool), pool
    # An object counts once: under its best wrong class only if no detection has the right one.
    hopeful = np.flatnonzero((kinds == WRONG_CLASS) & np.append(unclaimed, False)[targets])
    confused = best_of_each(hopeful, targets, found.scores)
    is_about_one = (kinds == NO_ERROR) & (targets >= 0)
    is_about_one[confused], unclaimed[targets[confused]] = True, False
    rows = np.where(is_about_one, np.append(objects.labels, classes)[targets], classes)
    counts, is_counted = np.zeros((classes + 1, classes + 1), int), is_about_one | (kinds != NO_ERROR)
    np.add.at(counts, (rows[is_counted], found.labels[is_counted]), 1)
    np.add.at(counts[:, classes], objects.labels[unclaimed], 1)
    return counts


def count_confusion(scored: Scored) -> tuple[Array, list[str]]:
    """`confusion` at the scores' threshold, and its class names. Unscored classes share one more name."""
    scores, names = scored.scores, list(scored.scores.per_class)
    picture_count, objects, found = scores.unfiltered_pool or Pool.of(scored.samples, scored.detections)
    objects = objects._replace(labels=objects.labels.clip(max=len(names)))
    found = found._replace(labels=found.labels.clip(max=len(names))).where(found.scores >= scores.threshold)
    names += ["other classes"] if scores.unfiltered_pool else []
    return confusion(Pool(picture_count, objects, found), len(names)), names
