"""Color augmentation: the limits that both batch sources use, and their form as one matrix per image."""

from typing import NamedTuple

import numpy as np

from ssdcli.core.types import Array

LUMA = np.array([0.299, 0.587, 0.114])
CROSS_GRAY_AXIS = np.cross(np.eye(3), np.full(3, 3**-0.5))


class ColorLimits(NamedTuple):
    """The defaults are those of SSD's released model. Each change has a probability of 0.5."""

    brightness: float = 32  # added, of 255
    contrast: float = 0.5  # the factor is within this of 1
    saturation: float = 0.5
    hue_degrees: float = 36


def create_color_matrices(noise: Array, limits: ColorLimits) -> Array:
    """From (batch, 4) values in [-1, 1] to (batch, 3, 4) affine maps of RGB. Zeros give the identity."""
    brightness, contrast, saturation, hue_degrees = (noise * limits).T[..., None, None]
    angle = np.radians(hue_degrees)
    rotation = np.cos(angle) * np.eye(3) + np.sin(angle) * CROSS_GRAY_AXIS + (1 - np.cos(angle)) / 3
    linear = rotation @ ((1 + saturation) * np.eye(3) - saturation * LUMA)
    return (1 + contrast) * np.concatenate([linear, brightness.repeat(3, axis=1)], axis=2)
