"""Decodes files and HTTP sources with PyAV, which exposes decode errors and the display matrix."""

import functools
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from ssdcli.core.types import Array
from ssdcli.inference.decoder import TIMEOUT_SECONDS, DecodedFrame, get_read_timeout
from ssdcli.inference.integrity import IntegrityCheck
from ssdcli.inference.urls import Url

PLAYLIST_FORMATS = "hls", "dash"
MAX_DEMUX_ERRORS = 100  # a demuxer that cannot resynchronize repeats its error


class PyAvDecoder:
    may_be_truncated = False

    def __init__(self, source: Path | Url, container: InputContainer, stream: av.VideoStream) -> None:
        self.source, self.container, self.stream, self.is_damaged = source, container, stream, False
        self.format_name = container.format.name
        self.rate = float(stream.average_rate or stream.guessed_rate or 0)
        self.frame_count = stream.frames or round((container.duration or 0) / av.time_base * self.rate)
        if self.format_name.startswith("mov") and not (stream.frames or container.size):
            self.frame_count = 0  # the duration of a fragmented MP4 stream is that of its first fragment
        ratio = stream.sample_aspect_ratio
        self.sample_aspect_ratio = Fraction(ratio.numerator, ratio.denominator) if ratio else Fraction(1)
        self.skips_damage = self.format_name in ("mpeg", "mpegts", *PLAYLIST_FORMATS)
        self._reformatter = VideoReformatter()  # a frame's own would initialize the scaler for every frame
        self._orientation: tuple[bool, bool, bool] | None = None
        stream.cctx.thread_type = "AUTO" if self.is_finite() else "SLICE"  # frame threads add latency
        for other in container.streams if self.format_name in PLAYLIST_FORMATS else ():
            if other.index != stream.index:  # or every variant is downloaded
                other.discard = av.stream.Discard.all

    @classmethod
    def open_source(cls, source: Path | Url) -> "PyAvDecoder | None":
        try:
            if isinstance(source, Url):
                import ssl

                # PyAV's wheel looks for the certificate authorities only at its build system's path.
                ca_file = ssl.get_default_verify_paths().cafile
                timeout = TIMEOUT_SECONDS, get_read_timeout(source)
                container = av.open(
                    source.whole, options={"ca_file": ca_file} if ca_file else {}, timeout=timeout
                )
            else:
                container = av.open(source.absolute())
        except (av.FFmpegError, OSError):  # the message would quote the password
            return None
        stream = container.streams.best("video")
        if isinstance(stream, av.VideoStream) and stream.cctx:
            return cls(source, container, stream)
        container.close()
        return None

    def decode_frames(self) -> Iterator[DecodedFrame]:
        check = IntegrityCheck(self.container, self.stream)
        error_count, has_started = 0, False
        for packet in self._demux_packets():
            if packet is not None:
                error_count += check.add_packet(packet)
                if packet.stream_index != self.stream.index:
                    continue
            try:
                frames = self.stream.decode(packet)
            except av.FFmpegError:
                # A capture of a broadcast starts with packets that refer to frames before its start.
                error_count += has_started or not self.skips_damage
                continue
            for frame in frames:
                self.is_damaged |= error_count > 0 or frame.is_corrupt
                self._orientation = self._orientation or self._read_orientation(frame)
                ticks = frame.best_effort_timestamp
                timestamp = None if ticks is None else ticks * float(self.stream.time_base)
                yield DecodedFrame(functools.partial(self._convert_to_rgb, frame), timestamp, error_count)
                error_count, has_started = 0, True
        path = self.source if isinstance(self.source, Path) else None
        self.is_damaged |= error_count > 0 or check.is_truncated(path)

    def is_finite(self) -> bool:
        if self.format_name == "mpjpeg":
            return isinstance(self.source, Path)
        has_size = self.format_name not in PLAYLIST_FORMATS and bool(self.container.size)
        return has_size or self.frame_count > 0

    def is_buffered(self) -> bool:
        return "jpeg" not in self.format_name  # a Motion JPEG camera sends no timestamps

    def close(self) -> None:
        with suppress(av.FFmpegError):
            self.container.close()

    def _demux_packets(self) -> Iterator[av.Packet | None]:
        """Packets of all streams, then None, which drains the decoder."""
        for _ in range(MAX_DEMUX_ERRORS if isinstance(self.source, Path) else 1):
            try:
                yield from (packet for packet in self.container.demux() if packet.size)
                break
            except av.FFmpegError:
                self.is_damaged = True
        yield None

    def _read_orientation(self, frame: av.VideoFrame) -> tuple[bool, bool, bool]:
        """Whether to transpose, then to flip horizontally and vertically."""
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return False, False, False
        # The matrix maps (x, y) to (a x + c y, b x + d y). Its angle alone does not show a reflection.
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if abs(a) >= abs(b):
            return False, a < 0, d < 0
        self.sample_aspect_ratio = 1 / self.sample_aspect_ratio
        return True, c < 0, b < 0

    def _convert_to_rgb(self, frame: av.VideoFrame) -> Array | None:
        assert self._orientation
        try:
            pixels: Array = self._reformatter.reformat(frame, format="rgb24").to_ndarray()
        except av.FFmpegError:
            self.is_damaged = True
            return None
        transposes, flips_x, flips_y = self._orientation
        if transposes:
            pixels = cv2.transpose(pixels)
        if flips_x or flips_y:
            pixels = cv2.flip(pixels, -1 if flips_x and flips_y else int(flips_x))
        return np.ascontiguousarray(pixels)
