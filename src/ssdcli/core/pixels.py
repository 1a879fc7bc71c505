"""How any kind of pixel becomes 8-bit RGB."""

import numpy as np
from PIL import Image

from ssdcli.core.types import Array, ValueRange

OUTLIERS = 0.001  # the share of a picture's values, at each end, that may be dead or hot pixels
BLANK_LEVELS = 32  # of 256: a picture that spans fewer is almost blank
MIN_OPAQUE = 0.25
NO_DATA = (0, 65535, 32767, -32767, -32768, 9999, -999, -9999, -99999)  # as rasters mark their gaps


def to_rgb(image: Image.Image, deep: Array | None, value_range: ValueRange) -> Image.Image:
    """`deep` holds the values of a picture that has over 8 bits. Transparency is laid on white."""
    rgb = image if deep is None else Image.fromarray(to_levels(deep, value_range))
    if rgb.has_transparency_data:  # Pillow warns if a palette's goes straight to RGB
        rgb = rgb.convert("RGBA")
    if rgb.mode != "RGB":
        rgb = rgb.convert("RGB")
    if not image.has_transparency_data:
        return rgb
    if deep is not None and "transparency" in image.info:
        is_clear = (np.atleast_3d(deep) == image.info["transparency"]).all(axis=2)
        alpha = Image.fromarray(np.where(is_clear, 0, 255).astype(np.uint8))
    else:
        alpha = image.convert("RGBA").getchannel("A")
    white = Image.new("RGB", rgb.size, "white")
    return Image.composite(rgb, white, alpha) if _is_transparency(alpha) else rgb


def to_levels(deep: Array, value_range: ValueRange) -> Array:
    """One fixed scale, not a stretch of each picture, so that equal values look equal in all of them."""
    low, high = value_range or ((0, 1) if deep.dtype.kind == "f" else (0, 65535))
    levels = (deep.astype(np.float32) - low) * (255 / (high - low))
    return np.nan_to_num(levels).round().clip(0, 255).astype(np.uint8)


def span(deep: Array) -> tuple[float, float]:
    """The lowest and the highest value that a picture really uses."""
    step = max(min(deep.shape[:2]) // 256, 1)
    values = deep[::step, ::step]
    values = _without_gaps(values[np.abs(values) < 1e30])
    low, high = np.quantile(values, [OUTLIERS, 1 - OUTLIERS]).tolist() if values.size else (0, 0)
    return low, max(high, low + 1e-3)


def _without_gaps(values: Array) -> Array:
    """One of the usual marks is no measurement if it lies far from all the other values."""
    others = values[~np.isin(values, NO_DATA)]
    if not others.size:
        return values
    low, high = float(others.min()), float(others.max())
    return values[(values >= 2 * low - high) & (values <= 2 * high - low)] if high > low else values


def _is_transparency(alpha: Image.Image) -> bool:
    """In a real mask, much of what shows at all is wholly opaque. In an infrared band, next to nothing is."""
    counts = alpha.histogram()
    return counts[255] > MIN_OPAQUE * sum(counts[1:])
