"""The axis-aligned box that encloses a shape. Every reader converts its geometry here."""

import math
from collections import defaultdict
from collections.abc import Sequence
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

from ssdcli.core.problems import Fault
from ssdcli.formats.records import NO_BOX, Box, Corners, Labels, number

INVALID_BOX = math.nan, math.nan, math.nan, math.nan  # cleaning reports it


class ShapeKind(Enum):
    """Each comment gives the kind's `values`."""

    RECTANGLE = auto()  # x1, y1, x2, y2
    CENTERED_RECTANGLE = auto()  # center x, center y, width, height
    POLYGON = auto()  # x, y of each vertex
    CIRCLE = auto()  # x, y of the center and of a point on the circumference
    ELLIPSE = auto()  # center x, center y, radius x, radius y
    INSCRIBED_ELLIPSE = auto()  # x, y of the 4 corners of its control rectangle, or of 2 opposite ones
    RLE_MASK = auto()  # COCO's size and counts
    POINTS = auto()  # keypoints and lines, which have no area


def compute_enclosing_box(kind: ShapeKind, values: Sequence[Any], radians: float = 0) -> Corners:
    """`radians` rotates a rectangle or an ELLIPSE about its center. Malformed `values` give INVALID_BOX."""
    if not math.isfinite(radians):
        return INVALID_BOX
    cosine, sine = abs(math.cos(radians)), abs(math.sin(radians))
    match kind, values:
        case ShapeKind.RECTANGLE, [x1, y1, x2, y2] if not radians:
            return x1, y1, x2, y2  # in the given order, so that cleaning can report swapped corners
        case ShapeKind.RECTANGLE, [x1, y1, x2, y2]:
            centered = (x1 + x2) / 2, (y1 + y2) / 2, abs(x2 - x1), abs(y2 - y1)
            return compute_enclosing_box(ShapeKind.CENTERED_RECTANGLE, centered, radians)
        case ShapeKind.CENTERED_RECTANGLE, [x, y, width, height]:
            half_width, half_height = (
                (width * cosine + height * sine) / 2,
                (width * sine + height * cosine) / 2,
            )
        case ShapeKind.POLYGON, [_, _, *_] if len(values) % 2 == 0 and not math.isnan(sum(values)):
            return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
        case ShapeKind.CIRCLE, [x, y, edge_x, edge_y]:
            half_width = half_height = math.hypot(edge_x - x, edge_y - y)
        case ShapeKind.ELLIPSE, [x, y, radius_x, radius_y]:
            half_width = math.hypot(radius_x * cosine, radius_y * sine)
            half_height = math.hypot(radius_x * sine, radius_y * cosine)
        case ShapeKind.INSCRIBED_ELLIPSE, [x1, y1, x2, y2, x3, y3, x4, y4]:
            x, y = (x1 + x3) / 2, (y1 + y3) / 2
            half_width, half_height = math.hypot(x2 - x1, x4 - x1) / 2, math.hypot(y2 - y1, y4 - y1) / 2
        case ShapeKind.INSCRIBED_ELLIPSE, [_, _, _, _]:
            return compute_enclosing_box(ShapeKind.POLYGON, values)
        case ShapeKind.RLE_MASK, [size, counts]:
            return _decode_mask_box(size, counts)
        case ShapeKind.POINTS, _:
            return NO_BOX
        case _:
            return INVALID_BOX
    return x - half_width, y - half_height, x + half_width, y + half_height


def parse_degrees(value: Any) -> float:
    """Radians, from an optional field in degrees."""
    return math.radians(number(value) % 360) if value else 0


def _decode_mask_box(size: Any, counts: Any) -> Corners:
    from pycocotools import mask  # the light install lacks it

    try:
        height, width = map(int, size)
        if not (height > 0 and 0 < height * width < 2**32 and counts):  # its C code checks nothing
            return INVALID_BOX
        rle: Any = {"size": [height, width], "counts": counts}
        x, y, w, h = mask.toBbox(rle if isinstance(counts, str) else mask.frPyObjects(rle, height, width))
    except (TypeError, ValueError, OverflowError):
        return INVALID_BOX
    return float(x), float(y), float(x + w), float(y + h)


class Part(NamedTuple):
    """One shape of an image, in a format that can group shapes into objects."""

    box: Box
    group_id: str | None
    is_rectangle: bool


def merge_groups(parts: Sequence[Part], labels: Labels, path: Path) -> list[Box]:
    """One box for the shapes that share a class and a group: the visible parts of an occluded object."""
    groups: dict[object, list[Part]] = defaultdict(list)
    ids_with_area = {part.group_id for part in parts if part.box[1:5] != NO_BOX}
    for index, part in enumerate(parts):
        if part.group_id is None:
            groups[index].append(part)
        elif part.box[1:5] != NO_BOX or part.group_id not in ids_with_area:  # else an object's keypoint
            groups[part.box.name, part.group_id].append(part)
    boxes = []
    for members in groups.values():
        name, group_id = members[0].box.name, members[0].group_id
        if len(members) == 1:
            boxes.append(members[0].box)
        elif all(part.is_rectangle for part in members):  # the tools' own box exports keep these separate
            labels.report(Fault.GROUPED_RECTANGLES, path, f"{name}, group_id {group_id}")
            boxes += [part.box for part in members]
        else:
            corners = compute_enclosing_box(ShapeKind.POLYGON, [x for part in members for x in part.box[1:5]])
            difficult, crowd = any(x.box.difficult for x in members), any(x.box.crowd for x in members)
            boxes.append(Box(name, *corners, difficult, crowd))
    return boxes
