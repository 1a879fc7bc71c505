"""The one decoder, shared by training, scoring, detection and export."""

import contextlib
import functools
import io
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ssdcli.core.errors import SsdError, UsageError
from ssdcli.core.pixels import BLANK_LEVELS, span, to_rgb
from ssdcli.core.resizing import reduce, reduction
from ssdcli.core.types import Array, Size, ValueRange
from ssdcli.core.wording import first_line

Source = str | os.PathLike[str] | bytes | Image.Image | Array
HEIC_SUFFIXES = {".heic", ".heif"}
SUFFIXES = HEIC_SUFFIXES | {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm"),
}
# Pillow picks a decoder by content, and some (EPS) start other programs.
DECODERS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF"]
MAX_PIXELS = 250_000_000  # the largest phone sensors have 200 million


class PictureError(SsdError):
    def __init__(self, name: object, reason: str) -> None:
        super().__init__(f"Cannot read {name}: {reason}.")
        self.name, self.reason = name, reason

    def __reduce__(self) -> tuple[type, tuple]:
        return PictureError, (self.name, self.reason)


@dataclass(frozen=True, eq=False)
class Picture:
    pixels: Array  # (height, width, 3) uint8 RGB, upright; fewer than `size_wh` if it was reduced
    size_wh: Size  # upright, at full size
    orientation: int = 1  # the EXIF turn that was applied
    pages: int = 1  # in its file; this is the first
    deep: Array | None = None  # its own values, if it has over 8 bits

    @property
    def lost_its_contrast(self) -> bool:
        """Whether its values lie so far from the range that it was read by that it looks almost blank."""
        if self.deep is None:
            return False
        low, high = span(self.pixels)
        return high - low < BLANK_LEVELS and bool(np.ptp(self.deep))


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def to_picture(source: Source, input_wh: Size | None = None, value_range: ValueRange = ()) -> Picture:
    """From anything that Python callers may pass."""
    if isinstance(source, np.ndarray):
        return _from_array(source, input_wh, value_range)
    if isinstance(source, Image.Image):
        with _decoding(getattr(source, "filename", "") or "the Pillow image"):
            return _from_pillow(source, input_wh, value_range)
    if isinstance(source, bytes | bytearray | memoryview):
        return read_picture(bytes(source), input_wh, value_range)
    if isinstance(source, str | os.PathLike):
        return read_picture(Path(source), input_wh, value_range)
    raise UsageError(
        f"A picture is a path, a file's bytes, a Pillow image or an array, not {type(source).__name__}. "
        "For several pictures, use Detector.stream."
    )


def read_picture(file: Path | bytes, input_wh: Size | None = None, value_range: ValueRange = ()) -> Picture:
    """Decodes the whole file, reduced if it is far larger than `input_wh`. Raises `PictureError`."""

    def content() -> bytes:
        return file if isinstance(file, bytes) else file.read_bytes()

    with _decoding("the bytes" if isinstance(file, bytes) else file), _open(file) as image:
        _check_pixel_count(image)
        factor = reduction(image.size, input_wh)
        if image.format in ("JPEG", "MPO") and factor > 1:
            return _from_reduced_jpeg(image, factor)
        if (image.format, image.mode, _orientation(image)) == ("JPEG", "RGB", 1):
            # The same pixels as Pillow's, with two copies fewer. A file with any flaw is left to Pillow.
            with contextlib.suppress(ValueError):
                return Picture(simplejpeg.decode_jpeg(content()), image.size)
        deep = _decode_deep_colour(content()) if _is_deep_colour(image) else None
        return _from_pillow(image, input_wh, value_range, deep, _count_pages(image))


def encode(image: Image.Image | Array, format: str, quality: int = 92, **options: Any) -> bytes:
    buffer = io.BytesIO()
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    image.save(buffer, format, quality=quality, **options)
    return buffer.getvalue()


@contextlib.contextmanager
def _decoding(name: object) -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError:
        raise PictureError(name, "it is not a picture in a format that we read") from None
    except Image.DecompressionBombError:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        stricter = f"it has over {limit // 10**6} million pixels. Raise PIL.Image.MAX_IMAGE_PIXELS"
        raise PictureError(name, stricter if limit < MAX_PIXELS else _TOO_LARGE) from None
    except Exception as error:  # decoders raise all kinds on damaged files
        raise PictureError(name, getattr(error, "strerror", None) or first_line(error)) from None


def _open(file: Path | bytes) -> Image.Image:
    stream = io.BytesIO(file) if isinstance(file, bytes) else file
    try:
        return Image.open(stream, formats=DECODERS)
    except UnidentifiedImageError:
        if _has_heic_decoder():
            return Image.open(stream, formats=["HEIF"])
        if isinstance(file, Path) and file.suffix.lower() in HEIC_SUFFIXES:
            raise ValueError("HEIC needs the 'heic' extra: pip install pi-heif") from None
        raise


def _from_pillow(
    image: Image.Image,
    input_wh: Size | None,
    value_range: ValueRange,
    deep: Array | None = None,
    pages: int = 1,
) -> Picture:
    _check_pixel_count(image)
    orientation = _orientation(image)
    upright = ImageOps.exif_transpose(image) if orientation != 1 else image
    if upright.mode.startswith("I") or upright.mode == "F":
        deep = np.asarray(upright)
    rgb = to_rgb(upright, deep, value_range)
    factor = reduction(rgb.size, input_wh)
    # pi-heif turns the picture itself, and keeps the tag aside.
    orientation = image.info.get("original_orientation") or orientation
    return Picture(np.asarray(rgb.reduce(factor) if factor > 1 else rgb), rgb.size, orientation, pages, deep)


def _from_reduced_jpeg(image: Image.Image, factor: int) -> Picture:
    """A JPEG decodes at a half, a quarter or an eighth of its size for much less work."""
    orientation = _orientation(image)
    size_wh = image.size[::-1] if orientation in (5, 6, 7, 8) else image.size
    image.draft("RGB", (image.width // factor, image.height // factor))
    return Picture(_from_pillow(image, None, ()).pixels, size_wh, orientation)


def _from_array(array: Array, input_wh: Size | None, value_range: ValueRange) -> Picture:
    is_deep = bool(value_range) and array.dtype.kind in "uif" and array.dtype != np.uint8
    is_shaped = array.ndim >= 2 and array.size and array.shape[2:] in ((), (3,), () if is_deep else (4,))
    if not is_shaped or not (is_deep or array.dtype == np.uint8):
        raise UsageError(f"An array must be uint8 RGB, height x width x 3, not {array.dtype} {array.shape}.")
    if is_deep:
        return _from_pillow(Image.new("1", array.shape[1::-1]), input_wh, value_range, array)
    if array.shape[2:] != (3,):
        return _from_pillow(Image.fromarray(array), input_wh, value_range)
    return Picture(reduce(array, input_wh), (array.shape[1], array.shape[0]))


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _count_pages(image: Image.Image) -> int:
    """A phone's JPEG or HEIC holds previews and depth maps, which are no pages."""
    return 1 if image.format in ("MPO", "HEIF") else getattr(image, "n_frames", 1)


def _is_deep_colour(image: Image.Image) -> bool:
    """Pillow would keep only the upper 8 of its 16 bits, and a 12-bit camera fills few of those."""
    layouts = (str(tile.args) for tile in getattr(image, "tile", ()))
    return (
        image.format in ("PNG", "TIFF") and image.mode in ("RGB", "RGBA") and any(";16" in x for x in layouts)
    )


def _decode_deep_colour(content: bytes) -> Array | None:
    bgr = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    return None if bgr is None or bgr.dtype != np.uint16 else bgr[..., ::-1]


_TOO_LARGE = f"it has more than {MAX_PIXELS // 10**6} million pixels. Shrink it or cut it up"


def _check_pixel_count(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(_TOO_LARGE)


@functools.cache
def _has_heic_decoder() -> bool:
    try:
        import pi_heif
    except ImportError:
        return False
    pi_heif.register_heif_opener()
    return True
