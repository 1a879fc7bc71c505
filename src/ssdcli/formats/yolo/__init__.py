"""YOLO: a text file for each picture, with the class names in data.yaml, obj.names or classes.txt."""

import dataclasses
import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ssdcli.core.files import peek
from ssdcli.core.problems import Fault
from ssdcli.formats import dota
from ssdcli.formats.folder import DataFolder
from ssdcli.formats.paths import shared_folders
from ssdcli.formats.photo_search import PhotoSearch
from ssdcli.formats.prelabels import IMAGE_LIST_LINE
from ssdcli.formats.records import Box, Labels, Record, Units
from ssdcli.formats.yolo.class_lists import resolve_class_names
from ssdcli.formats.yolo.entries import Entries, usual_label_file
from ssdcli.formats.yolo.extra_column import ExtraColumn, infer_extra_column
from ssdcli.formats.yolo.rows import BOX_VALUES, Row, are_landmarks, read_rows
from ssdcli.formats.yolo.settings import Settings, is_names_file, is_settings_file, read_settings

NAME, SUFFIX = "YOLO", ".txt"
ROW = re.compile(rb"^\W*\d[\d.e+]*([ \t,;]+[-+]?[\d.][\d.,eE+-]*){4}", re.MULTILINE)
USUAL_NAMES = ("data", "dataset", "obj")  # of a settings file, should there be several


def find(folder: DataFolder) -> list[Path]:
    files, with_rows = [], set()
    for path in _list_text_files(folder):
        file_start = peek(path)[:512]
        if not dota.has_rows(file_start):
            files.append(path)
            if ROW.search(file_start[:256]) and not re.search(r"det_\w+_", path.name):
                with_rows.add(path)
    # Empty and damaged label files look like any other text, so their names must tell.
    search = PhotoSearch(folder)
    return [path for path in files if path in with_rows or search.for_label_file(path)] if with_rows else []


def find_empty_files(folder: DataFolder) -> list[Path]:
    """The label files of a dataset that has only background images."""
    search = PhotoSearch(folder)
    return [
        path for path in _list_text_files(folder) if not peek(path).strip() and search.for_label_file(path)
    ]


def _list_text_files(folder: DataFolder) -> list[Path]:
    return [
        path
        for path in folder.with_suffix(SUFFIX)
        if not is_names_file(path) and "ImageSets" not in path.parts
    ]


def read(files: list[Path] | None, folder: DataFolder, chosen: Settings | None = None) -> Labels:
    """chosen: the settings file that the user named. Then `files` is None, and is found only if need be."""
    reader = _Reader(files, folder)
    candidates = [chosen] if chosen else _settings_in(folder)
    for settings in _leading(candidates, reader.labels):
        reader.follow(settings)
    if reader.labels.follows_settings:
        reader.report_unlisted()
    else:
        reader.read_all(candidates)
    return reader.finish()


class _Reader:
    """Reads rows first, and makes boxes at the end: what a long row is shows only in the whole data set."""

    def __init__(self, files: list[Path] | None, folder: DataFolder) -> None:
        self.labels = Labels(NAME, Units.FRACTIONS, one_file_a_picture=True)
        self.folder, self.search, self._files = folder, PhotoSearch(folder), files
        self.rows: dict[Record, tuple[list[Row], Settings | None]] = {}
        self.opened: set[Path] = set()

    def follow(self, settings: Settings) -> None:
        splits = Entries(settings, self.folder, self.search, self.labels).photo_splits()
        self.labels.follows_settings |= bool(splits)
        for photo, own_splits in splits.items():
            if file := usual_label_file(photo) or self._searched_files.get(photo):
                self._read(file, settings, photo, own_splits)
            elif orphan := self._orphans.get(photo.stem):  # it shows something, so it is no background
                self.labels.report(Fault.LABEL_ELSEWHERE, photo, str(orphan))
            else:
                self.labels.records.append(Record.without_labels(photo, own_splits))
        for entry in settings.other_lists:
            self.labels.report(Fault.UNUSED_LIST, settings.file, entry)
        self.labels.class_lists.append(list(settings.names.values()))

    def report_unlisted(self) -> None:
        """Of a settings file that the user named, only the label directories that it uses are searched."""
        directories = {file.parent for file in self.opened}
        if not self.folder.is_whole:
            siblings = (path for directory in directories for path in directory.glob(f"[!.]*{SUFFIX}"))
            if all(path in self.opened or is_names_file(path) for path in siblings):
                return
        for file in self.files:
            if file in self.opened or not (self.folder.is_whole or file.parent in directories):
                continue
            if not self.search.for_label_file(file, "", self.folder.split_of(file)):
                self.labels.report(Fault.PHOTO_NOT_FOUND, file, f"{file.stem}.*")
            elif self.folder.is_whole:
                self.labels.report(Fault.NOT_LISTED, file)

    def read_all(self, candidates: list[Settings]) -> None:
        folders = dict.fromkeys(file.parent for file in self.files)
        nearest = {folder: _nearest(candidates, folder, self.labels) for folder in folders}
        for file in self.files:
            self._read(file, nearest[file.parent])
        self.labels.class_lists = [list(settings.names.values()) for settings in nearest.values() if settings]
        if not candidates and any(rows for rows, _ in self.rows.values()):
            self.labels.report(Fault.NO_CLASS_NAMES, self.folder.root)

    def finish(self) -> Labels:
        guess, damaged = self._guess_landmarks(), set()
        inferred_column, class_names = self._infer_extra_column(), self._resolve_class_names()
        for record, (rows, settings) in self.rows.items():
            names = class_names[record.source.parent, settings.file] if settings else {}
            column, angles = (settings and settings.extra_column) or inferred_column, []
            declared = settings.has_landmarks if settings else None
            has_landmarks = guess if declared is None else declared
            for row in rows:
                if len(row.values) > BOX_VALUES and len(row.values) % 2 and not has_landmarks:
                    damaged.add(record)
                elif settings and row.label not in names:
                    self.labels.report(Fault.UNKNOWN_CLASS, record.source, f"class {row.label}")
                else:
                    name = names[row.label] if settings else str(row.label)
                    record.boxes.append(Box(name, *row.corners(has_landmarks)))
                    angles.append(
                        column.convert_to_radians(row.values[4]) if len(row.values) == BOX_VALUES else 0
                    )
            record.angles = angles if any(angles) else ()
            if record in damaged:
                self.labels.report(Fault.DAMAGED_FILE, record.source, "a polygon has an odd count of numbers")
        self.labels.records = [record for record in self.labels.records if record not in damaged]
        return self.labels

    @functools.cached_property
    def files(self) -> list[Path]:
        return find(self.folder) if self._files is None else self._files

    @functools.cached_property
    def _photos_of_files(self) -> dict[Path, list[Path]]:
        return {file: self.search.for_label_file(file, "", self.folder.split_of(file)) for file in self.files}

    @functools.cached_property
    def _searched_files(self) -> dict[Path, Path]:
        """For labels that are not where YOLO puts them."""
        return {photos[0]: file for file, photos in self._photos_of_files.items() if len(photos) == 1}

    @functools.cached_property
    def _orphans(self) -> dict[str, Path]:
        return {file.stem: file for file, photos in self._photos_of_files.items() if not photos}

    def _read(
        self, file: Path, settings: Settings | None, photo: Path | None = None, splits: Sequence[str] = ()
    ) -> None:
        def read_file(path: Path) -> Record:
            record = Record(path, "", (0, 0), [], path.stem, splits, photo)
            self.rows[record] = read_rows(path), settings
            return record

        self.opened.add(file)
        self.labels.read_each([file], read_file)

    def _resolve_class_names(self) -> dict[tuple[Path, Path], dict[int, str]]:
        """By label directory and settings file."""
        used_indices: dict[tuple[Path, Path], set[int]] = defaultdict(set)
        settings_by_file = {}
        for record, (rows, settings) in self.rows.items():
            if settings:
                settings_by_file[settings.file] = settings
                used_indices[record.source.parent, settings.file].update(row.label for row in rows)
        return {
            (directory, file): resolve_class_names(directory, settings_by_file[file], indices, self.labels)
            for (directory, file), indices in used_indices.items()
        }

    def _infer_extra_column(self) -> ExtraColumn:
        values_by_file = {
            record.source: values
            for record, (rows, settings) in self.rows.items()
            if not (settings and settings.extra_column)
            and (values := [row.values[4] for row in rows if len(row.values) == BOX_VALUES])
        }
        if not values_by_file:
            return ExtraColumn.SCORE
        path, values = max(values_by_file.items(), key=lambda item: max(item[1]))
        if column := infer_extra_column(list(values_by_file.values())):
            self.labels.report(Fault.EXTRA_COLUMN, path, f"read as {column}")
        else:
            self.labels.report(Fault.AMBIGUOUS_EXTRA_COLUMN, path, f"such as {max(values):g}")
        return column or ExtraColumn.SCORE

    def _guess_landmarks(self) -> bool:
        undeclared = {
            record: rows
            for record, (rows, settings) in self.rows.items()
            if (not settings or settings.has_landmarks is None)
            and any(len(r.values) > BOX_VALUES for r in rows)
        }
        verdict = are_landmarks([row for rows in undeclared.values() for row in rows])
        if verdict is not False:
            kind = Fault.LANDMARKS if verdict else Fault.LANDMARKS_OR_POLYGONS
            self.labels.report(kind, next(iter(undeclared)).source)
        return bool(verdict)


def _settings_in(folder: DataFolder) -> list[Settings]:
    """Those in the folder, or else just above it: `labels` and `valid` are often passed alone."""
    for files in folder.files, sorted(folder.parent.glob("[!.]*")):
        found = list(filter(is_settings_file, files))
        # The obj.data of our pre-labels is only for CVAT, and must not hide a data.yaml beside it.
        found = [path for path in found if IMAGE_LIST_LINE.encode() not in peek(path)]
        darknets = [path for path in found if path.suffix == ".data"]  # they choose among the lists of names
        if candidates := list(filter(None, map(read_settings, darknets or found))):
            is_above = files is not folder.files  # then its entries are not what the user named
            return (
                [dataclasses.replace(x, entries={}, bases=(), other_lists=()) for x in candidates]
                if is_above
                else candidates
            )
    return []


def _leading(candidates: list[Settings], labels: Labels) -> list[Settings]:
    """The files that name photos, and have no such file above them: one for each data set in the folder."""
    naming = [settings for settings in candidates if "train" in settings.entries or len(candidates) == 1]
    places = dict.fromkeys(settings.file.parent for settings in naming)
    topmost = [place for place in places if places.keys().isdisjoint(place.parents)]
    return [
        _one_of([settings for settings in naming if settings.file.parent == place], labels)
        for place in topmost
    ]


def _one_of(neighbours: list[Settings], labels: Labels) -> Settings:
    rivals = [settings for settings in neighbours if settings.file.stem.lower() in USUAL_NAMES] or neighbours
    _report_rivals(rivals, [(settings.names, settings.entries) for settings in rivals], labels)
    return rivals[0]


def _nearest(candidates: list[Settings], folder: Path, labels: Labels) -> Settings | None:
    nearness = [(shared_folders(x.file, folder / "_"), -len(x.file.parts)) for x in candidates]
    nearest = [settings for settings, own in zip(candidates, nearness, strict=True) if own == max(nearness)]
    _report_rivals(nearest, [settings.names for settings in nearest], labels)
    return min(nearest, key=lambda x: is_names_file(x.file), default=None)  # data.yaml has more settings


def _report_rivals(rivals: list[Settings], contents: list, labels: Labels) -> None:
    if any(content != contents[0] for content in contents):
        labels.report(Fault.RIVAL_SETTINGS, rivals[0].file, " and ".join(str(x.file) for x in rivals))
