"""Reads the provenance of pre-labels back: which images a model labeled, and for which classes."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ssdcli.core.classes import join_classes
from ssdcli.core.files import absolute
from ssdcli.core.problems import Fault
from ssdcli.core.types import Array, Sample
from ssdcli.data.dataset import Dataset
from ssdcli.formats import voc
from ssdcli.formats.prelabel_manifest import Prelabel, read_manifest
from ssdcli.formats.prelabels import read_coco_provenance
from ssdcli.formats.provenance import Provenance, read_digest
from ssdcli.formats.records import Labels


def read_prelabel_provenance(labels: Labels) -> dict[Path, Provenance]:
    """By label file. Also reports the files that are still as the model wrote them."""
    marked = {Path(problem.file) for problem in labels.problems if problem.kind is Fault.MODEL_LABELLED}
    if not labels.one_file_a_picture:
        return {path: provenance for path in marked if (provenance := read_coco_provenance(path))}
    index, records = _ManifestIndex(), {}
    for path in dict.fromkeys(record.source for record in labels.records if record.has_label_file):
        if prelabel := index.find_prelabel(path):
            records[path] = prelabel.provenance
            if path not in marked and prelabel.label_digest in ("", read_digest(path)):
                labels.report(Fault.MODEL_LABELLED, path)
    # VOC has no class list. Declaring all of an unfiltered model's classes would only add empty ones.
    if not any(labels.class_lists) and all(record.source in records for record in labels.records):
        has_boxes = any(record.boxes for record in labels.records)
        distinct = dict.fromkeys(records.values())
        labels.class_lists = [list(x.classes) for x in distinct if x.is_filtered or not has_boxes]
    return records


def mask_unsearched_classes(mixed: Dataset, datasets: Sequence[Dataset]) -> None:
    """In pre-labeled images, marks as unlabeled each class that the model did not search for.

    A class with an object in any image of the same batch has been added by a person, and counts as labeled.
    """
    batches: dict[tuple[int, Provenance], list[Sample]] = defaultdict(list)
    for sample in mixed.split("all") if any(dataset.prelabels for dataset in datasets) else ():
        if provenance := datasets[sample.origin].prelabels.get(sample.path):
            batches[sample.origin, provenance].append(sample)
            mixed.prelabels[sample.path] = provenance
    masks: dict[tuple[int, Path], Array] = {}
    for (origin, provenance), samples in batches.items():
        is_unsearched = join_classes(mixed.classes, provenance.classes) < 0
        is_unsearched[np.concatenate([sample.labels for sample in samples])] = False
        if is_unsearched.any():
            masks |= {(origin, sample.path): is_unsearched for sample in samples}
    for origin in {origin for origin, _ in batches if datasets[origin].format == voc.NAME}:
        masks |= _mask_classes_added_by_model(mixed, origin, datasets[origin].prelabels)
    for name, samples in mixed.splits.items() if masks else ():
        mixed.splits[name] = [
            _add_mask(sample, masks.get((sample.origin, sample.path))) for sample in samples
        ]


def _mask_classes_added_by_model(
    mixed: Dataset, origin: int, prelabels: Mapping[Path, Provenance]
) -> dict[tuple[int, Path], Array]:
    """VOC has no class list, so a class that only pre-labels have was not labeled in the other files."""
    samples = [sample for sample in mixed.split("all") if sample.origin == origin]
    others = [sample for sample in samples if sample.path not in prelabels]
    if not any(len(sample.labels) for sample in others):  # explicit negatives, of every class
        return {}
    mask = np.zeros(len(mixed.classes), bool)
    mask[np.concatenate([sample.labels for sample in samples])] = True
    mask[np.concatenate([sample.labels for sample in others])] = False
    return {(origin, sample.path): mask for sample in others} if mask.any() else {}


def _add_mask(sample: Sample, mask: Array | None) -> Sample:
    if mask is None:
        return sample
    return dataclasses.replace(
        sample, unlabelled=mask if sample.unlabelled is None else mask | sample.unlabelled
    )


class _ManifestIndex:
    """Looks label files up in the manifests of their directory and its ancestors."""

    def __init__(self) -> None:
        self._read_manifest = functools.cache(read_manifest)
        self._list_manifests = functools.cache(self._find_manifests)
        self._index_contents = functools.cache(self._create_content_index)

    def find_prelabel(self, path: Path) -> Prelabel | None:
        for directory, prefix in self._list_manifests(path.parent):
            if prelabel := self._read_manifest(directory).get(prefix + path.name):
                return prelabel
            # An unchanged file is still recognized after a move, for example into train/ or val/.
            by_digest = self._index_contents(directory).get(path.name)
            if by_digest and (prelabel := by_digest.get(read_digest(path))):
                return prelabel
        return None

    def _find_manifests(self, directory: Path) -> list[tuple[Path, str]]:
        """Each manifest's directory, nearest first, with the prefix of its keys for files in `directory`."""
        directory = absolute(directory)
        return [
            (ancestor, "".join(f"{part}/" for part in directory.parts[len(ancestor.parts) :]))
            for ancestor in (directory, *directory.parents)
            if self._read_manifest(ancestor)
        ]

    def _create_content_index(self, directory: Path) -> Mapping[str, Mapping[str, Prelabel]]:
        """By file name and label digest: the pre-labels that are no longer where they were written."""
        index: dict[str, dict[str, Prelabel]] = defaultdict(dict)
        for key, prelabel in self._read_manifest(directory).items():
            if not (directory / key).exists():
                index[key.rpartition("/")[2]][prelabel.label_digest] = prelabel
        return index
