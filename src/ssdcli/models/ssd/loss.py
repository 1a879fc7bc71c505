"""The MultiBox loss, put together from a matcher, two loss terms, a miner and a normaliser.

The default settings give equation 1 of the paper, and others give the neighbouring detectors' losses.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ssdcli.config.schema import LossConfig
from ssdcli.models.ops import boxes as geometry
from ssdcli.models.ops import coder, losses, mining
from ssdcli.models.ops.matcher import IGNORED, NEGATIVE, Suitability, in_parts, match_aligned, match_by_iou
from ssdcli.models.protocol import Batch, LossTerm

CROWD_COVER = 0.5  # a prior with this share of its area on a crowd region is no negative


@dataclass(frozen=True)
class Outputs:
    """What the network gave for a batch, and the priors that it gave it for."""

    logits: Tensor  # (batch, priors, outputs)
    offsets: Tensor  # (batch, priors, 4)
    boxes: Tensor  # (batch, priors, 4): the offsets, decoded
    priors: Tensor  # (priors, 4)
    priors_cxcywh: Tensor
    variances: tuple[float, float]
    locations: int  # cells, over all maps


class Targets(NamedTuple):
    """What each prior should learn. Each is (batch, priors), or that by 4."""

    positive: Tensor
    negative: Tensor
    boxes: Tensor
    labels: Tensor
    quality: Tensor  # the score for its class: 0 for a negative, and up to 1 for a positive
    unlabelled: Tensor | None  # (batch, 1, classes): of these, a picture teaches only where they are


# For each prior: an object's index, NEGATIVE or IGNORED; and its quality, if the matcher knows that.
Matches = tuple[Tensor, Tensor | None]


def multibox_loss(config: LossConfig, outputs: Outputs, batch: Batch) -> dict[str, LossTerm]:
    with torch.no_grad():
        targets = _targets(config, outputs, batch)
    class_loss = CLASS_LOSSES[config.classification](config, outputs.logits, targets)
    box_loss = BOX_LOSSES[config.regression](config, outputs, targets) * targets.quality * config.box_weight
    with torch.no_grad():
        counted = MINERS[config.mining](config, class_loss, box_loss, targets)
    count, box_factor = NORMALISERS[config.normaliser](config, counted, targets, outputs)
    return {
        "class": LossTerm((class_loss * counted).sum(), count),
        "box": LossTerm((box_loss * counted).sum() * box_factor, count),
    }


def _targets(config: LossConfig, outputs: Outputs, batch: Batch) -> Targets:
    matches, quality = MATCHERS[config.matching](config, outputs, batch)
    if config.border == "ignore":
        matches = matches.masked_fill(_crosses_border(outputs.priors), IGNORED)
    positive, negative = matches >= 0, (matches == NEGATIVE) & ~_on_crowds(config, outputs, batch.crowds)
    matched = matches.clamp(min=0)
    boxes = geometry.take(batch.boxes, matched)
    if config.classification != "quality":
        quality = positive.float()
    elif quality is None:
        quality = geometry.iou(outputs.boxes, boxes)
    labels, unlabelled = batch.labels.gather(1, matched).clamp(min=0), batch.unlabelled[:, None]
    return Targets(
        positive, negative, boxes, labels, quality * positive, unlabelled if unlabelled.numel() else None
    )


def _by_iou(config: LossConfig, outputs: Outputs, batch: Batch) -> Matches:
    def parts() -> Iterator[Tensor]:
        for part in in_parts(batch.boxes, len(outputs.priors)):
            is_padding = batch.labels[:, part, None] < 0
            yield _prior_overlaps(config, outputs, batch.boxes[:, part]).masked_fill(is_padding, -1)

    return match_by_iou(parts(), config.positive_iou, config.negative_iou, config.ties), None


def _by_alignment(config: LossConfig, outputs: Outputs, batch: Batch) -> Matches:
    scores = (outputs.logits.softmax(dim=2)[..., 1:] if config.background else outputs.logits.sigmoid()).mT
    x, y = outputs.priors_cxcywh[:, :2].T.contiguous()

    def parts() -> Iterator[Suitability]:
        for part in in_parts(batch.boxes, len(outputs.priors)):
            boxes, labels = batch.boxes[:, part], batch.labels[:, part, None]
            eligible = _holds_centre(boxes, outputs)
            # A tiny object may hold no centre: the nearest of the priors that fit it best can still serve.
            centres = (boxes[..., :2] + boxes[..., 2:]) / 2
            distance = (x - centres[..., :1]).abs() + (y - centres[..., 1:]).abs()
            fit = _prior_overlaps(config, outputs, boxes) - 1e-4 * distance
            eligible.scatter_(2, fit.argmax(dim=2, keepdim=True), True)
            overlaps = geometry.iou(boxes[:, :, None], outputs.boxes[:, None])
            own_scores = scores.gather(1, labels.clamp(min=0).expand_as(overlaps))
            yield Suitability(overlaps, own_scores, eligible & (labels >= 0))

    return match_aligned(parts())


def _prior_overlaps(config: LossConfig, outputs: Outputs, boxes: Tensor) -> Tensor:
    overlaps = geometry.iou(boxes[:, :, None], outputs.priors)
    if config.border == "ignore":
        return overlaps.masked_fill(_crosses_border(outputs.priors), -1)
    return overlaps


def _on_crowds(config: LossConfig, outputs: Outputs, crowds: Tensor) -> Tensor:
    """The priors that lie on such a region, or would be positive if it were an object."""
    on_crowd = torch.zeros_like(outputs.logits[..., 0], dtype=torch.bool)
    for part in in_parts(crowds, len(outputs.priors)):
        shared = geometry.intersection(crowds[:, part, None], outputs.priors)
        on_crowd |= shared.amax(dim=1) >= CROWD_COVER * geometry.area(outputs.priors)
        if config.matching == "aligned":
            on_crowd |= _holds_centre(crowds[:, part], outputs).any(dim=1)
    return on_crowd


def _holds_centre(boxes: Tensor, outputs: Outputs) -> Tensor:
    x, y = outputs.priors_cxcywh[:, :2].T.contiguous()
    x1, y1, x2, y2 = boxes[:, :, None].unbind(-1)
    return (x > x1) & (x < x2) & (y > y1) & (y < y2)


def _crosses_border(priors: Tensor) -> Tensor:
    return ((priors < 0) | (priors > 1)).any(dim=1)


def _softmax(config: LossConfig, logits: Tensor, targets: Targets) -> Tensor:
    loss = losses.softmax_loss(logits, targets.labels, targets.positive)
    if targets.unlabelled is None:
        return loss
    # A negative may be background, or of any class that is not labelled here.
    possible = logits.log_softmax(dim=2).masked_fill(F.pad(~targets.unlabelled, (1, 0)), -torch.inf)
    return torch.where(targets.positive, loss, -possible.logsumexp(dim=2))


def _focal(config: LossConfig, logits: Tensor, targets: Targets) -> Tensor:
    wanted = losses.one_hot(logits, targets.labels, targets.quality)
    by_class = losses.focal_loss(logits, wanted, config.focal_alpha, config.focal_gamma)
    return _sum_of_known(by_class, wanted, targets)


def _quality(config: LossConfig, logits: Tensor, targets: Targets) -> Tensor:
    wanted = losses.one_hot(logits, targets.labels, targets.quality)
    return _sum_of_known(losses.quality_loss(logits, wanted, config.focal_gamma), wanted, targets)


def _sum_of_known(by_class: Tensor, wanted: Tensor, targets: Targets) -> Tensor:
    if targets.unlabelled is not None:
        by_class = by_class.masked_fill(targets.unlabelled & (wanted == 0), 0)
    return by_class.sum(dim=2)


def _smooth_l1(config: LossConfig, outputs: Outputs, targets: Targets) -> Tensor:
    wanted = coder.encode(targets.boxes, outputs.priors_cxcywh, outputs.variances)
    return F.smooth_l1_loss(outputs.offsets, wanted, reduction="none", beta=config.smooth_l1_beta).sum(dim=2)


def _giou(config: LossConfig, outputs: Outputs, targets: Targets) -> Tensor:
    return 1 - geometry.generalised_iou(outputs.boxes, targets.boxes)


MATCHERS = {"iou": _by_iou, "aligned": _by_alignment}
CLASS_LOSSES = {"softmax": _softmax, "focal": _focal, "quality": _quality}
BOX_LOSSES = {"smooth_l1": _smooth_l1, "giou": _giou}
# From the class loss and the box loss of each prior to which priors count.
MINERS: dict[str, Callable[[LossConfig, Tensor, Tensor, Targets], Tensor]] = {
    "hard": lambda config, classes, boxes, targets: mining.hard_negatives(
        classes, targets.positive, targets.negative, config.negative_ratio, config.min_negatives
    ),
    "ohem": lambda config, classes, boxes, targets: mining.hardest_examples(
        classes + boxes, targets.positive, targets.negative, config.samples
    ),
    "random": lambda config, classes, boxes, targets: mining.random_sample(
        targets.positive, targets.negative, config.samples
    ),
    "none": lambda config, classes, boxes, targets: targets.positive | targets.negative,
}
# From the priors that count to N, and a factor on the box term: the RPN divides that one by its locations.
NORMALISERS: dict[str, Callable[[LossConfig, Tensor, Targets, Outputs], tuple[Tensor, float]]] = {
    "positives": lambda config, counted, targets, outputs: ((targets.quality * counted).sum(), 1),
    "samples": lambda config, counted, targets, outputs: (counted.sum().float(), 1),
    "locations": lambda config, counted, targets, outputs: (
        counted.sum().float(),
        config.samples / outputs.locations,
    ),
}
