"""The one way from a picture to a network's input, shared by training, scoring, detection and export."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from ssdcli.core.types import Array, Size, ValueRange


def reduction(size_wh: Size, input_wh: Size | None) -> int:
    """How many times a picture is reduced on its way to a network input, so that bilinear skips no detail."""
    return next((n for n in (8, 4, 2) if input_wh and min(size_wh) >= n * 2 * max(input_wh)), 1)


def reduce(pixels: Array, input_wh: Size | None) -> Array:
    factor = reduction((pixels.shape[1], pixels.shape[0]), input_wh)
    return pixels if factor == 1 else np.asarray(Image.fromarray(pixels).reduce(factor))


def resize(pixels: Array, size_wh: Size) -> Array:
    return cv2.resize(pixels, size_wh, interpolation=cv2.INTER_LINEAR)


def fitted(picture_wh: Size, input_wh: Size) -> Size:
    """The largest size in the picture's proportions that the input holds."""
    scale = min(input_wh[0] / picture_wh[0], input_wh[1] / picture_wh[1])
    return max(round(picture_wh[0] * scale), 1), max(round(picture_wh[1] * scale), 1)


def letterbox(pixels: Array, input_wh: Size, fill: Sequence[float]) -> tuple[Array, Size]:
    """The picture in its own proportions, in the top left corner of an input. Also its size there."""
    width, height = fitted(pixels.shape[1::-1], input_wh)
    margins = 0, input_wh[1] - height, 0, input_wh[0] - width
    colour = list(map(round, fill))
    return cv2.copyMakeBorder(resize(pixels, (width, height)), *margins, cv2.BORDER_CONSTANT, value=colour), (
        width,
        height,
    )


def describe_preprocessing(value_range: ValueRange, fill: Sequence[float] | None) -> str:
    """`fill` is for a model that keeps proportions."""
    how = "Stretch to the input size"
    if fill:
        how = (
            "Scale to the largest rounded size in its own proportions that fits the input. Put it top left, "
            f"and fill the rest with {list(map(round, fill))}; boxes are fractions of the whole. Resize"
        )
    deep = "{:g} to {:g}".format(*value_range) if value_range else "0 to 65535, or 0 to 1 in floats,"
    return (
        f"Decode to 8-bit RGB, upright by EXIF, transparency on white. In pictures of over 8 bits, {deep} "
        "becomes 0 to 255. Reduce by the largest of 8, 4 and 2 that leaves both sides at least twice the "
        f"input's longer side (Pillow: draft for JPEG, else reduce). {how}, bilinear "
        "with half-pixel centres and no antialiasing (OpenCV: INTER_LINEAR)."
    )
