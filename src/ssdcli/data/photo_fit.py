"""Moves boxes from the size and rotation that their labels record to the upright photo."""

from collections.abc import Sequence
from enum import Enum, auto

from ssdcli.core.problems import Fault
from ssdcli.core.types import Array, Size
from ssdcli.data.box_table import BoxTable
from ssdcli.data.inspection import Photo
from ssdcli.formats.records import Record

UNKNOWN_SIDE = 2**24  # when neither photo nor label gives a size, nothing is clipped
SAME_PROPORTIONS = 0.02
# EXIF orientation -> whether x and y swap, and then whether x and y are mirrored.
TURNS = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


class DrawnOn(Enum):
    UPRIGHT = auto()
    STORED = auto()  # the pixels as they lie in the file, before the EXIF rotation


def fit_to_photos(table: BoxTable, photos: Sequence[Photo | None]) -> None:
    """Also fills `table.sizes`.

    Only a quarter turn shows in the recorded size. For other turns, the photos that do show it decide.
    """
    evidence = [
        photo and _drawn_on(record, photo) for record, photo in zip(table.records, photos, strict=True)
    ]
    conventions = set(filter(None, evidence))
    for at, (record, photo, shown) in enumerate(zip(table.records, photos, evidence, strict=True)):
        table.sizes[at] = photo.size_wh if photo else record.size_wh if _has_size(record) else UNKNOWN_SIDE
        if photo and record.boxes and (photo.orientation in TURNS or record.size_wh != photo.size_wh):
            faults = _fit(table.boxes[table.rows(at)], record, photo, {shown} if shown else conventions)
            for fault in faults:
                table.labels.report(fault, record.source, _describe(record, photo))
            if {Fault.WRONG_SIZE, Fault.UNKNOWN_ROTATION} & set(faults):
                table.skip(at)


def _drawn_on(record: Record, photo: Photo) -> DrawnOn | None:
    if photo.orientation not in TURNS or not TURNS[photo.orientation][0] or not _has_size(record):
        return None
    upright, stored = (_has_proportions(record, size) for size in (photo.size_wh, photo.size_wh[::-1]))
    return None if upright == stored else DrawnOn.UPRIGHT if upright else DrawnOn.STORED


def _fit(boxes: Array, record: Record, photo: Photo, conventions: set[DrawnOn]) -> list[Fault]:
    """Changes `boxes` in place. Returns what there is to report."""
    is_turned = photo.orientation in TURNS and DrawnOn.STORED in conventions
    if is_turned and len(conventions) > 1:
        return [Fault.UNKNOWN_ROTATION]
    size_wh = photo.size_wh[::-1] if is_turned and TURNS[photo.orientation][0] else photo.size_wh
    faults = []
    if _has_size(record) and record.size_wh != size_wh:
        if not _has_proportions(record, size_wh):
            return [Fault.WRONG_SIZE]
        boxes *= [size_wh[0] / record.size_wh[0], size_wh[1] / record.size_wh[1]] * 2
        faults.append(Fault.RESIZED)
    if is_turned:
        _turn(boxes, photo)
        faults.append(Fault.STORED_PIXELS)
    return faults


def _turn(boxes: Array, photo: Photo) -> None:
    swaps, *mirrors = TURNS[photo.orientation]
    if swaps:
        boxes[:] = boxes[:, [1, 0, 3, 2]]
    for axis, is_mirrored in enumerate(mirrors):
        if is_mirrored:
            boxes[:, [axis, axis + 2]] = photo.size_wh[axis] - boxes[:, [axis + 2, axis]]


def _has_size(record: Record) -> bool:
    return all(1 <= side < UNKNOWN_SIDE for side in record.size_wh)


def _has_proportions(record: Record, size_wh: Size) -> bool:
    return abs(record.size_wh[0] / record.size_wh[1] * size_wh[1] / size_wh[0] - 1) < SAME_PROPORTIONS


def _describe(record: Record, photo: Photo) -> str:
    return "{}: recorded {:g}x{:g}, photo {}x{}".format(record.picture, *record.size_wh, *photo.size_wh)
