"""Labels that a model disagrees with. It learns what most labels say, so the odd wrong one stands out."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from ssdcli.core.boxes import area, intersection, iou, pairwise_iou
from ssdcli.core.detections import Detections
from ssdcli.core.nms import suppress
from ssdcli.core.types import Array, Sample

FIT = 0.4, 0.75  # IoU at which a detection does not fit a label at all, and at which it fully does
SAME_OBJECT = 0.15
PART = 0.8  # of a box that lies inside another of its class: then one is probably a part of the other
HABIT = 0.03  # suspects of one kind and class, for each picture, after which a further one counts half


class Mistake(StrEnum):
    MISSING = "missing"
    WRONG_CLASS = "wrong_class"
    BADLY_PLACED = "badly_placed"


class Suspect(NamedTuple):
    sample: Sample
    kind: Mistake
    score: float  # from 0 to 1
    box: Array  # the model's
    label: int  # the model's
    labelled: int | None  # the index of the sample's object that it disputes


def find_suspects(samples: Sequence[Sample], detections: Sequence[Detections], least: float) -> list[Suspect]:
    """The worst first. `detections` are labelled like the samples."""
    found = (
        x for sample, own in zip(samples, detections, strict=True) for x in _in_picture(sample, own, least)
    )
    return _worst_first(_discount_habits(_worst_first(found), max(HABIT * len(samples), 1)))


def _worst_first(suspects: Iterable[Suspect]) -> list[Suspect]:
    return sorted(suspects, key=lambda suspect: -suspect.score)


def _discount_habits(suspects: list[Suspect], habit: float) -> Iterator[Suspect]:
    """A class that was often left out would bury every other mistake."""
    earlier: Counter[tuple[Mistake, int]] = Counter()
    for suspect in suspects:
        yield suspect._replace(score=suspect.score / (1 + earlier[suspect.kind, suspect.label] / habit))
        earlier[suspect.kind, suspect.label] += 1


def _in_picture(sample: Sample, found: Detections, least: float) -> Iterator[Suspect]:
    """The evidence for a mistake is a detection that no label explains, beside a label that none backs."""
    overlaps, same = pairwise_iou(found.boxes, sample.boxes), found.labels[:, None] == sample.labels
    fits, scores = np.interp(overlaps, FIT, (0, 1)), found.scores[:, None]
    shared = intersection(found.boxes[:, None], sample.boxes)
    on_crowd = (shared[:, sample.crowd] > area(found.boxes)[:, None] / 2).any(axis=1)
    unexplained = found.scores * (1 - (fits * same).max(axis=1, initial=0)) * ~on_crowd
    backing = (scores * fits * same).max(axis=0, initial=0)

    # For each detection and label. Another class in the very same place is rare by chance, so it weighs more.
    rival = unexplained[:, None] * fits * ~same
    wrong_class = np.sqrt(rival) * (1 - backing / np.maximum(rival, 1e-9)).clip(min=0)
    is_near = same & (overlaps >= SAME_OBJECT)
    badly_placed = unexplained[:, None] * is_near * (1 - backing / scores).clip(min=0)
    is_used = np.zeros(len(found), bool)
    for at in np.flatnonzero(~sample.crowd).tolist() if len(found) else ():
        options = (Mistake.WRONG_CLASS, wrong_class[:, at]), (Mistake.BADLY_PLACED, badly_placed[:, at])
        kind, values = max(options, key=lambda option: option[1].max())
        if values[best := values.argmax()] >= least:
            is_used |= iou(found.boxes[best], found.boxes) > 0.5
            yield Suspect(sample, kind, float(values[best]), found.boxes[best], int(found.labels[best]), at)

    nested = same & (shared > PART * np.minimum(area(found.boxes)[:, None], area(sample.boxes)))
    missing = unexplained * (1 - fits.max(axis=1, initial=0)) * (1 - (overlaps * same).max(axis=1, initial=0))
    missing *= np.where(nested.any(axis=1), 0.5, 1) * ~is_used
    alone = Detections(found.boxes, missing, found.labels)[missing >= least]
    alone = suppress(alone, 0.5, len(alone), by_class=False)
    for box, score, label in zip(alone.boxes, alone.scores.tolist(), alone.labels.tolist(), strict=True):
        yield Suspect(sample, Mistake.MISSING, score, box, label, None)
