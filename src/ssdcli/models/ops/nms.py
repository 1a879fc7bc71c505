"""Candidate selection and NMS in torch, as a few large operations over all pictures, which suits a GPU."""

import numpy as np
import torch
from torch import Tensor

from ssdcli.core import nms
from ssdcli.core.detections import Detections
from ssdcli.models.ops.boxes import iou, take

CANDIDATES = 1024  # of a picture, the best of all classes
ROUNDS = 12


def select(boxes: Tensor, scores: Tensor, limits: nms.Limits) -> list[Detections]:
    """From what a model predicts to each picture's detections, by the way that is faster on its device."""
    if boxes.is_cpu:
        pictures = zip(boxes.numpy(), scores.mT.contiguous().numpy(), strict=True)
        return [nms.select(*picture, limits) for picture in pictures]
    return select_at_once(boxes, scores, limits)


def select_at_once(boxes: Tensor, scores: Tensor, limits: nms.Limits) -> list[Detections]:
    return read_shortlist(shortlist(boxes, scores, limits, limits.min_score), boxes, scores, limits)


def read_shortlist(table: Tensor, boxes: Tensor, scores: Tensor, limits: nms.Limits) -> list[Detections]:
    """The host waits once, for `table`. An image that exceeded the fixed work is redone on the CPU."""
    return [
        Detections.of(rows[:count, :4], rows[:count, 4], rows[:count, 5])
        if rows[0, 6]
        else select(boxes[index, None].cpu(), scores[index, None].cpu(), limits)[0]
        for index, rows in enumerate(table.cpu().numpy())
        for count in [np.count_nonzero(rows[:, 4])]
    ]


def shortlist(boxes: Tensor, scores: Tensor, limits: nms.Limits, min_score: Tensor | float) -> Tensor:
    """NMS among the best candidates, in a fixed amount of work. `min_score` can be a CUDA graph's input.

    Returns (batch, detections, 7): box, score, label, and whether the picture's result is that of whole NMS.
    """
    k = min(limits.per_class, scores.shape[1])
    values, priors = scores.mT.topk(k, dim=2, sorted=False)  # (batch, classes, k)
    count = min(CANDIDATES, k * scores.shape[2])
    is_all = (values > min_score).sum(dim=(1, 2)) <= count
    values, best = values.flatten(1).topk(count, dim=1)
    candidates, labels = take(boxes, priors.flatten(1).gather(1, best)), best // k

    # Greedy NMS as a fixed point: a box stays if no better box that stays overlaps it.
    overlaps = iou(candidates[:, :, None], candidates[:, None]) > limits.nms_iou
    beats = (overlaps & (labels[:, :, None] == labels[:, None])).triu(1)
    stays = alive = values > min_score
    for _ in range(ROUNDS):
        stays, before = alive & ~(beats & stays[..., None]).any(dim=1), stays
    # No box is suppressed by a worse one, so enough survivors make the other candidates irrelevant.
    is_exact = (stays == before).all(dim=1) & (is_all | (stays.sum(dim=1) >= limits.max_detections))

    values, keep = (values * stays).topk(min(limits.max_detections, count), dim=1)
    columns = torch.stack([values, labels.gather(1, keep), is_exact[:, None].expand_as(keep)], dim=2)
    return torch.cat([take(candidates, keep).clamp(0, 1), columns], dim=2)
