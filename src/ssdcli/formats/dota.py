"""DOTA: a text file for each image, with rows of 4 corners in pixels, a class name and a difficulty."""

import re
from pathlib import Path

from ssdcli.core.errors import SsdError
from ssdcli.core.files import peek, read_lines
from ssdcli.formats.folder import DataFolder, with_siblings
from ssdcli.formats.paths import plain_split
from ssdcli.formats.records import Box, Labels, Record, number
from ssdcli.formats.shapes import ShapeKind, compute_enclosing_box
from ssdcli.formats.yolo.settings import is_names_file

NAME = "DOTA"
HEADER_PREFIXES = ("imagesource:", "gsd:", "acquisition dates:", "#")
_ROW = re.compile(r"((?:[-+]?[\d.][\d.eE+-]*[ \t,;]+){8})([^\s,;#].*?)(?:[ \t,;]+([012]))?")
_FIRST_ROW = re.compile(
    rb"^\W*(?:[\d.][\d.e+-]*[ \t,;]+-?){8}(?!nan\b|inf\b|[\d.]+e[-+]?\d)[\d_-]*[a-z\x80-\xff]",
    re.MULTILINE | re.IGNORECASE,
)


def has_rows(file_start: bytes) -> bool:
    """The class name in the ninth column distinguishes these rows from YOLO polygons."""
    return bool(_FIRST_ROW.search(file_start))


def find(folder: DataFolder) -> list[Path]:
    files = [
        path for path in folder.with_suffix(".txt") if not (is_names_file(path) or plain_split(path.stem))
    ]
    return with_siblings((path for path in files if has_rows(peek(path)[:512])), files)


def read(files: list[Path], folder: DataFolder) -> Labels:
    labels = Labels(NAME, one_file_a_picture=True)
    labels.read_each(files, _read_file)
    return labels


def _read_file(path: Path) -> Record:
    boxes = []
    for line in read_lines(path):
        if line.startswith(HEADER_PREFIXES):
            continue
        if not (row := _ROW.fullmatch(line)):
            raise SsdError(f"{path}: the row '{line[:60]}' is not 'x1 y1 x2 y2 x3 y3 x4 y4 class difficult'.")
        values = [number(cell) for cell in re.findall(r"[^\s,;]+", row[1])]
        boxes.append(Box(row[2], *compute_enclosing_box(ShapeKind.POLYGON, values), row[3] in ("1", "2")))
    return Record(path, "", (0, 0), boxes, path.stem)
