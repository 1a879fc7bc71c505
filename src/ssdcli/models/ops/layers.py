"""Building blocks shared by the necks and the head."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ssdcli.models.device import as_channels_first


class Normalise(nn.Module):
    """From RGB of 0 to 255, (batch, height, width, 3), to a network's input."""

    mean: Tensor
    scale: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float], width: int) -> None:
        super().__init__()
        # A whole row of each: broadcasting over three channels is ten times slower on a CPU.
        self.register_buffer("mean", torch.tensor(mean).repeat(width, 1), persistent=False)
        self.register_buffer("scale", 1 / torch.tensor(std).repeat(width, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        row = slice(None if images.shape[2] == len(self.mean) else 1)
        return as_channels_first(
            images.to(torch.float32, copy=True).sub_(self.mean[row]).mul_(self.scale[row])
        )


def conv_block(
    inputs: int, outputs: int, kernel: int = 3, stride: int = 1, separable: bool = False
) -> nn.Sequential:
    """Convolution, BatchNorm, ReLU. A separable one filters each channel alone, then mixes them."""
    layers: list[nn.Module] = []
    if separable:
        layers.append(nn.Conv2d(inputs, inputs, kernel, stride, kernel // 2, groups=inputs, bias=False))
        kernel = stride = 1
    layers.append(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False))
    return nn.Sequential(*layers, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def xavier(module: nn.Module) -> None:
    """The paper's start for new layers: Xavier weights, zero bias."""
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
