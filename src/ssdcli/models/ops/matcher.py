"""Matching: which priors are positive, and for which object.

The tables of objects against priors come in parts, a few objects at a time. Only each object's best priors
are kept, so a crowded picture needs little more memory than a plain one.
"""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

NEGATIVE, IGNORED = -1, -2  # a match that is 0 or more is an object's index
CPU_PAIRS, GPU_PAIRS = 2**21, 2**25  # of objects and priors, in one part
CHOICES = 64  # an object that loses this many priors to better pairs gets none of its own
TIE = 0.9999  # of the best IoU: equal ones differ by rounding
GPU_ROUNDS = 16  # a GPU is not asked if the claims have settled

# Task-aligned assignment (Feng et al., "TOOD", 2021).
ALIGNED_PRIORS, SCORE_POWER, IOU_POWER = 10, 0.5, 6


class Suitability(NamedTuple):
    """Each is (batch, objects, priors)."""

    overlaps: Tensor  # of the predicted box with the object
    scores: Tensor  # predicted for its class
    eligible: Tensor  # whether the prior may serve it


def in_parts(boxes: Tensor, priors: int) -> list[slice]:
    """Slices of the objects in `boxes` (batch, objects, 4)."""
    size = max((CPU_PAIRS if boxes.is_cpu else GPU_PAIRS) // (len(boxes) * priors), 1)
    return [slice(start, start + size) for start in range(0, boxes.shape[1], size)]


def match_by_iou(
    parts: Iterable[Tensor], positive_iou: float, negative_iou: float, ties: bool = False
) -> Tensor:
    """The paper's matching. Priors between the two thresholds are ignored.

    parts: IoU as (batch, some objects, priors); -1 for padding and for pairs that may not match.
    ties: all priors that share an object's best IoU are positive, as in Faster R-CNN. An object that is
        smaller than the priors lies inside several, and nothing tells those apart.
    Returns (batch, priors): an object's index, NEGATIVE or IGNORED.
    """
    best_iou = best_object = None
    values, candidates, objects = [], [], 0
    is_tied: Tensor | bool = False
    for overlaps in parts:
        iou, owner = overlaps.max(dim=1)
        if best_iou is None or best_object is None:
            best_iou, best_object = iou, owner
        else:
            best_object = torch.where(iou > best_iou, owner + objects, best_object)
            best_iou = torch.maximum(iou, best_iou)
        best = overlaps.topk(min(CHOICES, overlaps.shape[2]), dim=2)
        if ties:
            is_tied |= ((overlaps >= TIE * best.values[..., :1]) & (overlaps > 0)).any(dim=1)
        values.append(best.values)
        candidates.append(best.indices)
        objects += overlaps.shape[1]
    assert best_iou is not None and best_object is not None
    unmatched = torch.where(best_iou < negative_iou, NEGATIVE, IGNORED)
    matches = torch.where((best_iou >= positive_iou) | is_tied, best_object, unmatched)
    # An object can lose one prior to each rival at most.
    own_values, own_candidates = (torch.cat(column, dim=1)[..., :objects] for column in (values, candidates))
    owner = _own_priors(own_values, own_candidates, matches.shape[1])
    return torch.where(owner >= 0, owner, matches)


def _own_priors(values: Tensor, candidates: Tensor, priors: int) -> Tensor:
    """Gives every object a prior of its own, as taking the best remaining pair over and over would.

    values, candidates: (batch, objects, choices), each object's best IoUs and their priors.
    In each round all objects claim their best prior that no better pair holds. The n best pairs are
    settled after n rounds, and usually all are after two. Returns (batch, priors): the owner, or -1.
    """
    batch, objects, choices = values.shape
    order = values.flatten(1).argsort(dim=1, descending=True, stable=True)
    rank = order.argsort(dim=1).view_as(values).int()  # a strict order of pairs, even among equal IoUs
    free = objects * choices
    rank = rank.masked_fill(values < 0, free)

    holder = rank.new_full((batch, priors), free)  # the rank of the pair that holds each prior
    for _ in range(objects if values.is_cpu else min(objects, GPU_ROUNDS)):
        available = rank <= holder.gather(1, candidates.flatten(1)).view_as(rank)
        claim, choice = rank.masked_fill(~available, free).min(dim=2, keepdim=True)
        claimed = holder.scatter_reduce(1, candidates.gather(2, choice)[..., 0], claim[..., 0], "amin")
        if values.is_cpu and torch.equal(claimed, holder):  # on a GPU, looking costs more than going on
            break
        holder = claimed
    owner = order.gather(1, holder.clamp(max=free - 1).long()) // choices
    return owner.masked_fill(holder == free, -1)


def match_aligned(parts: Iterable[Suitability]) -> tuple[Tensor, Tensor]:
    """Each object takes the priors whose predictions already suit it best, in class and in place.

    Returns the matches, and the score from 0 to 1 that each positive should learn; both (batch, priors).
    """
    picks = []
    for overlaps, scores, eligible in parts:
        alignment = (scores.pow(SCORE_POWER) * overlaps.pow(IOU_POWER)).clamp(min=1e-30) * eligible
        best = alignment.topk(min(ALIGNED_PRIORS, alignment.shape[2]), dim=2)
        picks.append((best.values, best.indices, overlaps.gather(2, best.indices)))
    by_prior = torch.zeros_like(overlaps[:, 0])
    alignment, priors, overlaps = (torch.cat(column, dim=1) for column in zip(*picks, strict=True))

    owner, won = _settle_rivals(priors, overlaps.masked_fill(alignment == 0, -1), by_prior.shape[1])
    alignment = alignment * won
    # An object's best prior learns the best IoU reached; the others learn less, in proportion.
    peak = (overlaps * won).amax(dim=2, keepdim=True)
    quality = alignment / alignment.amax(dim=2, keepdim=True).clamp(min=1e-30) * peak
    return owner, by_prior.scatter_reduce(1, priors.flatten(1), quality.flatten(1), "amax")


def _settle_rivals(wanted: Tensor, overlaps: Tensor, priors: int) -> tuple[Tensor, Tensor]:
    """A prior that several objects want goes to the one that it overlaps most; -1 is no wish.

    Returns each prior's owner or NEGATIVE, and for each wish (batch, objects, wishes) whether it won.
    """
    batch, objects, wishes = wanted.shape
    places, overlaps = wanted.flatten(1), overlaps.flatten(1)
    wisher = torch.arange(objects * wishes, device=wanted.device).expand_as(places) // wishes
    best = overlaps.new_zeros(batch, priors).scatter_reduce(1, places, overlaps, "amax")
    claims = wisher.masked_fill(overlaps < best.gather(1, places), objects)
    owner = places.new_full((batch, priors), objects).scatter_reduce(1, places, claims, "amin")
    won = (owner.gather(1, places) == wisher) & (overlaps >= 0)
    return owner.masked_fill(owner == objects, NEGATIVE), won.view_as(wanted)
