"""Assigns track ids to the detections of consecutive frames, and counts objects and line crossings."""

import copy
import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ssdcli.core.detections import Detections
from ssdcli.core.types import Size
from ssdcli.inference.association import find_primary_indices, match_detections
from ssdcli.inference.lines import MARGIN, Crossings, Line, Point
from ssdcli.inference.motion import Motion, Observation
from ssdcli.inference.sequences import FramePath
from ssdcli.inference.video import USUAL_RATE, Frame

# A box over the model's threshold can start a track. One over this share of it can continue one.
WEAK_SHARE = 0.25
SURE_SECONDS = 0.2  # over the threshold, and at least two frames, before a track is an object
LOST_SECONDS = 1.5  # for which an object may be hidden
MAX_INTERVAL = 0.5  # seconds between frames; above it, an object can pass unobserved
LOW_RATE_WARNING = (
    "The counts may be wrong: the frame rate is too low for the speed of the objects. "
    "Lower --every, or use a source with a higher frame rate."
)
SHORT_TRACKS_WARNING = (
    "The counts may be too low: most detections are in tracks that are too short to count. They are false "
    "positives, or objects that are too fast for the frame rate. Check --threshold and --every."
)


@dataclass
class Counts:
    """By class. An object is of the class that its detections have given the most score."""

    tracks: Counter[str]
    lines: list[Crossings]
    warnings: list[str] = field(default_factory=list)  # why the counts may be wrong

    def as_json(self) -> dict[str, Any]:
        counts = {"tracks": dict(self.tracks), "lines": [line.as_json() for line in self.lines]}
        return counts | ({"warnings": self.warnings} if self.warnings else {})


@dataclass(eq=False)
class _Track:
    number: int
    motion: Motion
    is_confirmed: bool = False
    strong_frames: int = 0
    strong_seconds: float = 0
    votes: dict[int, float] = field(default_factory=dict)
    places: dict[Line, Point] = field(default_factory=dict)  # where it last was clear of each line
    first_positions: dict[Line, Point] = field(default_factory=dict)  # where it first was
    crossings: Counter[tuple[Line, int]] = field(default_factory=Counter)

    @property
    def label(self) -> int:
        return max(self.votes, key=self.votes.__getitem__)

    def move(self, lines: Sequence[Line]) -> None:
        _, (x1, y1, x2, y2), centre, _ = self.motion.last
        for line in lines:
            if abs(line.side(centre)) > MARGIN * min(x2 - x1, y2 - y1):
                self.crossings[line, line.direction(self.places.get(line, centre), centre)] += 1
                self.places[line] = centre
                self.first_positions.setdefault(line, centre)

    def add_strong_frame(self, seconds: float) -> None:
        self.strong_frames += 1
        self.strong_seconds += seconds
        first, last = self.motion.first, self.motion.last
        is_persistent = self.strong_frames >= 2 and round(self.strong_seconds, 2) >= SURE_SECONDS
        # A fast object crosses the frame in less than SURE_SECONDS. Its third box confirms its velocity.
        is_fast = self.strong_frames >= 3 and math.dist(first.center, last.center) > last.size
        self.is_confirmed |= is_persistent or is_fast

    def count_crossings(self, line: Line, entry: Point | None, exit: Point | None) -> Counter[int]:
        """By direction, including those between the frame border and the observed path."""
        counts = Counter({direction: self.crossings[line, direction] for direction in (1, -1)})
        segments = [(entry, exit)]
        if line in self.places:
            segments = [(entry, self.first_positions[line]), (self.places[line], exit)]
        counts.update(line.direction(start, end) for start, end in segments if start and end)
        return counts


class Tracker:
    """Pass one to `Detector.stream`. Its counts add up over all the videos that it sees."""

    def __init__(self, lines: Sequence[str | Sequence[float]] = ()) -> None:
        self.lines = list(dict.fromkeys(map(Line.of, [lines] if isinstance(lines, str) else lines)))
        self._ended = Counts(Counter(), list(map(Crossings, self.lines)))
        self._tracks: dict[int, _Track] = {}
        self._numbers, self._time = 0, 0.0
        self._threshold, self._classes = 0.0, list[str]()
        self._size_wh: Size = (0, 0)  # until the first frame of a video
        self._start_time, self._interval = 0.0, 1 / USUAL_RATE
        self._is_rate_too_low = False
        self._frame_count = self._long_interval_count = 0
        self._detection_count = self._uncounted_detection_count = 0

    @property
    def counts(self) -> Counts:
        """Up to the latest frame."""
        counts = copy.deepcopy(self._ended)
        for track in self._tracks.values():
            self._count(track, counts, self._time)
        uncounted = self._uncounted_detection_count
        uncounted += sum(track.strong_frames for track in self._tracks.values() if not track.is_confirmed)
        if self._is_rate_too_low or self._long_interval_count > self._frame_count / 2:
            counts.warnings = [LOW_RATE_WARNING]
        elif uncounted >= 2 and uncounted > self._detection_count / 2:
            counts.warnings = [SHORT_TRACKS_WARNING]
        else:
            counts.warnings = []
        return counts

    def begin(self, threshold: float, classes: list[str]) -> None:
        """Ends all tracks: another video follows."""
        for track in list(self._tracks.values()):
            self._end_track(track, self._time)
        self._threshold, self._classes, self._size_wh = threshold, classes, (0, 0)

    def update(self, found: Detections, size_wh: Size, frame: Frame | FramePath | None) -> Detections:
        """The detections that reach the threshold, unchanged, with their track ids."""
        self._advance_time(size_wh, frame)
        tracks, is_strong = list(self._tracks.values()), found.scores >= self._threshold
        primary_indices = find_primary_indices(found)
        is_primary = primary_indices == np.arange(len(found))
        candidates = np.flatnonzero(is_primary)
        is_same_class = np.array([track.label for track in tracks], np.int64)[:, None] == found.labels
        for index in np.flatnonzero(~is_primary).tolist():
            is_same_class[:, primary_indices[index]] |= is_same_class[:, index]
        matches, is_ambiguous = match_detections(
            [track.motion for track in tracks],
            found.boxes[candidates],
            is_strong[candidates],
            is_same_class[:, candidates],
            self._time,
            self._interval,
        )
        self._is_rate_too_low |= is_ambiguous

        numbers = np.zeros(len(found), np.int64)
        for candidate, index in enumerate(candidates.tolist()):
            if candidate in matches or is_strong[index]:
                track = tracks[matches[candidate]] if candidate in matches else None
                numbers[index] = self._follow(track, found, index).number
        return dataclasses.replace(found, tracks=numbers[primary_indices])[is_strong]

    def _advance_time(self, size_wh: Size, frame: Frame | FramePath | None) -> None:
        rate = frame.rate if frame else USUAL_RATE
        time = frame.time if frame else self._time + 1 / rate
        if size_wh != self._size_wh or time < self._time or (frame and frame.number == 0):
            self.begin(self._threshold, self._classes)
            for line in self.lines:
                line.require_within(size_wh)
            self._size_wh, self._start_time, self._time = size_wh, time, time - 1 / rate
        # By the clock, since a live source drops frames.
        timeout, elapsed = max(LOST_SECONDS, 2.5 / rate), time - self._time
        self._interval = elapsed if elapsed <= timeout else 1 / rate
        self._frame_count += 1
        self._long_interval_count += round(elapsed, 2) > MAX_INTERVAL
        for track in [track for track in self._tracks.values() if time - track.motion.last.time > timeout]:
            # A track that was visible until an outage of the source has not been observed to leave.
            self._end_track(track, math.inf if track.motion.last.time < self._time else self._time)
        self._time = time

    def _follow(self, track: _Track | None, detections: Detections, index: int) -> _Track:
        observation = Observation.from_box(self._time, tuple(detections.boxes[index].tolist()))
        if track:
            track.motion.update(observation)
        else:
            self._numbers += 1
            track = self._tracks[self._numbers] = _Track(self._numbers, Motion(observation))
        label, score = int(detections.labels[index]), float(detections.scores[index])
        track.votes[label] = track.votes.get(label, 0) + score
        track.move(self.lines)
        if score >= self._threshold:
            self._detection_count += 1
            track.add_strong_frame(self._interval)
        return track

    def _end_track(self, track: _Track, end_time: float) -> None:
        self._count(self._tracks.pop(track.number), self._ended, end_time)
        if not track.is_confirmed:
            self._uncounted_detection_count += track.strong_frames
            # At this interval, one frame is long enough for a real object.
            self._is_rate_too_low |= round(self._interval, 2) > SURE_SECONDS and end_time == math.inf

    def _count(self, track: _Track, counts: Counts, end_time: float) -> None:
        if not track.is_confirmed:
            return
        name = self._classes[track.label]
        counts.tracks[name] += 1
        if not counts.lines:
            return
        entry = track.motion.estimate_entry(self._size_wh, self._interval, self._start_time)
        exit = track.motion.estimate_exit(self._size_wh, self._interval, end_time)
        for crossings in counts.lines:
            by_direction = track.count_crossings(crossings.line, entry, exit)
            crossings.forward += Counter({name: by_direction[1]})
            crossings.backward += Counter({name: by_direction[-1]})
