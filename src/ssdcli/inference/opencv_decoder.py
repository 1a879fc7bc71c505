"""Decodes with OpenCV: local cameras, RTSP, and every other source where PyAV is not installed."""

import functools
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import cv2

from ssdcli.core.borrowed import environment
from ssdcli.core.types import Array
from ssdcli.inference.decoder import TIMEOUT_SECONDS, DecodedFrame, get_read_timeout
from ssdcli.inference.urls import Url

PATIENCE = 1000  # failed reads in a row that mean the end; at the end they cost next to nothing


def open_capture(source: Path | Url | int) -> cv2.VideoCapture:
    if not isinstance(source, Url):
        return cv2.VideoCapture(source if isinstance(source, int) else str(source.absolute()))
    options = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 1000 * TIMEOUT_SECONDS]
    options += [cv2.CAP_PROP_READ_TIMEOUT_MSEC, 1000 * get_read_timeout(source)]
    options += [cv2.CAP_PROP_N_THREADS, 2]  # each further thread of a decoder holds a frame back
    # FFmpeg's own messages can quote an address. OpenCV reads this at the first video that it opens.
    with environment(**{"OPENCV_FFMPEG_LOGLEVEL": "-8"} if source.whole != source.shown else {}):
        # Named, because OpenCV's other back ends would print the address when they fail.
        return cv2.VideoCapture(source.whole, cv2.CAP_FFMPEG, options)


class OpenCvDecoder:
    skips_damage = is_damaged = False

    def __init__(self, source: Path | Url | int, capture: cv2.VideoCapture) -> None:
        self.source, self.capture, self.may_be_truncated = source, capture, False
        self.rate = capture.get(cv2.CAP_PROP_FPS)
        self.frame_count = max(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
        terms = [int(capture.get(name)) for name in (cv2.CAP_PROP_SAR_NUM, cv2.CAP_PROP_SAR_DEN)]
        if capture.get(cv2.CAP_PROP_ORIENTATION_META) % 180 == 90:
            terms.reverse()
        self.sample_aspect_ratio = Fraction(*terms) if min(terms) > 0 else Fraction(1)

    @classmethod
    def open_source(cls, source: Path | Url | int) -> "OpenCvDecoder | None":
        capture = open_capture(source)
        return cls(source, capture) if capture.isOpened() else None

    def decode_frames(self) -> Iterator[DecodedFrame]:
        max_errors = PATIENCE if isinstance(self.source, Path) else 1  # a server is waited for at each read
        decoded_count, error_count, timestamp = 0, 0, 0.0
        while error_count < max_errors:
            if self.capture.grab():
                timestamp = self.capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                self.is_damaged |= error_count > 0
                yield DecodedFrame(self._retrieve_rgb, timestamp, error_count)
                decoded_count, error_count = decoded_count + 1, 0
            else:
                error_count += 1
        # The frame count is often estimated from the duration, which is wrong at a variable frame rate.
        self.may_be_truncated = max(decoded_count, timestamp * self.rate + 1) < self.frame_count - 2

    def is_finite(self) -> bool:
        return not isinstance(self.source, int) and (self.frame_count > 0 or self._response[0])

    def is_buffered(self) -> bool:
        return self._response[1]

    def close(self) -> None:
        self.capture.release()

    @functools.cached_property
    def _response(self) -> tuple[bool, bool]:
        """Whether the server sends a file, and whether it sends bursts. OpenCV exposes no headers."""
        if not isinstance(self.source, Url) or not self.source.is_http:
            return False, False
        if self.source.is_playlist:
            return False, True
        content_type, content_length = self.source.fetch_content_headers()
        is_file = content_length > 0 and not any(x in content_type for x in ("multipart", "mpegurl", "dash"))
        return is_file, bool(content_type) and "multipart" not in content_type

    def _retrieve_rgb(self) -> Array | None:
        pixels = self.capture.retrieve()[1]
        return None if pixels is None else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
