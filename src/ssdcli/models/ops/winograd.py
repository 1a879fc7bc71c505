"""A 3x3 convolution with a quarter of the multiplications (Lavin and Gray, 2016). torch has none for a CPU.

Each 4x4 tile of the output comes from a 6x6 tile of the input. Once tiles and filters are transformed, the
convolution is 36 matrix products over the channels. It rounds more: by under 1e-4 of the outputs' spread.
"""

import functools
import math

import torch
from torch import Tensor
from torch.nn import functional as F

TILE = 4


def _both_ways(rows: list[list[float]]) -> Tensor:
    """A transform of one axis, for both axes of a flattened tile."""
    matrix = torch.tensor(rows, dtype=torch.float64, device="cpu")
    return torch.kron(matrix, matrix).float()


_POINTS = 0, 1, -1, 2, -2  # polynomials are multiplied at these, and at infinity
_INPUT = _both_ways(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_FILTER = _both_ways(
    [*([p**n / math.prod(p - q for q in _POINTS if q != p) for n in range(3)] for p in _POINTS), [0, 0, 1]]
)
_OUTPUT = _both_ways([[*(p**n for p in _POINTS), n == TILE - 1] for n in range(TILE)])


def winograd_conv2d(x: Tensor, weight: Tensor, bias: Tensor | None, dilation: int) -> Tensor:
    """As `conv2d` with a stride of 1, and padding that keeps the size."""
    (batch, channels, height, width), outputs = x.shape, len(weight)
    sources, results = _places(batch, height, width, dilation)
    pixels = F.pad(x.permute(0, 2, 3, 1).reshape(-1, channels), (0, 0, 0, 1))  # the last one is the padding
    tiles = (_INPUT @ pixels.index_select(0, sources).view(36, -1)).view(36, -1, channels)
    filters = (_FILTER @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(36, channels, outputs)
    y = (_OUTPUT @ (tiles @ filters).view(36, -1)).view(-1, outputs).index_select(0, results)
    return (y if bias is None else y.add_(bias)).view(batch, height, width, outputs).permute(0, 3, 1, 2)


@functools.lru_cache(maxsize=32)
def _places(batch: int, height: int, width: int, dilation: int) -> tuple[Tensor, Tensor]:
    """The pixel in each place of the input tiles, and each pixel's place in the output tiles."""
    rows, columns = _along(height, dilation), _along(width, dilation)
    rows, columns = rows[:, None, None, :, None], columns[None, :, None, None, :]
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    pixel = (torch.arange(batch)[:, None, None] * height + rows) * width + columns
    sources = pixel.where(inside, batch * height * width)  # (6, 6, batch, tiles down, tiles across)
    return sources.flatten(), sources[1:-1, 1:-1].flatten().argsort()[: batch * height * width]


def _along(length: int, dilation: int) -> Tensor:
    """(6, tiles): what each tile reads on one axis. Atrous tiles interleave."""
    starts = torch.tensor([at for at in range(length) if at // dilation % TILE == 0])
    return starts + dilation * torch.arange(-1, TILE + 1)[:, None]
