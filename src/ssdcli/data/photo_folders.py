"""Folders of photos without labels, for a teacher to label."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ssdcli.core.drawing import is_drawn_image
from ssdcli.core.errors import SsdError
from ssdcli.core.files import walk
from ssdcli.core.images import is_picture
from ssdcli.core.problems import Fault
from ssdcli.core.types import Progress, Sample
from ssdcli.data.dataset import Dataset
from ssdcli.data.inspection import inspect_photos
from ssdcli.formats.records import Labels

NAME = "photos"


def load_photos(folder: Path, progress: Progress) -> Dataset:
    """A data set without classes, all of it for training."""
    if not folder.is_dir():
        raise SsdError(f"There is no folder {folder}. Pass a folder of photos.")
    is_drawn = {path: is_drawn_image(path) for path in filter(is_picture, walk(folder))}
    dataset = inspect_images([path for path, drawn in is_drawn.items() if not drawn], progress)
    for path in filter(is_drawn.get, is_drawn):
        dataset.report(Fault.DRAWN_IMAGE, path)
    if not dataset.photos:
        raise SsdError(f"Found no pictures that can be read in {folder} or below. Pass a folder of photos.")
    return dataset


def inspect_images(paths: Sequence[Path], progress: Progress) -> Dataset:
    """A dataset without classes, of the readable images among `paths`."""
    labels = Labels(NAME)
    photos = inspect_photos(paths, labels, progress)
    no_flags = np.zeros(0, bool)
    nothing = np.zeros((0, 4), np.float32), np.zeros(0, np.int64), no_flags, no_flags, np.zeros(0)
    samples = [
        Sample(path.stem, path, photo.size_wh, *nothing, photo.digest) for path, photo in photos.items()
    ]
    return Dataset([], {"train": samples}, NAME, problems=labels.problems, photos=photos)
