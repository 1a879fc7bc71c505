"""The paper's feature extractor: atrous VGG-16 and the extra layers."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ssdcli.models.ops.layers import xavier

# Channels in, between and out, then the second convolution's kernel, stride and padding.
EXTRAS = {
    6: [(1024, 256, 512, 3, 2, 1), (512, 128, 256, 3, 2, 1), *[(256, 128, 256, 3, 1, 0)] * 2],
    7: [
        (1024, 256, 512, 3, 2, 1),
        (512, 128, 256, 3, 2, 1),
        *[(256, 128, 256, 3, 2, 1)] * 2,
        (256, 128, 256, 4, 1, 1),
    ],
}
# Positions in `VggFeatures.backbone`. They are VGG-16's own, so ImageNet weights load by number.
AFTER_CONV4_3, AFTER_CONV5_3, FC6, FC7 = 23, 30, 31, 33


class L2Norm(nn.Module):
    """conv4_3's activations are far larger than the later maps', so each position is rescaled."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((channels,), 20.0))

    def forward(self, x: Tensor) -> Tensor:
        return F.normalize(x.float(), dim=1) * self.weight[:, None, None]


class VggFeatures(nn.Module):
    """Gives the source maps: conv4_3, fc7, then one for each extra block."""

    def __init__(self, levels: int, atrous: bool = True) -> None:
        super().__init__()
        self.atrous = atrous
        layers: list[nn.Module] = []
        channels = 3
        for width, depth in (64, 2), (128, 2), (256, 3), (512, 3), (512, 3):
            if layers:
                layers.append(nn.MaxPool2d(2, ceil_mode=True))  # pool3 takes 75 to 38
            for _ in range(depth):
                layers += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(inplace=True)]
                channels = width
        extras = EXTRAS[levels]
        if atrous:
            # pool5 keeps the resolution; fc6's dilation makes up for the lost receptive field.
            pool5 = nn.MaxPool2d(3, stride=1, padding=1)
            fc6, fc7 = nn.Conv2d(512, 1024, 3, padding=6, dilation=6), nn.Conv2d(1024, 1024, 1)
        else:
            # The ablation: conv5_3 is the second source, and fc7 stands where the first extra block did.
            pool5 = nn.MaxPool2d(2, ceil_mode=True)
            fc6, fc7 = nn.Conv2d(512, 4096, 7, padding=3), nn.Conv2d(4096, 4096, 1)
            extras = [(4096, *extras[1][1:]), *extras[2:]]
        self.backbone = nn.Sequential(*layers, pool5, fc6, nn.ReLU(inplace=True), fc7, nn.ReLU(inplace=True))
        self.l2_norm = L2Norm(512)
        self.extras = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(inputs, between, 1),
                nn.ReLU(inplace=True),
                nn.Conv2d(between, outputs, kernel, stride, padding),
                nn.ReLU(inplace=True),
            )
            for inputs, between, outputs, kernel, stride, padding in extras
        )
        xavier(self.extras)
        for layer in self.backbone:  # keeps the signal alive when there are no ImageNet weights
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)

    def forward(self, x: Tensor) -> tuple[list[Tensor], Tensor]:
        """Also returns the backbone's own last map, fc7."""
        maps = []
        for position, layer in enumerate(self.backbone):
            if position == AFTER_CONV4_3:
                maps.append(self.l2_norm(x))
            elif position == AFTER_CONV5_3 and not self.atrous:
                maps.append(x)
            x = layer(x)
        maps.append(x)
        for block in self.extras:
            maps.append(block(maps[-1]))
        return maps, x

    def load_classifier(self, state: dict[str, Tensor]) -> None:
        """Takes timm's ImageNet VGG-16, whose fully connected layers become fc6 and fc7."""
        own = {key.removeprefix("features."): state[key] for key in state if key.startswith("features.")}
        every, taps = (4, 3) if self.atrous else (1, 1)  # every 4th unit; kernel positions 0, 3 and 6
        own[f"{FC6}.weight"] = state["pre_logits.fc1.weight"][::every, :, ::taps, ::taps]
        own[f"{FC6}.bias"] = state["pre_logits.fc1.bias"][::every]
        own[f"{FC7}.weight"] = state["pre_logits.fc2.weight"][::every, ::every]
        own[f"{FC7}.bias"] = state["pre_logits.fc2.bias"][::every]
        self.backbone.load_state_dict(own)
