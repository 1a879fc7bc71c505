"""All boxes of a data set as one table, so that a cleaning rule is one array operation."""

import itertools
import operator

import numpy as np

from ssdcli.core.classes import find_classes
from ssdcli.core.problems import Effect, Fault
from ssdcli.core.types import Array
from ssdcli.formats.records import Labels, Record


class BoxTable:
    """Arrays have a row for each box, but for `sizes` and `skipped`, which have one for each picture."""

    def __init__(self, labels: Labels, records: list[Record], classes: list[str]) -> None:
        self.labels, self.records = labels, records
        counts = np.array([len(record.boxes) for record in records], int)
        self.picture = np.repeat(np.arange(len(records)), counts)
        self.starts = np.concatenate([[0], counts.cumsum()])
        self.as_read = [box for record in records for box in record.boxes]

        numbers = itertools.chain.from_iterable(map(operator.itemgetter(slice(1, None)), self.as_read))
        table = np.fromiter(numbers, float, 7 * len(self.as_read)).reshape(-1, 7)
        self.boxes, self.areas = table[:, :4], table[:, 6]
        self.difficult, self.crowd = table[:, 4] > 0, table[:, 5] > 0
        names = [box.name for box in self.as_read]
        distinct_names = list(set(names))
        label_of = dict(zip(distinct_names, find_classes(distinct_names, classes), strict=True))
        self.classes = np.fromiter(map(label_of.__getitem__, names), np.int64, len(names))

        self.kept = np.ones(len(names), bool)
        self.sizes = np.zeros((len(records), 2), int)
        self.skipped = np.zeros(len(records), bool)

    def flag(self, boxes: Array | np.bool_, kind: Fault) -> None:
        """Reports those of the masked boxes that are still kept, and does what `kind` says."""
        rows = np.flatnonzero(boxes & self.kept)
        for row in rows:
            box, record = self.as_read[row], self.records[self.picture[row]]
            where = "" if self.labels.one_file_a_picture else f"{record.picture}: "
            self.labels.report(
                kind, record.source, f"{where}{box.name} at {', '.join(f'{x:g}' for x in box[1:5])}"
            )
        if kind.effect is not Effect.NOTED:
            self.kept[rows] = False
        if kind.effect is Effect.SKIPS_PICTURE:
            self.skipped[self.picture[rows]] = True
            self.kept &= ~self.skipped[self.picture]

    def skip(self, picture: int) -> None:
        self.skipped[picture] = True
        self.kept[self.rows(picture)] = False

    def rows(self, picture: int) -> slice:
        return slice(self.starts[picture], self.starts[picture + 1])

    def count(self, boxes: Array | bool = True) -> Array:
        """For each picture, how many of its kept boxes the mask has."""
        return np.bincount(self.picture[boxes & self.kept], minlength=len(self.records))
