"""Frames from a camera, near or on the network: always the newest, however slowly they are taken."""

import threading
import zlib
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from time import monotonic

from ssdcli.core.errors import SsdError
from ssdcli.core.types import Array, Notify
from ssdcli.inference.decoder import TIMEOUT_SECONDS, Decoder
from ssdcli.inference.urls import Url
from ssdcli.inference.video import Frame, FrameClock, Video, open_decoder

RETRY_SECONDS = 1
POLL_SECONDS = 0.1  # how soon a stop is noticed
MAX_DELAY_SECONDS = 10  # of buffering that stalls of a buffered source may add
MAX_RECENT_FRAMES = 4096  # remembered to recognize the segments that a playlist repeats

Fingerprint = tuple[float | None, int]


class LiveVideo(Video):
    """A thread reads every frame as it comes, and keeps only the last. A broken stream is opened again.

    A buffered source, such as HLS, delivers seconds of video at once (RFC 8216, section 6.3.3). Its
    frames are dropped only after their presentation time.
    """

    is_live = True

    def __init__(self, source: Path | Url, decoder: Decoder, every: int, note: Notify) -> None:
        super().__init__(source, decoder, every, note)
        self.length = 0
        self.stop = threading.Event()  # ends the frames, also while none come
        self._closed, self._changed = threading.Event(), threading.Condition()
        self._newest: Frame | None = None
        self._is_broken = self._has_ended = False
        self._is_buffered = decoder.is_buffered()
        self._frame_count = self._due_number = 0
        self._start_time = self._delay = 0.0
        self._first_fingerprint: Fingerprint | None = None
        self._recent_fingerprints: deque[Fingerprint] = deque(maxlen=MAX_RECENT_FRAMES)

    def __iter__(self) -> Iterator[Frame]:
        reader = threading.Thread(target=self._keep_reading, daemon=True)
        reader.start()
        try:
            yield from self._newest_frames()
        finally:
            with self._changed:
                self._closed.set()
                self._changed.notify()
            reader.join(TIMEOUT_SECONDS + 1)  # the process must not end inside the decoder

    def _newest_frames(self) -> Iterator[Frame]:
        was_broken = False
        while not self.stop.is_set():
            with self._changed:
                self._changed.wait_for(lambda: self._has_due_frame() or self._has_ended, POLL_SECONDS)
                frame = self._newest if self._has_due_frame() else None
                is_broken, has_ended = self._is_broken, self._has_ended
                if frame:
                    self._due_number = frame.number + self.every
                    self._changed.notify()
            if frame:
                if was_broken and not is_broken:
                    self.note(f"{self.source} is back.")
                    was_broken = False
                yield frame
            elif has_ended and is_broken:
                kind = "Stream" if isinstance(self.source, Url) else "Camera"
                raise SsdError(f"{kind} {self.source} stopped answering after {self._frame_count:,} frames.")
            elif has_ended:
                self.note(f"{self.source} has ended.")
                return
            elif is_broken and not was_broken:
                self.note(f"{self.source} broke off. Trying again until it answers.")
                was_broken = True

    def _has_due_frame(self) -> bool:
        return self._newest is not None and self._newest.number >= self._due_number

    def _keep_reading(self) -> None:
        is_complete = False
        try:
            while not (is_complete := self._read_connection()):
                self._is_broken = True
                # A local camera's number may now mean another camera.
                if not isinstance(self.source, Url) or not self._reconnect():
                    return
        finally:
            with self._changed:
                self._is_broken, self._has_ended = not is_complete, True
                self._changed.notify()

    def _reconnect(self) -> bool:
        while not self._closed.wait(RETRY_SECONDS):
            if decoder := open_decoder(self.source):
                self.decoder = decoder
                return True
        return False

    def _read_connection(self) -> bool:
        """Publishes frames until the connection ends. Returns whether the source has no further frames."""
        try:
            if self._is_buffered and self.decoder.frame_count:  # the playlist now has its end tag
                return True
            clock, time_offset = FrameClock(self.own_rate), None
            for index, decoded in enumerate(self.decoder.decode_frames()):
                if self._closed.is_set():
                    return True
                if (pixels := decoded.convert_to_rgb()) is None:
                    continue
                if self._is_buffered:
                    fingerprint = decoded.timestamp, zlib.crc32(pixels[::8, ::8].tobytes())
                    if index == 0 and self._is_replay(fingerprint):
                        return True
                    if time_offset is None and fingerprint in self._recent_fingerprints:
                        continue
                    self._first_fingerprint = self._first_fingerprint or fingerprint
                    self._recent_fingerprints.append(fingerprint)
                self._start_time = self._start_time or monotonic()
                time = monotonic() - self._start_time
                if time_offset is None:  # a burst can have put the frames ahead of the wall clock
                    time_offset = max(time, self._newest.time + clock.interval) if self._newest else 0
                if self._is_buffered:
                    clock.advance(decoded.timestamp)
                    time = time_offset + clock.time
                self._publish_frame(pixels, time)
            return False
        finally:
            self.decoder.close()

    def _is_replay(self, fingerprint: Fingerprint) -> bool:
        """A recording that is served without a length starts with the same frame on every connection."""
        if fingerprint != self._first_fingerprint or (
            isinstance(self.source, Url) and self.source.is_playlist
        ):
            return False
        return any(
            checksum != fingerprint[1] for _, checksum in self._recent_fingerprints
        )  # not a still scene

    def _publish_frame(self, pixels: Array, time: float) -> None:
        with self._changed:
            if self._is_buffered and self._newest:
                lateness = monotonic() - (self._start_time + self._delay + time)
                if lateness > POLL_SECONDS:  # the download stalled, which is no reason to drop frames
                    self._delay = min(self._delay + lateness, MAX_DELAY_SECONDS)
                timeout = self._start_time + self._delay + time - monotonic()
                self._changed.wait_for(lambda: not self._has_due_frame() or self._closed.is_set(), timeout)
            self._newest = Frame(pixels, self._frame_count, round(time, 3), self.rate, True)
            self._frame_count, self._is_broken = self._frame_count + 1, False
            self._changed.notify()
