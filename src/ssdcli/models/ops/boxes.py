"""Box geometry in torch. Boxes are (..., 4) x1, y1, x2, y2, and broadcast against each other."""

import torch
from torch import Tensor


def from_cxcywh(boxes: Tensor) -> Tensor:
    return torch.cat([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], dim=-1)


def to_cxcywh(boxes: Tensor) -> Tensor:
    return torch.cat([(boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]], dim=-1)


def take(boxes: Tensor, indices: Tensor) -> Tensor:
    """From (batch, n, 4) and (batch, k) to (batch, k, 4)."""
    return boxes.gather(1, indices[..., None].expand(-1, -1, 4))


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection(a: Tensor, b: Tensor) -> Tensor:
    # Contiguous coordinates let the CPU vectorise the broadcast.
    ax1, ay1, ax2, ay2 = a.movedim(-1, 0).contiguous()
    bx1, by1, bx2, by2 = b.movedim(-1, 0).contiguous()
    width = (torch.minimum(ax2, bx2) - torch.maximum(ax1, bx1)).clamp(min=0)
    return width * (torch.minimum(ay2, by2) - torch.maximum(ay1, by1)).clamp(min=0)


def iou(a: Tensor, b: Tensor) -> Tensor:
    return _iou_and_union(a, b)[0]


def generalised_iou(a: Tensor, b: Tensor) -> Tensor:
    """IoU less the empty share of the box around both: it has a slope even where they do not touch."""
    overlap, union = _iou_and_union(a, b)
    hull = area(torch.cat([torch.minimum(a, b)[..., :2], torch.maximum(a, b)[..., 2:]], dim=-1))
    return overlap - 1 + union / hull.clamp(min=1e-12)


def _iou_and_union(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    shared = intersection(a, b)
    union = (area(a) + area(b) - shared).clamp(min=1e-12)
    return shared / union, union
