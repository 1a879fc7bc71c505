"""Tells each record its split: by a list of pictures, whatever tool wrote that, or else by its folder."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from ssdcli.core.errors import SsdError
from ssdcli.core.files import read_lines
from ssdcli.core.images import is_picture
from ssdcli.core.problems import Fault
from ssdcli.formats.folder import LABEL_FOLDERS, DataFolder
from ssdcli.formats.paths import (
    SPLITS,
    fold,
    is_under,
    path_parts,
    plain_split,
    shared_tail,
    split_name,
    split_word,
)
from ssdcli.formats.records import Labels, Record

OTHER_TASKS = {"Segmentation", "Layout", "Action"}  # VOC's lists that lie beside those under Main
# VOC and VoTT have a list for each class and split, whose rows say whether a picture shows that class.
_PRESENCE_FLAG = re.compile(r"\s+(?:-1|0|1)$")
Listing = dict[str, Record | None]  # a list's lines, and what each means


def assign_splits(labels: Labels, folder: DataFolder) -> None:
    if labels.follows_settings:
        return
    candidates = list(_candidate_lists(labels, folder))
    for path in filter(_is_image_set, folder.files):
        if path not in candidates and not (_is_for_other_task(path) or is_picture(path)):
            labels.report(Fault.UNUSED_LIST, path)
    by_scope = defaultdict(list)
    for path in candidates:
        by_scope[_scope(path, labels, folder)].append(path)
    for scope, paths in by_scope.items():
        records = [
            record for record in labels.records if scope == folder.root or is_under(record.source, scope)
        ]
        class_lists = list(filter(_is_class_list, paths))
        listings = _read_lists([path for path in paths if path not in class_lists], records, labels)
        chosen = _choose(listings, records, labels)
        _add_class_lists(class_lists, chosen, listings, records, labels)
        _follow(chosen, listings, records, labels)
    for record in labels.records:
        if not record.splits:
            record.splits = folder.split_of(record.source) or folder.split_of(record.photo or record.source)


def _candidate_lists(labels: Labels, folder: DataFolder) -> Iterator[Path]:
    if not labels.one_file_a_picture and any(record.splits for record in labels.records):
        return  # the label files tell their splits themselves
    files = folder.with_suffix(".txt")
    if folder.root.resolve().name.lower() in LABEL_FOLDERS:
        files += sorted(folder.parent.glob("ImageSets/Main/*.txt"))
    label_files = {record.source for record in labels.records}
    for path in (path for path in files if path not in label_files):
        may_be_one = _is_image_set(path) or plain_split(path.stem) or split_word(path.stem)
        if (may_be_one or path.stem == "default") and not _is_for_other_task(path):
            yield path


def _is_image_set(path: Path) -> bool:
    return "ImageSets" in path.parts[-4:-1]


def _is_for_other_task(path: Path) -> bool:
    return path.parent.name in OTHER_TASKS and (path.parent.parent / "Main").is_dir()


def _get_class_list_split(path: Path) -> str | None:
    """The split of a file named CLASS_SPLIT.txt. CVAT's name for the training split is `default`."""
    class_name, _, suffix = path.stem.rpartition("_")
    return ("train" if suffix == "default" else plain_split(suffix)) if class_name else None


def _is_class_list(path: Path) -> bool:
    if not _get_class_list_split(path):
        return False
    lines = _lines(path)
    return all(map(_PRESENCE_FLAG.search, lines)) and (bool(lines) or _is_image_set(path))


def _add_class_lists(
    paths: list[Path],
    chosen: dict[str, Path],
    listings: dict[Path, Listing],
    records: list[Record],
    labels: Labels,
) -> None:
    """Adds to `chosen` and `listings` the union of the per-class lists, for each split that has no list."""
    by_split = _grouped((_get_class_list_split(path) or "", path) for path in paths)
    covered = {*chosen, *(("train", "trainval") if {"train", "trainval"} & set(chosen) else ())}
    if not ({"val", "test"} - covered) & by_split.keys():
        return  # the training images are then the rest, or have their own list
    if "train" in by_split:
        covered.add("trainval")
    held_out = {
        record for split in ("val", "test") if split in chosen for record in listings[chosen[split]].values()
    }
    for split in ("test", "val", "train", "trainval"):
        if split in covered or split not in by_split:
            continue
        if class_listings := _read_lists(by_split[split], records, labels):
            # VoTT splits each class separately, so an image can be in both. It is then held out.
            union = {
                line: record
                for listing in class_listings.values()
                for line, record in listing.items()
                if record is None or record not in held_out
            }
            chosen[split] = next(iter(class_listings))
            listings[chosen[split]] = union
            held_out |= set(union.values())


def _scope(path: Path, labels: Labels, folder: DataFolder) -> Path:
    """The folder that a list speaks for: the nearest above it that holds label files."""
    above = [place for place in path.parents if is_under(place, folder.root)]
    sources = {record.source.parent for record in labels.records if record.has_label_file}
    return next((place for place in above if any(is_under(source, place) for source in sources)), folder.root)


def _read_lists(paths: list[Path], records: list[Record], labels: Labels) -> dict[Path, Listing]:
    """Those that name any of the records."""
    by_stem = defaultdict(list)
    for record in records:
        own_name = record.source.stem if labels.one_file_a_picture else Path(record.picture).stem
        for stem in {fold(own_name), fold(record.photo.stem if record.photo else own_name)}:
            by_stem[stem].append(record)
    listings = {}
    for path in paths:
        listing = {line: _record_of(line, by_stem) for line in _lines(path)}
        if any(listing.values()):
            listings[path] = listing
        elif not listing and _is_image_set(path) and not _get_class_list_split(path):
            labels.report(Fault.UNUSED_LIST, path, "it is empty")
        elif listing and (_is_image_set(path) or plain_split(path.stem)):
            labels.report(
                Fault.UNUSED_LIST, path, f"it names none of the pictures, but '{next(iter(listing))}'"
            )
    return listings


def _lines(path: Path) -> list[str]:
    try:
        return read_lines(path)
    except SsdError:
        if plain_split(path.stem):
            raise
        return []  # some other text


def _record_of(line: str, by_stem: dict[str, list[Record]]) -> Record | None:
    """A line holds an id, a file name, or a path of any machine."""
    *folders, last = path_parts(line) or [""]
    names = last, _PRESENCE_FLAG.sub("", last)
    found = next(filter(None, (by_stem.get(x) or by_stem.get(x.rpartition(".")[0]) for x in names)), [])

    def fit(record: Record) -> tuple[int, bool, int]:
        places = [path_parts(path.parent) for path in (record.source, record.photo) if path]
        return max(shared_tail(folders, x) for x in places), record.has_label_file, -len(record.source.parts)

    return max(found, key=fit) if len(found) > 1 else next(iter(found), None)


def _choose(listings: dict[Path, Listing], records: list[Record], labels: Labels) -> dict[str, Path]:
    """One list for each split. The others are reported."""
    candidates = _by_exact_name(listings), _by_plain_name(listings), _by_matching_names(listings)
    chosen = {}
    for split in (*SPLITS, "trainval"):
        if rivals := next((found[split] for found in candidates if split in found), None):
            chosen[split] = rivals[0]
            if any(listings[path].keys() != listings[rivals[0]].keys() for path in rivals):
                labels.report(Fault.RIVAL_LISTS, rivals[0], " and ".join(map(str, rivals)))
    spare = [path for path in listings if path not in chosen.values()]
    if "train" in chosen:
        chosen.pop("trainval", None)
    elif "trainval" not in chosen:  # a list of all the rest is for training, as CVAT's default.txt is
        rest = {r for r in records if r.has_label_file} - {
            r for x in chosen.values() for r in listings[x].values()
        }
        if fitting := [x for x in spare if x.stem == "default" or rest <= set(listings[x].values())]:
            chosen["train"] = fitting[0]
    for path in spare:
        if path != chosen.get("train"):
            labels.report(Fault.UNUSED_LIST, path)
    return chosen


def _by_exact_name(paths: dict[Path, Listing]) -> dict[str, list[Path]]:
    return _grouped((split_name(path.stem), path) for path in paths)


def _by_plain_name(paths: dict[Path, Listing]) -> dict[str, list[Path]]:
    return _grouped((plain_split(path.stem) or "", path) for path in paths)


def _by_matching_names(paths: dict[Path, Listing]) -> dict[str, list[Path]]:
    """Such as cars_train.txt with cars_val.txt. Alone, train_errors.txt is no split."""
    named = {path: words for path in paths if (words := split_word(path.stem))}
    siblings = Counter(rest for _, rest in named.values())
    return _grouped((split, path) for path, (split, rest) in named.items() if siblings[rest] > 1)


def _grouped(pairs: Iterator[tuple[str, Path]]) -> dict[str, list[Path]]:
    groups: dict[str, list[Path]] = {}
    for split, path in pairs:
        groups.setdefault(split, []).append(path)
    return groups


def _follow(
    chosen: dict[str, Path], listings: dict[Path, Listing], records: list[Record], labels: Labels
) -> None:
    if {"train", "val"} <= set(chosen) and {*listings[chosen["train"]].values()} == {
        *listings[chosen["val"]].values()
    }:
        labels.report(Fault.VAL_IS_TRAIN, chosen.pop("val"))
    listed: dict[Record, list[str]] = defaultdict(list)
    for split in (split for split in ("trainval", *SPLITS) if split in chosen):
        for line, record in listings[chosen[split]].items():
            if record:
                listed[record].append(split)
            else:
                labels.report(Fault.LISTED_NOT_FOUND, chosen[split], line)
    for record, own in listed.items():
        record.splits = [split for split in dict.fromkeys(own) if split != "trainval"] or ["train"]
    if training_list := chosen.get("train") or chosen.get(
        "trainval"
    ):  # then the others are not meant to be used
        for record in (record for record in records if record not in listed):
            name = "" if labels.one_file_a_picture else f"{record.picture}, "
            labels.report(Fault.NOT_LISTED, record.source, f"{name}not in {training_list}")
        covered = set(records)
        labels.records = [record for record in labels.records if record not in covered] + list(listed)
