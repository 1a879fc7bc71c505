"""The boxes and labels of the training images, and their padding into a batch."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ssdcli.core.boxes import corners
from ssdcli.core.types import Array, Sample
from ssdcli.models.protocol import PADDING

CROWD = -2  # the label of an ignore region: neither object nor background
PADDING_BOX = (0.0, 0.0, 1.0, 1.0)  # it has an area, so that the loss stays finite
MIN_STATIC_SLOTS = 32


class TargetTable:
    """A row is a box in fractions of its image, then its label or CROWD."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        rows = list(map(_create_rows, samples))
        self.rows = np.concatenate(rows, dtype=np.float32)
        self.starts = np.cumsum([0, *map(len, rows)])
        masks = [sample.unlabelled for sample in samples]
        no_classes = np.zeros(max((len(mask) for mask in masks if mask is not None), default=0), bool)
        self.unlabeled = np.array(
            [no_classes if mask is None else mask for mask in masks]
        )  # (images, classes)

    def get_rows(self, index: int) -> Array:
        return self.rows[self.starts[index] : self.starts[index + 1]]

    def gather_rows(self, indices: Array) -> tuple[Array, Array]:
        """Returns the rows of all images in `indices`, and each row's position in `indices`."""
        counts = self.starts[indices + 1] - self.starts[indices]
        positions = np.repeat(np.arange(len(indices)), counts)
        return self.rows[self.starts[indices][positions] + _rank_in_groups(positions)], positions


def pad_targets(rows: Array, image_indices: Array, image_count: int) -> list[Array]:
    """Returns a `Batch`'s boxes, labels and crowds. `image_indices` is sorted, and has one entry per row."""

    def pad_rows(is_selected: Array, padding: Sequence[float], min_slots: int) -> Array:
        indices = image_indices[is_selected]
        slots = _rank_in_groups(indices)
        table = np.tile(np.array(padding, np.float32), (image_count, slots.max(initial=min_slots - 1) + 1, 1))
        table[indices, slots] = rows[is_selected, : len(padding)]
        return table

    is_crowd = rows[:, 4] == CROWD
    objects = pad_rows(~is_crowd, [*PADDING_BOX, PADDING], min_slots=1)
    return [
        objects[..., :4].copy(),
        objects[..., 4].astype(np.int64),
        pad_rows(is_crowd, [0] * 4, min_slots=0),
    ]


class StaticPadding:
    """Pads targets to a power of two that never shrinks, so that a CUDA graph is rarely captured again."""

    def __init__(self, max_objects: int = 0) -> None:
        """max_objects: if not 0, the fixed slot count. Objects beyond it are dropped."""
        self.max_objects, self.object_slots, self.crowd_slots = max_objects, MIN_STATIC_SLOTS, 0

    def __call__(self, boxes: Tensor, labels: Tensor, crowds: Tensor) -> list[Tensor]:
        self.object_slots = self.max_objects or max(self.object_slots, _round_up_to_power(boxes.shape[1]))
        self.crowd_slots = max(self.crowd_slots, _round_up_to_power(crowds.shape[1]))
        return [
            _resize_slots(boxes, self.object_slots, PADDING_BOX),
            _resize_slots(labels, self.object_slots, PADDING),
            _resize_slots(crowds, self.crowd_slots, 0),
        ]


def _round_up_to_power(count: int) -> int:
    return count and 1 << (count - 1).bit_length()


def _resize_slots(table: Tensor, slot_count: int, padding: Sequence[float] | int) -> Tensor:
    # In NumPy, because torch would wake its thread pool for a few kilobytes.
    values = table.numpy()[:, :slot_count]
    resized = np.full((len(values), slot_count, *values.shape[2:]), padding, values.dtype)
    resized[:, : values.shape[1]] = values
    return torch.from_numpy(resized)


def _rank_in_groups(sorted_groups: Array) -> Array:
    return np.arange(len(sorted_groups)) - np.searchsorted(sorted_groups, sorted_groups)


def _create_rows(sample: Sample) -> Array:
    boxes = (sample.boxes / corners(sample.size_wh)).clip(0, 1)
    rows = np.column_stack([boxes, np.where(sample.crowd, CROWD, sample.labels)])
    return rows[(boxes[:, 2:] > boxes[:, :2]).all(axis=1)]
