"""All pictures' objects and detections as two tables, so that scoring is a few operations on long columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ssdcli.core.detections import Detections
from ssdcli.core.overlaps import Pairs, pairs_between
from ssdcli.core.types import Array, Sample


class Objects(NamedTuple):
    pictures: Array  # the index of each one's picture
    boxes: Array
    labels: Array
    areas: Array
    difficult: Array
    crowd: Array

    @property
    def scored(self) -> Array:
        return ~(self.difficult | self.crowd)


class Found(NamedTuple):
    pictures: Array
    boxes: Array
    labels: Array
    scores: Array

    def where(self, keep: Array) -> "Found":
        return Found(*(column[keep] for column in self))


class Pool(NamedTuple):
    pictures: int
    objects: Objects
    found: Found

    @classmethod
    def of(cls, samples: Sequence[Sample], detections: Sequence[Detections]) -> "Pool":
        return cls(len(samples), Objects(*_columns(samples, Objects)), Found(*_columns(detections, Found)))

    def pairs(self, least_iou: float, same_class: bool = False) -> Pairs:
        """Of a detection and an object in one picture."""
        found, objects = self.found, self.objects
        ours, theirs = (x.pictures + x.labels * self.pictures * same_class for x in (found, objects))
        return pairs_between(found.boxes, ours, objects.boxes, theirs, least_iou)

    def counts(self, classes: int, among: Array) -> Array:
        """(classes, pictures): how many of those objects there are."""
        cells = (self.objects.labels * self.pictures + self.objects.pictures)[among]
        return np.bincount(cells, minlength=classes * self.pictures).reshape(classes, -1)


def by_class(labels: Array, scores: Array, classes: int) -> list[Array]:
    """Each class's rows, by falling score. Equal scores keep their order."""
    order = np.lexsort((-scores, labels))
    return np.split(order, labels[order].searchsorted(np.arange(1, classes)))


def _columns(pictures: Sequence[Sample] | Sequence[Detections], table: type[Objects | Found]) -> list[Array]:
    index = np.repeat(np.arange(len(pictures)), [len(one.boxes) for one in pictures])
    return [index, *(np.concatenate([getattr(one, name) for one in pictures]) for name in table._fields[1:])]
