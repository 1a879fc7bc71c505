"""What learns, and at which rate."""

import itertools
import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from ssdcli.config.schema import TrainConfig
from ssdcli.models.protocol import Model
from ssdcli.training.muon import MuonAdamW

FINAL_RATE = 0.01
HELD = 0.7  # the share of a `hold` schedule before its rate falls
LONGEST_WARMUP = 1 / 6  # the share of a short run that a warm-up given in steps may take


def rate_factor(config: TrainConfig, step: int, steps: int) -> float:
    """The share of `config.lr` for one of `steps`, counted from 0."""
    rising = min(config.warmup, LONGEST_WARMUP * steps) if config.warmup > 1 else config.warmup * steps
    warmup = min(1.0, (step + 1) / max(rising, 1))
    if config.schedule == "cosine":
        wave = (1 + math.cos(math.pi * step / steps)) / 2
        return warmup * (FINAL_RATE + (1 - FINAL_RATE) * wave)
    if config.schedule == "hold":
        return warmup * min(max((1 - step / steps) / (1 - HELD), FINAL_RATE), 1)
    return warmup * 0.1 ** sum(step >= round(share * steps) for share in config.milestones)


def build_optimiser(model: Model, config: TrainConfig) -> torch.optim.Optimizer:
    """Each group keeps its own rate as `full_lr`."""
    settings: dict[nn.Parameter, tuple[float, float]] = {}
    for group in model.parameter_groups():
        rate = config.lr * (config.bias_lr_factor if group.are_biases else 1)
        rate *= config.backbone_lr_factor if group.in_backbone else 1
        settings |= dict.fromkeys(group.parameters, (rate, config.weight_decay * group.decays))
    muon_parameters = _find_hidden_weights(model) if config.optimizer == "muon" else set()
    groups: dict[tuple[float, float, bool], list[nn.Parameter]] = {}
    for parameter in model.parameters():  # a checkpoint knows the parameters by this order
        if parameter.requires_grad:
            groups.setdefault((*settings[parameter], parameter in muon_parameters), []).append(parameter)
    listed = [
        {"params": parameters, "lr": rate, "full_lr": rate, "weight_decay": decay, "use_muon": use_muon}
        for (rate, decay, use_muon), parameters in groups.items()
    ]
    if config.optimizer == "muon":
        return MuonAdamW(listed, betas=(config.momentum, 0.99), fused=True)
    if config.optimizer == "adamw":
        return torch.optim.AdamW(listed, betas=(config.momentum, 0.999), fused=True)
    sgd = torch.optim.SGD(listed, lr=config.lr, momentum=config.momentum, fused=True)
    # Left to itself, fused SGD keeps uninitialised memory as momentum if float16 skips the first step.
    for parameter in itertools.chain(*groups.values()):
        sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return sgd


def _find_hidden_weights(model: Model) -> set[nn.Parameter]:
    """Convolutions that mix channels: not the first, the depthwise ones or the predictors."""
    output_layers = set(model.get_output_layers())
    layers = (
        layer for layer in model.modules() if isinstance(layer, nn.Conv2d) and layer not in output_layers
    )
    return {
        parameter
        for layer in layers
        for parameter in layer.parameters()
        if parameter.ndim == 4 and parameter.shape[1] > 3
    }


def freeze(model: Model, config: TrainConfig) -> list[nn.Module]:
    """Stops the backbone's first layers from learning. Returns the layers that must stay in eval mode."""
    frozen = model.first_layers(config.freeze_stride) if config.freeze_stride else []
    for layer in frozen:
        for parameter in layer.parameters(recurse=False):
            parameter.requires_grad_(False)
    # One picture has no statistics on a 1x1 map, and poor ones elsewhere.
    every_norm = config.freeze_norm or config.micro_batch == 1
    return find_batch_norms(model.modules() if every_norm else frozen)


def find_batch_norms(layers: Iterable[nn.Module]) -> list[nn.Module]:
    return [layer for layer in layers if isinstance(layer, nn.BatchNorm2d)]


class WeightAverage:
    """An exponential moving average of the weights, which usually scores better than the last ones.

    torch's `AveragedModel` would gather the tensors anew at every step, and wait for a GPU.
    """

    def __init__(self, averaged: Model, live: Model, decay: float) -> None:
        self.decay = decay
        averaged_state, live_state = (model.state_dict(keep_vars=True) for model in (averaged, live))
        names = [
            name
            for name, value in live_state.items()
            if (value.requires_grad if isinstance(value, nn.Parameter) else value.is_floating_point())
        ]
        self.averaged, self.live = ([state[name] for name in names] for state in (averaged_state, live_state))

    def compute_weight(self, step: int) -> float:
        return 1 - min(self.decay, (1 + step) / (10 + step))  # a short run must not remember its random start

    @torch.no_grad()
    def update(self, weight: Tensor) -> None:
        """`weight` is on the device, so that a CUDA graph follows its changes."""
        changes = torch._foreach_sub(self.live, self.averaged)
        torch._foreach_mul_(changes, weight)
        torch._foreach_add_(self.averaged, changes)
