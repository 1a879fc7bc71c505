"""The pixels of batched augmentation, in torch: bilinear samples read straight from the image store."""

import itertools

import torch
from torch import Tensor

from ssdcli.core.types import Size


def render_canvases(
    pixels: Tensor, layout: Tensor, windows: Tensor, splits: Tensor, fill: Tensor, size_wh: Size
) -> Tensor:
    """Returns float RGB (batch, height, width, 3). See mosaic.py for the geometry.

    pixels: (n, 3) uint8. layout: (batch, 4, 3), each image's offset in `pixels`, width and height.
    windows: (batch, 4, 4), its origin and extent on the canvas. splits: (batch, 2). fill: (3,).
    """
    offsets, widths, heights = layout.unflatten(1, (2, 2))[..., None].unbind(3)  # (batch, 2, 2, 1)
    left, top, extent_x, extent_y = windows.unflatten(1, (2, 2))[..., None].unbind(3)
    x, y = ((torch.arange(length, device=pixels.device) + 0.5) / length for length in size_wh)
    is_right, is_bottom = x >= splits[:, :1, None], (y >= splits[:, 1:])[..., None]

    # Positions are computed along each axis, and only then spread over the canvas.
    def spread_columns(values: Tensor) -> Tensor:
        by_tile_row = torch.where(is_right, values[:, :, 1], values[:, :, 0])
        return torch.where(is_bottom, by_tile_row[:, 1:], by_tile_row[:, :1])

    def spread_rows(values: Tensor) -> Tensor:
        by_tile_column = torch.where(is_bottom, values[:, 1].mT, values[:, 0].mT)
        return torch.where(is_right, by_tile_column[..., 1:], by_tile_column[..., :1])

    columns = [
        (spread_columns(indices), spread_columns(weights))
        for indices, weights in _find_neighbors((x - left) / extent_x, widths)
    ]
    rows = [
        (spread_rows(offsets + indices * widths), spread_rows(weights))
        for indices, weights in _find_neighbors((y - top) / extent_y, heights)
    ]
    coverage = (rows[0][1] + rows[1][1]) * (columns[0][1] + columns[1][1])
    images = (1 - coverage)[..., None] * fill
    for (row_starts, row_weights), (indices, column_weights) in itertools.product(rows, columns):
        images = images.addcmul((row_weights * column_weights)[..., None], pixels[row_starts + indices])
    return images


def apply_color_matrices(images: Tensor, matrices: Tensor) -> Tensor:
    """From float RGB (batch, height, width, 3) and (batch, 3, 4) affine maps to uint8."""
    *channel_gains, result = matrices[:, None, None].unbind(4)
    for channel, gains in zip(images.split(1, dim=3), channel_gains, strict=True):
        result = result.addcmul(channel, gains)
    return (result + 0.5).clamp(0, 255).to(torch.uint8)


def _find_neighbors(fractions: Tensor, lengths: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Returns the index and weight of both pixels around each position. Outside the image, weights are 0."""
    is_inside = (fractions >= 0) & (fractions <= 1)
    positions = torch.minimum((fractions * lengths - 0.5).clamp(min=0), lengths - 1)
    lower = positions.long()
    weights = positions - lower
    return [(lower, (1 - weights) * is_inside), (torch.minimum(lower + 1, lengths - 1), weights * is_inside)]
