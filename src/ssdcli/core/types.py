"""What the layers hand to each other. Boxes are float32 x1, y1, x2, y2 in continuous 0-based pixels."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Size = tuple[int, int]  # width, height
ValueRange = tuple[float, ...]  # the values that a picture of over 8 bits shows as black and white; or empty
Progress = Callable[[str, int, int], None]  # what is being done, how much is done, out of how much
Notify = Callable[[str], None]  # is told what the user must know
DIGEST_LENGTH = 12  # hex digits: among a million photos, a false match has a chance of 1 in 500


def no_progress(task: str, done: int, total: int) -> None:
    """The `Progress` that shows nothing."""


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """One picture and its objects."""

    id: str | int  # the data set's own name for it, as result files use it
    path: Path
    size_wh: Size  # upright
    boxes: Array  # (n, 4)
    labels: Array  # (n,) indices into the data set's classes
    difficult: Array  # (n,) VOC: trained on, not scored
    crowd: Array  # (n,) a crowd, or a box marked to be ignored: neither object nor background
    areas: Array  # (n,) for COCO's size buckets
    digest: str = ""  # of the photo's bytes
    unlabelled: Array | None = None  # (classes,) those that nobody has looked for in it, if any
    origin: int = 0  # which of several data sets it is from
