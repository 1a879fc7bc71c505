"""The predictors: for every prior, class logits and four offsets."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ssdcli.config.schema import ModelConfig
from ssdcli.core.errors import UsageError
from ssdcli.models.ops.layers import conv_block, xavier

START_PROBABILITY = 0.01  # of each sigmoid class, so that the background does not swamp the first steps


class Head(nn.Module):
    """A pair of predictors on each map, as in the paper, or one pair of towers for all maps (RetinaNet)."""

    def __init__(
        self, config: ModelConfig, channels: list[int], shapes: list[int], outputs: int, background: bool
    ) -> None:
        super().__init__()
        self.outputs, self.shared = outputs, config.shared_head
        if self.shared:
            if len(set(shapes)) > 1:
                raise UsageError(f"model.shared_head needs the same number of priors a cell, not {shapes}.")
            channels, shapes = channels[:1], shapes[:1]
        self.stems, self.classes, self.boxes = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for level, (width, k) in enumerate(zip(channels, shapes, strict=True)):
            # BatchNorm cannot serve several maps, so a shared head has plain towers in place of a stem.
            stem, tower = (0, config.head_convs) if self.shared else (config.head_convs, 0)
            light = level < config.separable_levels
            self.stems.append(
                nn.Sequential(*(conv_block(width, width, separable=light) for _ in range(stem)))
            )
            bias = 0 if background else math.log(START_PROBABILITY / (1 - START_PROBABILITY))
            self.classes.append(_predictor(config, width, k * outputs, tower, bias))
            self.boxes.append(_predictor(config, width, k * 4, tower, 0))

    def forward(self, maps: list[Tensor], shortcut: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """shortcut: a map of logits. Each prior adds those at its centre to its own."""
        logits, offsets = [], []
        for level, x in enumerate(maps):
            own = 0 if self.shared else level
            x = self.stems[own](x)
            classes = self.classes[own](x)
            if shortcut is not None:  # as maps: ncnn cannot add them prior by prior
                added = F.interpolate(shortcut, x.shape[2:], mode="bilinear")
                classes = classes + torch.cat([added] * (classes.shape[1] // self.outputs), dim=1)
            logits.append(by_prior(classes, self.outputs))
            offsets.append(by_prior(self.boxes[own](x), 4))
        return torch.cat(logits, dim=1), torch.cat(offsets, dim=1)

    def predictors(self) -> list[tuple[nn.Module, nn.Module]]:
        """For each map, the last layers: those with rows for each prior's classes, and for its box."""
        towers = zip(self.classes, self.boxes, strict=True)
        return [(list(classes.children())[-1], list(boxes.children())[-1]) for classes, boxes in towers]


def _predictor(config: ModelConfig, width: int, outputs: int, tower: int, bias: float) -> nn.Sequential:
    layers = nn.Sequential()
    for _ in range(tower):
        layers.extend([nn.Conv2d(width, width, 3, padding=1), nn.ReLU(inplace=True)])
    last = nn.Conv2d(width, outputs, config.head_kernel, padding=config.head_kernel // 2)
    xavier(layers.append(last))
    if config.neck != "paper":
        nn.init.normal_(last.weight, std=0.01)
    assert last.bias is not None
    nn.init.constant_(last.bias, bias)
    return layers


def by_prior(x: Tensor, values: int) -> Tensor:
    """(batch, shapes x values, rows, columns) to (batch, priors, values), in the priors' order."""
    return x.permute(0, 2, 3, 1).reshape(x.shape[0], -1, values)
