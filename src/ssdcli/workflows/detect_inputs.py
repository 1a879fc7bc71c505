"""What `ssd detect` is pointed at."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path

from ssdcli.core.drawing import is_drawing, is_drawn_image
from ssdcli.core.errors import SsdError
from ssdcli.core.files import absolute
from ssdcli.core.types import Notify
from ssdcli.core.wording import counted
from ssdcli.inference.sources import pictures_in
from ssdcli.inference.urls import Url, path_or_url
from ssdcli.inference.video import is_video
from ssdcli.zoo.locate import SAMPLES


class Inputs:
    def __init__(self, texts: Sequence[str], note: Notify) -> None:
        sources = _skip_drawings([path_or_url(text) for text in texts], note)
        self.videos = _drop_aliases(list(filter(is_video, sources)))
        self.paths = [
            SAMPLES if path == Path("samples") and not path.exists() else path
            for path in sources
            if isinstance(path, Path)
        ]
        pictures = set()
        self.errors: list[SsdError] = []  # of directories without images
        for path in self.paths:
            if path.is_dir():
                try:
                    pictures.update(pictures_in(path, note))
                except SsdError as error:
                    self.errors.append(error)
            elif not is_video(path):
                pictures.add(str(path))  # if it is missing, it is reported like any unreadable file
        if self.errors and not (pictures or self.videos):
            raise self.errors[0]
        self.pictures = _drop_aliases(sorted(pictures)) if len(self.paths) > 1 else sorted(pictures)
        self.files: list[str | Path] = [
            *self.pictures,
            *(video for video in self.videos if isinstance(video, Path)),
        ]

    def relative(self, source: str | Path | Url) -> Path:
        """Its place under the sources' common folder. Outputs mirror that, so equal names do not collide."""
        return Path(source.name) if isinstance(source, Url) else absolute(source).relative_to(self._top)

    @functools.cached_property
    def _top(self) -> Path:
        try:
            return Path(os.path.commonpath([absolute(s if s.is_dir() else s.parent) for s in self.paths]))
        except ValueError:
            raise SsdError(
                "Drawings and labels mirror one folder tree. Pass sources from one drive."
            ) from None


def _drop_aliases[Source: str | Path | Url](sources: list[Source]) -> list[Source]:
    """Keeps the first path of each file. A link to a file, unlike one to a directory, is its own source."""
    resolve_directory = functools.cache(os.path.realpath)
    unique: dict[object, Source] = {}
    for source in sources:
        key = (
            source if isinstance(source, Url) else (resolve_directory(Path(source).parent), Path(source).name)
        )
        unique.setdefault(key, source)
    return list(unique.values())


def _skip_drawings(sources: list[Path | Url], note: Notify) -> list[Path | Url]:
    """A shell pattern such as *.mp4 also matches our drawings. They are inputs only if nothing else is."""
    drawings = {
        path: None
        for path in sources
        if isinstance(path, Path)
        and path.is_file()
        and (is_drawing if is_video(path) else is_drawn_image)(path)
    }
    others = [source for source in sources if source not in drawings]
    if drawings and others:
        note(
            f"Skipped {counted(len(drawings), 'file')} drawn by ssd, such as {next(iter(drawings))}. "
            "To detect on one, pass only its path."
        )
    return others or sources
