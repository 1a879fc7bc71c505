"""What a user names as data."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ssdcli.core.kinds import Unlabelled, choose
from ssdcli.data import named


@dataclass(frozen=True)
class DataSource:
    dataset: str  # a name, a folder or an annotation file
    images: Path | None = None
    data_root: Path | None = None
    unlabelled: Unlabelled | None = None

    def __post_init__(self) -> None:
        """Python callers may give each as text."""
        tidy = {
            "dataset": os.fspath(self.dataset),
            "images": self.images and Path(self.images),
            "data_root": self.data_root and Path(self.data_root),
            "unlabelled": self.unlabelled and choose(Unlabelled, self.unlabelled),
        }
        for name, value in tidy.items():
            object.__setattr__(self, name, value)

    @property
    def is_named(self) -> bool:
        """A folder called `coco` is meant before a download of 19 GB is."""
        return self.dataset in named.NAMED and (self.data_root is not None or not Path(self.dataset).exists())

    @property
    def root(self) -> Path:
        return self.data_root or named.default_root()


@dataclass(frozen=True)
class Data:
    """One data set or several, and which of their classes count; none means all."""

    sources: Sequence[DataSource]
    classes: Sequence[str] = ()
    teacher: str | None = None  # weights that label what the sources do not; only training takes these three
    extra_photos: Sequence[Path] = ()
    keep: Sequence[str] = ()  # classes of the starting model, which need no data

    @property
    def is_named(self) -> bool:
        return len(self.sources) == 1 and self.sources[0].is_named

    @property
    def name(self) -> str:
        names = [x.dataset if x.is_named else Path(x.dataset).resolve().stem for x in self.sources]
        return "+".join(names or [folder.resolve().name for folder in self.extra_photos])[:100]

    @property
    def places(self) -> list[Path]:
        return [Path(place) for source in self.sources for place in (source.dataset, source.images) if place]

    def as_json(self) -> dict[str, Any]:
        """As it can be found again from any working folder."""
        sources = [
            {
                "dataset": source.dataset if source.is_named else str(Path(source.dataset).absolute()),
                "images": source.images and str(source.images.absolute()),
                "data_root": str(source.root.absolute()) if source.is_named else None,
                "unlabelled": source.unlabelled,
            }
            for source in self.sources
        ]
        teacher = self.teacher
        if teacher and Path(teacher).exists():
            teacher = str(Path(teacher).absolute())
        extra_photos = [str(folder.absolute()) for folder in self.extra_photos]
        return {
            "sources": sources,
            "classes": list(self.classes),
            "teacher": teacher,
            "extra_photos": extra_photos,
            "keep": list(self.keep),
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Data":
        sources = [DataSource(**source) for source in saved["sources"]]
        photos = list(map(Path, saved["extra_photos"]))
        return cls(sources, saved["classes"], saved["teacher"], photos, saved.get("keep", ()))
