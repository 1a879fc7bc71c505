"""Finds the photo that a label means, when its path is another machine's, or is not given at all."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import unquote

from ssdcli.formats.folder import DataFolder
from ssdcli.formats.paths import fold, path_parts, shared_folders, shared_tail

Preference = Callable[[Path], int]
IMAGE_DIRECTORIES = {"images", "jpegimages"}
_UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}(?:-|__)(.+)")  # Label Studio adds it to file names


class PhotoSearch:
    """Each search gives the photos that fit best: one, unless there is none or a tie."""

    def __init__(self, folder: DataFolder) -> None:
        self.folder = folder

    def for_label_file(self, label: Path, name: str = "", splits: Sequence[str] = ()) -> list[Path]:
        """A photo named like the label file wins over `name`: tools do not update that on a rename."""
        stem, parts = fold(label.stem), path_parts(name)
        found = self._first_namesakes(stem, stem.rpartition(".")[0], *_stems(parts))
        if not found and unquote(name) != name:
            return self.for_label_file(label, unquote(name), splits)
        if splits:  # a namesake from another split must not stand in for a photo that is missing
            found = [photo for photo in found if self.folder.split_of(photo) in ([], list(splits))]
        if len(found) < 2:
            return found
        subfolders = path_parts("/".join(label.parts[len(self.folder.root.parts) : -1]))
        return _best(
            found,
            lambda photo: photo.parent == label.parent,
            *self._nearness(label, splits),
            lambda photo: shared_tail(parts, path_parts(photo)),
            lambda photo: self._subfolders(photo) == subfolders,
            lambda photo: photo.name == name or photo.stem == label.stem,
            self._is_in_image_directory,
        )

    def for_name(self, name: str, listed_in: Path, splits: Sequence[str] = ()) -> list[Path]:
        """For a name or path in a file that has many."""
        parts = path_parts(name)
        found = self._first_namesakes(*_stems(parts))
        if not found and unquote(name) != name:
            return self.for_name(unquote(name), listed_in, splits)
        if len(parts) > 1 and parts[-2] in self._folder_names:  # nor may a namesake from another camera
            found = [photo for photo in found if fold(photo.parent.name) == parts[-2]]
        return _best(
            found,
            lambda photo: shared_tail(parts, path_parts(photo)),
            *self._nearness(listed_in, splits),
            lambda photo: self._subfolders(photo) == parts[:-1],
            lambda photo: photo.name == name,
            self._is_in_image_directory,
        )

    def _nearness(self, label: Path, splits: Sequence[str]) -> tuple[Preference, Preference]:
        return (
            lambda photo: self.folder.split_of(photo) == list(splits),
            lambda photo: shared_folders(photo, label),
        )

    def _first_namesakes(self, *stems: str) -> list[Path]:
        if images := next((self._by_stem[stem] for stem in stems if stem in self._by_stem), None):
            return images
        uploads = (_sanitize_stem(match[1]) for match in map(_UPLOAD_PREFIX.fullmatch, stems) if match)
        return next((self._by_upload_stem[stem] for stem in uploads if stem in self._by_upload_stem), [])

    def _is_in_image_directory(self, image: Path) -> bool:
        """Other directories may have drawings or thumbnails with the same names."""
        return not IMAGE_DIRECTORIES.isdisjoint(self._subfolders(image))

    def _subfolders(self, photo: Path) -> list[str]:
        return path_parts("/".join(photo.parts[len(self.folder.photo_root.parts) : -1]))

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        by_stem = defaultdict(list)
        for path in self.folder.photos:
            by_stem[fold(path.stem)].append(path)
        return by_stem

    @functools.cached_property
    def _by_upload_stem(self) -> dict[str, list[Path]]:
        by_stem: dict[str, list[Path]] = defaultdict(list)
        for stem, images in self._by_stem.items():
            by_stem[_sanitize_stem(stem)] += images
        return by_stem

    @functools.cached_property
    def _folder_names(self) -> set[str]:
        return {fold(path.parts[-2]) for path in self.folder.photos if len(path.parts) > 1}


def _sanitize_stem(stem: str) -> str:
    """As Label Studio stores an uploaded file's name."""
    return re.sub(r"[^-\w.]", "", unquote(stem).replace(" ", "_"))


def _stems(parts: list[str]) -> list[str]:
    """A name may have its extension or not."""
    return [parts[-1].rpartition(".")[0], parts[-1]] if parts else []


def _best(photos: list[Path], *preferences: Preference) -> list[Path]:
    """Each preference only breaks the ties of those before it."""
    for preference in preferences:
        if len(photos) < 2:
            break
        marks = list(map(preference, photos))
        top = max(marks)
        photos = [photo for photo, mark in zip(photos, marks, strict=True) if mark == top]
    return photos
