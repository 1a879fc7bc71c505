"""Treats numbered image files as the frames of a video."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ssdcli.inference.video import USUAL_RATE

# The last number of a name, or a time of day with an optional fraction.
_FRAME_INDEX = re.compile(r"(\d\d[-_:.]\d\d[-_:.]\d\d([-_.]\d+)?|\d+)\D*$")
MIN_MEAN_LENGTH = 2  # with shorter sequences, the prefixes are part of the numbering


class FramePath(str):
    """The path of an image that is a frame of a sequence. Files have no frame rate, so USUAL_RATE applies."""

    number: int
    time: float
    rate: float


def is_numbered(path: str) -> bool:
    return bool(_FRAME_INDEX.search(Path(path).stem))


def split_sequences(paths: Iterable[str], every: int = 1) -> list[list[FramePath]]:
    """One sequence for each directory and name prefix, in numeric order, with every `every`th frame."""
    by_directory: dict[Path, list[str]] = defaultdict(list)
    for path in sorted(paths, key=_compute_sort_key):
        by_directory[Path(path).parent].append(path)
    sequences: list[list[str]] = []
    for directory_paths in by_directory.values():
        by_prefix: dict[str, list[str]] = defaultdict(list)
        for path in directory_paths:
            by_prefix[_FRAME_INDEX.sub("", Path(path).stem)].append(path)
        has_prefixes = len(directory_paths) >= MIN_MEAN_LENGTH * len(by_prefix)
        sequences += by_prefix.values() if has_prefixes else [directory_paths]
    return [
        [_create_frame_path(sequence[number], number, every) for number in range(0, len(sequence), every)]
        for sequence in sequences
    ]


def _compute_sort_key(path: str) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path))]


def _create_frame_path(path: str, number: int, every: int) -> FramePath:
    frame = FramePath(path)
    frame.number, frame.time, frame.rate = number, number / USUAL_RATE, USUAL_RATE / every
    return frame
