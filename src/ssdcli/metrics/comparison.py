"""Two models on the same pictures."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ssdcli.core.detections import Detections
from ssdcli.core.types import Array, Sample
from ssdcli.metrics.average_precision import middle, resampled_maps
from ssdcli.metrics.pool import Pool
from ssdcli.metrics.scores import Scored
from ssdcli.metrics.voc import FALSE, judge

SHOWN = 6


class Gap(NamedTuple):
    picture: int  # among the samples
    mistakes: tuple[int, int]  # of each model at its threshold of best F1: false alarms and misses


class Difference(NamedTuple):
    """The second model's mAP less the first's."""

    map: float
    interval: tuple[float, float]  # 95%
    gaps: list[Gap]  # the widest first


def compare(first: Scored, second: Scored) -> Difference:
    """Both are scored on each resample, so what makes pictures easy or hard for both cancels out."""
    maps = [resampled_maps(one.scores.rankings, one.scores.metric) for one in (first, second)]
    counts = np.column_stack([mistakes(one.samples, shown(one)) for one in (first, second)])
    widths = np.abs(counts[:, 1] - counts[:, 0])
    widest = np.argsort(-widths, kind="stable")[: min(SHOWN, np.count_nonzero(widths))].tolist()
    gaps = [Gap(at, tuple(counts[at].tolist())) for at in widest]
    return Difference((second.scores.map or 0) - (first.scores.map or 0), middle(maps[1] - maps[0]), gaps)


def shown(scored: Scored) -> list[Detections]:
    return [found[found.scores >= scored.scores.threshold] for found in scored.detections]


def mistakes(samples: Sequence[Sample], detections: Sequence[Detections]) -> Array:
    """For each picture: its false alarms and its misses."""
    pool = Pool.of(samples, detections)
    verdicts, counted = judge(pool), pool.objects.pictures[pool.objects.scored]
    false, right = (pool.found.pictures[among] for among in (verdicts == FALSE, verdicts >= 0))
    false, counted, right = (np.bincount(x, minlength=pool.pictures) for x in (false, counted, right))
    return false + counted - right
