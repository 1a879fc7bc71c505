"""Low-rank adaptation (Hu et al., "LoRA", 2021): a tuned transformer as a small update to timm's weights."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ssdcli.models.protocol import State


class LowRankLinear(nn.Module):
    """A frozen linear layer whose weight gets the trainable update `lora_b @ lora_a`."""

    def __init__(self, linear: nn.Linear, rank: int) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias
        self.lora_a = nn.Parameter(torch.randn(rank, linear.in_features) / linear.in_features**0.5)
        self.lora_b = nn.Parameter(torch.zeros(linear.out_features, rank))

    def forward(self, inputs: Tensor) -> Tensor:
        return F.linear(inputs, self.weight + self.lora_b @ self.lora_a, self.bias)


def add_low_rank_updates(transformer: Any, rank: int, first_block: int) -> None:
    """Freezes a timm transformer, except for the updates and 1-D parameters from `first_block` on."""
    transformer.requires_grad_(False)
    blocks = transformer.blocks[first_block:]
    for parameter in (*blocks.parameters(), *transformer.norm.parameters()):
        parameter.requires_grad_(parameter.ndim == 1)
    for parent in list(blocks.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.Linear):
                setattr(parent, name, LowRankLinear(layer, rank))


def merge_low_rank_updates(state: State) -> State:
    """Returns the state of the same model with plain linear layers."""
    merged = dict(state)
    for prefix in [name.removesuffix("lora_a") for name in state if name.endswith(".lora_a")]:
        update = merged.pop(f"{prefix}lora_b").float() @ merged.pop(f"{prefix}lora_a").float()
        merged[f"{prefix}weight"] = state[f"{prefix}weight"] + update
    return merged
