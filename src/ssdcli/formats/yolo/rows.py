"""The rows of a YOLO label file: a box, a polygon, or a box with landmarks."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ssdcli.core.errors import SsdError
from ssdcli.core.files import read_lines
from ssdcli.formats.records import Corners, number
from ssdcli.formats.shapes import ShapeKind, compute_enclosing_box

BOX_VALUES = 5  # at most: an ExtraColumn may follow the four
MARGIN = 0.25  # of a box's side: landmarks may lie a little outside it
MOST = 0.9


class Row(NamedTuple):
    label: int
    values: list[float]

    def corners(self, has_landmarks: bool) -> Corners:
        if len(self.values) > BOX_VALUES and not has_landmarks:
            return compute_enclosing_box(ShapeKind.POLYGON, self.values)
        return compute_enclosing_box(ShapeKind.CENTERED_RECTANGLE, self.values[:4])


def read_rows(path: Path) -> list[Row]:
    rows = []
    for line in read_lines(path):
        if cells := line.partition("#")[0].split():
            cells = cells if len(cells) > 1 else re.split("[,;]", line)
            index, *values = (number(cell.strip(",;")) for cell in cells)
            if not index.is_integer() or len(values) < 4:
                raise SsdError(
                    f"{path}: the row '{line[:60]}' is not 'class x y width height', nor a polygon."
                )
            rows.append(Row(int(index), values))
    return rows


def are_landmarks(rows: Sequence[Row]) -> bool | None:
    """Whether a data set's long rows are boxes with landmarks, and not polygons. None if both would fit."""
    by_length = defaultdict(list)
    for row in rows:
        if len(row.values) > BOX_VALUES:
            by_length[len(row.values)].append(row.values)
    tables = list(map(np.array, by_length.values()))

    def share(measure: Callable[[np.ndarray], float]) -> float:
        return float(np.average(list(map(measure, tables)), weights=list(map(len, tables))))

    if not tables or share(_share_with_points_in_box) < MOST:
        return False
    if share(_share_of_outlines) < 1 - MOST / 2:
        return True
    # Polygons differ in length, unless they are turned boxes.
    return False if len(tables) > 1 or _are_turned_boxes(tables[0]) else None


def _share_with_points_in_box(table: np.ndarray) -> float:
    """Each point is x and y, perhaps with a flag, and a score may follow. One that is hidden is 0 or -1."""
    centres, sides, shares = table[:, None, :2], table[:, None, 2:4], [0.0]
    box_is_inside = (np.abs(centres - 0.5) + sides / 2 <= 0.5 + MARGIN * sides).all(axis=(1, 2))
    for stride in (2, 3):
        count = (table.shape[1] - 4) // stride
        points = table[:, 4 : 4 + count * stride].reshape(len(table), count, stride)[..., :2]
        fit = (np.abs(points - centres) <= (0.5 + MARGIN) * sides).all(axis=2) | (points <= 0).all(axis=2)
        shares.append(float((fit.all(axis=1) & box_is_inside).mean()) if count else 0)
    return max(shares)


def _share_of_outlines(table: np.ndarray) -> float:
    """In a polygon the third and fourth values are a corner, which lies near the other corners."""
    if table.shape[1] % 2:
        return 0
    points = table.reshape(len(table), -1, 2)
    second, others = points[:, 1], np.delete(points, 1, axis=1)
    hidden = (others <= 0).all(axis=2, keepdims=True)
    others = np.where(hidden, others[:, :1], others)
    low, high = others.min(axis=1), others.max(axis=1)
    reach = (high - low).max(axis=1, keepdims=True)
    return float(((second >= low - reach) & (second <= high + reach)).all(axis=1).mean())


def _are_turned_boxes(table: np.ndarray) -> bool:
    """Four corners whose diagonals halve each other."""
    if table.shape[1] != 8:
        return False
    a, b, c, d = table.reshape(-1, 4, 2).transpose(1, 0, 2)
    return bool((np.abs(a + c - b - d) < 0.01).all(axis=1).mean() >= MOST)
