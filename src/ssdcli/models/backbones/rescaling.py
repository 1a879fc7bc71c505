"""Gives a ResNet's filters the length that the papers' rates were chosen for, and leaves its outputs alone.

BatchNorm undoes a filter's length, so SGD turns one that is ten times as long a hundred times as slowly.
timm's newer ResNets have such filters. torchvision's first ones, trained as in the papers, do not.
"""

import itertools
import math

import torch
from torch import nn

HE_LENGTH = math.sqrt(2)  # of a filter, as He et al. start it


@torch.no_grad()
def shorten_filters(resnet: nn.Module) -> None:
    for conv, norm in itertools.pairwise(resnet.modules()):
        if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            assert norm.running_mean is not None and norm.running_var is not None
            factor = (HE_LENGTH / conv.weight.flatten(1).norm(dim=1).median()).clamp(max=1)
            deviation = (norm.running_var + norm.eps).sqrt()
            conv.weight.mul_(factor)
            norm.running_mean *= factor
            norm.running_var *= factor.square()
            norm.weight.mul_((norm.running_var + norm.eps).sqrt() / (deviation * factor))  # eps stays
