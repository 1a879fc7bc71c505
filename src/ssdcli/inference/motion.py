"""The motion model of one track: its predicted box, and its path outside the observed frames."""

import math
from collections import deque
from typing import NamedTuple

from ssdcli.core.types import Size
from ssdcli.inference.lines import Point

Box = tuple[float, float, float, float]
SMOOTHING_SECONDS = 0.25  # time constant of the velocity's exponential moving average
WAYPOINT_SPACING = 0.25  # in box sizes; a shorter displacement may be jitter
BORDER_GAP = 0.25  # in box sizes; a box within this distance of the border may be entering or leaving


class Observation(NamedTuple):
    time: float
    box: Box
    center: Point
    size: float  # geometric mean of width and height, at least 1 pixel

    @classmethod
    def from_box(cls, time: float, box: Box) -> "Observation":
        x1, y1, x2, y2 = box
        return cls(time, box, ((x1 + x2) / 2, (y1 + y2) / 2), max(math.sqrt(abs((x2 - x1) * (y2 - y1))), 1))


class Motion:
    """Constant velocity in pixels per second, so that dropped frames and variable frame rates are exact."""

    def __init__(self, first: Observation) -> None:
        self.first = self.last = first
        self.velocity: Point = (0.0, 0.0)
        self.observation_count = 1
        self._first_waypoint: Observation | None = None
        self._last_waypoints = deque([first], maxlen=2)

    def update(self, observation: Observation) -> None:
        elapsed = max(observation.time - self.last.time, 1e-3)
        weight = max(1 / self.observation_count, 1 - math.exp(-elapsed / SMOOTHING_SECONDS))
        (x, y), (last_x, last_y), (speed_x, speed_y) = observation.center, self.last.center, self.velocity
        self.velocity = (
            speed_x + weight * ((x - last_x) / elapsed - speed_x),
            speed_y + weight * ((y - last_y) / elapsed - speed_y),
        )
        self.last = observation
        self.observation_count += 1
        if _are_separated(observation, self._last_waypoints[-1]):
            self._last_waypoints.append(observation)
            self._first_waypoint = self._first_waypoint or observation

    def predict_box(self, time: float) -> Box:
        x1, y1, x2, y2 = self.last.box
        x, y = (speed * (time - self.last.time) for speed in self.velocity)
        return x1 + x, y1 + y, x2 + x, y2 + y

    def estimate_entry(self, size_wh: Size, interval: float, start_time: float) -> Point | None:
        """Where the center entered the frame, if it did so after `start_time`."""
        available_seconds = self.first.time - start_time
        return _extrapolate_to_border(self._first_waypoint, self.first, size_wh, interval, available_seconds)

    def estimate_exit(self, size_wh: Size, interval: float, end_time: float) -> Point | None:
        """Where the center left the frame, if it did so before `end_time`."""
        origin = next((x for x in reversed(self._last_waypoints) if _are_separated(self.last, x)), None)
        return _extrapolate_to_border(origin, self.last, size_wh, interval, end_time - self.last.time)


def _are_separated(a: Observation, b: Observation) -> bool:
    return math.dist(a.center, b.center) >= WAYPOINT_SPACING * max(a.size, b.size)


def _extrapolate_to_border(
    origin: Observation | None, end: Observation, size_wh: Size, interval: float, available_seconds: float
) -> Point | None:
    """Continues the path from `origin` through `end` to just outside the frame.

    Boxes are clipped and a half-visible object is rarely detected, so no center is observed near the border.
    `interval` is the time between frames.
    """
    if origin is None:
        return None
    duration = max(abs(end.time - origin.time), 1e-3)
    velocity = [(end.center[axis] - origin.center[axis]) / duration for axis in (0, 1)]
    seconds, axis = min(
        (((size_wh[axis] + 1 if speed > 0 else -1) - end.center[axis]) / speed, axis)
        for axis, speed in enumerate(velocity)
        if speed
    )
    gap = size_wh[axis] - end.box[axis + 2] if velocity[axis] > 0 else end.box[axis]
    # The center of a clipped box moves at half the speed of its object.
    if gap > BORDER_GAP * end.size + abs(velocity[axis]) * interval or seconds > 2 * available_seconds:
        return None
    return end.center[0] + velocity[0] * seconds, end.center[1] + velocity[1] * seconds
