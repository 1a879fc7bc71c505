"""How well a grid of priors covers a data set's objects."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from ssdcli.config.card import Card
from ssdcli.core.boxes import area, corners, from_cxcywh, iou
from ssdcli.core.resizing import fitted
from ssdcli.core.types import Array, Sample
from ssdcli.models.ops import boxes as geometry
from ssdcli.models.ops.matcher import in_parts, match_by_iou
from ssdcli.models.ssd.priors import Level, prior_boxes

COVERED_IOU = 0.5
MAX_PICTURES, MAX_OBJECTS = 2000, 20_000  # enough for a share, and for shapes
SIZE_EDGES = (8, 16, 32, 64, 128)  # input pixels
TINY_OBJECT, TOO_MANY_TINY = 8, 0.25
CLASS_SHARE, CLASS_OBJECTS = 0.25, 10  # a class is warned of under that share, if it has this many objects


class Coverage(NamedTuple):
    """One entry for each object."""

    boxes: Array  # in fractions of the input
    labels: Array
    sides: Array  # the square root of its area, in input pixels
    ious: Array  # with the best of the priors that the matcher gives it

    def share(self, among: Array | slice = slice(None)) -> float | None:
        ious = self.ious[among]
        return float((ious >= COVERED_IOU).mean()) if len(ious) else None

    def by_size(self) -> dict[str, Array]:
        edges = zip((0, *SIZE_EDGES), (*SIZE_EDGES, np.inf), strict=True)
        names = {(low, high): f"{low} to {high}" if high < np.inf else f"over {low}" for low, high in edges}
        return {name: (self.sides >= low) & (self.sides < high) for (low, high), name in names.items()}


def measure_coverage(
    card: Card, levels: Sequence[Level], samples: Sequence[Sample], thoroughness: float = 1
) -> Coverage:
    priors = from_cxcywh(prior_boxes(levels, card.priors.clip))
    samples = [sample for sample in samples if not sample.crowd.all()]
    excess = max(len(samples) / MAX_PICTURES, sum(len(sample.boxes) for sample in samples) / MAX_OBJECTS)
    samples = samples[:: math.ceil(excess / thoroughness)]
    by_picture = [_as_the_network_sees(sample, card) for sample in samples]
    boxes = np.concatenate(by_picture)
    return Coverage(
        boxes,
        np.concatenate([sample.labels[~sample.crowd] for sample in samples]),
        np.sqrt(area(boxes * corners(card.model.size))),
        np.concatenate([_best_matched_iou(own, priors) for own in by_picture]),
    )


def poor_coverage(card: Card, levels: Sequence[Level], samples: Sequence[Sample]) -> str:
    """A warning, or nothing."""
    coverage = measure_coverage(card, levels, samples, thoroughness=0.1)
    if (tiny := (coverage.sides < TINY_OBJECT).mean()) > TOO_MANY_TINY:
        return f"{tiny:.0%} of the objects are under {TINY_OBJECT} input pixels. Try --tile."
    if card.training.loss and card.training.loss.matching == "aligned":
        return ""  # that matcher ranks the predicted boxes, so the priors' IoU does not limit it
    remedy = "See `ssd priors --dataset D --fit`."
    warnings = [_too_few(coverage, 0.75, remedy)]
    # A rare class hardly moves the share of all objects, but without priors it scores 0.
    for label, name in enumerate([] if card.model.class_agnostic else card.classes):
        if (own := coverage.labels == label).sum() >= CLASS_OBJECTS:
            warnings.append(_too_few(coverage, CLASS_SHARE, remedy, own, f"'{name}' objects"))
    return next(filter(None, warnings), "")


def _too_few(
    coverage: Coverage, least: float, remedy: str, among: Array | slice = slice(None), name: str = "objects"
) -> str:
    share = coverage.share(among) or 0
    return f"Only {share:.0%} of the {name} have a prior at IoU 0.5. {remedy}" if share < least else ""


def _as_the_network_sees(sample: Sample, card: Card) -> Array:
    """In fractions of the picture, or of the tile that holds each box's centre."""
    seen = corners(sample.size_wh).clip(max=card.detect.tile or np.inf)
    boxes = sample.boxes[~sample.crowd] / seen
    boxes -= np.tile(np.floor((boxes[:, :2] + boxes[:, 2:]) / 2), 2)
    if card.model.keep_proportions:
        boxes *= corners(fitted(seen[:2].tolist(), card.model.size)) / corners(card.model.size)
    return boxes


def _best_matched_iou(boxes: Array, priors: Array) -> Array:
    objects, grid = torch.from_numpy(boxes)[None], torch.from_numpy(priors)
    parts = (geometry.iou(objects[:, part, None], grid) for part in in_parts(objects, len(priors)))
    matches = match_by_iou(parts, COVERED_IOU, COVERED_IOU)[0].numpy()
    owners, best = matches[matches >= 0], np.zeros(len(boxes), np.float32)
    np.maximum.at(best, owners, iou(boxes[owners], priors[matches >= 0]))
    return best
