"""PASCAL VOC: an XML file for each picture, and the devkit's result files, one for each class."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

from ssdcli.core.classes import VOC, class_key
from ssdcli.core.detections import Detections
from ssdcli.core.errors import SsdError
from ssdcli.core.files import peek, read_lines
from ssdcli.core.kinds import Metric, Unlabelled
from ssdcli.core.problems import Fault
from ssdcli.core.types import Sample
from ssdcli.formats.folder import DataFolder, with_siblings
from ssdcli.formats.markup import read_xml
from ssdcli.formats.records import Box, Corners, Labels, Record, Units, flag, number, read_flags
from ssdcli.formats.results import MODEL_LABELLED, Found, Row
from ssdcli.formats.shapes import INVALID_BOX, ShapeKind, compute_enclosing_box, parse_degrees

NAME, SUFFIX = "VOC XML", ".xml"
CORNERS = ("xmin", "ymin", "xmax", "ymax")
ROTATED_BOX_FIELDS = ("cx", "cy", "w", "h", "angle")  # roLabelImg's; the angle is in radians
GEOMETRY_TAGS = ("robndbox", "bndbox", "polygon")  # in order of precedence
KNOWN_FIELDS = {*GEOMETRY_TAGS, "name", "difficult", "ignore", "attributes", "type", "pose", "truncated"}
KNOWN_FIELDS |= {"occluded", "part", "actions", "point", "deleted"}
VOC2007_ORIGIN = "VOC2007", "The VOC2007 Database"  # labeling tools write any directory's name as <folder>
_VERTEX_TAG = re.compile(r"[xy]\d*")
RESULT_NAME = re.compile(r".*?det_([^_]+)_(.+)\.txt", re.IGNORECASE)


def find(folder: DataFolder) -> list[Path]:
    files = folder.with_suffix(SUFFIX)
    return with_siblings((path for path in files if re.search(rb"<annotation[\s>/]", peek(path))), files)


def read(files: list[Path], folder: DataFolder) -> Labels:
    labels = Labels(NAME, Units.PIXELS_FROM_1, one_file_a_picture=True, convention=Unlabelled.SKIP)
    origins: set[tuple[str | None, ...]] = set()
    labels.read_each(files, lambda path: _read_file(path, origins, labels))
    labels.class_lists = [_confusable_names(path) for path in folder.with_suffix("labelmap.txt")]
    # Only VOC2007 itself is scored by 11 points. Data that borrows some of its photos keeps its metric.
    if origins == {VOC2007_ORIGIN} or _has_voc2007_content(labels.records):
        labels.metric = Metric.VOC07
    return labels


def _has_voc2007_content(records: Sequence[Record]) -> bool:
    """For a copy without the origin tags: VOC2007's image ids, and exactly its 20 classes."""
    has_ids = all(re.fullmatch(r"00\d{4}", str(record.id)) for record in records)
    return has_ids and {box.name for record in records for box in record.boxes} == set(VOC)


def _confusable_names(labelmap: Path) -> list[str]:
    """CVAT declares its classes in this file. It only matters where it keeps two spellings apart."""
    names = [line.partition(":")[0] for line in read_lines(labelmap) if not line.startswith("#")]
    counts = Counter(map(class_key, names))
    return [name for name in names if counts[class_key(name)] > 1]


def _read_file(path: Path, origins: set[tuple[str | None, ...]], labels: Labels) -> Record | None:
    root = read_xml(path)
    if root.tag.rpartition("}")[2] != "annotation":
        return None
    origins.add((root.findtext("{*}folder"), root.findtext("{*}source/{*}database")))
    if root.findtext("source/annotation") == MODEL_LABELLED:
        labels.report(Fault.MODEL_LABELLED, path)
    # Direct children only: a <part> is no object.
    items = (item for item in root.findall("{*}object") if not flag(item.findtext("{*}deleted")))
    boxes = [_read_object(item, path, labels) for item in items]
    size_wh = number(root.findtext("{*}size/{*}width")), number(root.findtext("{*}size/{*}height"))
    return Record(
        path, root.findtext("{*}filename") or root.findtext("{*}path", ""), size_wh, boxes, path.stem
    )


def _read_object(item: ElementTree.Element, path: Path, labels: Labels) -> Box:
    fields = {_get_local_name(child): child for child in reversed(item)}
    cvat = {
        entry.findtext("name"): entry.findtext("value") for entry in item.iterfind("attributes/attribute")
    }
    unknown = {
        tag for tag in fields.keys() - KNOWN_FIELDS if len(fields[tag]) or (fields[tag].text or "").strip()
    }
    corners: Corners = INVALID_BOX
    if tag := next((tag for tag in GEOMETRY_TAGS if tag in fields and len(fields[tag])), None):
        corners, unused = _read_geometry(fields[tag], parse_degrees(cvat.get("rotation")))
        unknown |= {f"{tag}/{name}" for name in unused}
    labels.report_unknown_fields(unknown, path)
    difficult, is_ignored = read_flags(cvat)
    difficult, is_ignored = (
        difficult or flag(item.findtext("{*}difficult")),
        is_ignored or flag(item.findtext("{*}ignore")),
    )
    return Box(item.findtext("{*}name", ""), *corners, difficult, is_ignored)


def _read_geometry(element: ElementTree.Element, radians: float) -> tuple[Corners, set[str]]:
    """The enclosing box, and the tags in `element` that it does not depend on."""
    leaves = [(_get_local_name(leaf), number(leaf.text)) for leaf in element.iter() if not len(leaf)]
    values = dict(leaves)
    if "cx" in values:
        *centered, angle = (values.pop(tag, math.nan) for tag in ROTATED_BOX_FIELDS)
        return compute_enclosing_box(ShapeKind.CENTERED_RECTANGLE, centered, angle), set(values)
    if not values.keys().isdisjoint(CORNERS):
        rectangle = [values.pop(tag, math.nan) for tag in CORNERS]
        return compute_enclosing_box(ShapeKind.RECTANGLE, rectangle, radians), set(values)
    # Vertices are x1, y1, x2, ... in Roboflow's files and in labelImg's forks, and <pt> in LabelMe's.
    xs, ys = ([x for tag, x in leaves if tag[0] == axis and _VERTEX_TAG.fullmatch(tag)] for axis in "xy")
    vertices = [value for point in zip(xs, ys, strict=True) for value in point] if len(xs) == len(ys) else []
    unused = {tag for tag in values if not _VERTEX_TAG.fullmatch(tag)}
    return compute_enclosing_box(ShapeKind.POLYGON, vertices), unused


def _get_local_name(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def result_paths(folder: Path, split: str, classes: Sequence[str]) -> list[Path]:
    """`urllib.parse.unquote` gives the names back. K and k would be one file on some systems."""
    namesakes = Counter(name.casefold() for name in classes)

    def escaped(name: str) -> str:
        capitals = "A-Z" if namesakes[name.casefold()] > 1 else ""
        return re.sub(rf'[%/\\:*?"<>|\x00-\x1f{capitals}]', lambda match: f"%{ord(match[0]):02X}", name)

    return [folder / f"comp4_det_{split}_{escaped(name)}.txt" for name in classes]


def result_files(samples: Sequence[Sample], detections: Sequence[Detections], classes: int) -> list[str]:
    lines: list[list[str]] = [[] for _ in range(classes)]
    for sample, found in zip(samples, detections, strict=True):
        for (x1, y1, x2, y2), score, label in zip(
            found.boxes.tolist(), found.scores, found.labels, strict=True
        ):
            lines[label].append(f"{sample.id} {score:.7f} {x1 + 1:.3f} {y1 + 1:.3f} {x2:.3f} {y2:.3f}\n")
    return list(map("".join, lines))


def is_result(path: Path) -> bool:
    """Whether its numbers have the decimals that we write. A class without detections has an empty file."""
    return bool(re.match(rb"\Z|.+ \d\.\d{7}( -?\d+\.\d{3}){4}\n", peek(path)))


def find_results(path: Path) -> list[Path]:
    files = sorted(path.rglob("[!.]*.txt")) if path.is_dir() else [path]
    return [file for file in files if RESULT_NAME.fullmatch(file.name)]


def read_results(path: Path, split: str) -> Iterator[Row]:
    named = {file: RESULT_NAME.findall(file.name)[0] for file in find_results(path)}
    if not named:
        raise SsdError(f"{path} has no result files named like det_test_cat.txt. Pass those, or a JSON file.")
    class_of = {file: name for file, (own_split, name) in named.items() if own_split == split}
    class_of = class_of or {file: name for file, (_, name) in named.items()}
    commonest, count = Counter(class_of.values()).most_common(1)[0]
    if count > 1:
        raise SsdError(f"{path} has several result files for '{commonest}'. Keep one set in a folder.")
    for file, name in class_of.items():
        for line in read_lines(file):
            try:
                picture, *numbers = line.rsplit(maxsplit=5)
                score, x1, y1, x2, y2 = map(float, numbers)
            except ValueError:
                raise SsdError(f"{file}: '{line[:80]}' is not 'id score xmin ymin xmax ymax'.") from None
            yield Row(picture, Found(unquote(name), score, [x1 - 1, y1 - 1, x2, y2]))  # it counts from 1
