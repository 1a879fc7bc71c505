"""The one place where labels are cleaned, the same way for every format."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ssdcli.core.boxes import area
from ssdcli.core.problems import Fault
from ssdcli.core.types import Array, Sample, Size
from ssdcli.data.box_table import BoxTable
from ssdcli.data.inspection import Photo
from ssdcli.data.photo_fit import fit_to_photos
from ssdcli.formats.records import IGNORE_LABEL, Box, Labels, Record, Units
from ssdcli.formats.shapes import ShapeKind, compute_enclosing_box

FAR_OUTSIDE = 0.5  # of the picture's side
SLACK = 1.01  # pixels outside that are not worth a report: tools disagree on where counting starts


def clean(labels: Labels, classes: list[str], photos: Mapping[Path, Photo] | None) -> dict[Record, Sample]:
    """A sample for each record that can be used. Without `photos`, the recorded sizes are trusted."""
    records = [record for record in labels.records if photos is None or record.photo in photos]
    facts = [photos[record.photo] if photos and record.photo else None for record in records]
    for record, photo in zip(records, facts, strict=True):
        if record.angles and photo:
            _apply_angles(record, photo.size_wh)
        _expand_ignore_regions(record, classes)
    table = BoxTable(labels, records, classes)
    _drop_unreadable(table)
    _order_corners(table)
    _skip_wrong_units(table)
    if labels.units is Units.PIXELS_FROM_1:
        table.boxes[:, :2] -= 1
    table.flag(area(table.boxes) <= 0, Fault.NO_AREA)
    _drop_repeats(table)
    fit_to_photos(table, facts)
    with_strays = _clip_to_pictures(table)
    _stop_if_most_are_wrong(table, table.skipped | with_strays)
    return _samples(table, facts)


def _apply_angles(record: Record, size_wh: Size) -> None:
    """Rotation is defined in pixels, so boxes in fractions are scaled to them and back."""
    scale = np.tile(size_wh, 2)
    for index, (box, radians) in enumerate(zip(record.boxes, record.angles, strict=True)):
        corners = compute_enclosing_box(ShapeKind.RECTANGLE, (scale * box[1:5]).tolist(), radians)
        record.boxes[index] = Box(box.name, *np.divide(corners, scale).tolist())
    record.angles = ()


def _expand_ignore_regions(record: Record, classes: list[str]) -> None:
    """Scoring matches a crowd region within its class, so a region without a class needs one for each."""
    if classes and (regions := [box for box in record.boxes if box.name.strip() == IGNORE_LABEL]):
        record.boxes = [box for box in record.boxes if box not in regions]
        record.boxes += [region._replace(name=name, crowd=True) for region in regions for name in classes]


def _drop_unreadable(table: BoxTable) -> None:
    table.flag(~table.boxes.any(axis=1) & (table.classes < 0), Fault.NO_AREA)  # keypoints and lines
    table.flag(table.classes < 0, Fault.NO_CLASS)
    table.flag(~(np.abs(table.boxes) < 1e15).all(axis=1), Fault.NOT_A_NUMBER)
    table.boxes = np.where(table.kept[:, None], table.boxes, 0)


def _order_corners(table: BoxTable) -> None:
    table.flag((table.boxes[:, :2] > table.boxes[:, 2:]).any(axis=1), Fault.SWAPPED_CORNERS)
    table.boxes = np.sort(table.boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)


def _skip_wrong_units(table: BoxTable) -> None:
    """Fractions, where pixels are meant, make all of a picture's boxes smaller than a pixel."""
    if table.labels.units is not Units.FRACTIONS:
        sides = table.boxes[:, 2:] - table.boxes[:, :2]
        tiny = table.count(((sides > 0) & (sides < 1)).all(axis=1))
        others = table.count((sides >= 1).any(axis=1))
        table.flag(((tiny > 0) & (others == 0))[table.picture], Fault.ALL_TINY)


def _drop_repeats(table: BoxTable) -> None:
    """A converter that ran twice leaves every row twice, and then half of the objects can never be found."""
    columns = np.column_stack([table.picture, table.classes, table.boxes, table.difficult, table.crowd])
    hashes = (columns * np.random.default_rng(0).random(columns.shape[1])).sum(axis=1)  # equal for equal rows
    order = np.argsort(hashes, kind="stable")
    repeats = np.zeros(len(columns), bool)
    repeats[order[1:]] = (columns[order[1:]] == columns[order[:-1]]).all(axis=1)
    table.flag(repeats, Fault.REPEATED)
    table.kept &= ~repeats


def _clip_to_pictures(table: BoxTable) -> Array:
    """Returns, for each picture, whether it had a box far outside."""
    limits = np.tile(table.sizes[table.picture], 2)
    boxes = table.boxes * limits if table.labels.units is Units.FRACTIONS else table.boxes
    table.boxes = boxes.clip(0, limits).astype(np.float32)
    outside = np.abs(boxes - table.boxes)
    far = (outside > FAR_OUTSIDE * limits).any(axis=1) | (area(table.boxes) <= 0)
    strays = table.count(far)
    table.flag(far & (2 * strays > table.count())[table.picture], Fault.MOSTLY_OUTSIDE)
    table.flag(far, Fault.FAR_OUTSIDE)
    table.flag((outside > SLACK).any(axis=1), Fault.OUTSIDE)
    return strays > 0


def _stop_if_most_are_wrong(table: BoxTable, wrong: Array) -> None:
    if 2 * wrong.sum() > np.count_nonzero(np.diff(table.starts)):
        table.labels.report(Fault.MOST_DO_NOT_FIT, table.records[int(wrong.argmax())].source)


def _samples(table: BoxTable, photos: Sequence[Photo | None]) -> dict[Record, Sample]:
    areas = np.where(table.areas > 0, table.areas, area(table.boxes))
    boxes, labels, difficult, crowd, areas = (
        column[table.kept] for column in (table.boxes, table.classes, table.difficult, table.crowd, areas)
    )
    ends, sizes = table.count().cumsum().tolist(), table.sizes.tolist()
    samples = {}
    for at, (record, photo) in enumerate(zip(table.records, photos, strict=True)):
        own = slice(ends[at - 1] if at else 0, ends[at])
        if own.stop > own.start or not record.boxes:
            path = record.photo or Path(record.picture.replace("\\", "/") or str(record.id))
            objects = boxes[own], labels[own], difficult[own], crowd[own], areas[own]
            samples[record] = Sample(
                record.id, path, tuple(sizes[at]), *objects, photo.digest if photo else ""
            )
        elif not table.skipped[at]:  # it shows something, so it must not pass for background
            table.labels.report(Fault.NO_BOX_LEFT, record.source, record.picture)
    return samples
