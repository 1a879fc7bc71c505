"""A data set, clean and split."""

import dataclasses
import functools
import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ssdcli.core.errors import SsdError, UsageError
from ssdcli.core.kinds import Metric
from ssdcli.core.problems import Fault, Problem
from ssdcli.core.types import Array, Sample, ValueRange
from ssdcli.core.wording import suggest
from ssdcli.data.inspection import Photo
from ssdcli.data.perceptual_hash import compute_hashes, decode_hashes, match_hashes
from ssdcli.data.twins import group_by_source
from ssdcli.formats.paths import split_name
from ssdcli.formats.provenance import Provenance


@dataclass(eq=False)
class Dataset:
    classes: list[str]
    splits: dict[str, list[Sample]]
    format: str = ""
    metric: Metric = Metric.VOC12
    problems: list[Problem] = field(default_factory=list)
    category_ids: dict[str, dict[str, int]] = field(default_factory=dict)  # split -> COCO's id -> label
    made_split: bool = False  # `val` was cut from `train` by us
    photos: dict[Path, Photo] = field(default_factory=dict)  # empty if it was read by its labels alone
    value_range: ValueRange = ()  # of its pictures of over 8 bits
    mixed: Sequence[bool] = ()  # if it is made of several sets: each one's `made_split`
    model_labelled: set[Path] = field(default_factory=set)  # photos whose labels carry that mark of ours
    judged_by_teacher: bool = False  # its held-out labels are a model's, so a score is only agreement
    prelabels: dict[Path, Provenance] = field(default_factory=dict)  # by image, also if corrected since
    unfiltered: "Dataset | None" = None  # if --class left some out: the same, with those after `classes`

    @functools.cached_property
    def sources(self) -> dict[str, int]:
        """By digest: twins share a number."""
        return group_by_source(self.photos) if self.photos else {}

    def split(self, name: str) -> list[Sample]:
        """A split by any of its usual names. "trainval" and "all" join several."""
        if name in ("trainval", "all"):
            joined = self.splits if name == "all" else ("train", "val")
            return list(
                {(s.origin, s.path): s for part in joined for s in self.splits.get(part, [])}.values()
            )
        if split_name(name) not in self.splits:
            raise UsageError(f"The data has no split '{name}'. {suggest(name, self.splits)}")
        return self.splits[split_name(name)]

    def parts(self) -> list["Dataset"]:
        """The sets that it is made of, with the classes of the whole."""
        parts = []
        for origin, made_split in enumerate(self.mixed):
            splits = {name: [s for s in own if s.origin == origin] for name, own in self.splits.items()}
            splits = {name: own for name, own in splits.items() if own}
            if not splits:  # all of its images are repeats
                continue
            parts.append(dataclasses.replace(self, splits=splits, made_split=made_split, mixed=()))
            parts[-1].sources = self.sources  # finding twins takes long
        return parts or [self]

    @property
    def held_out(self) -> str | None:
        """The split that is scored unless another is asked for."""
        return next((name for name in ("val", "test") if self.splits.get(name)), None)

    @property
    def training_digests(self) -> set[str]:
        return {sample.digest for sample in self.splits.get("train", []) if sample.digest}

    def seen(self, samples: Sequence[Sample], trained_on: Collection[str], hashes: str = "") -> Array:
        """For each sample, whether it or a twin of it is among the digests `trained_on`.

        hashes: the perceptual hashes of `trained_on`, which stand for the images that this dataset lacks.
        """
        if not trained_on:
            return np.zeros(len(samples), bool)
        digests = [*trained_on, *self._match_absent_images(samples, trained_on, hashes)]
        sources = {self.sources.get(digest, digest) for digest in digests}
        return np.array(
            [self.sources.get(sample.digest, sample.digest) in sources for sample in samples], bool
        )

    def _match_absent_images(
        self, samples: Sequence[Sample], trained_on: Collection[str], hashes: str
    ) -> list[str]:
        """The digests of the samples whose hashes match. For images at hand, `sources` is more accurate."""
        if not (hashes and self.photos):
            return []
        present = [photo.thumbnail for photo in self.photos.values() if photo.digest in trained_on]
        absent = np.setdiff1d(decode_hashes(hashes), compute_hashes(present)[:, 0])
        queries = compute_hashes([self.photos[sample.path].thumbnail for sample in samples])
        return [sample.digest for sample in itertools.compress(samples, match_hashes(queries, absent))]

    def get_unfiltered_samples(self, samples: Sequence[Sample]) -> Sequence[Sample]:
        """`samples`, with the objects of the classes that --class left out."""
        if not self.unfiltered:
            return samples
        by_key = {
            (sample.origin, sample.id, sample.path): sample
            for split in self.unfiltered.splits.values()
            for sample in split
        }
        return [by_key[sample.origin, sample.id, sample.path] for sample in samples]

    def count_objects(self, split: str) -> Array:
        """Objects of each class: difficult ones count, crowd regions do not."""
        labels = [sample.labels[~sample.crowd] for sample in self.splits.get(split, [])]
        return np.bincount(np.concatenate([np.zeros(0, int), *labels]), minlength=len(self.classes))

    def result_ids(self, split: str) -> dict[str, int]:
        """The category ids of COCO result files. Other formats number their classes from 1."""
        own = self.category_ids.get(split_name(split)) or next(iter(self.category_ids.values()), None)
        return own or {str(label + 1): label for label in range(len(self.classes))}

    def report(self, kind: Fault, file: object, detail: object = "") -> None:
        self.problems.append(Problem(kind, str(file), str(detail)))

    def require_usable(self, despite: Collection[Fault] = ()) -> None:
        for problem in self.problems:
            if problem.fatal and problem.kind not in despite:
                detail = f" ({problem.detail})" if problem.detail else ""
                raise SsdError(
                    f"{problem.file}: {problem.kind.text}{detail}. To go on, {problem.kind.advice}."
                )
