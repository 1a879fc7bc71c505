"""CVAT for images: one XML file that holds every picture."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element

from ssdcli.core.errors import SsdError
from ssdcli.core.files import peek
from ssdcli.core.problems import Fault
from ssdcli.formats.folder import DataFolder
from ssdcli.formats.markup import read_xml
from ssdcli.formats.paths import folder_split
from ssdcli.formats.records import Box, Labels, Record, flag, number, read_flags
from ssdcli.formats.shapes import Part, ShapeKind, compute_enclosing_box, merge_groups, parse_degrees

NAME = "CVAT XML"
CUBOID_FIELDS = [
    axis + corner + face for face in "12" for corner in ("tl", "bl", "tr", "br") for axis in "xy"
]
SHAPES = {  # the kind, and the XML attributes that have its values
    "box": (ShapeKind.RECTANGLE, ["xtl", "ytl", "xbr", "ybr"]),
    "mask": (ShapeKind.RECTANGLE, ["left", "top", "width", "height"]),
    "ellipse": (ShapeKind.ELLIPSE, ["cx", "cy", "rx", "ry"]),
    "cuboid": (ShapeKind.POLYGON, CUBOID_FIELDS),
    "polygon": (ShapeKind.POLYGON, ["points"]),
    **dict.fromkeys(("points", "polyline", "skeleton"), (ShapeKind.POINTS, ["points"])),
}
KNOWN_FIELDS = {"label", "source", "occluded", "outside", "z_order", "group_id", "rotation", "rle", "score"}
NON_OBJECT_TYPES = ("tag", "points", "polyline", "skeleton")


def find(folder: DataFolder) -> list[Path]:
    return [path for path in folder.with_suffix(".xml") if re.search(rb"<annotations[\s>]", peek(path))]


def read(files: list[Path], folder: DataFolder) -> Labels:
    labels = Labels(NAME)
    for path in files:
        root = read_xml(path)
        if root.find("track") is not None:
            raise SsdError(f"{path} holds video tracks. In CVAT, export as 'CVAT for images'.")
        declared = root.iterfind("meta//labels/label")
        labels.class_lists.append(
            [x.findtext("name", "") for x in declared if x.findtext("type") not in NON_OBJECT_TYPES]
        )
        for image in root.iterfind("image"):
            shapes = (shape for shape in image if shape.tag != "tag" and not flag(shape.get("outside")))
            boxes = merge_groups([_read_shape(shape, path, labels) for shape in shapes], labels, path)
            name = image.get("name", "")
            subset = folder_split((image.get("subset", ""),))
            splits = [subset] if subset else folder.split_of(path, by_name=True)
            size_wh = number(image.get("width")), number(image.get("height"))
            labels.records.append(Record(path, name, size_wh, boxes, Path(name).stem, splits))
    return labels


def _read_shape(shape: Element, path: Path, labels: Labels) -> Part:
    name, group_id = shape.get("label", ""), shape.get("group_id", "0")
    kind, fields = SHAPES.get(shape.tag, SHAPES["polygon"])
    if shape.tag not in SHAPES:
        labels.report(Fault.UNKNOWN_SHAPE, path, f"{name}: <{shape.tag}>")
    labels.report_unknown_fields(shape.attrib.keys() - KNOWN_FIELDS - set(fields), path)
    cells = re.split("[,;]", shape.get("points", "")) if fields == ["points"] else map(shape.get, fields)
    values = list(map(number, cells))
    if shape.tag == "mask":  # CVAT crops a mask to its nonzero pixels
        values[2:] = values[0] + values[2], values[1] + values[3]
    corners = compute_enclosing_box(kind, values, parse_degrees(shape.get("rotation")))
    flags = read_flags({attribute.get("name"): attribute.text for attribute in shape.iterfind("attribute")})
    return Part(Box(name, *corners, *flags), None if group_id in ("", "0") else group_id, shape.tag == "box")
