"""A linear classifier on the backbone's last map, whose logits are added to the head's.

A pretrained backbone tells classes apart already. But the head sees it only through a narrow neck that
starts at random, and needs thousands of steps to learn again what one linear layer picks up at once.
"""

from torch import Tensor, nn


class Shortcut(nn.Module):
    def __init__(self, channels: int, outputs: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(channels, affine=False)  # a few channels may hold most of the variance
        self.local = nn.Conv2d(channels, outputs, 1, bias=False)
        nn.init.normal_(self.local.weight, std=1e-5)  # so that it changes nothing in a model that lacked it

    def forward(self, last_map: Tensor) -> Tensor:
        return self.local(self.norm(last_map))
