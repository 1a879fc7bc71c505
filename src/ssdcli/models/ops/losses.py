"""Loss terms. Each gives a value for every example, and leaves mining and dividing to its caller."""

import torch
from torch import Tensor
from torch.nn import functional as F


def softmax_loss(logits: Tensor, labels: Tensor, positive: Tensor) -> Tensor:
    """logits: (..., 1 + classes), with background as output 0. Returns (...)."""
    outputs = (labels + 1) * positive
    return F.cross_entropy(logits.flatten(0, -2), outputs.flatten(), reduction="none").view_as(labels)


def focal_loss(logits: Tensor, targets: Tensor, alpha: float, gamma: float) -> Tensor:
    """Sigmoid cross-entropy that fades for easy examples (Lin et al., 2017). Targets are 0 or 1."""
    return quality_loss(logits, targets, gamma) * (alpha * targets + (1 - alpha) * (1 - targets))


def quality_loss(logits: Tensor, targets: Tensor, gamma: float) -> Tensor:
    """Focal loss for targets between 0 and 1 (Li et al., 2020): scores learn how good the box is."""
    entropy = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    if not gamma:
        return entropy
    miss = (logits.sigmoid() - targets).abs().clamp(min=1e-12)  # a power under 1 has no slope at 0
    return entropy * miss.pow(gamma)


def one_hot(logits: Tensor, labels: Tensor, values: Tensor) -> Tensor:
    """Targets for the sigmoid losses: each example's value at its label, and 0 elsewhere."""
    return torch.zeros_like(logits).scatter_(-1, labels[..., None], values[..., None])
