"""The one policy for photos without labels: either they show nothing, or nobody has labelled them yet."""

from collections.abc import Callable
from pathlib import Path

from ssdcli.core.drawing import is_drawn_image
from ssdcli.core.kinds import Unlabelled
from ssdcli.core.problems import Fault
from ssdcli.formats.folder import DataFolder
from ssdcli.formats.records import Labels, Record

MAX_QUIET_SHARE = 0.1  # more photos than this without labels may be unfinished work


def add_spare_photos(labels: Labels, folder: DataFolder) -> None:
    """Gives a record to each photo that no label speaks of. One file of several speaks only for its own."""
    if labels.follows_settings or not (folder.is_whole or labels.one_file_a_picture):
        return
    used = {record.photo for record in labels.records}
    # A photo whose labels could not be read shows something, so it must not pass for background.
    lost = {Path(problem.file).stem for problem in labels.problems if problem.kind is Fault.DAMAGED_FILE}
    spare = [photo for photo in folder.photos if photo not in used and photo.stem not in lost]
    labels.records += map(Record.without_labels, spare)


def apply_policy(labels: Labels, choice: Unlabelled | None, keep_blind_test: bool = False) -> None:
    """Keeps each unlabelled photo as background, or skips it.

    keep_blind_test: a competition's test split has no labels at all, and can still get result files.
    """
    _drop_drawn_images(labels)
    labelled = [record for record in labels.records if not _is_unlabelled(record, labels)]
    unlabelled = [record for record in labels.records if _is_unlabelled(record, labels)]
    # A held-out split without a single label is no set of empty scenes.
    blind = {"val", "test"} - {split for record in labelled for split in record.splits}
    exempt = {
        record for record in unlabelled if keep_blind_test and "test" in blind and "test" in record.splits
    }
    candidates = [record for record in unlabelled if blind.isdisjoint(record.splits)]
    if choice is None:
        is_background = _by_convention(labels, labelled)
        background = list(filter(is_background, candidates))
    else:
        background = candidates if choice is Unlabelled.BACKGROUND else []

    total = len(background) + len(labelled)
    if choice is None and len(background) > MAX_QUIET_SHARE * total and labelled:
        labels.report(Fault.MANY_UNLABELLED, _name(background[0]), f"{len(background):,} of {total:,}")
    else:
        for record in background:
            labels.report(Fault.UNLABELLED_BACKGROUND, _name(record))
    kept = {*labelled, *exempt, *background}
    for record in labels.records:
        if record not in kept:
            labels.report(Fault.UNLABELLED_SKIPPED, _name(record))
    if "val" in blind and (first := next((r for r in unlabelled if "val" in r.splits), None)):
        labels.report(Fault.UNREAD_VAL, first.photo.parent if first.photo else first.source)
    labels.records = [record for record in labels.records if record in kept]


def _drop_drawn_images(labels: Labels) -> None:
    """The output of `--draw` shows objects, so it must never become a background example."""
    drawn = {
        record: record.photo
        for record in labels.records
        if record.photo and _is_unlabelled(record, labels) and is_drawn_image(record.photo)
    }
    for path in drawn.values():
        labels.report(Fault.DRAWN_IMAGE, path)
    labels.records = [record for record in labels.records if record not in drawn]


def _is_unlabelled(record: Record, labels: Labels) -> bool:
    """An empty label file says that the picture shows nothing. A shared file lists all, done or not."""
    return not record.has_label_file if labels.one_file_a_picture else not record.boxes


def _by_convention(labels: Labels, labelled: list[Record]) -> Callable[[Record], bool]:
    """Which unlabelled photos the format's own tools would train on as background."""
    if labels.convention is Unlabelled.SKIP:
        return lambda record: False
    if not labels.one_file_a_picture:
        return lambda record: record.has_label_file  # those that the file lists
    folders = {record.photo.parent for record in labelled if record.photo}
    return lambda record: labels.follows_settings or record.source.parent in folders


def _name(record: Record) -> Path | str:
    return record.photo or f"{record.source}: {record.picture}"
