"""The files of a data set, listed once."""

import functools
from collections.abc import Iterable
from pathlib import Path

from ssdcli.core.files import absolute, walk
from ssdcli.core.images import is_picture
from ssdcli.formats.paths import folder_split, for_training, is_under, plain_split, split_word

MASK_FOLDERS = {"SegmentationClass", "SegmentationObject", "masks"}  # masks are named like photos
MASK_FOLDERS |= {"SegmentationClassPNG", "SegmentationObjectPNG", "Visualization"}  # LabelMe's converters
MASK_FOLDERS |= {
    f"{name}Visualization" for name in ("Annotations", "SegmentationClass", "SegmentationObject")
}
LABEL_FOLDERS = {"annotations", "labels"}


class DataFolder:
    """Folders are walked on first use: the labels alone do not need 100,000 photos listed."""

    def __init__(self, root: Path, images: Path | None = None, is_whole: bool = True) -> None:
        """is_whole: false if the user named one file, and so not all that lies in `root`."""
        self.root, self.is_whole = root, is_whole
        self.photo_root = images or (self.parent if self._holds_only_labels() else root)

    @property
    def parent(self) -> Path:
        return self.root.parent if self.root.name not in ("", "..") else self.root / ".."

    @functools.cached_property
    def files(self) -> list[Path]:
        """Where labels are looked for. It may be narrowed by assignment."""
        return self._everything

    @functools.cached_property
    def photos(self) -> list[Path]:
        files = self._everything if self.photo_root == self.root else walk(self.photo_root)
        depth = len(self.photo_root.parts)
        return [path for path in files if is_picture(path) and MASK_FOLDERS.isdisjoint(path.parts[depth:])]

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [path for path in self.files if path.name.lower().endswith(suffixes)]

    def split_of(self, path: Path, by_name: bool = False) -> list[str]:
        """The split that the folders above `path` name, or with `by_name` the file itself."""
        root = self.root if is_under(path, self.root) else self.photo_root
        split = folder_split(path.parts[len(root.parts) : -1])
        if not split and by_name:
            split = plain_split(path.stem) or (split_word(path.stem) or [None])[0]
        return [for_training(split)] if split else []

    def spell(self, path: Path) -> Path:
        """`path` as a walk of this folder would give it, so that one file has one name."""
        whole, root = absolute(path), absolute(self.root)
        return self.root.joinpath(*whole.parts[len(root.parts) :]) if is_under(whole, root) else whole

    @functools.cached_property
    def _everything(self) -> list[Path]:
        return list(walk(self.root))

    def _holds_only_labels(self) -> bool:
        return self.root.resolve().name.lower() in LABEL_FOLDERS and not any(map(is_picture, self.files))


def with_siblings(recognised: Iterable[Path], candidates: Iterable[Path]) -> list[Path]:
    """A damaged label file is not recognised, but lies beside those that are, and must be reported."""
    folders = {path.parent for path in recognised}
    return [path for path in candidates if path.parent in folders]
