"""The geometry of batched augmentation, in NumPy: mosaic, scale, crop and flip, and the boxes that follow.

An input is a canvas of four tiles, row by row, that meet at one point. Without a mosaic that point is the
bottom right corner, so the first tile is the whole canvas. Coordinates are fractions of the canvas.
"""

from typing import NamedTuple

import numpy as np

from ssdcli.config.schema import AugmentConfig
from ssdcli.core.types import Array
from ssdcli.training.targets import CROWD

TILE_NOISE_COUNT = 8
SPLIT_RANGE = 0.3, 0.7
MAX_ASPECT_CHANGE = 4 / 3
MIN_VISIBLE_FRACTION = 0.2  # of an object's area, or of its tile's if that is smaller
MIN_SIDE = 1e-4  # a thinner box would have no finite regression target
IS_SECOND = np.array([[0, 0], [1, 0], [0, 1], [1, 1]], bool)  # (tile, axis)


class Canvases(NamedTuple):
    splits: Array  # (batch, 2): x and y of the point where the tiles meet
    origins: Array  # (batch, 4, 2): where each image's top left corner lands
    extents: Array  # (batch, 4, 2): its width and height there. A negative width flips it

    @classmethod
    def sample(
        cls,
        config: AugmentConfig,
        canvas_noise: Array,
        tile_noise: Array,
        is_plain: Array,
        proportions: Array | None = None,
    ) -> "Canvases":
        """canvas_noise (batch, 3) and tile_noise (batch, 4, TILE_NOISE_COUNT) are uniform in [0, 1).

        proportions: (batch, 4, 2) extents of the letterboxed images. Without them, images are stretched.
        """
        is_mosaic = (canvas_noise[:, :1] < config.mosaic) & ~is_plain[:, None]
        splits = np.where(is_mosaic, np.interp(canvas_noise[:, 1:], (0, 1), SPLIT_RANGE), 1.0)
        low, high = compute_tile_bounds(splits)
        zoom_coin, zoom, crop_coin, crop, aspect, flip_coin = np.moveaxis(tile_noise[..., :6], 2, 0)
        is_augmented = ~is_plain[:, None]
        is_zoomed_out = is_augmented & ~is_mosaic & (zoom_coin < 0.5)
        is_cropped = is_augmented & config.patch & (crop_coin < 0.5)

        scales = (high - low).max(axis=2) / (1 + is_zoomed_out * zoom * (config.zoom_out - 1))
        scales /= 1 - is_cropped * crop * (1 - config.min_patch)
        if proportions is None:
            proportions = MAX_ASPECT_CHANGE ** ((is_cropped * (aspect - 0.5))[..., None] * [1, -1])
        extents = np.maximum(scales, MIN_SIDE)[..., None] * proportions
        origins = low + (high - low - extents) * tile_noise[..., 6:] * is_augmented[..., None]
        is_flipped = (is_augmented & bool(config.flip) & (flip_coin < 0.5))[..., None] & [True, False]
        return cls(splits, origins + is_flipped * extents, np.where(is_flipped, -extents, extents))

    def transform_rows(self, rows: Array, tile_indices: Array) -> tuple[Array, Array]:
        """Moves rows of a `TargetTable` onto their tiles, which are numbered through the batch.

        Returns the rows that stay visible, clipped, and the index of each one's canvas.
        """
        per_tile = self.origins, self.extents, *compute_tile_bounds(self.splits)
        origins, extents, low, high = (values.reshape(-1, 2)[tile_indices] for values in per_tile)
        first, second = origins + extents * rows[:, :2], origins + extents * rows[:, 2:4]
        top_left = np.maximum(np.minimum(first, second), low)
        bottom_right = np.minimum(np.maximum(first, second), high)
        sides = bottom_right - top_left
        full_areas = np.minimum(np.abs(first - second).prod(axis=1), (high - low).prod(axis=1))
        is_visible = sides.prod(axis=1) >= MIN_VISIBLE_FRACTION * full_areas
        keep = (sides > MIN_SIDE).all(axis=1) & (is_visible | (rows[:, 4] == CROWD))
        return np.column_stack([top_left, bottom_right, rows[:, 4]])[keep], tile_indices[keep] // 4


def compute_tile_bounds(splits: Array) -> tuple[Array, Array]:
    """Returns the top left and bottom right corners, each (batch, 4, 2)."""
    return np.where(IS_SECOND, splits[:, None], 0.0), np.where(IS_SECOND, 1.0, splits[:, None])
