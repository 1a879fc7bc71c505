"""Finds consecutive frames of video clips, also from a moving camera."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ssdcli.core.types import Array
from ssdcli.formats.paths import plain_split

MAX_SHIFT = 3  # thumbnail pixels between two frames: about a fifth of the view
MIN_CLIP_CORRELATION = 0.8  # the median over a sequence's adjacent pairs
MIN_CORRELATION_MARGIN = 0.1  # of that median over the distant pairs' median
MIN_SHOT_CORRELATION = 0.7  # a lower value between adjacent frames of a clip is a cut
MIN_SEQUENCE_LENGTH, MAX_SAMPLED_PAIRS, BATCH_SIZE = 4, 32, 256
_CLIP_NAME = re.compile(
    r"(?<![a-z])(?:(?:frame|frm|mp4|avi|mov|mkv)[-_ .#]*$|(?:clip|vid|video|seq|sequence)[-_ ]?\d+\D)",
    re.IGNORECASE,
)
FrameKey = tuple[str, str, int]  # a file name's prefix, suffix and frame number


def find_frame_pairs(paths: Sequence[Path], frame_keys: Sequence[FrameKey], thumbnails: Array) -> Array:
    """(2, n) indices of adjacent frames, by their names or else by their pixels."""
    sequences = _group_sequences(paths, frame_keys)
    named = {key for key in sequences if _CLIP_NAME.search(f"{key[0].name}/{key[1]}")}
    if len(named) < 2:  # one sequence of `frame_N` files often joins many clips, so its pixels decide
        named = set()
    pairs = [np.zeros((2, 0), int)]
    for key, indices in sequences.items():
        adjacent = np.stack([indices[:-1], indices[1:]])
        if key in named:
            pairs.append(adjacent)
        elif _is_clip(indices, thumbnails):
            pairs.append(adjacent[:, _correlate_shifted(thumbnails, *adjacent) >= MIN_SHOT_CORRELATION])
    return np.concatenate(pairs, axis=1)


def _group_sequences(
    paths: Sequence[Path], frame_keys: Sequence[FrameKey]
) -> dict[tuple[Path, str, str], Array]:
    """Indices in frame order, by directory, prefix and suffix. A sequence may span the split directories."""
    directories = {
        parent: Path(*itertools.filterfalse(plain_split, parent.parts))
        for parent in {x.parent for x in paths}
    }
    sequences = defaultdict(list)
    for index in sorted(range(len(paths)), key=lambda index: frame_keys[index][2]):
        prefix, suffix, frame_number = frame_keys[index]
        if frame_number >= 0:
            sequences[directories[paths[index].parent], prefix, suffix].append(index)
    return {key: np.array(indices) for key, indices in sequences.items() if len(indices) > 1}


def _is_clip(indices: Array, thumbnails: Array) -> bool:
    """In a clip, adjacent images are similar, and more so than distant ones."""
    count = len(indices)
    if count < MIN_SEQUENCE_LENGTH:
        return False
    starts = np.random.default_rng(0).permutation(count - 1)[:MAX_SAMPLED_PAIRS]
    adjacent, distant = (
        np.median(_correlate_shifted(thumbnails, indices[starts], indices[(starts + gap) % count]))
        for gap in (1, count // 2)
    )
    return bool(adjacent >= max(MIN_CLIP_CORRELATION, distant + MIN_CORRELATION_MARGIN))


def _correlate_shifted(thumbnails: Array, first: Array, second: Array) -> Array:
    """For each pair, the best correlation of the first's center with a shifted window of the second."""
    correlations = []
    for start in range(0, len(first), BATCH_SIZE):
        batch = slice(start, start + BATCH_SIZE)
        centers = thumbnails[first[batch], MAX_SHIFT:-MAX_SHIFT, MAX_SHIFT:-MAX_SHIFT]
        windows = sliding_window_view(thumbnails[second[batch]], centers.shape[1:], (1, 2))
        products = np.einsum("nij,nyxij->nyx", normalize_patches(centers), normalize_patches(windows))
        correlations.append(products.max(axis=(1, 2)))
    return np.concatenate(correlations)


def normalize_patches(patches: Array) -> Array:
    """Zero mean and unit norm over the last two axes, so that dot products are correlations."""
    centered = patches - patches.mean(axis=(-2, -1), keepdims=True, dtype=np.float32)
    centered /= np.maximum(np.sqrt(np.einsum("...ij,...ij->...", centered, centered)), 1e-6)[..., None, None]
    return centered
