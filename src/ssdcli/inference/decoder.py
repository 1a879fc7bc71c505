"""The interface of a video decoder."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import NamedTuple, Protocol

from ssdcli.core.types import Array
from ssdcli.inference.urls import Url

TIMEOUT_SECONDS = 10  # for a server's answer, and for its next frame
PLAYLIST_TIMEOUT_SECONDS = 30  # a playlist is silent for the duration of a segment


class DecodedFrame(NamedTuple):
    convert_to_rgb: Callable[[], Array | None]  # upright; valid until the next frame is decoded
    timestamp: float | None  # in seconds, from any origin
    error_count: int  # read and decode errors since the previous frame


class Decoder(Protocol):
    rate: float  # frames per second as declared; 0 if unknown
    frame_count: int  # as declared or estimated; 0 if unknown
    sample_aspect_ratio: Fraction  # of the upright frames; final after the first frame
    skips_damage: bool  # the format has no index, so only a timestamp gap shows missing data
    is_damaged: bool  # final after the last frame
    may_be_truncated: bool  # the decoder cannot tell a truncated video from a trimmed one

    def decode_frames(self) -> Iterator[DecodedFrame]: ...

    def is_finite(self) -> bool:
        """Whether the source declares a duration or a size."""

    def is_buffered(self) -> bool:
        """Whether frames arrive in bursts, ahead of their presentation time."""

    def close(self) -> None: ...


def get_read_timeout(url: Url) -> int:
    return PLAYLIST_TIMEOUT_SECONDS if url.is_playlist else TIMEOUT_SECONDS
