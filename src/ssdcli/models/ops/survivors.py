"""NMS inside a network. It gives a mask, so every shape is known beforehand, as an export needs."""

import torch
from torch import Tensor


@torch.library.custom_op("ssdcli::survivors", mutates_args=())
def survivors(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    """boxes: (batch, n, 4). scores: (batch, n). Returns (batch, n): which boxes greedy NMS keeps."""
    from torchvision.ops import nms  # slow to import, and one-stage models do without

    kept = torch.zeros_like(scores, dtype=torch.bool, memory_format=torch.contiguous_format)
    for mask, own_boxes, own_scores in zip(kept, boxes.float(), scores.float(), strict=True):
        mask[nms(own_boxes, own_scores, threshold)] = True
    return kept


@survivors.register_fake
def _shape_only(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    return scores.new_empty(scores.shape, dtype=torch.bool)
