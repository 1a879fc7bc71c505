"""The meaning of the sixth column of YOLO box rows: a score, a track id or an angle."""

import math
from collections.abc import Sequence
from enum import StrEnum, auto

import numpy as np

FULL_RANGES = (90, 180, 360)  # of the conventions for integer degrees
MIN_ID_DENSITY = 0.8  # the fraction of the integers up to the largest id that are in use


class ExtraColumn(StrEnum):
    SCORE = auto()
    TRACK_ID = auto()
    DEGREES = auto()
    RADIANS = auto()

    def convert_to_radians(self, value: float) -> float:
        return {ExtraColumn.DEGREES: math.radians(value), ExtraColumn.RADIANS: value}.get(self, 0)


def infer_extra_column(values_by_file: Sequence[Sequence[float]]) -> ExtraColumn | None:
    """None if several meanings fit the values."""
    values = np.concatenate([np.asarray(file_values) for file_values in values_by_file])
    low, high = values.min(), values.max()
    if low >= 0 and high <= 1:
        return ExtraColumn.SCORE
    if (values == values.round()).all():
        are_unique = all(len(set(file_values)) == len(file_values) for file_values in values_by_file)
        are_dense = len(np.unique(values)) >= MIN_ID_DENSITY * high
        could_be_degrees = any(0.9 * limit <= high <= limit for limit in FULL_RANGES)
        if low >= 0 and (high > 360 or (are_unique and are_dense and not could_be_degrees)):
            return ExtraColumn.TRACK_ID
        return ExtraColumn.DEGREES if low < -1 and np.abs(values).max() <= 360 else None  # -1 is "no id"
    if np.abs(values).max() <= math.tau + 1e-3:
        return ExtraColumn.RADIANS
    is_percentage = low >= 0 and high <= 100
    return ExtraColumn.DEGREES if np.abs(values).max() <= 360 and not is_percentage else None
