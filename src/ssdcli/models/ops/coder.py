"""Boxes as offsets from priors (equation 2 of the paper). `decode` inverts `encode`."""

import math

import torch
from torch import Tensor

# A box may be this many times its prior, in logarithms. One infinite box would switch NMS off.
MAX_LOG_SIZE = math.log(1000 / 16)


def encode(boxes: Tensor, priors_cxcywh: Tensor, variances: tuple[float, float]) -> Tensor:
    """`boxes` (..., 4) must have an area; `priors_cxcywh` broadcasts against them."""
    centres, sizes = (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
    shift = (centres - priors_cxcywh[..., :2]) / priors_cxcywh[..., 2:] / variances[0]
    return torch.cat([shift, torch.log(sizes / priors_cxcywh[..., 2:]) / variances[1]], dim=-1)


def decode(offsets: Tensor, priors_cxcywh: Tensor, variances: tuple[float, float]) -> Tensor:
    centres = priors_cxcywh[..., :2] + offsets[..., :2] * (variances[0] * priors_cxcywh[..., 2:])
    half = (offsets[..., 2:] * variances[1]).clamp(max=MAX_LOG_SIZE).exp() * (priors_cxcywh[..., 2:] / 2)
    return torch.cat([centres - half, centres + half], dim=-1)
