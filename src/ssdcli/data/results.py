"""Matches a file of results, in any format that we read, to a data set's pictures and classes."""

import functools
import math
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from ssdcli.core.classes import find_class
from ssdcli.core.detections import Detections
from ssdcli.core.errors import SsdError
from ssdcli.core.types import Notify, Sample
from ssdcli.core.wording import counted
from ssdcli.data.dataset import Dataset
from ssdcli.formats import coco, native, voc
from ssdcli.formats.paths import SPLITS, split_name
from ssdcli.formats.provenance import Provenance, read_result_sidecar
from ssdcli.formats.records import id_key
from ssdcli.formats.results import Entry, Row


class Results(NamedTuple):
    detections: list[Detections]  # for each sample
    missing_count: int  # of samples without an entry. Only our own format lists images without detections
    changed_count: int  # of samples whose digest differs from the recorded one
    records: list[Provenance]  # several if result files were concatenated


def read_results(
    path: Path,
    dataset: Dataset,
    samples: Sequence[Sample],
    split: str,
    note: Notify,
    is_zero_based: bool = False,
) -> Results:
    """Labels the detections by the data set's classes. is_zero_based: category ids are class indices."""
    if not path.exists():
        raise SsdError(f"--detections: there is no file or folder {path}.")
    names = {key: dataset.classes[label] for key, label in dataset.result_ids(split).items()}
    if is_zero_based:
        names = {str(int(key) - 1): name for key, name in names.items()}
    is_json = path.is_file() and path.suffix.lower() != ".txt"
    label_of = functools.cache(lambda name: find_class(name, dataset.classes))
    index_of = functools.cache(_PictureIndex(samples, path).find)
    tables = [array("d") for _ in samples]
    unknown_pictures, unknown_classes = Counter[str](), Counter[str]()
    listed: dict[str, str] = {}
    provenance, digests = read_result_sidecar(path)
    records = [provenance] if provenance else []
    for picture, (name, score, box, _) in (
        _json_rows(path, names, listed, records) if is_json else voc.read_results(path, split)
    ):
        if len(box) != 4 or not all(map(math.isfinite, [score, *box])):
            raise SsdError(f"{path}: picture {picture} has score {score} and box {box}. Mend that row.")
        if (at := index_of(picture)) is None:
            unknown_pictures[picture] += 1
        elif (label := label_of(name)) < 0:
            unknown_classes[name] += 1
        else:
            tables[at].extend((*box, score, label))
    unknown_ids = [name for name in unknown_classes if re.fullmatch(r"category -?\d+", name)]
    if unknown_ids and coco.NAME not in dataset.format:  # the ids follow another numbering than ours
        if "category 0" in unknown_ids and not is_zero_based:
            note(f"{path} has category_id 0, so its ids are read as class indices from 0.")
            return read_results(path, dataset, samples, split, note, is_zero_based=True)
        raise SsdError(
            f"{path} has {unknown_ids[0]}, but the dataset has {len(names)} classes and no ids of its own. "
            "Number the categories in the order of its classes, or pass COCO JSON labels with these ids."
        )
    strays = {f"pictures outside split '{split}'": unknown_pictures, "unknown classes": unknown_classes}
    for what, unknown in strays.items():
        if unknown:
            message = f"{counted(unknown.total(), 'detection')} for {what}, such as '{next(iter(unknown))}'"
            if not any(tables):
                raise SsdError(f"{path}: nothing fits this data: {message}. Check --dataset and --split.")
            note(f"Left out {message}.")
    arrays = [np.array(table).reshape(-1, 6) for table in tables]
    found = [Detections.of(a[:, :4], a[:, 4], a[:, 5])[np.argsort(-a[:, 4], kind="stable")] for a in arrays]
    missing_count = len(set(range(len(samples))) - set(map(index_of, listed))) if listed else 0
    changed_count = sum(
        (index := index_of(image)) is not None and samples[index].digest not in ("", digest)
        for image, digest in (listed or digests).items()
        if digest
    )
    return Results(found, missing_count, changed_count, records)


class _PictureIndex:
    """Finds the sample that a results file means by an id or a path."""

    def __init__(self, samples: Sequence[Sample], results: Path) -> None:
        self.samples, self.results = samples, results
        self.by_id = {id_key(sample.id): at for at, sample in enumerate(samples)}
        self.by_number = {int(key): at for key, at in self.by_id.items() if key.isdecimal()}
        self.by_stem = defaultdict(list)
        for at, sample in enumerate(samples):
            for stem in {sample.path.stem, sample.id if isinstance(sample.id, str) else sample.path.stem}:
                self.by_stem[stem].append(at)
        self.claimed: dict[int, str] = {}

    def find(self, picture: str) -> int | None:
        if picture in self.by_id and len(self.by_stem.get(picture, ())) < 2:
            return self.by_id[picture]
        if picture.isdecimal() and picture not in self.by_stem:  # "000005" and 5 are one picture
            return self.by_number.get(int(picture))
        path = PurePosixPath(picture.replace("\\", "/"))
        found = self.by_stem.get(picture) or self.by_stem.get(path.stem, [])
        found = [at for at in found if not _in_other_split(path, self.samples[at].path)]
        if len(found) > 1:
            found = [at for at in found if self.samples[at].path.parts[-2:] == path.parts[-2:]] or found
        if len(found) > 1 or (found and self.claimed.setdefault(found[0], picture) != picture):
            raise SsdError(
                f"{self.results}: several pictures are named like '{picture}'. Detect on one split only."
            )
        return found[0] if found else None


def _in_other_split(named: PurePosixPath, photo: Path) -> bool:
    a, b = ({split_name(part) for part in path.parts[-3:-1]} & set(SPLITS) for path in (named, photo))
    return bool(a and b and a.isdisjoint(b))


def _json_rows(
    path: Path, names: dict[str, str], listed: dict[str, str], records: list[Provenance]
) -> Iterator[Row]:
    """Adds each entry's image and digest to `listed`, and each new provenance record to `records`."""
    item: Any = None
    try:
        for item in native.read_entries(path) if native.is_csv(path) else native.json_items(path):
            if isinstance(item, Entry) or "detections" in item:
                entry = item if isinstance(item, Entry) else native.entry_from_json(item)
                listed[entry.image] = entry.digest
                if entry.provenance and entry.provenance not in records:
                    records.append(entry.provenance)
                yield from (Row(entry.image, found) for found in entry.detections)
            else:
                yield coco.row_from_json(item, names)
    except (KeyError, TypeError, ValueError, IndexError, RecursionError):
        raise SsdError(
            f"{path} is neither COCO results nor the output of `ssd detect`: it has {str(item)[:80]}. "
            "COCO results are a list of image_id, category_id, bbox and score."
        ) from None
