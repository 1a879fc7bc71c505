"""Compares the packets of a video with what its container declares. Demuxers skip missing data silently."""

import os
from pathlib import Path

import av
from av.container import InputContainer

# Seconds by which the packets may end before the declared duration, for the formats that declare one.
DURATION_TOLERANCES = {"matroska": 0.2, "avi": 0.2, "flv": 1, "asf": 1, "mxf": 1}
UNKNOWN_AVI_LENGTH = 2**30  # FFmpeg declares this when it writes to a pipe
TRANSPORT_PACKET_SIZES = 188, 192, 204
MAX_OVERHEAD_BYTES = 256  # between two Matroska blocks
STREAMING_FORMATS = "mpeg", "mpegts", "asf", "ogg", "h264", "hevc"  # their demuxers skip zeros
ZERO_TAIL_BYTES = 4096


class IntegrityCheck:
    def __init__(self, container: InputContainer, stream: av.VideoStream) -> None:
        self.container, self.stream = container, stream
        self.format_name = container.format.name.partition(",")[0]
        self._index_length = len(stream.index_entries)  # reading adds entries
        self._interval = 1 / float(stream.average_rate or 1)
        self._video_packet_count = self._position = self._next_position = 0
        self._end_time = self._video_end_time = 0.0  # the first includes audio, which can outlast the video
        self._has_skipped_bytes = self._has_corrupt_packet = False

    def add_packet(self, packet: av.Packet) -> bool:
        """Returns whether the demuxer skipped video frames before `packet`."""
        if packet.pos is not None and packet.pos >= 0:
            if packet.pos != self._position:  # the packets of a laced block share one position
                self._has_skipped_bytes |= 0 < self._next_position < packet.pos - MAX_OVERHEAD_BYTES
                self._position = self._next_position = packet.pos
            self._next_position += packet.size
        # A transport stream also flags the continuity counter's jump between two intact segments.
        self._has_corrupt_packet |= packet.is_corrupt and self.format_name not in ("mpegts", "hls")
        is_video = packet.stream_index == self.stream.index
        self._video_packet_count += is_video
        if (ticks := packet.dts if packet.pts is None else packet.pts) is None:
            return False
        time_base = float(packet.time_base)
        end_time = (ticks + (packet.duration or 0)) * time_base
        self._end_time = max(self._end_time, end_time)
        if not is_video:
            return False
        has_gap = self._has_skipped_bytes and ticks * time_base > self._video_end_time + self._interval / 2
        self._video_end_time, self._has_skipped_bytes = max(self._video_end_time, end_time), False
        return has_gap and self.format_name == "matroska" and self._video_packet_count > 1

    def is_truncated(self, path: Path | None) -> bool:
        """Call after the last packet."""
        if self._has_corrupt_packet:
            return True
        # Unlike the frame count, the index leaves out what an edit list trims, and AVI's empty frames.
        if self.format_name in ("mov", "avi") and self._video_packet_count < self._index_length:
            return True
        if self.format_name == "mpegts" and (size := self.container.size):
            lengths = size, size - self._position  # a capture can start inside a packet
            if all(length % packet_size for length in lengths for packet_size in TRANSPORT_PACKET_SIZES):
                return True
        if self.format_name in STREAMING_FORMATS and path and _has_zero_tail(path):
            return True
        if self.format_name not in DURATION_TOLERANCES:
            return False
        tolerance = max(DURATION_TOLERANCES[self.format_name], 1.5 * self._interval)
        return self._end_time + tolerance < self._get_declared_duration()

    def _get_declared_duration(self) -> float:
        if self.format_name == "avi":  # FFmpeg scales the duration to the size of a truncated file
            return self.stream.frames % UNKNOWN_AVI_LENGTH * float(self.stream.time_base)
        is_declared = self.container.duration_estimation_method == "stream"
        return (self.container.duration or 0) / av.time_base if is_declared else 0


def _has_zero_tail(path: Path) -> bool:
    """An interrupted copy can leave a preallocated file."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - ZERO_TAIL_BYTES, 0))
        return not any(file.read())
