"""A teacher labels what people have not: whole photos, or the classes that a data set lacks."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ssdcli.core.atomic import cannot_write
from ssdcli.core.boxes import area
from ssdcli.core.classes import join_classes
from ssdcli.core.detections import Detections
from ssdcli.core.errors import Stopped
from ssdcli.core.files import cache_folder
from ssdcli.core.interrupts import stop_requests
from ssdcli.core.types import Array, Progress, Sample
from ssdcli.inference.detector import Detector
from ssdcli.zoo.locate import locate

UNSURE = 0.6  # from this share of its threshold up to it, a teacher's box is neither object nor background


class Teacher:
    def __init__(self, weights: str, device: str) -> None:
        located = locate(weights)
        self.detector, self.description = Detector.load(located, device), located.description
        self.detector.note = lambda text: None  # the data's check tells of odd pictures
        self.classes, self.threshold = self.detector.classes, self.detector.card.threshold
        self.cache = _Cache(cache_folder() / "teachers" / f"{_key(self.detector, located.path)}.jsonl")

    def can_teach(self, sample: Sample, classes: Sequence[str]) -> bool:
        return sample.unlabelled is not None and bool((sample.unlabelled & self.knows(classes)).any())

    def label(self, samples: Sequence[Sample], classes: Sequence[str], progress: Progress) -> list[Sample]:
        """The samples, with the teacher's boxes for those of their unlabelled classes that it knows."""
        labels, knows = join_classes(self.classes, classes), self.knows(classes)
        wanted = {s.digest: s for s in samples if s.unlabelled is not None and (s.unlabelled & knows).any()}
        self._detect(
            [sample for digest, sample in wanted.items() if digest not in self.cache.found], progress
        )
        return [
            self._taught(sample, labels, knows)
            if sample.unlabelled is not None and sample.digest in wanted
            else sample
            for sample in samples
        ]

    def knows(self, classes: Sequence[str]) -> Array:
        return join_classes(classes, self.classes) >= 0

    def _detect(self, samples: list[Sample], progress: Progress) -> None:
        results = self.detector.stream([sample.path for sample in samples], UNSURE * self.threshold)
        with stop_requests() as stop:
            for done, (sample, result) in enumerate(zip(samples, results, strict=True), 1):
                self.cache.add(sample.digest, result.detections)
                progress("The teacher is labelling", done, len(samples))
                if stop.is_set():
                    raise Stopped(
                        "Stopped. The teacher's labels so far are kept: to go on, repeat the command."
                    )

    def _taught(self, sample: Sample, labels: Array, knows: Array) -> Sample:
        assert sample.unlabelled is not None
        found = self.cache.found[sample.digest]
        found = found[np.append(sample.unlabelled, False)[labels[found.labels]] & (area(found.boxes) >= 1)]
        added = {
            "boxes": found.boxes,
            "labels": labels[found.labels],
            "difficult": np.zeros(len(found), bool),
            "crowd": found.scores < self.threshold,
            "areas": area(found.boxes),
        }
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(sample, name), own]) for name, own in added.items()
        }
        left = sample.unlabelled & ~knows
        return dataclasses.replace(sample, unlabelled=left if left.any() else None, **columns)


class _Cache:
    """A line for each photo, added as it is done. A line that a kill cut short is simply done again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.found: dict[str, Detections] = {}
        for line in path.read_bytes().splitlines() if path.exists() else ():
            try:
                digest, *columns = json.loads(line)
            except ValueError:
                continue
            self.found[digest] = Detections.of(*columns)

    def add(self, digest: str, found: Detections) -> None:
        columns = (
            found.boxes.astype(float).round(2).tolist(),
            found.scores.round(4).tolist(),
            found.labels.tolist(),
        )
        self.found[digest] = Detections.of(*columns)  # as a later run will read them
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a") as file:
                file.write("\n" + json.dumps([digest, *columns]))
        except OSError as error:
            raise cannot_write(self.path, error) from None


def _key(detector: Detector, weights: Path) -> str:
    """Changes with the weights, and with how they are run."""
    digest = hashlib.sha256(f"{detector.card.model_dump_json()} {UNSURE}".encode())
    if weights.is_file():
        digest.update(weights.read_bytes())
    return digest.hexdigest()[:24]
