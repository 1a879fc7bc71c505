"""Convolutions whose gradient is slow on a CPU get stand-ins with the same weights."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ssdcli.core.kinds import Precision
from ssdcli.models.ops.winograd import winograd_conv2d

# With fewer channels, or fewer pixels in a batch, Winograd's transforms cost more than they save.
WINOGRAD_CHANNELS, WINOGRAD_PIXELS = 128, 800


def replace_slow_layers(model: nn.Module, precision: Precision) -> None:
    is_dense = all(layer.groups == 1 for layer in model.modules() if isinstance(layer, nn.Conv2d))
    if precision == Precision.BFLOAT16:
        # The gradient of a wide or strided depthwise layer is up to 70 times slower than in float32.
        _replace(model, _FloatConv2d, lambda x: x.groups > 1 and (x.kernel_size[0] > 3 or x.stride[0] > 1))
    elif is_dense and torch.backends.cpu.get_cpu_capability() == "AVX2":
        # Channels last, that of a dense layer is 2 to 5 times slower. But depthwise layers need that layout.
        _replace(model, _DenseConv2d, lambda layer: layer.kernel_size[0] > 1)


class _StandIn(nn.Conv2d):
    def __init__(self, layer: nn.Conv2d) -> None:
        shape: tuple = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups
        super().__init__(layer.in_channels, layer.out_channels, *shape, device="meta")  # type: ignore[misc]
        self.weight, self.bias = layer.weight, layer.bias


class _FloatConv2d(_StandIn):
    def forward(self, input: Tensor) -> Tensor:
        if not input.requires_grad:
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float()).to(input.dtype)


class _DenseConv2d(_StandIn):
    def forward(self, input: Tensor) -> Tensor:
        if not (self.weight.requires_grad and torch.is_grad_enabled()):
            return super().forward(input)
        if self._suits_winograd(input):
            return winograd_conv2d(input, self.weight, self.bias, self.dilation[0])
        shape: tuple = self.stride, self.padding, self.dilation
        return F.conv2d(input.contiguous(), self.weight.contiguous(), self.bias, *shape)

    def _suits_winograd(self, x: Tensor) -> bool:
        gap = self.dilation[0]
        layout = self.kernel_size, self.stride, self.padding, self.dilation
        return (
            layout == ((3, 3), (1, 1), (gap, gap), (gap, gap))
            and min(self.in_channels, self.out_channels) >= WINOGRAD_CHANNELS
            and x.numel() >= WINOGRAD_PIXELS * self.in_channels
            and not torch.is_autocast_enabled("cpu")  # half precision cannot hold the transforms
        )


def _replace(model: nn.Module, kind: type[_StandIn], is_slow: Callable[[nn.Conv2d], bool]) -> None:
    for parent in list(model.modules()):
        for name, layer in parent.named_children():
            if type(layer) is nn.Conv2d and is_slow(layer):
                setattr(parent, name, kind(layer))
