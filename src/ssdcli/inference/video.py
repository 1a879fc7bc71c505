"""Frames from a recorded video: a file, or one on a server."""

import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ssdcli.core.errors import SsdError
from ssdcli.core.types import Array, Notify
from ssdcli.inference.decoder import Decoder
from ssdcli.inference.opencv_decoder import OpenCvDecoder
from ssdcli.inference.urls import Url

SUFFIXES = set(
    ".mp4 .mov .m4v .avi .mkv .webm .mpg .mpeg .wmv .asf .flv .f4v .ts .mts .m2ts .m2v .3gp .3g2 .ogv .vob "  # noqa: SIM905
    ".mxf .dv .dav .mod .lrv .mjpg .mjpeg .h264 .264 .h265 .265 .hevc .y4m .qt .divx".split()
)
USUAL_RATE, MAX_RATE = 30.0, 1000  # some cameras tell none, or their clock's
MIN_HOLE = 5  # frames missing from the time stamps of a steady broadcast stream, which mean damage


class Frame(NamedTuple):
    pixels: Array  # upright RGB
    number: int  # from 0; one that was lost keeps its number
    time: float  # in seconds from the first
    rate: float  # how many are given for each second, at most
    is_live: bool = False


def is_camera(source: Path | Url) -> bool:
    return isinstance(source, Path) and str(source).isdecimal() and not source.exists()


def is_video(source: Path | Url) -> bool:
    if isinstance(source, Url) or is_camera(source):
        return True
    return source.suffix.lower() in SUFFIXES and not source.is_dir()


def open_decoder(source: Path | Url) -> Decoder | None:
    if is_camera(source):
        return OpenCvDecoder.open_source(int(str(source)))
    if (isinstance(source, Url) and not source.is_http) or not importlib.util.find_spec("av"):
        return OpenCvDecoder.open_source(source)
    from ssdcli.inference.pyav_decoder import PyAvDecoder  # detection on images does not pay for the import

    decoder = PyAvDecoder.open_source(source)
    if not decoder and str(source).startswith("https:"):  # FFmpeg does not pass `ca_file` on to HLS segments
        return OpenCvDecoder.open_source(source)
    return decoder


class FrameClock:
    """Converts timestamps, which may be missing or restart, to increasing times from 0."""

    def __init__(self, rate: float) -> None:
        self.interval = 1 / rate
        self.time = -self.interval
        self._origin: float | None = None

    def advance(self, timestamp: float | None, lost_count: int = 0) -> int:
        """Sets `time`, and returns the number of frames that would fit before this one."""
        previous = self.time
        self.time += (lost_count + 1) * self.interval
        if timestamp is not None:
            if self._origin is None or timestamp - self._origin < previous - 1:  # concatenated recordings
                self._origin = timestamp - self.time
            elif timestamp - self._origin > previous:
                self.time = timestamp - self._origin
        return max(round((self.time - previous) / self.interval) - 1, 0)


class Video:
    is_live = False

    def __init__(self, source: Path | Url, decoder: Decoder, every: int, note: Notify) -> None:
        self.source, self.decoder, self.every, self.note = source, decoder, every, note
        self.own_rate = decoder.rate if 0 < decoder.rate <= MAX_RATE else USUAL_RATE
        self.rate = self.own_rate / every
        self.length = decoder.frame_count

    def __iter__(self) -> Iterator[Frame]:
        """Reads on past a bad frame. If any is missing, it raises after the last one."""
        try:
            yield from self._frames()
        finally:
            self.decoder.close()

    def _frames(self) -> Iterator[Frame]:
        clock = FrameClock(self.own_rate)
        read = lost = failures = steady = 0
        for frame in self.decoder.decode_frames():
            gap = clock.advance(frame.timestamp, frame.error_count)
            failures += frame.error_count  # with reordered frames, the gap follows the error later
            is_hole = self.decoder.skips_damage and gap >= MIN_HOLE and steady >= 0.9 * (read - 1)
            if gap and (failures or is_hole):
                lost, failures = lost + gap, 0
            if (read + lost) % self.every == 0 and (pixels := frame.convert_to_rgb()) is not None:
                yield Frame(pixels, read + lost, round(clock.time, 3), self.rate)
            read, steady = read + 1, steady + (gap == 0)
        expected = max(self.length, read + lost)
        share = f"{read:,} of its {expected:,}" if expected > read else f"{read:,}"
        if lost or not read or self.decoder.is_damaged:
            raise SsdError(f"{self.source} is damaged or cut short: {share} frames were read.")
        if self.decoder.may_be_truncated:
            self.note(
                f"{self.source} is trimmed or truncated: {share} frames were read. "
                "To distinguish the two, install PyAV: pip install av"
            )
