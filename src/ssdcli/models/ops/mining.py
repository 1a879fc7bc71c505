"""Mining: which priors count in the loss. Tensors are (batch, priors); each picture is mined alone."""

import torch
from torch import Tensor


def hard_negatives(loss: Tensor, positive: Tensor, negative: Tensor, ratio: float, minimum: int) -> Tensor:
    """The paper's rule: all positives, and `ratio` times as many of the worst negatives.

    A picture without positives gives `minimum` negatives, so that background pictures teach too.
    """
    positives = positive.sum(dim=1, keepdim=True)
    return positive | _highest(loss, negative, torch.where(positives > 0, positives * ratio, minimum))


def hardest_examples(loss: Tensor, positive: Tensor, negative: Tensor, samples: int) -> Tensor:
    """Online hard example mining: the worst priors, of either kind."""
    return _highest(loss, positive | negative, samples)


def random_sample(positive: Tensor, negative: Tensor, samples: int, share: float = 0.5) -> Tensor:
    """Faster R-CNN's rule: up to `share` of them are positives, and negatives fill the rest."""
    luck = torch.rand(positive.shape, device=positive.device)
    chosen = _highest(luck, positive, int(samples * share))
    return chosen | _highest(luck, negative, samples - chosen.sum(dim=1, keepdim=True))


def _highest(values: Tensor, among: Tensor, count: Tensor | int) -> Tensor:
    order = values.masked_fill(~among, -torch.inf).argsort(dim=1, descending=True)
    first = torch.arange(1, order.shape[1] + 1, device=order.device) <= count
    return torch.zeros_like(among).scatter_(1, order, first.expand_as(order)) & among
