"""Ways to cut a region out of a map. Boxes are (batch, regions, 4), in input pixels."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import roi_align, roi_pool

from ssdcli.models.ops.boxes import area
from ssdcli.models.rcnn.features import PYRAMID_STRIDES

CANONICAL_SIDE = 224  # a region of this size belongs to the map at stride 16


def max_pool(x: Tensor, boxes: Tensor, k: int, stride: int) -> Tensor:
    """Fast R-CNN's RoI pooling. Returns (batch x regions, channels, k, k)."""
    return roi_pool(x.float(), _numbered(boxes), (k, k), 1 / stride)


def position_sensitive_pool(x: Tensor, boxes: Tensor, k: int, stride: int) -> Tensor:
    """R-FCN's: bin (i, j) of a region averages only its own group of maps, and the bins vote by their mean.

    x: (batch, values x k x k, height, width). Returns (batch, regions, values).
    It equals the mean of torchvision's `ps_roi_align`, which cannot be exported: here each group of maps is a
    picture of its own, and each bin a region in it.
    """
    batch, regions = boxes.shape[:2]
    groups = x.float().unflatten(1, (-1, k * k)).transpose(1, 2).flatten(0, 1)
    places = torch.tensor([[j, i, j + 1, i + 1] for i in range(k) for j in range(k)], device=x.device) / k
    corner, sides = boxes[:, None, :, :2], boxes[:, None, :, 2:] - boxes[:, None, :, :2]
    bins = corner.repeat(1, 1, 1, 2) + places[:, None] * sides.repeat(
        1, 1, 1, 2
    )  # (batch, k x k, regions, 4)
    means = roi_align(groups, _numbered(bins.flatten(0, 1)), (1, 1), 1 / stride, 0, aligned=True)
    return means.reshape(batch, k * k, regions, -1).mean(dim=1)


def stack_levels(maps: Sequence[Tensor]) -> Tensor:
    """A pyramid as one tall map, so that one call pools every region, whichever level it belongs to."""
    edged = [F.pad(x.float(), (0, 1, 0, 1), mode="replicate") for x in maps]  # as RoIAlign treats an edge
    return torch.cat([F.pad(x, (0, edged[0].shape[3] - x.shape[3], 0, 1)) for x in edged], dim=2).contiguous()


def pyramid_pool(stacked: Tensor, heights: Sequence[int], boxes: Tensor, k: int) -> Tensor:
    """RoIAlign on the level that suits each region's size (equation 1 of the FPN paper)."""
    levels = (
        (2 + (area(boxes).sqrt() / CANONICAL_SIDE).log2() + 1e-6).floor().clamp(0, len(heights) - 1).long()
    )
    tops = [sum(heights[:level]) + 2 * level for level in range(len(heights))]
    shifts = boxes.new_tensor([[0, top, 0, top] for top in tops])[levels]
    cells = boxes / boxes.new_tensor(PYRAMID_STRIDES)[levels][..., None] + shifts
    return roi_align(stacked, _numbered(cells), (k, k), 1, sampling_ratio=2)


def _numbered(boxes: Tensor) -> Tensor:
    """As torchvision takes them: rows of a picture's index and a box."""
    pictures = torch.arange(boxes.shape[0], device=boxes.device, dtype=boxes.dtype)
    return torch.cat([pictures[:, None, None].expand(-1, boxes.shape[1], 1), boxes], dim=2).flatten(0, 1)
