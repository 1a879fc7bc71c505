"""Resolves conflicts between the settings file in use and a class list nearer to the label files."""

import contextlib
from collections.abc import Collection, Iterator
from pathlib import Path

from ssdcli.core.classes import find_classes
from ssdcli.core.errors import SsdError
from ssdcli.core.files import absolute
from ssdcli.core.problems import Fault
from ssdcli.formats.paths import is_under
from ssdcli.formats.records import Labels
from ssdcli.formats.yolo.settings import Settings, is_settings_file, read_settings


def resolve_class_names(
    directory: Path, settings: Settings, used_indices: Collection[int], labels: Labels
) -> dict[int, str]:
    """The class name for each index in the label files of `directory`."""
    names = list(settings.names.values())
    conflicts = []
    for other in _find_nearest_lists(directory, settings):
        used = {index: other.names[index] for index in sorted(used_indices) if index in other.names}
        matches = dict(zip(used, find_classes(list(used.values()), names), strict=True))
        resolved = {index: names[match] for index, match in matches.items() if match >= 0}
        differing = [i for i in used if i not in resolved or resolved[i] != settings.names.get(i)]
        if not differing:
            return settings.names
        conflicts.append((other, resolved, differing))
    if not conflicts:
        return settings.names
    other, resolved, differing = conflicts[0]
    index = differing[0]
    detail = f"class {index} is {other.names[index]!r}, but {settings.names.get(index)!r} in {settings.file}"
    is_sibling = absolute(other.file.parent) == absolute(settings.file.parent)
    if is_sibling or resolved.keys().isdisjoint(differing):  # it is no nearer, or classes were renamed
        labels.report(Fault.UNUSED_CLASS_LIST, other.file, detail)
    elif len(conflicts) == 1 and len(resolved) == len(used_indices):
        labels.report(Fault.NEARER_CLASS_LIST, other.file, detail)
        return resolved
    else:
        labels.report(Fault.CONFLICTING_CLASS_LISTS, other.file, detail)
    return settings.names


def _find_nearest_lists(directory: Path, settings: Settings) -> list[Settings]:
    """Those in `directory` or the first ancestor that has any, up to the settings file's directory."""
    settings_file, depth = absolute(settings.file), len(absolute(directory).parts)
    for ancestor in [directory, *directory.parents][:depth]:
        is_last = is_under(settings_file, absolute(ancestor))
        # Darknet's obj.data selects among the lists beside it.
        if is_last and (absolute(ancestor) != settings_file.parent or settings_file.suffix == ".data"):
            break
        class_lists = [x for x in _read_class_lists(ancestor) if absolute(x.file) != settings_file]
        if class_lists or is_last:
            return class_lists
    return []


def _read_class_lists(directory: Path) -> Iterator[Settings]:
    for path in sorted(filter(is_settings_file, directory.glob("[!.]*"))):
        with contextlib.suppress(SsdError, OSError):  # an unrelated file with such a name
            if class_list := read_settings(path):
                yield class_list
