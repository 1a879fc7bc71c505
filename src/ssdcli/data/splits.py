"""Makes a validation split where the data has none, and reports what would make scores mislead."""

import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path

from ssdcli.core.atomic import write_file
from ssdcli.core.errors import SsdError
from ssdcli.core.files import read_json
from ssdcli.core.problems import Fault
from ssdcli.core.types import DIGEST_LENGTH, Sample
from ssdcli.data.dataset import Dataset
from ssdcli.data.twins import frame_order

VAL_SHARE = 0.2
RUN_LENGTH = 16  # frames that stay together, at most, when one scene must be split
SPLIT_FILE = "split.json"  # in a run folder: for each side, its digests and file names


def make_split(dataset: Dataset) -> None:
    """Cuts `val` from `train`. Pictures of one source stay on one side."""
    samples = dataset.splits["train"]
    groups = _groups(dataset)
    group_classes = [{x for s in group for x in s.labels[~s.crowd].tolist()} for group in groups]
    pinned = _find_first_groups(groups, group_classes)
    is_majority = [2 * len(group) > len(samples) for group in groups]
    in_val = [
        _luck(group) < VAL_SHARE and not is_majority[index] and index not in pinned
        for index, group in enumerate(groups)
    ]
    # A handful of images may leave val without objects. It then takes a group that no class depends on.
    if not any(itertools.compress(group_classes, in_val)):
        group_counts = Counter(itertools.chain.from_iterable(group_classes))
        spare = [
            i for i, labels in enumerate(group_classes) if labels and all(group_counts[x] > 1 for x in labels)
        ]
        if spare:
            in_val[min(spare, key=lambda i: (is_majority[i], i in pinned, _luck(groups[i])))] = True
    val = {sample.digest for group, chosen in zip(groups, in_val, strict=True) if chosen for sample in group}
    _set_split(dataset, {sample.digest for sample in samples} - val, val)


def _find_first_groups(groups: list[list[Sample]], group_classes: list[set[int]]) -> set[int]:
    """The index of each class's first group by file name, which stays in train.

    It stays even if the class has other training objects: otherwise adding those would move it to val.
    """
    first_groups: dict[int, int] = {}
    for index in sorted(range(len(groups)), key=lambda index: min(map(_get_name_key, groups[index]))):
        for label in group_classes[index]:
            first_groups.setdefault(label, index)
    return set(first_groups.values())


def _get_name_key(sample: Sample) -> tuple[int, str]:
    """Shorter names count as earlier, which puts "IMG_10" after "IMG_9", and "a copy" after "a"."""
    return len(sample.path.name), sample.path.name


def _groups(dataset: Dataset) -> list[list[Sample]]:
    """By source. A fixed camera makes one source of everything: that is cut into runs of frames."""
    samples = dataset.splits["train"]
    by_source = defaultdict(list)
    for sample in samples:
        by_source[dataset.sources[sample.digest]].append(sample)
    *others, largest = sorted(by_source.values(), key=len)
    if len(largest) < 2 or len(largest) <= (1 - VAL_SHARE) * len(samples):
        return [*others, largest]
    dataset.report(Fault.ONE_SOURCE, largest[0].path.parent)
    frames = {
        sample.digest: sample for sample in sorted(largest, key=lambda sample: frame_order(sample.path))
    }
    return others + list(
        map(list, itertools.batched(frames.values(), max(min(RUN_LENGTH, len(frames) // 20), 1)))
    )


def _luck(group: list[Sample]) -> float:
    """From 0 to 1, by the hash of its first photo, so that other photos never move a group."""
    first = min(group, key=_get_name_key)
    return int(first.digest, 16) / 16**DIGEST_LENGTH


def save_split(dataset: Dataset, run_folder: Path) -> None:
    if dataset.made_split:
        sides = {
            name: {s.digest: s.path.name for s in dataset.splits.get(name, [])} for name in ("train", "val")
        }
        write_file(run_folder / SPLIT_FILE, json.dumps(sides, indent=1))


def restore_split(dataset: Dataset, run_folder: Path | None) -> bool:
    """Puts back the split that a run made, if most of its photos are here. Newer ones are on neither side."""
    if not (dataset.made_split and run_folder and (run_folder / SPLIT_FILE).exists()):
        return False
    saved = read_json(run_folder / SPLIT_FILE)
    if not isinstance(saved, dict) or not all(isinstance(saved.get(name), dict) for name in ("train", "val")):
        raise SsdError(f"{run_folder / SPLIT_FILE} is damaged. Copy it again, or delete it.")
    samples = dataset.split("trainval")
    train, val = (sum(sample.digest in saved[name] for sample in samples) for name in ("train", "val"))
    is_that_data = 2 * train > len(saved["train"]) and 2 * val >= len(saved["val"])
    if is_that_data:
        _set_split(dataset, saved["train"], saved["val"])
    return is_that_data


def _set_split(dataset: Dataset, train: Collection[str], val: Collection[str]) -> None:
    """By digest. A photo that is on both sides stays where it is, and so does a set that is on neither."""
    wanted = {"train": train, "val": val}
    known = {s.origin for s in dataset.split("trainval") if s.digest in train or s.digest in val}
    sides: dict[str, list[Sample]] = {"train": [], "val": []}
    for here, there in itertools.permutations(sides):
        for sample in dataset.splits.get(here, []):
            if sample.digest in wanted[here] or sample.origin not in known:
                sides[here].append(sample)
            elif sample.digest in wanted[there]:
                sides[there].append(sample)
    # A run's fingerprint depends on the order, which must not depend on the split that is replaced.
    read_order = {path: index for index, path in enumerate(dataset.photos)}
    for name, samples in sides.items():
        if not set(samples) <= set(dataset.splits.get(name, [])):
            samples.sort(key=lambda sample: (sample.origin, read_order.get(sample.path, 0)))
    others = {name: own for name, own in dataset.splits.items() if name not in sides}
    dataset.splits = {name: own for name, own in sides.items() if own} | others
    dataset.made_split = True


def report_twins(dataset: Dataset, skip_val: bool) -> None:
    copies = {sample.digest: sample for sample in dataset.splits["train"]}
    twins = {dataset.sources[digest]: sample for digest, sample in copies.items()}
    for name in ("test",) if skip_val else ("val", "test"):
        for sample in dataset.splits.get(name, []):
            if copy := copies.get(sample.digest):
                dataset.report(Fault.SAME_PHOTO, sample.path, copy.path)
            elif twin := twins.get(dataset.sources[sample.digest]):
                dataset.report(Fault.TWIN, sample.path, twin.path)


def report_missing_classes(dataset: Dataset, where: str) -> None:
    trained, held_out = (dataset.count_objects(name) for name in ("train", dataset.held_out or ""))
    for name, in_train, in_held_out in zip(dataset.classes, trained, held_out, strict=True):
        if not in_train:
            dataset.report(Fault.CLASS_NOT_TRAINED, where, name)
        elif not in_held_out:
            dataset.report(Fault.CLASS_NOT_SCORED, where, name)
