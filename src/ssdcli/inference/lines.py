"""A line in the picture, and when an object has crossed it."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ssdcli.core.errors import UsageError
from ssdcli.core.types import Size

Point = tuple[float, float]
MARGIN = 0.1  # of a box's shorter side. A centre nearer to the line is on neither side, however it jitters


class Line(NamedTuple):
    """In pixels. Forward is to the right of one who walks along it: downward, for a line drawn rightward."""

    x1: float
    y1: float
    x2: float
    y2: float

    @classmethod
    def of(cls, given: str | Sequence[float]) -> "Line":
        try:
            numbers = list(map(float, given.split(",") if isinstance(given, str) else given))
            line = cls(*(int(number) if number.is_integer() else number for number in numbers))
        except (TypeError, ValueError):
            line = None
        if not line or not math.isfinite(sum(line)) or math.dist(line[:2], line[2:]) < 2:
            raise UsageError(f"A line is X1,Y1,X2,Y2 in pixels, such as 0,200,640,200, not {given!r}.")
        return line

    def require_within(self, size_wh: Size) -> None:
        if any(max(self[at::2]) <= 0 or min(self[at::2]) >= side for at, side in enumerate(size_wh)):
            where, (width, height) = ",".join(map(str, self)), size_wh
            raise UsageError(f"The line {where} lies outside the {width}x{height} picture. Move it inside.")

    def side(self, point: Point) -> float:
        """How far forward of the line the point lies."""
        x, y = self.x2 - self.x1, self.y2 - self.y1
        return (x * (point[1] - self.y1) - y * (point[0] - self.x1)) / (math.hypot(x, y) or 1)

    def direction(self, start: Point, end: Point) -> int:
        """1 if the way between the points crosses it forward, -1 if backward, else 0."""
        way = Line(*start, *end)
        if self.side(start) * self.side(end) >= 0 or way.side(self[:2]) * way.side(self[2:]) > 0:
            return 0
        return 1 if self.side(end) > 0 else -1


@dataclass
class Crossings:
    line: Line
    forward: Counter[str] = field(default_factory=Counter)
    backward: Counter[str] = field(default_factory=Counter)

    def as_json(self) -> dict[str, Any]:
        return {"line": list(self.line), "forward": dict(self.forward), "backward": dict(self.backward)}
