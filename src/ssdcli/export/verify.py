"""Checks an export against the torch model that it came from, on real photos."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from ssdcli.core.detections import Detections
from ssdcli.core.errors import SsdError
from ssdcli.core.images import read_picture
from ssdcli.core.resizing import resize
from ssdcli.core.types import Array, Size
from ssdcli.inference.backends import Backend
from ssdcli.models.ops.nms import select
from ssdcli.models.protocol import Model
from ssdcli.zoo.locate import SAMPLES

TOLERANCE = 2e-3  # of a score, and of a corner as a fraction of the input
MIN_AGREEING = 0.9  # a near tie at a threshold or a cap can fall either way


def probe_pictures(size_wh: Size) -> Array:
    return np.stack([resize(read_picture(path).pixels, size_wh) for path in sorted(SAMPLES.glob("*.jpg"))])


def verify_predictions(
    model: Model, predict: Callable[[Array], Sequence[Array]], tolerance: float = TOLERANCE
) -> float:
    """Compares every box and score before NMS: a model may detect nothing in these photos.

    Returns the largest difference, or raises.
    """
    pictures = probe_pictures(model.card.model.size)
    (boxes, scores), (their_boxes, their_scores) = _predictions(model, pictures), predict(pictures)
    boxes, their_boxes = boxes.clip(0, 1), their_boxes.clip(0, 1)
    if model.selects_candidates:  # their rows need not be ours
        best = map(_best_candidates, their_boxes, their_scores)
        gap = np.max([_distance_to_candidates(model, *own) for own in zip(best, boxes, scores, strict=True)])
    else:
        gap = np.max([np.abs(boxes - their_boxes).max(), np.abs(scores - their_scores).max()])
    if not gap <= tolerance:
        raise _differs(f"by {gap:.2g} before NMS")
    return float(gap)


def verify_detections(
    model: Model, backend: Backend, clips_first: bool = False, tolerance: float = TOLERANCE
) -> float:
    """Runs a batch of 3 and one of 1. Returns the largest difference, or raises."""
    card, worst = model.card, 0.0
    pictures = probe_pictures(card.model.size)
    boxes, scores = _predictions(model, pictures)
    expected = select(
        torch.from_numpy(boxes.clip(0, 1) if clips_first else boxes), torch.from_numpy(scores), card.detect
    )
    for batch in slice(None), slice(1):
        found = backend(pictures[batch], card.detect.min_score)
        for at, (ours, theirs) in enumerate(zip(expected[batch], found, strict=True)):
            # Equal scores may be picked in any order, so a detection is sought among all candidates.
            gap = _distance_to_candidates(model, theirs, boxes[at].clip(0, 1), scores[at])
            both = min(len(ours), len(theirs))
            agreeing = (np.abs(ours.scores[:both] - theirs.scores[:both]) <= tolerance).sum()
            if not gap <= tolerance or agreeing + 1 < MIN_AGREEING * max(len(ours), len(theirs)):
                raise _differs(f"by {gap:.2g}; {agreeing} of {len(ours)} detections agree")
            worst = max(worst, gap)
    return worst


def _predictions(model: Model, pictures: Array) -> tuple[Array, Array]:
    with torch.inference_mode():
        boxes, scores = model.predict(torch.from_numpy(pictures))
    return boxes.numpy(), scores.numpy()


def _best_candidates(boxes: Array, scores: Array) -> Detections:
    rows = np.argsort(-scores.max(axis=1))[:100]
    return Detections.of(boxes[rows], scores[rows].max(axis=1), scores[rows].argmax(axis=1))


def _distance_to_candidates(model: Model, found: Detections, boxes: Array, scores: Array) -> float:
    gaps = [
        np.maximum(np.abs(boxes - box).max(axis=1), np.abs(scores[:, label] - score)).min()
        for box, score, label in zip(found.boxes, found.scores, found.labels, strict=True)
    ]
    # A near tie among a first stage's boxes changes a few of the candidates.
    return float(np.quantile(gaps or [0], MIN_AGREEING if model.selects_candidates else 1, method="lower"))


def _differs(how: str) -> SsdError:
    return SsdError(
        f"The export differs from the model ({how}), so it was not kept. "
        "Upgrade torch, onnxscript and onnxruntime, then try again."
    )
