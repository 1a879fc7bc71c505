"""What was found in one picture."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from ssdcli.core.drawing import class_colour, draw_boxes
from ssdcli.core.errors import UsageError
from ssdcli.core.images import Source, encode, to_picture
from ssdcli.core.types import Array, ValueRange

NOTEBOOK_SIDE = 1024


class ClassNames(list[str]):
    """A list that gives a mask when it is compared with one name, as an array would."""

    def __eq__(self, other: object) -> Any:
        if isinstance(other, str):
            return np.array([name == other for name in self], bool)
        return super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return ~(self == other) if isinstance(other, str) else super().__ne__(other)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Detections:
    """Best first. A `Detector` also tells them its classes and their picture."""

    boxes: Array  # (n, 4)
    scores: Array  # (n,)
    labels: Array  # (n,) indices into `classes`
    classes: Sequence[str] = ()
    source: Source | None = None
    value_range: ValueRange = ()  # by which `source` was read
    tracks: Array | None = None  # (n,) from a `Tracker`: an object keeps its number from frame to frame

    @classmethod
    def of(cls, boxes: Any = (), scores: Any = (), labels: Any = ()) -> "Detections":
        return cls(
            np.asarray(boxes, np.float32).reshape(-1, 4),
            np.asarray(scores, np.float64),
            np.asarray(labels, np.int64),
        )

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, keep: Array | slice | Sequence[int] | int) -> "Detections":
        """An integer gives `Detections` of length 1, as in supervision."""
        if isinstance(keep, bool | np.bool):
            raise TypeError(f"Detections take a mask with one value per detection, got {keep}.")
        keep = [int(keep)] if isinstance(keep, int | np.integer) else keep
        columns = self.boxes[keep], self.scores[keep], self.labels[keep]
        tracks = None if self.tracks is None else self.tracks[keep]
        return Detections(*columns, self.classes, self.source, self.value_range, tracks)

    def __iter__(self) -> Iterator["Detections"]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {name}" for name, count in Counter(self.names).most_common())
        return f"<Detections: {counts or 'none'}>"

    @property
    def names(self) -> ClassNames:
        """Each detection's class."""
        return ClassNames(
            self.classes[label] if self.classes else str(label) for label in self.labels.tolist()
        )

    def draw(self, picture: Source | None = None) -> Image.Image:
        """A copy of the picture that they were found in, or of `picture`, with the boxes on it."""
        picture = self.source if picture is None else picture
        if picture is None:
            raise UsageError("These detections do not know their picture. Pass it to draw().")
        captions = [f"{name} {score:.2f}" for name, score in zip(self.names, self.scores, strict=True)]
        if self.tracks is not None:
            captions = [f"#{track} {text}" for track, text in zip(self.tracks, captions, strict=True)]
        pixels = to_picture(picture, value_range=self.value_range).pixels
        return draw_boxes(pixels, self.boxes, captions, [class_colour(label) for label in self.labels])

    def _repr_jpeg_(self) -> bytes | None:
        """How a notebook shows them."""
        if self.source is None:
            return None
        image = self.draw()
        image.thumbnail((NOTEBOOK_SIDE, NOTEBOOK_SIDE))
        return encode(image, "JPEG")
