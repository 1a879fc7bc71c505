"""Tells which format a folder or file is in, and has it read."""

from collections import Counter
from pathlib import Path
from types import ModuleType

from ssdcli.core.errors import SsdError
from ssdcli.core.files import peek
from ssdcli.formats import coco, cvat, dota, labelme, voc, yolo
from ssdcli.formats.archive import extract_archive, is_archive
from ssdcli.formats.folder import DataFolder
from ssdcli.formats.records import Labels
from ssdcli.formats.yolo.settings import is_settings_file, read_settings

READERS = (voc, coco, yolo, cvat, labelme)  # each has NAME, `find` and `read`


class NoLabels(SsdError):
    def __init__(self, message: str, path: Path = Path()) -> None:
        super().__init__(message)
        self.path = path


def read_labels(path: Path, images: Path | None) -> tuple[Labels, DataFolder]:
    if is_archive(path):
        return _read_archive(path, images)
    if path.is_file() and is_settings_file(path) and (settings := read_settings(path)):
        folder = DataFolder(settings.data_folder, images, is_whole=not settings.entries)
        labels = yolo.read(None, folder, settings)
        if not any(record.boxes for record in labels.records) and (files := dota.find(folder)):
            return dota.read(files, folder), folder  # Roboflow's DOTA export has a data.yaml too
        if not labels.records and not any(problem.loses_labels for problem in labels.problems):
            raise _no_labels(path, folder)
        return labels, folder
    folder = DataFolder(path if path.is_dir() else path.parent, images, is_whole=path.is_dir())
    found = _formats_in(folder) if path.is_dir() else _format_of_file(path, folder)
    if len(found) > 1:
        ways = "; ".join(
            f"{reader.NAME} ({len(files)}, such as {files[0]})" for reader, files in found.items()
        )
        raise SsdError(
            f"{path} can be read in {len(found)} ways: {ways}. Pass the folder or file that you mean."
        )
    if not found:
        raise _no_labels(path, folder)
    ((reader, files),) = found.items()
    return reader.read(files, folder), folder


def _read_archive(path: Path, images: Path | None) -> tuple[Labels, DataFolder]:
    directory = extract_archive(path)
    try:
        return read_labels(directory, images)
    except NoLabels as error:
        raise NoLabels(str(error).replace(str(directory), str(path), 1), directory) from None


def _formats_in(folder: DataFolder) -> dict[ModuleType, list[Path]]:
    if found := {reader: files for reader in READERS if (files := reader.find(folder))}:
        return found
    if files := dota.find(folder):  # converters keep these beside their output, which takes precedence
        return {dota: files}
    if files := yolo.find_empty_files(folder):
        return {yolo: files}
    if any(path.suffix != ".txt" and is_settings_file(path) for path in folder.files):
        return {yolo: []} if yolo.read([], folder).records else {}  # a data.yaml that leads out of the folder
    return {}


def _format_of_file(path: Path, folder: DataFolder) -> dict[ModuleType, list[Path]]:
    """One label file of many stands for all that lie beside it."""
    folder.files = sorted(other for other in path.parent.glob("[!.]*") if other.is_file())
    found = {reader: files for reader in (*READERS, dota) if path in (files := reader.find(folder))}
    if whole := [reader for reader in (coco, cvat) if reader in found]:
        return {whole[0]: [path]}
    if not found and path.suffix.lower() == ".json" and not peek(path).lstrip().startswith(b"["):
        return {coco: [path]}  # its reader says what is wrong with it
    return found


def _no_labels(path: Path, folder: DataFolder) -> SsdError:
    if path.is_file() and not path.stat().st_size:
        return SsdError(f"{path} is empty. Export it again.")
    kinds = Counter(file.suffix.lower() or "other" for file in folder.files).most_common(6)
    seen = ", ".join(f"{count} {suffix}" for suffix, count in kinds) or "no"
    formats = ", ".join(reader.NAME for reader in (*READERS, dota))
    if archive := next(filter(is_archive, folder.files), None):
        formats += f"; or pass the archive {archive}"
    return NoLabels(
        f"Found no labels in {path}. Looked in {folder.root} and below, and saw {seen} files. "
        f"Export the labels as one of: {formats}; or train with a --teacher.",
        path,
    )
