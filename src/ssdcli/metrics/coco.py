"""COCO's metrics. They equal those of pycocotools, which takes minutes on crowded pictures."""

from collections.abc import Sequence

import numpy as np

from ssdcli.core.boxes import area, intersection
from ssdcli.core.detections import Detections
from ssdcli.core.overlaps import Pairs
from ssdcli.core.types import Array, Sample
from ssdcli.metrics.average_precision import Ranking, envelope
from ssdcli.metrics.pool import Objects, Pool, by_class

OFFICIAL_CAP = 100  # detections of a class in a picture
IOUS, RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)
AREAS = {"all": (0, 1e10), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}


def detection_cap(samples: Sequence[Sample]) -> int:
    """The official cap, unless a perfect detector could not reach full recall under it."""
    most = max(int(np.bincount(sample.labels, minlength=1).max()) for sample in samples)
    return OFFICIAL_CAP if most <= OFFICIAL_CAP else 2 * most


def coco_metrics(
    samples: Sequence[Sample], detections: Sequence[Detections], classes: int
) -> tuple[list[float | None], dict[str, float | None], list[Ranking]]:
    """AP from IoU 0.5 to 0.95 for each class, the other headline figures, and what a bootstrap needs."""
    caps = 1, 10, detection_cap(samples)
    pool, ranks = _ranked(samples, detections, caps[-1])
    objects, found, pairs = pool.objects, pool.found, _pairs(pool)
    rows, areas = by_class(found.labels, found.scores, classes), area(found.boxes.astype(np.float64))
    aps = np.full((len(AREAS), len(IOUS), classes), np.nan)
    recalls, rankings = np.full((len(caps), *aps.shape), np.nan), []
    for size, (low, high) in enumerate(AREAS.values()):
        counted = objects.scored & (objects.areas >= low) & (objects.areas <= high)
        counts, has_size = pool.counts(classes, counted), (areas >= low) & (areas <= high)
        # A detection prefers an object that counts, then the larger overlap, then the later object.
        wishes = pairs.where(np.lexsort((-pairs.seconds, -pairs.ious, ~counted[pairs.seconds], pairs.firsts)))
        for at, least in enumerate(IOUS):
            matches = _greedy(wishes.where(wishes.ious >= least), len(ranks), objects.crowd)
            hits = np.append(counted, False)[matches]
            is_shown = np.where(matches < 0, has_size, hits)
            for label in np.flatnonzero(counts.any(axis=1)):
                own, total = rows[label][is_shown[rows[label]]], counts[label].sum()
                aps[size, at, label] = _average_precision(hits[own], total)
                recalls[:, size, at, label] = (ranks[own[hits[own]], None] < caps).sum(axis=0) / total
                if not size:
                    rankings.append(Ranking(hits[own], found.pictures[own], counts[label]))
    sizes = list(enumerate(AREAS))[1:]
    figures = {"ap50": _mean(aps[0, 0]), "ap75": _mean(aps[0, 5])}
    figures |= {f"ap_{name}": _mean(aps[size]) for size, name in sizes}
    figures |= {f"ar{cap}": _mean(recalls[at, 0]) for at, cap in enumerate(caps)}
    figures |= {f"ar_{name}": _mean(recalls[-1, size]) for size, name in sizes}
    return list(map(_mean, aps[0].T)), figures, rankings


def _ranked(samples: Sequence[Sample], detections: Sequence[Detections], cap: int) -> tuple[Pool, Array]:
    """With the best `cap` detections of each class and picture, best first; and their places there."""
    # Ties between scores go by the order of the image ids.
    by_id = sorted(range(len(samples)), key=lambda at: _id_order(samples[at].id))
    pool = Pool.of([samples[at] for at in by_id], [detections[at] for at in by_id])
    groups = pool.found.labels * pool.pictures + pool.found.pictures
    order = np.lexsort((-pool.found.scores, groups))
    ranks = np.arange(len(order)) - groups[order].searchsorted(groups[order])
    return pool._replace(found=pool.found.where(order[ranks < cap])), ranks[ranks < cap]


def _pairs(pool: Pool) -> Pairs:
    """With a crowd region, the overlap is the share of the detection that lies in it."""
    objects, crowds = pool.objects, np.flatnonzero(pool.objects.crowd)
    plain = pool.pairs(IOUS[0], same_class=True)
    only_crowds = pool._replace(objects=Objects(*(column[crowds] for column in objects)))
    firsts, seconds, _ = only_crowds.pairs(0, same_class=True)
    boxes = pool.found.boxes[firsts].astype(np.float64)
    inside = Pairs(firsts, crowds[seconds], intersection(boxes, objects.boxes[crowds[seconds]]) / area(boxes))
    return Pairs(*map(np.concatenate, zip(plain.where(~objects.crowd[plain.seconds]), inside, strict=True)))


def _greedy(wishes: Pairs, detections: int, is_crowd: Array) -> Array:
    """Each detection in turn takes the first object on its list that is free. Returns those, or -1.

    All choose at once, and a choice stands as soon as no earlier detection can still want that object.
    """
    matches, is_taken = np.full(detections, -1), np.zeros(len(is_crowd), bool)
    while len(wishes.firsts):
        found, wanted, _ = wishes
        earliest = np.full(len(is_crowd), detections)
        np.minimum.at(earliest, wanted, found)
        stands = (np.diff(found, prepend=-1) > 0) & ((earliest[wanted] == found) | is_crowd[wanted])
        matches[found[stands]], is_taken[wanted[stands]] = wanted[stands], ~is_crowd[wanted[stands]]
        wishes = wishes.where((matches[found] < 0) & ~is_taken[wanted])
    return matches


def _average_precision(hits: Array, objects: int) -> float:
    """Recall is compared in floats here, rounding and all, as the published figures had it."""
    shown = np.flatnonzero(hits) + 1
    found = np.arange(len(shown)) + 1
    return np.append(envelope(found, shown), 0)[(found / objects).searchsorted(RECALLS)].mean()


def _id_order(id: str | int) -> tuple[int, str]:
    return (int(id), "") if str(id).isdecimal() else (-1, str(id))


def _mean(values: Array) -> float | None:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if defined.size else None
