"""Matches detections to tracks: ByteTrack's IoU stages (Zhang et al., 2022), plus one by center distance."""

import math
from collections.abc import Sequence

import numpy as np

from ssdcli.core.boxes import area, pairwise_iou
from ssdcli.core.detections import Detections
from ssdcli.core.types import Array
from ssdcli.inference.motion import Motion

MIN_IOU, MIN_WEAK_IOU = 0.1, 0.3  # of a box with its track's predicted box
DUPLICATE_IOU = 0.8  # boxes of different classes with this IoU are one object; a rider and a bike have less
MAX_SIZE_RATIO = 2  # between a track and a box that are matched by distance
MAX_DISTANCE = 5  # from the predicted center, in box sizes
MAX_SPEED = 15  # in box sizes per second; widens the gate of a track whose velocity is unknown
AMBIGUITY_RATIO = 1.5  # a distance match is ambiguous if an alternative is at most this much farther


def find_primary_indices(detections: Detections) -> Array:
    """For each detection, the index of the best detection of the same object: usually its own index."""
    primary_indices = np.arange(len(detections))
    if len(set(detections.labels.tolist())) > 1:
        is_duplicate = pairwise_iou(detections.boxes, detections.boxes) >= DUPLICATE_IOU
        is_duplicate &= detections.labels[:, None] != detections.labels
        for index, better_index in np.argwhere(np.tril(is_duplicate)).tolist():
            if primary_indices[index] == index and primary_indices[better_index] == better_index:
                primary_indices[index] = better_index
    return primary_indices


def match_detections(
    motions: Sequence[Motion],
    boxes: Array,
    is_strong: Array,
    is_same_class: Array,
    time: float,
    interval: float,
) -> tuple[dict[int, int], bool]:
    """Returns a track index for each matched box index, and whether a match was ambiguous.

    `is_same_class` has a row for each track. Tracks without a recent detection take part in every stage.
    """
    matches: dict[int, int] = {}
    if not motions or not len(boxes):
        return matches, False
    predicted = np.array([motion.predict_box(time) for motion in motions], np.float32)
    iou = pairwise_iou(predicted, boxes)
    _match_greedily(-iou, is_same_class & is_strong & (iou >= MIN_IOU), matches)
    _match_greedily(-iou, is_strong & (iou >= MIN_WEAK_IOU), matches)
    _match_greedily(-iou - is_same_class, ~is_strong & (iou >= MIN_WEAK_IOU), matches)
    if len(matches) == len(motions) or all(index in matches for index in np.flatnonzero(is_strong)):
        return matches, False

    track_sizes = np.array([[motion.last.size] for motion in motions])
    offsets = (predicted[:, :2] + predicted[:, 2:])[:, None] - (boxes[:, :2] + boxes[:, 2:])
    distances = np.linalg.norm(offsets, axis=2) / 2 / track_sizes
    size_ratios = np.sqrt(area(boxes)) / track_sizes
    is_allowed = is_same_class & is_strong & (size_ratios <= MAX_SIZE_RATIO)
    is_allowed &= size_ratios >= 1 / MAX_SIZE_RATIO
    is_allowed &= distances <= np.array([[_compute_gate(motion, time, interval)] for motion in motions])
    is_allowed[list(matches.values())] = False
    is_allowed[:, list(matches)] = False
    is_ambiguous = False
    for track_index, box_index in _match_greedily(distances, is_allowed, matches):
        is_close = is_allowed & (distances <= AMBIGUITY_RATIO * distances[track_index, box_index])
        is_ambiguous |= bool(is_close[track_index].sum() > 1 or is_close[:, box_index].sum() > 1)
    return matches, is_ambiguous


def _compute_gate(motion: Motion, time: float, interval: float) -> float:
    """The maximum distance of a match from the predicted center, in box sizes."""
    elapsed = time - motion.last.time
    if motion.observation_count == 1:  # after a missed frame, a distant box is more likely another object
        return min(MAX_DISTANCE / 2 + MAX_SPEED * elapsed, MAX_DISTANCE) if elapsed < 2.5 * interval else 0.5
    displacement = math.hypot(*motion.velocity) * elapsed / motion.last.size
    return min(0.5 * (1 + elapsed + displacement), MAX_DISTANCE)


def _match_greedily(costs: Array, is_allowed: Array, matches: dict[int, int]) -> list[tuple[int, int]]:
    """Adds to `matches` in order of ascending cost. Returns the new (track index, box index) pairs."""
    track_indices, box_indices = np.nonzero(is_allowed)
    order = np.argsort(costs[track_indices, box_indices], kind="stable")
    matched_tracks, pairs = set(matches.values()), []
    for track_index, box_index in zip(
        track_indices[order].tolist(), box_indices[order].tolist(), strict=True
    ):
        if box_index not in matches and track_index not in matched_tracks:
            matches[box_index] = track_index
            matched_tracks.add(track_index)
            pairs.append((track_index, box_index))
    return pairs
