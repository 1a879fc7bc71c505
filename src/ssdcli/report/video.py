"""Writes drawn frames as a video that browsers play: VP9 in MP4, by libvpx, which is BSD-licensed."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import IO

from PIL import Image

from ssdcli.core.atomic import atomic
from ssdcli.core.drawing import MARK
from ssdcli.core.errors import SsdError

try:
    import av
except ModuleNotFoundError:
    raise SsdError("Drawn video needs PyAV, which the light install lacks: pip install av") from None

CLOCK = 90_000  # ticks a second
# At its defaults libvpx takes fifteen times as long.
ENCODER = {"deadline": "realtime", "cpu-used": "8", "crf": "28", "b": "0", "lag-in-frames": "0"}


@contextmanager
def video_writer(
    path: Path, rate: float, sample_aspect_ratio: Fraction = Fraction(1)
) -> Iterator[Callable[[Image.Image, float], None]]:
    """Gives a function that adds a frame at its time, in seconds. Without frames, no file is written."""
    with ExitStack() as stack:
        adders: list[Callable[[Image.Image, float], None]] = []

        def add(image: Image.Image, time: float) -> None:
            if not adders:
                adders.append(
                    stack.enter_context(
                        _encoder(stack.enter_context(atomic(path)), image, rate, sample_aspect_ratio)
                    )
                )
            adders[0](image, time)

        yield add


@contextmanager
def _encoder(
    file: IO[bytes], first: Image.Image, rate: float, sample_aspect_ratio: Fraction
) -> Iterator[Callable[[Image.Image, float], None]]:
    container = av.open(file, "w", format="mp4")
    container.metadata["comment"] = MARK
    stream = container.add_stream("libvpx-vp9", Fraction(rate).limit_denominator(1001), ENCODER)
    assert isinstance(stream, av.VideoStream)
    stream.cctx.width, stream.cctx.height = first.size  # a later frame of another size is scaled to it
    stream.cctx.sample_aspect_ratio = sample_aspect_ratio
    stream.cctx.time_base = Fraction(1, CLOCK)
    stream.cctx.colorspace = av.video.reformatter.Colorspace.ITU601  # or browsers guess by the size
    last = -1

    def mux(packets: list[av.Packet]) -> None:
        for packet in packets:
            packet.duration = round(CLOCK / rate)  # it counts only for the last frame
            container.mux(packet)

    def add(image: Image.Image, time: float) -> None:
        nonlocal last
        frame = av.VideoFrame.from_image(image)
        frame.pts = last = max(round(time * CLOCK), last + 1)
        frame.time_base = Fraction(1, CLOCK)
        mux(stream.encode(frame))

    try:
        yield add
        mux(stream.drain())
        container.close()
    finally:
        with suppress(Exception):  # the first failure is the one to tell of
            container.close()
