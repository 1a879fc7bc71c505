"""From a card to its model."""

import torch

from ssdcli.config.card import Card
from ssdcli.models.joined import Joined
from ssdcli.models.protocol import Model
from ssdcli.models.ssd.network import SSD


def build_model(card: Card, seed: int = 0) -> Model:
    """With random weights. The caller's random numbers go on as if nothing had been drawn."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if card.kept:
            return Joined(card, build_model)
        if card.model.roi_head == "none":
            return SSD(card)
        from ssdcli.models.rcnn.network import TwoStage  # torchvision takes seconds to import

        return TwoStage(card)
