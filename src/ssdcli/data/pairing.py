"""Gives each label record its photo."""

from collections import defaultdict
from pathlib import Path

from ssdcli.core.errors import SsdError
from ssdcli.core.problems import Fault
from ssdcli.formats import labelme
from ssdcli.formats.folder import DataFolder
from ssdcli.formats.paths import fold, shared_folders
from ssdcli.formats.photo_search import PhotoSearch
from ssdcli.formats.records import Labels, Record


class PhotosMissing(SsdError):
    """There are labels, but not one of their photos."""


def pair_photos(labels: Labels, folder: DataFolder) -> None:
    """Leaves `labels.records` with a photo each."""
    search = PhotoSearch(folder)
    claims: dict[Path, list[Record]] = defaultdict(list)
    for record in labels.records:
        found = [record.photo] if record.photo else _search(record, labels, search)
        if not found and labels.format == labelme.NAME:
            found = labelme.extract_embedded_image(record.source)
        if len(found) == 1:
            record.photo = found[0]
            claims[found[0]].append(record)
        elif found:
            labels.report(Fault.RIVAL_PHOTOS, record.source, " and ".join(map(str, found[:3])))
        else:
            labels.report(Fault.PHOTO_NOT_FOUND, record.source, record.picture or f"{record.id}.*")
    if labels.records and not claims and not any(problem.fatal for problem in labels.problems):
        first = labels.records[0]
        raise PhotosMissing(
            f"Found {labels.format} labels, but none of their photos (such as '{first.picture or first.id}') "
            f"in {folder.photo_root} or below. Pass --images DIR."
        )
    kept = set()
    for photo, rivals in claims.items():
        if len(rivals) > 1 and labels.one_file_a_picture:
            rivals = [_nearest_file(photo, rivals, labels)]
        elif len(rivals) > 1:
            rivals = _one_entry_a_split(photo, _of_the_photos_split(photo, rivals, labels, folder), labels)
        kept.update(rivals)
    labels.records = [record for record in labels.records if record in kept]


def _search(record: Record, labels: Labels, search: PhotoSearch) -> list[Path]:
    splits = record.splits or search.folder.split_of(record.source)
    if labels.one_file_a_picture:
        return search.for_label_file(record.source, record.picture, splits)
    return search.for_name(record.picture, record.source, splits)


def _nearest_file(photo: Path, rivals: list[Record], labels: Labels) -> Record:
    best = max(
        rivals, key=lambda record: (record.source.stem == photo.stem, shared_folders(photo, record.source))
    )
    for record in rivals:
        if record.source == best.source:  # two settings files name it
            best.splits = list(dict.fromkeys([*best.splits, *record.splits]))
        elif fold(best.source.stem) == fold(photo.stem) != fold(record.source.stem):
            # Its own image is missing, and it matched this one only by a stale recorded name.
            detail = f"{record.source.stem}.*; {photo.name} has its own label file"
            labels.report(Fault.PHOTO_NOT_FOUND, record.source, detail)
        else:
            labels.report(Fault.RIVAL_LABEL_FILE, record.source, str(photo))
    return best


def _of_the_photos_split(
    photo: Path, rivals: list[Record], labels: Labels, folder: DataFolder
) -> list[Record]:
    """If the photo lies in one split's folder, the other splits meant a namesake that is missing."""
    owners = [record for record in rivals if record.splits and record.splits == folder.split_of(photo)]
    for record in rivals:
        if owners and record.splits and record not in owners:
            labels.report(Fault.PHOTO_NOT_FOUND, record.source, record.picture)
    return owners or rivals


def _one_entry_a_split(photo: Path, rivals: list[Record], labels: Labels) -> list[Record]:
    by_split: dict[tuple[str, ...], Record] = {}
    # A file of everything may lie beside the splits that were cut from it.
    for record in [record for record in rivals if record.splits] or rivals:
        first = by_split.setdefault(tuple(record.splits), record)
        if first is record or [box[:5] for box in first.boxes] == [box[:5] for box in record.boxes]:
            continue
        if (first.source, first.picture) == (record.source, record.picture):
            first.boxes += record.boxes
            labels.report(Fault.LISTED_TWICE, record.source, record.picture)
        else:
            labels.report(
                Fault.RIVAL_LABELS, record.source, f"{photo} is also '{first.picture}' in {first.source}"
            )
    return list(by_split.values())
