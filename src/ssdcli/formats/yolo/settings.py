"""YOLO's settings files: data.yaml, darknet's obj.data, and plain lists of class names."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ssdcli.core.errors import SsdError
from ssdcli.core.files import peek, read_lines
from ssdcli.formats.markup import read_yaml
from ssdcli.formats.paths import SPLITS, split_name
from ssdcli.formats.yolo.extra_column import ExtraColumn

NAME_LISTS = ("classes.txt", "labels.txt", "_classes.txt", "_darknet.labels")
SUFFIXES = (".yaml", ".yml", ".data")


@dataclass(frozen=True)
class Settings:
    file: Path
    names: dict[int, str]
    entries: dict[str, list[str]] = field(default_factory=dict)  # for each split, its folders and lists
    bases: tuple[Path, ...] = ()  # what a relative path may start from, the likeliest first
    has_landmarks: bool | None = None  # None if it does not say
    other_lists: tuple[str, ...] = ()  # entries for a split that we do not know
    extra_column: ExtraColumn | None = None  # None if it does not say

    @property
    def data_folder(self) -> Path:
        """Where to search for what the entries do not lead to."""
        entries = [entry for own in self.entries.values() for entry in own if not Path(entry).is_absolute()]
        used = (base for base in self.bases if any(existing(entry, (base,)) for entry in entries))
        return next(used, self.bases[0] if self.bases else self.file.parent)


def is_names_file(path: Path) -> bool:
    return path.name.lower() in NAME_LISTS or path.suffix.lower() == ".names"


def is_settings_file(path: Path) -> bool:
    return is_names_file(path) or (path.suffix.lower() in SUFFIXES and b"names" in peek(path))


def read_settings(path: Path) -> Settings | None:
    """None for an unrelated YAML file."""
    if is_names_file(path):
        return Settings(path, dict(enumerate(read_lines(path))))
    return _read_darknet(path) if path.suffix.lower() == ".data" else _read_data_yaml(path)


def _read_data_yaml(path: Path) -> Settings | None:
    """Entries start from `path:`, or without that from the file's own folder."""
    table = read_yaml(path)
    if not isinstance(table, dict) or "names" not in table:
        return None
    names = table["names"]
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not isinstance(names, dict) or not all(k.isdecimal() and isinstance(v, str) for k, v in names.items()):
        raise SsdError(f"{path}: names must be a list such as [cat, dog], or lines such as '0: cat'.")
    root = str(table.get("path") or "").replace("\\", "/")
    # Ultralytics also looks in the working folder, and in "datasets".
    places = (
        [start / Path(root).expanduser() for start in (path.parent, Path(), Path("datasets"))] if root else []
    )
    bases = (*(place for place in places if place.is_dir()), path.parent)
    task = "pose" if "kpt_shape" in table else str(table.get("task"))
    has_landmarks = {"pose": True, "segment": False, "obb": False}.get(task)
    entries = _entries(table)
    if "roboflow" in table:  # its "../train" always means the folder beside the file
        entries = {split: [entry.removeprefix("../") for entry in own] for split, own in entries.items()}
    listed = {entry for own in entries.values() for entry in own}
    others = tuple(f"{key}: {x}" for key, x in table.items() if str(x).endswith(".txt") and x not in listed)
    column = table.get("extra_column")
    if column and column not in list(ExtraColumn):
        raise SsdError(f"{path}: extra_column must be one of {', '.join(ExtraColumn)}, got {column!r}.")
    indexed_names = dict(sorted((int(k), v) for k, v in names.items()))
    return Settings(
        path, indexed_names, entries, bases, has_landmarks, others, ExtraColumn(column) if column else None
    )


def _read_darknet(path: Path) -> Settings:
    """Its "key = path" lines start from where darknet ran, which is usually above the file."""
    lines = (line.partition("=") for line in read_lines(path))
    table = {key.strip(): value.partition(" #")[0].strip() for key, _, value in lines}
    bases = (path.parent, path.parent / "..", path.parent / "../..", Path())
    entry = (table.get("names") or "obj.names").replace("\\", "/")
    name = entry.rpartition("/")[2]
    names_file = existing(entry, bases) or existing(name, bases)
    names_file = names_file or next(path.parent.glob(f"../*/{name}"), None)
    if not names_file:
        raise SsdError(f"{path}: there is no file {entry}. Mend the line 'names = ...'.")
    return Settings(path, dict(enumerate(read_lines(names_file))), _entries(table), bases)


def _entries(table: dict[str, Any]) -> dict[str, list[str]]:
    entries: dict[str, list[str]] = {}
    for key, value in table.items():
        split = "train" if key == "default" else split_name(key)  # CVAT's name for tasks without a subset
        if split in SPLITS:
            own = value if isinstance(value, list) else [value]
            entries.setdefault(split, []).extend(str(x) for x in own if x not in ("", "null", "~", "None"))
    return {split: own for split, own in entries.items() if own}


def existing(entry: str, bases: tuple[Path, ...]) -> Path | None:
    """Roboflow writes "../train/images" for a folder beside the file, so that is tried too."""
    entry = entry.replace("\\", "/")
    spellings = [entry, entry.removeprefix("../")] if entry else []
    places = (base / Path(spelling).expanduser() for base in bases for spelling in spellings)
    return next((place for place in places if _exists(place)), None)


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # such as another user's home
        return False
