"""One entry point for every metric."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from ssdcli.core.detections import Detections
from ssdcli.core.kinds import Metric
from ssdcli.core.types import Array, Sample
from ssdcli.metrics import coco
from ssdcli.metrics.average_precision import Ranking, middle, resampled_maps
from ssdcli.metrics.false_alarms import FalseAlarms
from ssdcli.metrics.pool import Pool
from ssdcli.metrics.thresholds import OperatingPoint, best_f1, operating_points
from ssdcli.metrics.voc import MIN_IOU, Curve, class_curves, mean_ap

PROTOCOLS = {
    Metric.VOC07: "VOC2007: 11-point AP at IoU 0.5",
    Metric.VOC12: "VOC2012: area under the curve at IoU 0.5",
    Metric.COCO: "COCO: AP from IoU 0.5 to 0.95",
}


class Taint(StrEnum):
    """Why a score does not mean what it seems to."""

    SEEN = "seen"  # the model has trained on some of the pictures, or on their twins
    CUT = "cut"  # the detections were cut at a display threshold
    UNFINISHED = "unfinished"  # the file of detections lacks some of the pictures
    LOST_LABELS = "lost_labels"
    MODEL_LABELLED = "model_labelled"
    MIXED_RESULTS = "mixed_results"
    UNKNOWN_CLASSES = "unknown_classes"
    UNKNOWN_TRAINING = "unknown_training"  # an export, whose source weights were not found
    REPEATED = "repeated"  # an image is scored more than once
    CHANGED_IMAGES = "changed_images"  # since the detections were made
    SEEN_NEGATIVES = "seen_negatives"
    ODD_PICTURES = "odd_pictures"  # almost blank to the model, or one of several in a file


@dataclass(eq=False)
class Scores:
    metric: Metric
    protocol: str
    per_class: dict[str, float | None]  # None for a class without objects
    curves: dict[str, Curve] = field(repr=False)  # at IoU 0.5
    rankings: list[Ranking] = field(repr=False)
    extra: dict[str, Any] = field(default_factory=dict)
    seen: int = 0  # pictures that the model has trained on, or on a twin of
    unseen: "Scores | None" = field(default=None, repr=False)  # on the others, if there are both kinds
    caveats: dict[Taint, str] = field(default_factory=dict)
    negatives: FalseAlarms | None = None
    # If only some classes are scored: the objects and detections of all classes, the scored ones first.
    unfiltered_pool: Pool | None = field(default=None, repr=False)

    @property
    def map(self) -> float | None:
        return mean_ap(self.per_class.values())

    @property
    def map_unseen(self) -> float | None:
        """On the pictures without a twin in training. None if there is no such picture."""
        return self.unseen.map if self.unseen else None if self.seen else self.map

    @functools.cached_property
    def interval(self) -> tuple[float, float] | None:
        """The 95% bootstrap interval of `map`."""
        return None if self.map is None else middle(resampled_maps(self.rankings, self.metric))

    @functools.cached_property
    def threshold(self) -> float:
        """Of the best F1, over all classes together."""
        point = best_f1(operating_points(self.curves.values()))
        return point.threshold if point else 0.5

    @functools.cached_property
    def class_thresholds(self) -> dict[str, OperatingPoint | None]:
        """Each class's own best F1."""
        return {name: best_f1(operating_points([curve])) for name, curve in self.curves.items()}

    def as_json(self) -> dict[str, Any]:
        headline = {
            "metric": self.metric,
            "protocol": self.protocol,
            "map": self.map,
            "map_unseen": self.map_unseen,
        }
        return headline | self.extra | {"per_class": self.per_class, "caveats": self.caveats}


class Scored(NamedTuple):
    """Scores, and what they came from."""

    scores: Scores
    samples: Sequence[Sample]
    detections: Sequence[Detections]


def score(
    samples: Sequence[Sample],
    detections: Sequence[Detections],
    classes: Sequence[str],
    metric: Metric,
    seen: Array | None = None,
    proposals: bool = False,
) -> Scores:
    """`detections` has an entry for each sample, labelled by `classes` like the samples.

    seen: for each sample, whether the model has trained on it or its twin. proposals: add their recall.
    """
    scores = _score(samples, detections, classes, metric)
    if proposals:
        scores.extra |= {f"recall{n}": proposal_recall(samples, detections, n) for n in (10, 100, 300)}
    if seen is not None and seen.any():
        scores.seen = int(seen.sum())
        scores.caveats[Taint.SEEN] = seen_caveat(seen)
        if not seen.all():
            others = list(itertools.compress(samples, ~seen)), list(itertools.compress(detections, ~seen))
            scores.unseen = score(*others, classes, metric, proposals=proposals)
    return scores


def seen_caveat(seen: Array) -> str:
    text = f"The model has trained on {seen.sum():,} of the {len(seen):,} scored pictures or on their twins"
    return f"{text}, so the scores flatter." + " map_unseen leaves those out." * (not seen.all())


def _score(
    samples: Sequence[Sample], detections: Sequence[Detections], classes: Sequence[str], metric: Metric
) -> Scores:
    pool = Pool.of(samples, detections)
    curves = class_curves(pool, len(classes))
    protocol = PROTOCOLS[metric]
    extra: dict[str, Any] = {}
    if metric == Metric.COCO:
        per_class, extra, rankings = coco.coco_metrics(samples, detections, len(classes))
        if (cap := coco.detection_cap(samples)) != coco.OFFICIAL_CAP:
            protocol += f", up to {cap} detections"
    else:
        per_class = [curve.average_precision(metric) for curve in curves]
        objects = pool.counts(len(classes), pool.objects.scored)
        rankings = [Ranking(curve.hits, curve.pictures, objects[k]) for k, curve in enumerate(curves)]
    by_name = dict(zip(classes, per_class, strict=True))
    return Scores(metric, protocol, by_name, dict(zip(classes, curves, strict=True)), rankings, extra)


def proposal_recall(
    samples: Sequence[Sample], detections: Sequence[Detections], proposals: int
) -> float | None:
    """The share of objects that one of their picture's best `proposals` boxes covers at IoU 0.5."""
    pool = Pool.of(samples, [found[:proposals] for found in detections])
    covered = np.isin(np.flatnonzero(pool.objects.scored), pool.pairs(MIN_IOU).seconds)
    return float(covered.mean()) if len(covered) else None
