"""All that the training loop, the back ends and the export know of a model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ssdcli.config.card import Card
from ssdcli.core.errors import UsageError
from ssdcli.core.types import Sample

State = dict[str, Tensor]
PADDING = -1  # the label of a batch's empty places


class Batch(NamedTuple):
    """Boxes are in fractions of the input."""

    images: Tensor  # (batch, height, width, 3) uint8 RGB
    boxes: Tensor  # (batch, objects, 4); all have an area, padding too
    labels: Tensor  # (batch, objects), from 0, or PADDING
    crowds: Tensor  # (batch, regions, 4): neither object nor background; padded with zeros, and may be empty
    # (batch, classes): those that a picture may show without a label. Empty if there are none.
    unlabelled: Tensor = torch.zeros(0, 0, dtype=torch.bool)


class LossTerm(NamedTuple):
    """Not yet divided, so that parts of a batch can be added up. The loss is total / max(normaliser, 1)."""

    total: Tensor
    normaliser: Tensor


class ParameterGroup(NamedTuple):
    parameters: list[nn.Parameter]
    in_backbone: bool = False  # these two have their own factors on the learning rate
    are_biases: bool = False
    decays: bool = True


class Model(nn.Module, ABC):
    """A model must give its loss terms and its predictions. The other methods have defaults."""

    selects_candidates = False  # whether `predict` ranks its boxes, so that their order may vary by runtime

    def __init__(self, card: Card) -> None:
        super().__init__()
        self.card = card

    @abstractmethod
    def loss_terms(self, batch: Batch) -> dict[str, LossTerm]:
        """The same names at every call."""

    @abstractmethod
    def predict(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Before NMS: boxes (batch, n, 4) in fractions of the input, and scores (batch, n, classes)."""

    def parameter_groups(self) -> list[ParameterGroup]:
        return group_parameters(self)

    def get_output_layers(self) -> list[nn.Module]:
        """The convolutions that give logits or offsets, which Muon leaves to AdamW."""
        return []

    def first_layers(self, stride: int) -> list[nn.Module]:
        """The backbone's layers up to that stride, which `train.freeze_stride` freezes."""
        raise UsageError("This model has no backbone to freeze. Set train.freeze_stride=0.")

    def frozen_backbone(self) -> nn.Module | None:
        """The backbone, if none of it learns. It gives a list of maps."""
        return None

    def load_imagenet(self, file: str = "") -> None:
        raise UsageError("This model has no ImageNet weights. Pass --weights random.")

    def start_from(self, state: State, source: Card) -> int:
        """Takes what fits of another model's weights. Returns how many classes it knows by that."""
        self.load_state_dict(state)
        return len(self.card.classes)

    def describe(self) -> str:
        return f"{sum(parameter.numel() for parameter in self.parameters()):,} parameters"

    def misfit(self, samples: Sequence[Sample]) -> str:
        """A warning if the model is ill suited to these objects."""
        return ""


def group_parameters(
    model: nn.Module, backbone: nn.Module | None = None, also_decayed: Sequence[nn.Parameter] = ()
) -> list[ParameterGroup]:
    """The usual groups: biases and normalisation scales get no weight decay."""
    in_backbone, decayed = set(backbone.parameters() if backbone else ()), set(also_decayed)
    groups: dict[tuple[bool, bool, bool], list[nn.Parameter]] = {}
    biases = {getattr(layer, "bias", None) for layer in model.modules()}
    for parameter in model.parameters():
        role = parameter in in_backbone, parameter in biases, parameter.ndim > 1 or parameter in decayed
        groups.setdefault(role, []).append(parameter)
    return [ParameterGroup(parameters, *role) for role, parameters in groups.items()]
