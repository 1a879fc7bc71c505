"""Follows a settings file to its photos and labels. Only a path that leads nowhere is searched for."""

import functools
from collections.abc import Iterator
from pathlib import Path

from ssdcli.core.files import read_lines, walk
from ssdcli.core.images import is_picture
from ssdcli.core.problems import Fault
from ssdcli.formats.folder import DataFolder
from ssdcli.formats.paths import SPLITS, folder_split, is_under, path_parts, shared_tail
from ssdcli.formats.photo_search import PhotoSearch
from ssdcli.formats.records import Labels
from ssdcli.formats.yolo.settings import Settings, existing

PHOTO_FOLDERS = ("images", "JPEGImages")


class Entries:
    def __init__(self, settings: Settings, folder: DataFolder, search: PhotoSearch, labels: Labels) -> None:
        self.settings, self.folder, self.search, self.labels = settings, folder, search, labels

    def photo_splits(self) -> dict[Path, list[str]]:
        """Each photo that is meant, and the splits that it is in."""
        members = {split: self._photos_of_split(split) for split in SPLITS}
        if not members["train"] and members["val"]:
            members["train"] = self._in_folders_named("train")
        if members["val"] and set(members["val"]) == set(members["train"]):
            self.labels.report(Fault.VAL_IS_TRAIN, self.settings.file)
            members["val"] = []
        listed = {photo for photos in members.values() for photo in photos}
        for split in ("val", "test"):
            if not members[split]:
                members[split] = [p for p in _beside(members["train"], split) if p not in listed]
        splits: dict[Path, list[str]] = {}
        for split, photos in members.items():
            for photo in dict.fromkeys(photos):
                splits.setdefault(photo, []).append(split)
        return splits

    def _photos_of_split(self, split: str) -> list[Path]:
        photos = []
        for entry in self.settings.entries.get(split, []):
            own = list(self._photos_of_entry(entry)) or self._named_by_folder(split)
            if not own and split != "test":  # Roboflow names a test folder even when there is none
                self.labels.report(Fault.ENTRY_WITHOUT_PHOTOS, self.settings.file, f"{split}: {entry}")
            photos += own
        return photos

    def _photos_of_entry(self, entry: str) -> Iterator[Path]:
        place = existing(entry, self.settings.bases)
        if place and place.is_dir():
            found = list(filter(is_picture, walk(self.folder.spell(place))))
            yield from found or self._search_folder(entry)  # --images may say where they went
        elif place and is_picture(place):
            yield self.folder.spell(place)
        elif not place and not entry.lower().endswith(".txt"):
            yield from self._search_folder(entry)
        elif file := place or self._search_list(entry):
            yield from self._listed(file)

    def _listed(self, file: Path) -> Iterator[Path]:
        for line in read_lines(file):
            bases = (file.parent,) if line.startswith("./") else (*self.settings.bases, file.parent)
            photo = existing(line, bases)
            if found := [self.folder.spell(photo)] if photo else self.search.for_name(line, file):
                yield found[0]
            else:
                self.labels.report(Fault.LISTED_NOT_FOUND, file, line)

    def _search_list(self, entry: str) -> Path | None:
        fits = {
            path: shared_tail(path_parts(entry), path_parts(path)) for path in self.folder.with_suffix(".txt")
        }
        return max(fits, key=fits.__getitem__) if any(fits.values()) else None

    def _search_folder(self, entry: str) -> list[Path]:
        """The photos of the one folder whose path ends most like `entry`."""
        parts, depth = path_parts(entry), len(self.folder.photo_root.parts)
        fits = {
            place: shared_tail(parts, path_parts("/".join(place.parts[depth:]))) for place in self._folders
        }
        # "valid/images" must not match "train/images" by its last part alone.
        needed = max(2 if len(parts) > 1 and folder_split((parts[-2],)) else 1, *fits.values(), 0)
        best = [place for place, fit in fits.items() if fit == needed]
        if len(best) > 1:  # several sets, each with its own settings file
            best = [place for place in best if is_under(place, self.settings.file.parent)]
        return [photo for photo in self.folder.photos if is_under(photo, best[0])] if len(best) == 1 else []

    def _named_by_folder(self, split: str) -> list[Path]:
        """The last resort for a split's only entry: "val: ../valid/images" where the folder is `val`."""
        if len(self.settings.entries[split]) > 1 or split == "test":
            return []
        return self._in_folders_named(split)

    def _in_folders_named(self, split: str) -> list[Path]:
        own = (photo for photo in self.folder.photos if is_under(photo, self.settings.file.parent))
        return [photo for photo in own if self.folder.split_of(photo) == [split]]

    @functools.cached_property
    def _folders(self) -> set[Path]:
        parents = {photo.parent for photo in self.folder.photos}
        return {above for parent in parents for above in (parent, *parent.parents)}


def usual_label_file(photo: Path) -> Path | None:
    """In the folder `labels` that stands for the innermost `images`, or else beside the photo."""
    places = (folder / f"{photo.stem}.txt" for folder in _label_folders(photo.parent))
    return next((place for place in places if place.is_file()), None)


@functools.lru_cache(maxsize=256)
def _label_folders(photos: Path) -> list[Path]:
    parts = photos.parts
    places = [at for at, part in enumerate(parts) if part in PHOTO_FOLDERS][-1:]
    return [*(Path(*parts[:at], "labels", *parts[at + 1 :]) for at in places), photos]


def _beside(training_photos: list[Path], split: str) -> Iterator[Path]:
    """A file often leaves out a held-out folder that lies right beside the training one."""
    for folder in dict.fromkeys(photo.parent for photo in training_photos):
        own, inner = (folder.parent, folder.name) if folder.name in PHOTO_FOLDERS else (folder, "")
        if own.parent.name in PHOTO_FOLDERS or folder_split((own.name,)) == "train":
            for sibling in sorted(own.parent.iterdir()):
                if folder_split((sibling.name,)) == split:
                    yield from filter(is_picture, walk(sibling / inner))
