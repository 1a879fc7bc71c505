"""Detections on their way into a file, and out of one."""

import dataclasses
from typing import Any, NamedTuple

from ssdcli.core.detections import Detections
from ssdcli.core.types import Size
from ssdcli.formats.provenance import Provenance

MODEL_LABELLED = "Model-labelled by ssd. Correct the boxes before you train or score on them."


class Found(NamedTuple):
    label: str
    score: float
    box: list[float]
    track: int | None = None


class Row(NamedTuple):
    """One detection, as a results file gives it."""

    picture: str  # an id or a path
    found: Found


@dataclasses.dataclass(frozen=True)
class Entry:
    """What `detect` found in one picture or frame."""

    image: str
    size_wh: Size
    detections: list[Found]
    frame: dict[str, Any] = dataclasses.field(default_factory=dict)  # a video's `frame` and `time`
    is_tracked: bool = False
    digest: str = ""  # of the image file; a frame has none
    provenance: Provenance | None = None  # JSON stores it where it changes, so usually in the first entry

    @classmethod
    def of(cls, image: str, size_wh: Size, found: Detections, **frame: Any) -> "Entry":
        columns = found.names, found.scores.round(6).tolist(), found.boxes.astype(float).round(2).tolist()
        tracks = [] if found.tracks is None else [found.tracks.tolist()]
        return cls(image, size_wh, list(map(Found, *columns, *tracks)), frame, bool(tracks))

    @property
    def as_labels(self) -> list[Found]:
        """A box clipped to a sliver at the picture's edge is no label."""
        return [one for one in self.detections if min(one.box[2] - one.box[0], one.box[3] - one.box[1]) >= 1]
