"""The second stage. A head does its work on the whole picture once, and gives a function of the regions."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ssdcli.config.schema import ModelConfig
from ssdcli.models.rcnn import pooling
from ssdcli.models.rcnn.features import Features

# From boxes in pixels to logits (batch, regions, outputs) and offsets (batch, regions, 1 or outputs, 4).
Judge = Callable[[Tensor], tuple[Tensor, Tensor]]
WIDTH, VGG_WIDTH = 1024, 4096


class RegionHead(nn.Module):
    """Faster R-CNN's: each region is pooled, and goes through layers of its own."""

    def __init__(self, config: ModelConfig, features: Features, outputs: int) -> None:
        super().__init__()
        self.k, self.kind = config.roi_size, config.roi_head
        self.is_vgg = config.backbone.startswith("vgg") and (self.kind, self.k, config.neck) == (
            "fc",
            7,
            "none",
        )
        channels, self.reduce, self.hidden = features.region_channels, nn.Sequential(), nn.Sequential()
        if self.kind == "linear":  # the naive head has R-FCN's layers, so that only the pooling differs
            self.reduce, channels = _reduction(channels), WIDTH
        width = features.conv5_channels if self.kind == "conv5" else channels * self.k**2
        for _ in range(2 * (self.kind == "fc")):
            layer = nn.Linear(width, VGG_WIDTH if self.is_vgg else WIDTH)
            self.hidden.extend([layer, nn.ReLU(inplace=True), nn.Dropout(0.5 * self.is_vgg)])
            width = layer.out_features
        self.classes = nn.Linear(width, outputs)
        self.boxes = nn.Linear(width, 4 * (outputs if config.class_boxes else 1))
        _start_small(self.classes, self.boxes)

    def forward(self, maps: list[Tensor], features: Features) -> Judge:
        shared = pooling.stack_levels(maps) if features.has_pyramid else self.reduce(maps[0]).contiguous()

        def judge(boxes: Tensor) -> tuple[Tensor, Tensor]:
            if features.has_pyramid:
                x = pooling.pyramid_pool(shared, [x.shape[2] for x in maps], boxes, self.k)
            else:
                x = pooling.max_pool(shared, boxes, self.k, features.stride)
            x = features.conv5(x).mean(dim=(2, 3)) if self.kind == "conv5" else self.hidden(x.flatten(1))
            x = x.reshape(*boxes.shape[:2], -1)
            return self.classes(x).float(), self.boxes(x).float().unflatten(2, (-1, 4))

        return judge

    def load_classifier(self, state: dict[str, Tensor]) -> None:
        """Takes fc6 and fc7 from timm's VGG."""
        for at, name in (0, "fc1"), (3, "fc2"):
            weight, bias = (state[f"pre_logits.{name}.{kind}"] for kind in ("weight", "bias"))
            self.hidden[at].load_state_dict({"weight": weight.flatten(1), "bias": bias})


class PositionHead(nn.Module):
    """R-FCN's (Dai et al., 2016): nothing with weights runs for a region."""

    def __init__(self, config: ModelConfig, features: Features, outputs: int) -> None:
        super().__init__()
        self.k, self.outputs, self.reduce = config.roi_size, outputs, _reduction(features.region_channels)
        self.classes = nn.Conv2d(WIDTH, outputs * self.k**2, 1)
        self.boxes = nn.Conv2d(WIDTH, 4 * (outputs if config.class_boxes else 1) * self.k**2, 1)
        _start_small(self.classes, self.boxes)

    def forward(self, maps: list[Tensor], features: Features) -> Judge:
        x = self.reduce(maps[0])
        # A bin's weights get a k x k-th of the gradient. This factor lets them learn as fast as at k = 1.
        shared = self.k * torch.cat([self.classes(x), self.boxes(x)], dim=1)

        def judge(boxes: Tensor) -> tuple[Tensor, Tensor]:
            votes = pooling.position_sensitive_pool(shared, boxes, self.k, features.stride)
            return votes[..., : self.outputs], votes[..., self.outputs :].unflatten(2, (-1, 4))

        return judge


def _reduction(channels: int) -> nn.Sequential:
    layer = nn.Conv2d(channels, WIDTH, 1)
    nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(layer, nn.ReLU(inplace=True))


def _start_small(classes: nn.Linear | nn.Conv2d, boxes: nn.Linear | nn.Conv2d) -> None:
    for layer, deviation in (classes, 0.01), (boxes, 0.001):
        nn.init.normal_(layer.weight, std=deviation)
        nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
