"""A timm backbone's maps, with or without a feature pyramid."""

from torch import Tensor, nn
from torch.nn import functional as F

from ssdcli.config.schema import ModelConfig
from ssdcli.models.backbones.timm_models import create_backbone
from ssdcli.models.device import as_channels_first
from ssdcli.models.ops.layers import conv_block

FINEST_STRIDE = 8


class Pyramid(nn.Module):
    """Gives `levels` maps from stride 8 up: the backbone's stages, then extra blocks that each halve the map.

    With neck "fpn", coarse maps are added to finer ones (Lin et al., 2017). "pan" then also passes the
    fine ones back up (Liu et al., 2018). "extras" uses the stages as they are, like the paper.
    "vit" is "pan" for a plain transformer, whose maps have one size: they are first spread over three.
    """

    def __init__(self, config: ModelConfig, levels: int) -> None:
        super().__init__()
        self.levels, self.spreads = levels, config.neck == "vit"
        self.backbone = create_backbone(config)
        if self.spreads:
            self.stages, channels = [0, 1, 2], self.backbone.channels
        else:
            info = self.backbone.feature_info
            last_of_stride = {stride: stage for stage, stride in enumerate(info.reduction())}
            self.stages = [stage for stride, stage in last_of_stride.items() if stride >= FINEST_STRIDE]
            channels = [info.channels()[stage] for stage in self.stages]
        self.channels_last = str(getattr(self.backbone, "output_fmt", "")).endswith("NHWC")

        width, stages = config.width, range(len(self.stages))
        light = [level < config.separable_levels for level in range(max(levels, len(stages)))]
        self.lateral, self.top_down, self.down, self.bottom_up = (nn.ModuleList() for _ in range(4))
        if config.neck != "extras":
            self.lateral.extend(conv_block(own, width, 1) for own in channels)
            self.top_down.extend(conv_block(width, width, separable=light[level]) for level in stages)
        if config.neck in ("pan", "vit"):
            self.down.extend(conv_block(width, width, 3, 2, light[level]) for level in stages[:-1])
            self.bottom_up.extend(conv_block(width, width, separable=light[level]) for level in stages[1:])
        self.extras = nn.ModuleList()
        for level in range(len(stages), levels):
            inputs = width if self.lateral or self.extras else channels[-1]
            self.extras.append(conv_block(inputs, width, 3, 2, light[level]))

    def forward(self, x: Tensor) -> tuple[list[Tensor], Tensor]:
        """Also returns the backbone's own last map."""
        outputs = self.backbone(x)
        stages = [outputs[stage] for stage in self.stages]
        if self.channels_last:
            stages = list(map(as_channels_first, stages))
        maps = self._bottom_up(self._top_down(stages)) if self.lateral else list(stages)
        for block in self.extras:
            maps.append(block(maps[-1]))
        return maps[: self.levels], stages[-1]

    def _top_down(self, stages: list[Tensor]) -> list[Tensor]:
        maps = [block(stage) for block, stage in zip(self.lateral, stages, strict=True)]
        if self.spreads:
            finer = F.interpolate(maps[0], scale_factor=2, mode="bilinear")
            maps = [finer, maps[1], F.max_pool2d(maps[2], 3, stride=2, padding=1)]
        for level in reversed(range(len(maps))):
            if level + 1 < len(maps):
                maps[level] = maps[level] + F.interpolate(maps[level + 1], size=maps[level].shape[2:])
            maps[level] = self.top_down[level](maps[level])
        return maps

    def _bottom_up(self, maps: list[Tensor]) -> list[Tensor]:
        for level, (down, block) in enumerate(zip(self.down, self.bottom_up, strict=True), 1):
            finer = down(maps[level - 1])
            if finer.shape != maps[level].shape:  # some backbones round odd sizes down
                finer = F.interpolate(finer, size=maps[level].shape[2:])
            maps[level] = block(maps[level] + finer)
        return maps
