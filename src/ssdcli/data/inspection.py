"""Looks at every photo once: whether it decodes, its true size, its values, and what it resembles."""

import hashlib
import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ssdcli.core.images import PictureError, read_picture
from ssdcli.core.pixels import BLANK_LEVELS, span, to_levels
from ssdcli.core.problems import Fault
from ssdcli.core.threads import in_threads
from ssdcli.core.types import DIGEST_LENGTH, Array, Progress, Size, ValueRange
from ssdcli.formats.records import Labels

THUMBNAIL = (16, 16)
CHUNK = 64
ODD_PHOTOS = 0.05  # the share, at each end, whose values do not stretch the data set's range


class Photo(NamedTuple):
    size_wh: Size
    orientation: int
    digest: str
    thumbnail: bytes  # grey
    pages: int = 1
    span: ValueRange = ()  # the values that it uses, if it has over 8 bits

    def is_blank_in(self, value_range: ValueRange) -> bool:
        return bool(self.span) and np.ptp(to_levels(np.array(self.span), value_range)) < BLANK_LEVELS / 4


def inspect_photos(paths: Sequence[Path], labels: Labels, progress: Progress) -> dict[Path, Photo]:
    """The facts of each photo that can be read. The others are reported."""
    photos, done = {}, 0
    for chunk in in_threads(
        lambda chunk: {path: _inspect(path) for path in chunk}, itertools.batched(paths, CHUNK)
    ):
        for path, photo in chunk.items():
            if isinstance(photo, Photo):
                photos[path] = photo
            else:
                labels.report(Fault.UNREADABLE_PHOTO, path, photo.reason)
        done += len(chunk)
        progress("Checking photos", done, len(paths))
    return photos


def value_range(photos: Sequence[Photo]) -> ValueRange:
    """One range for all pictures of over 8 bits: a thermal camera uses few of its file's values."""
    spans = np.array([photo.span for photo in photos if photo.span])
    if not len(spans):
        return ()
    width = float(np.median(spans[:, 1] - spans[:, 0]))
    low, high = -_usual_top(-spans[:, 0], width), _usual_top(spans[:, 1], width)
    digits = 3 - math.floor(math.log10(high - low))
    return round(float(low), digits), round(float(high), digits)


def _usual_top(highs: Array, width: float) -> float:
    """Nearly all photos stay under it. One of a furnace must not leave the others a few dark levels."""
    lower, upper, top = np.quantile(highs, [0.25, 0.75, 1 - ODD_PHOTOS])
    return min(top, upper + 2 * max(width, upper - lower))


def _inspect(path: Path) -> Photo | PictureError:
    try:
        picture = read_picture(path, THUMBNAIL)
    except PictureError as error:
        return error
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]
    own_range = () if picture.deep is None else span(picture.deep)
    pixels = picture.pixels if picture.deep is None else to_levels(picture.deep, own_range)
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.ndim == 3 else pixels
    thumbnail = cv2.resize(grey, THUMBNAIL, interpolation=cv2.INTER_AREA).tobytes()
    return Photo(picture.size_wh, picture.orientation, digest, thumbnail, picture.pages, own_range)
