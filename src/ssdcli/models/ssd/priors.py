"""The grid of default boxes (section 2.2 of the paper)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ssdcli.config.schema import ModelConfig, PriorConfig
from ssdcli.core.types import Array

Shape = tuple[float, float]  # width and height, as fractions of the input


@dataclass(frozen=True)
class Level:
    """The priors of one feature map."""

    grid: tuple[int, int]  # rows, columns
    scale: float
    shapes: list[Shape]
    step: tuple[float, float]  # from one centre to the next in x and y, as fractions of the input
    offset: float = 0.5  # of the first centre, in steps

    @property
    def count(self) -> int:
        return self.grid[0] * self.grid[1] * len(self.shapes)


def paper_scales(smin: float, smax: float, m: int) -> list[float]:
    """s_1 to s_(m+1): the rule goes on one step, for the last map's extra square."""
    return [smin + (smax - smin) * k / (m - 1) for k in range(m + 1)]


def cell_shapes(scale: float, next_scale: float | None, ratios: Sequence[float]) -> list[Shape]:
    """The small square, the large square (if there is a next scale), then each ratio wide and tall."""
    shapes = [(scale, scale)]
    if next_scale is not None:
        shapes.append((math.sqrt(scale * next_scale),) * 2)
    for ratio in ratios:
        long, short = scale * math.sqrt(ratio), scale / math.sqrt(ratio)
        shapes += [(long, short), (short, long)]
    return shapes


def level_shapes(priors: PriorConfig, model: ModelConfig) -> list[list[Shape]]:
    """The shapes in a cell of each level that the model uses."""
    width, height = model.size
    levels, shrink = [], min(max(model.size) / (priors.shrink_below or 1), 1)
    for k in range(model.skip_levels, priors.levels):
        next_size = priors.sizes[k + 1] if k >= priors.extra_square_from else None
        ratios = [ratio for ratio in priors.ratios[k] if ratio <= priors.max_ratio]
        pixels = cell_shapes(priors.sizes[k], next_size, ratios)
        pixels = [(w * octave * shrink, h * octave * shrink) for octave in priors.octaves for w, h in pixels]
        levels.append([(w / width, h / height) for w, h in (priors.shapes[k] if priors.shapes else pixels)])
    return levels


def make_levels(priors: PriorConfig, model: ModelConfig, grids: Sequence[tuple[int, int]]) -> list[Level]:
    """Lays the shapes over the measured feature maps."""
    width, height = model.size
    levels = []
    for k, (grid, shapes) in enumerate(
        zip(grids, level_shapes(priors, model), strict=True), model.skip_levels
    ):
        step = (1 / grid[1], 1 / grid[0])
        # Listed steps belong to one input size. They hold only where they tile the map that was measured.
        if priors.steps and grid == (math.ceil(height / priors.steps[k]), math.ceil(width / priors.steps[k])):
            step = (priors.steps[k] / width, priors.steps[k] / height)
        levels.append(Level(grid, priors.sizes[k] / min(width, height), shapes, step))
    return levels


def prior_boxes(levels: Sequence[Level], clip: str = "none") -> Array:
    """All priors as (n, 4) cx, cy, w, h in fractions of the input, by level, row, column and shape."""
    blocks = []
    for level in levels:
        rows, columns = level.grid
        block = np.empty((rows, columns, len(level.shapes), 4))
        block[..., 0] = ((np.arange(columns) + level.offset) * level.step[0])[None, :, None]
        block[..., 1] = ((np.arange(rows) + level.offset) * level.step[1])[:, None, None]
        block[..., 2:] = level.shapes
        blocks.append(block.reshape(-1, 4))
    priors_cxcywh = np.concatenate(blocks).astype(np.float32)
    if clip != "none":  # only other projects' checkpoints ask for this
        first = 2 if clip == "sizes" else 0
        priors_cxcywh[:, first:] = priors_cxcywh[:, first:].clip(0, 1)
    return priors_cxcywh
