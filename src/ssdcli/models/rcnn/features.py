"""The maps that both stages share: one of a backbone's stages each, or a pyramid."""

from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn import functional as F

from ssdcli.config.schema import ModelConfig
from ssdcli.core.errors import UsageError
from ssdcli.models.backbones.timm_models import create_backbone
from ssdcli.models.ops.layers import xavier

PYRAMID_STRIDES = 4, 8, 16, 32


class Maps(NamedTuple):
    for_proposals: list[Tensor]
    for_regions: list[Tensor]


class Features(nn.Module):
    """The stages have ResNet's names. conv4 is the one at stride 16, which in VGG-16 is called conv5."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.backbone: Any = create_backbone(config)
        self.has_pyramid = config.neck == "fpn"
        info = self.backbone.feature_info
        if not hasattr(self.backbone, "return_layers") or info.reduction()[-4:-1] != [4, 8, 16]:
            raise UsageError(f"Two stages need a ResNet or a VGG, and {config.backbone} is neither.")
        self.stages, channels = list(self.backbone.return_layers)[-4:], info.channels()[-4:]
        self.depth = 4 if self.has_pyramid or config.roi_map == "conv5" else 3
        self.conv5_channels, self.stride = channels[3], info.reduction()[self.depth - 5]
        self.proposal_channels, self.region_channels = channels[2], channels[self.depth - 1]
        if self.has_pyramid:  # as Lin et al. have it: no normalisation, and no ReLU
            self.proposal_channels = self.region_channels = width = config.width
            self.lateral = nn.ModuleList(nn.Conv2d(own, width, 1) for own in channels)
            self.smooth = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in channels)
            xavier(nn.ModuleList([self.lateral, self.smooth]))

    def forward(self, x: Tensor) -> Maps:
        stages = []
        for name, layer in self.backbone.items():
            x = layer(x)
            if name in self.stages:
                stages.append(x)
            if len(stages) == self.depth:
                break
        if not self.has_pyramid:
            return Maps([stages[2]], [stages[-1]])
        maps = [layer(stage) for layer, stage in zip(self.lateral, stages, strict=True)]
        for level in 2, 1, 0:
            maps[level] = maps[level] + F.interpolate(maps[level + 1], size=maps[level].shape[2:])
        maps = [layer(own) for layer, own in zip(self.smooth, maps, strict=True)]
        return Maps([*maps, maps[-1][:, :, ::2, ::2]], maps)

    def conv5(self, x: Tensor) -> Tensor:
        names = list(self.backbone)
        for name in names[names.index(self.stages[2]) + 1 :]:
            x = self.backbone[name](x)
        return x
