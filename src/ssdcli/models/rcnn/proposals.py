"""The first stage: a region proposal network (Ren et al., 2015). It is an SSD of one class, "object"."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ssdcli.models.ops.boxes import take
from ssdcli.models.ops.survivors import survivors
from ssdcli.models.ssd.head import by_prior

NMS_IOU = 0.7
CANDIDATES = 6000  # before NMS, on a single map. Each map of a pyramid offers as many as are wanted in all
MIN_SIDE = 1e-6  # of the input


class Regions(NamedTuple):
    boxes: Tensor  # (batch, regions, 4), fractions of the input
    is_real: Tensor  # (batch, regions): if too few boxes survive NMS, the rest is padding


class ProposalHead(nn.Module):
    """One head serves all maps."""

    def __init__(self, channels: int, width: int, shapes: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, width, 3, padding=1)
        self.objects, self.boxes = nn.Conv2d(width, shapes, 1), nn.Conv2d(width, 4 * shapes, 1)
        for layer in self.conv, self.objects, self.boxes:
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.zeros_(layer.bias)  # type: ignore[arg-type]

    def forward(self, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        """For each prior: the logit of an object, (batch, priors, 1), and the offsets."""
        hidden = [F.relu(self.conv(x)) for x in maps]
        logits = torch.cat([by_prior(self.objects(x), 1) for x in hidden], dim=1)
        return logits.float(), torch.cat([by_prior(self.boxes(x), 4) for x in hidden], dim=1).float()


def propose(boxes: Tensor, logits: Tensor, by_level: list[int], count: int) -> Regions:
    """The best `count` boxes after NMS within each level. `boxes` must be clipped."""
    most = count if len(by_level) > 1 else max(CANDIDATES, count)
    kept_boxes, kept_logits = [], []
    for own_boxes, own_logits in zip(
        boxes.split(by_level, dim=1), logits.split(by_level, dim=1), strict=True
    ):
        own_logits, best = own_logits.topk(min(most, own_logits.shape[1]), dim=1)
        own_boxes = take(own_boxes, best)
        has_area = (own_boxes[..., 2:] - own_boxes[..., :2]).amin(dim=2) >= MIN_SIDE
        kept_boxes.append(own_boxes)
        kept_logits.append(
            own_logits.masked_fill(~(survivors(own_boxes, own_logits, NMS_IOU) & has_area), -1e9)
        )
    logits = torch.cat(kept_logits, dim=1)
    logits, best = logits.topk(min(count, logits.shape[1]), dim=1)
    is_real = logits > -1e9
    whole = boxes.new_tensor([0, 0, 1, 1])  # padding too must have an area
    return Regions(torch.where(is_real[..., None], take(torch.cat(kept_boxes, dim=1), best), whole), is_real)
