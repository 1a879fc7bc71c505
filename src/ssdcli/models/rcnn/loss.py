"""The second stage's loss: cross-entropy, and lambda times smooth L1 on the positives, over a few regions."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ssdcli.config.schema import LossConfig
from ssdcli.models.ops import boxes as geometry
from ssdcli.models.ops import coder, mining
from ssdcli.models.ops.matcher import NEGATIVE, in_parts, match_by_iou
from ssdcli.models.ops.survivors import survivors
from ssdcli.models.protocol import Batch, LossTerm
from ssdcli.models.rcnn.heads import Judge
from ssdcli.models.rcnn.proposals import NMS_IOU, Regions
from ssdcli.models.ssd.loss import CLASS_LOSSES, CROWD_COVER, Targets

POSITIVE_IOU, POSITIVE_SHARE = 0.5, 0.25
VARIANCES = 0.1, 0.2
UNLABELED_PROPOSALS = 128


def region_loss(config: LossConfig, judge: Judge, proposals: Regions, batch: Batch) -> dict[str, LossTerm]:
    """`judge` takes fractions of the input here."""
    with torch.no_grad():
        # The objects join the proposals, so that there are positives from the first step on.
        boxes = torch.cat([proposals.boxes, batch.boxes], dim=1)
        targets = _targets(Regions(boxes, torch.cat([proposals.is_real, batch.labels >= 0], dim=1)), batch)
        if config.roi_mining == "ohem":
            class_loss, box_loss = _losses(config, judge, boxes, targets)
            counted = hardest_apart(boxes, class_loss + box_loss, targets, config.roi_samples)
        else:
            counted = mining.random_sample(
                targets.positive, targets.negative, config.roi_samples, POSITIVE_SHARE
            )
        chosen = counted.float().topk(min(config.roi_samples, counted.shape[1]), dim=1).indices
        counted = counted.gather(1, chosen)
        own = (geometry.take(x, chosen) if x.ndim == 3 else x.gather(1, chosen) for x in targets[:5])
        targets = Targets(*own, targets.unlabelled)  # type: ignore[call-arg]
    class_loss, box_loss = _losses(config, judge, geometry.take(boxes, chosen), targets)
    count = counted.sum().float()
    return {
        "roi_class": LossTerm((class_loss * counted).sum(), count),
        "roi_box": LossTerm((box_loss * counted).sum(), count),
    }


@torch.no_grad()
def find_unlabeled_objects(roi_head: Judge, proposals: Regions, batch: Batch) -> Tensor:
    """Returns ignore regions for the RPN: proposals that may be of a class without labels in their image.

    The RPN has one output for all classes, so masking that output would leave it without negatives.
    """
    if not batch.unlabelled.numel():
        return batch.crowds[:, :0]
    boxes, is_real = (values[:, :UNLABELED_PROPOSALS] for values in proposals)
    background, classes = roi_head(boxes)[0].softmax(dim=2).tensor_split([1], dim=2)
    is_unlabeled = (classes * batch.unlabelled[:, None]).sum(dim=2) > background[..., 0]
    return boxes * (is_unlabeled & is_real)[..., None]


def hardest_apart(boxes: Tensor, loss: Tensor, targets: Targets, samples: int) -> Tensor:
    """OHEM (Shrivastava et al., 2016). NMS by loss comes first, or one hard spot would take every place."""
    apart = survivors(boxes, loss.masked_fill(~(targets.positive | targets.negative), -1), NMS_IOU)
    return mining.hardest_examples(loss, targets.positive & apart, targets.negative & apart, samples)


def _targets(regions: Regions, batch: Batch) -> Targets:
    boxes, is_real = regions
    overlaps = (
        geometry.iou(batch.boxes[:, part, None], boxes[:, None]).masked_fill(
            (batch.labels[:, part, None] < 0) | ~is_real[:, None], -1
        )
        for part in in_parts(batch.boxes, boxes.shape[1])
    )
    matches = match_by_iou(overlaps, POSITIVE_IOU, POSITIVE_IOU)
    on_crowd = geometry.intersection(batch.crowds[:, :, None], boxes[:, None])
    on_crowd = (on_crowd >= CROWD_COVER * geometry.area(boxes)[:, None]).any(dim=1)
    positive, matched = matches >= 0, matches.clamp(min=0)
    return Targets(
        positive,
        (matches == NEGATIVE) & is_real & ~on_crowd,
        geometry.take(batch.boxes, matched),
        batch.labels.gather(1, matched).clamp(min=0),
        positive.float(),
        batch.unlabelled[:, None] if batch.unlabelled.numel() else None,
    )


def _losses(config: LossConfig, judge: Judge, boxes: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
    logits, offsets = judge(boxes)
    own_class = (targets.labels + 1).clamp(max=offsets.shape[2] - 1)  # or the one box that serves all
    offsets = offsets.gather(2, own_class[..., None, None].expand(-1, -1, 1, 4))[:, :, 0]
    wanted = coder.encode(targets.boxes, geometry.to_cxcywh(boxes), VARIANCES)
    box_loss = F.smooth_l1_loss(offsets, wanted, reduction="none").sum(dim=2)
    return CLASS_LOSSES["softmax"](
        config, logits, targets
    ), box_loss * targets.quality * config.roi_box_weight
