"""Finds the pictures and videos that a detector is pointed at."""

import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ssdcli.core.drawing import is_drawn_image
from ssdcli.core.errors import SsdError, UsageError
from ssdcli.core.files import walk
from ssdcli.core.images import Source, is_picture
from ssdcli.core.types import Notify
from ssdcli.core.wording import counted
from ssdcli.inference.live import LiveVideo
from ssdcli.inference.sequences import split_sequences
from ssdcli.inference.urls import Url, path_or_url
from ssdcli.inference.video import SUFFIXES as VIDEO_SUFFIXES
from ssdcli.inference.video import Frame, Video, is_camera, is_video, open_decoder

# Labels, notes and the like. Nobody expects detections in these, so they need no word.
NO_PICTURES = {".txt", ".xml", ".json", ".jsonl", ".csv", ".yaml", ".yml", ".toml", ".md", ".html", ".names"}
NO_PICTURES |= {".db", ".ini", ".cache", ".log", ".py", ".xmp", ".aae", ".onnx", ".safetensors"}


def pictures_in(folder: Path, note: Notify) -> list[str]:
    """Sorted paths, as reached from `folder`. Our own drawings are left out."""
    pictures: list[str] = []
    others: list[str] = []
    drawings: list[str] = []
    for path in walk(folder):
        (others if not is_picture(path) else drawings if is_drawn_image(path) else pictures).append(str(path))
    if drawings:
        note(
            f"Skipped {counted(len(drawings), 'image')} drawn by ssd in {folder}, such as {drawings[0]}. "
            "To detect on one, pass only its path."
        )
    if not pictures:
        raise SsdError(f"Found no pictures in {folder} or below. Pass a folder of photos, or name a video.")
    if others := [path for path in others if Path(path).suffix.lower() not in NO_PICTURES]:
        kinds = Counter(Path(path).suffix.lower() or "other" for path in others)
        listed = ", ".join(f"{count} {suffix}" for suffix, count in kinds.most_common(6))
        advice = " A video is looked at only if it is named." * bool(set(kinds) & VIDEO_SUFFIXES)
        note(
            f"Passed over {counted(len(others), 'file')} in {folder} ({listed}), such as {others[0]}.{advice}"
        )
    return sorted(pictures)


def open_video(source: Path | Url, every: int, note: Notify) -> Video:
    """What a server offers is live unless it has a length."""
    if not (decoder := open_decoder(source)):
        reason = "it is missing, or no video that FFmpeg decodes"
        if isinstance(source, Url):
            reason = "it gives no video. Check the address, the password and the network"
        raise SsdError(f"Cannot read {source}: {'no such camera answers' if is_camera(source) else reason}.")
    is_live = is_camera(source) or (isinstance(source, Url) and not decoder.is_finite())
    return (LiveVideo if is_live else Video)(source, decoder, every, note)


def each_picture(
    sources: Iterable[Any] | Source, note: Notify, every: int = 1, is_tracked: bool = False
) -> Iterator[Source | Frame | SsdError]:
    """Opens out folders and videos. One that cannot be read gives its error, in its turn.

    With `is_tracked`, the images of a directory are frames, in numeric order.
    """
    if not isinstance(every, int) or every < 1:
        raise UsageError(f"`every` must be a whole number from 1, not {every!r}.")
    is_batch = isinstance(sources, np.ndarray) and sources.ndim == 4
    is_one = isinstance(sources, str | os.PathLike | bytes | bytearray | Image.Image | np.ndarray | Video)
    if is_one and not is_batch:
        sources = [sources]
    if not isinstance(sources, Iterable):
        raise UsageError(f"stream takes pictures, a folder or a video, not {type(sources).__name__}.")
    # We read ahead, and a generator may refill the one array that it hands out.
    is_lasting = is_batch or isinstance(sources, Sequence)
    return (picture for source in sources for picture in _opened(source, is_lasting, every, note, is_tracked))


def _opened(
    source: Any, is_lasting: bool, every: int, note: Notify, is_tracked: bool
) -> Iterator[Source | Frame | SsdError]:
    if isinstance(source, np.ndarray | Image.Image | bytearray) and not is_lasting:
        yield source.copy()  # type: ignore[misc]
        return
    path = path_or_url(source) if isinstance(source, str | os.PathLike) else None
    try:
        if isinstance(path, Path) and is_picture(path):
            yield source
        elif isinstance(path, Path) and path.is_dir():
            paths = pictures_in(path, note)
            yield from itertools.chain(*split_sequences(paths, every)) if is_tracked else paths
        elif path and is_video(path):
            yield from open_video(path, every, note)
        elif isinstance(source, Video):
            yield from source
        else:
            yield source
    except SsdError as error:
        yield error
