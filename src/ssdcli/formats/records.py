"""Labels as a reader found them, before photos are looked up and boxes are cleaned."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

from ssdcli.core.errors import LimitError, SsdError
from ssdcli.core.kinds import Metric, Unlabelled
from ssdcli.core.problems import Fault, Problem

Corners = tuple[float, float, float, float]
NO_BOX = (0.0, 0.0, 0.0, 0.0)  # for points and lines, which cleaning then reports as having no area
IGNORE_LABEL = "__ignore__"  # LabelMe's name for an ignore region of all classes


class Units(Enum):
    PIXELS = auto()
    PIXELS_FROM_1 = auto()  # VOC's
    FRACTIONS = auto()


class Box(NamedTuple):
    name: str
    x1: float
    y1: float
    x2: float
    y2: float
    difficult: bool = False
    crowd: bool = False  # or marked to be ignored
    area: float = math.nan


@dataclass(slots=True, eq=False)
class Record:
    source: Path  # the label file; the photo, if there is none
    picture: str  # as the file names it; may be empty
    size_wh: tuple[float, float]  # as recorded; 0 or NaN if it is not
    boxes: list[Box]
    id: str | int
    splits: Sequence[str] = ()
    photo: Path | None = None
    angles: Sequence[float] = ()  # radians, one for each box in FRACTIONS: rotation needs the image size

    @classmethod
    def without_labels(cls, photo: Path, splits: Sequence[str] = ()) -> "Record":
        return cls(photo, photo.name, (0, 0), [], photo.stem, splits, photo)

    @property
    def has_label_file(self) -> bool:
        return self.source != self.photo


@dataclass(eq=False)
class Labels:
    format: str
    units: Units = Units.PIXELS
    one_file_a_picture: bool = False
    convention: Unlabelled = Unlabelled.BACKGROUND  # what a photo without labels is, for this format's tools
    metric: Metric = Metric.VOC12
    records: list[Record] = field(default_factory=list)
    class_lists: list[list[str]] = field(default_factory=list)  # as declared, whether used or not
    category_ids: dict[str, dict[str, str]] = field(default_factory=dict)  # split -> COCO's id -> name
    follows_settings: bool = False  # a settings file has named every photo, and its split
    problems: list[Problem] = field(default_factory=list)
    unknown_fields: set[str] = field(default_factory=set)  # already reported

    def report(self, kind: Fault, file: Path | str, detail: str = "") -> None:
        self.problems.append(Problem(kind, str(file), detail))

    def report_unknown_fields(self, names: set[str], file: Path) -> None:
        """Reports each name once, with the first file that has it."""
        for name in sorted(names - self.unknown_fields):
            self.report(Fault.UNKNOWN_FIELD, file, name)
        self.unknown_fields |= names

    def read_each(self, files: Iterable[Path], read: Callable[[Path], Record | None]) -> None:
        """One damaged file costs one picture, not the data set."""
        for path in files:
            try:
                if record := read(path):
                    self.records.append(record)
            except LimitError:
                raise
            except (SsdError, OSError) as error:
                self.report(Fault.DAMAGED_FILE, path, str(error).removeprefix(str(path)).strip(" :"))


def id_key(id: object) -> str:
    """Ids are the same however they are typed: 7, 7.0 or "7"."""
    return str(int(id) if isinstance(id, float) and id.is_integer() else id)


def number(value: Any) -> float:
    """A number however it is typed, or NaN, which cleaning reports."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        # A coordinate is never written with a thousands separator, so a comma is a decimal one.
        return number(value.replace(",", ".")) if isinstance(value, str) and "," in value else math.nan


def text(value: Any) -> str:
    return "" if value is None else str(value)


def flag(value: Any) -> bool:
    return bool(value) and str(value).strip().lower() in ("1", "1.0", "true", "yes")


def read_flags(*attribute_tables: Any) -> tuple[bool, bool]:
    """Whether the user-defined attributes of a shape mark it as difficult, and as an ignore region."""
    tables = (table for table in attribute_tables if isinstance(table, dict))
    names = {str(name).lower() for table in tables for name, value in table.items() if flag(value)}
    return "difficult" in names, not names.isdisjoint(("ignore", "iscrowd", "is_crowd"))
