"""Finds the class list of the YOLO dataset that pre-labels are written into."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from ssdcli.core.errors import UsageError
from ssdcli.core.files import absolute, peek
from ssdcli.formats.paths import folder_split
from ssdcli.formats.yolo import ROW, USUAL_NAMES
from ssdcli.formats.yolo.settings import Settings, is_names_file, is_settings_file, read_settings

MAX_DATASET_DEPTH = 3  # directories from a dataset's root down to its labels


def find_class_list(output_directory: Path, label_paths: Mapping[str, Path]) -> Settings | None:
    """None if the labels start a new dataset. `label_paths` is keyed by image path."""
    root = absolute(output_directory)
    label_directories = {absolute(path) for path in {path.parent for path in label_paths.values()}}
    inner = {path for leaf in label_directories for path in (leaf, *leaf.parents) if root in path.parents}
    is_beside_images = any(absolute(image).parent in label_directories for image in list(label_paths)[:1])
    directories = [*sorted(inner), root, *_list_dataset_roots(root, is_beside_images)]
    candidates = [settings for directory in directories for settings in _read_class_lists(directory)]
    for other in candidates[1:]:
        if other.names != candidates[0].names:
            raise UsageError(
                f"--out: {candidates[0].file} and {other.file} list different classes, so the class indices "
                "are ambiguous. Remove one of them, or choose another --out."
            )
    if candidates:
        return candidates[0]
    for path in (path for directory in sorted(label_directories) for path in directory.glob("*.txt")):
        if ROW.search(peek(path)[:256]):
            raise UsageError(
                f"--out: {path} holds labels without a class list, so their class indices are unknown. "
                f"Add a classes.txt to {output_directory}, or choose another --out."
            )
    return None


def _list_dataset_roots(directory: Path, is_beside_images: bool) -> Iterator[Path]:
    """The ancestors for which `directory` is a usual location of labels."""
    for depth, ancestor in enumerate(directory.parents[:MAX_DATASET_DEPTH], 1):
        first = directory.parts[-depth]
        is_usual = first.lower() in ("labels", "images") or first.startswith("obj_") or folder_split((first,))
        if (
            is_usual
            or (directory.name.lower() == "labels" and depth == 2)
            or (is_beside_images and depth == 1)
        ):
            yield ancestor


def _read_class_lists(directory: Path) -> list[Settings]:
    paths = sorted(path for path in directory.glob("[!.]*") if is_settings_file(path) and path.is_file())
    usual = [path for path in paths if path.stem.lower() in USUAL_NAMES or is_names_file(path)]
    return [settings for settings in map(read_settings, usual or paths) if settings and settings.names]
