"""A data set in numbers: for people, and for a training plan."""

from typing import Any

import numpy as np

from ssdcli.config.plan import DataFacts
from ssdcli.core.boxes import area, corners
from ssdcli.core.types import Array
from ssdcli.data.dataset import Dataset
from ssdcli.data.mirroring import is_mirror_safe


def summarise(dataset: Dataset) -> dict[str, Any]:
    """`box_sides` has, for each class, the least, median and greatest square root of a box's area."""
    splits = {}
    for name, samples in dataset.splits.items():
        counts = dataset.count_objects(name).tolist()
        per_class = dict(zip(dataset.classes, counts, strict=True))
        splits[name] = {"images": len(samples), "objects": sum(counts), "per_class": per_class}
    samples = dataset.split("all")
    sides = np.sqrt(area(np.concatenate([np.zeros((0, 4)), *(sample.boxes for sample in samples)])))
    labels = np.concatenate([np.zeros(0), *(np.where(sample.crowd, -1, sample.labels) for sample in samples)])
    by_class = dict(zip(dataset.classes, _group_by_label(sides, labels, len(dataset.classes)), strict=True))
    return {
        "format": dataset.format,
        "classes": dataset.classes,
        "splits": splits,
        "made_split": dataset.made_split,
        "value_range": dataset.value_range,
        "box_sides": {
            name: np.quantile(own, [0, 0.5, 1]).tolist() if len(own) else [] for name, own in by_class.items()
        },
        "problems": [problem.as_json() for problem in dataset.problems],
    }


def _group_by_label(values: Array, labels: Array, class_count: int) -> list[Array]:
    """The values of each class. Those with a negative label are omitted."""
    order = np.argsort(labels, kind="stable")
    return np.split(values[order], np.searchsorted(labels[order], np.arange(class_count)))[1:]


def training_facts(dataset: Dataset, tile: int) -> DataFacts:
    samples = dataset.splits["train"]
    seen = (corners(sample.size_wh).clip(max=tile or np.inf) for sample in samples)  # a tile at a time
    sides = np.concatenate([np.sqrt(area(s.boxes / own)) for s, own in zip(samples, seen, strict=True)])
    labels = np.concatenate([sample.labels for sample in samples])
    # By class, as mAP counts them: one small class matters, however many objects the others have.
    medians = [np.median(x) for x in _group_by_label(sides, labels, len(dataset.classes)) if len(x)]
    return DataFacts(
        pictures=len(samples),
        has_val=dataset.held_out == "val",
        most_objects=max(len(sample.boxes) for split in dataset.splits.values() for sample in split),
        small_side=float(np.quantile(medians, 0.25, method="lower")),
        photo_side=float(np.median([max(sample.size_wh) for sample in samples])),
        value_range=dataset.value_range,
        is_mirror_safe=lambda: is_mirror_safe(dataset),
    )
