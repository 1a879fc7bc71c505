"""Several data sets as one, and a choice among the classes."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from ssdcli.core.classes import find_class, join_classes
from ssdcli.core.errors import UsageError
from ssdcli.core.kinds import Metric
from ssdcli.core.types import Array, Sample
from ssdcli.core.wording import suggest
from ssdcli.data import photo_folders
from ssdcli.data.dataset import Dataset
from ssdcli.formats.paths import SPLITS


def mix(datasets: Sequence[Dataset], classes: Sequence[str] = ()) -> Dataset:
    """Each keeps its own splits. `classes` are the result's; without them it has those of all the sets.

    A class that a set does not have is not labelled in its pictures, which is not the same as absent.
    A dataset with label files but no classes has only background images, for every class.
    """
    if len(datasets) == 1 and not classes:
        return datasets[0]
    classes = list(classes) or all_classes(datasets)
    metrics = {dataset.metric for dataset in datasets if dataset.classes}
    mixed = Dataset(
        classes,
        splits={},
        format=" + ".join(dict.fromkeys(dataset.format for dataset in datasets)),
        metric=metrics.pop() if len(metrics) == 1 else Metric.VOC12,
        problems=[problem for dataset in datasets for problem in dataset.problems],
        made_split=any(dataset.made_split for dataset in datasets),
        mixed=[dataset.made_split for dataset in datasets] if len(datasets) > 1 else (),
        model_labelled={path for dataset in datasets for path in dataset.model_labelled},
        photos={path: photo for dataset in datasets for path, photo in dataset.photos.items()},
    )
    for name in SPLITS:
        for origin, dataset in enumerate(datasets):
            labels = join_classes(dataset.classes, classes)
            is_background = not dataset.classes and dataset.format != photo_folders.NAME
            unlabelled = ~np.isin(np.arange(len(classes)), labels) & (not is_background)
            for sample in dataset.splits.get(name, []):
                mixed.splits.setdefault(name, []).append(_relabel(sample, labels, unlabelled, origin))
    if len(datasets) == 1:  # result files go by one set's ids
        labels = join_classes(datasets[0].classes, classes).tolist()
        for name, ids in datasets[0].category_ids.items():
            mixed.category_ids[name] = {key: labels[own] for key, own in ids.items() if labels[own] >= 0}
    return mixed


def all_classes(datasets: Sequence[Dataset]) -> list[str]:
    """In their order. Of two spellings, the first set's counts."""
    classes: list[str] = []
    for dataset in datasets:
        known = join_classes(dataset.classes, classes)
        classes += [name for name, label in zip(dataset.classes, known, strict=True) if label < 0]
    return classes


def pick_classes(wanted: Sequence[str], known: Sequence[str], whose: str) -> list[str]:
    """`wanted` as `known` spells them."""
    labels = [find_class(name, known) for name in wanted]
    if -1 in labels:
        name = wanted[labels.index(-1)]
        raise UsageError(f"--class: {whose} no class '{name}'. {suggest(name, known)}")
    return [known[label] for label in dict.fromkeys(labels)]


def _relabel(sample: Sample, labels: Array, unlabelled: Array, origin: int) -> Sample:
    keep = labels[sample.labels] >= 0
    columns = {name: getattr(sample, name)[keep] for name in ("boxes", "difficult", "crowd", "areas")}
    missing = unlabelled if unlabelled.any() else None
    return dataclasses.replace(
        sample, labels=labels[sample.labels[keep]], unlabelled=missing, origin=origin, **columns
    )
