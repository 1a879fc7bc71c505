"""Finds a backbone's first layers by running it: no two families name theirs alike."""

import torch
from torch import Tensor, nn

from ssdcli.core.types import Size


def layers_up_to(backbone: nn.Module, stride: int, input_wh: Size) -> list[nn.Module]:
    """The layers with parameters that run before the maps get coarser than `stride`."""
    width, height = input_wh
    layers: dict[nn.Module, None] = {}
    passed = False

    def watch(layer: nn.Module, inputs: object, output: Tensor) -> None:
        nonlocal passed
        if isinstance(layer, nn.Conv2d):  # a map of one cell is a channel attention's, whatever the stride
            passed |= 1 < output.shape[-1] < width // stride
        elif isinstance(output, Tensor) and output.ndim == 4 and isinstance(layer, nn.Linear):
            passed |= 1 < output.shape[2] < width // stride  # a transformer merges patches, channels last
        if not passed:
            layers[layer] = None

    with_parameters = [layer for layer in backbone.modules() if list(layer.parameters(recurse=False))]
    hooks = [layer.register_forward_hook(watch) for layer in with_parameters]
    with torch.no_grad():
        backbone.eval()(next(backbone.parameters()).new_zeros(1, 3, height, width))
    for hook in hooks:
        hook.remove()
    return list(layers) if passed else with_parameters
