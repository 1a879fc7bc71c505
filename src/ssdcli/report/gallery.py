"""The pictures in the evaluation report."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from ssdcli.core.boxes import corners
from ssdcli.core.detections import Detections
from ssdcli.core.drawing import draw_boxes
from ssdcli.core.images import PictureError, encode, read_picture
from ssdcli.core.types import Array, Sample, ValueRange
from ssdcli.metrics.comparison import mistakes
from ssdcli.metrics.errors import NEAR_IOU, NO_ERROR, diagnose
from ssdcli.metrics.pool import Pool

SHOWN, SIDE = 12, 520
TRUTH, RIGHT, WRONG, UNFOUND = (255, 255, 255), (80, 220, 100), (255, 90, 90), (255, 215, 0)


class Figure(NamedTuple):
    name: str
    caption: str
    jpeg: str  # in base 64; empty if the photo is not there


@dataclass(frozen=True)
class Gallery:
    samples: Sequence[Sample]
    detections: Sequence[Detections]
    classes: list[str]
    value_range: ValueRange

    def worst(self) -> Iterator[Figure]:
        counts = mistakes(self.samples, self.detections)
        return map(self.judged, np.argsort(-counts, kind="stable")[: min(SHOWN, np.count_nonzero(counts))])

    def judged(self, at: int) -> Figure:
        sample, found = self.samples[at], self.detections[at]
        kinds, _, unclaimed = diagnose(Pool.of([sample], [found]))
        caption = f"{(kinds != NO_ERROR).sum()} wrong, {unclaimed.sum()} not found"
        return Figure(sample.path.name, caption, self._draw(sample, found, kinds != NO_ERROR, unclaimed))

    def unlabelled(self) -> Iterator[Figure]:
        pool = Pool.of(self.samples, self.detections)
        is_alone = pool.pairs(NEAR_IOU).best(len(pool.found.scores)) < 0
        masks = np.split(is_alone, np.cumsum([len(found) for found in self.detections])[:-1])
        alone = [found[mask] for found, mask in zip(self.detections, masks, strict=True)]
        best = np.array([found.scores.max(initial=-1) for found in alone])
        for at in np.argsort(-best, kind="stable")[: min(SHOWN, int((best >= 0).sum()))]:
            sample, found = self.samples[at], alone[at]
            jpeg = self._draw(sample, found, np.ones(len(found), bool), np.zeros(len(sample.boxes), bool))
            yield Figure(
                sample.path.name, f"{self.classes[found.labels[found.scores.argmax()]]} {best[at]:.2f}", jpeg
            )

    def _draw(self, sample: Sample, found: Detections, wrong: Array, unfound: Array) -> str:
        """Only what is wrong or not found gets a caption."""
        try:
            image = Image.fromarray(
                read_picture(sample.path, (SIDE // 2, SIDE // 2), self.value_range).pixels
            )
        except PictureError:  # results can be scored without the photos
            return ""
        image.thumbnail((SIDE, SIDE))
        marks = [
            (f"{self.classes[label]} {score:.2f}", WRONG) if is_wrong else ("", RIGHT)
            for label, score, is_wrong in zip(found.labels, found.scores, wrong, strict=True)
        ]
        marks += [
            (self.classes[label], UNFOUND) if is_unfound else ("", TRUTH)
            for label, is_unfound in zip(sample.labels, unfound, strict=True)
        ]
        boxes = np.concatenate([found.boxes, sample.boxes]) / corners(sample.size_wh) * corners(image.size)
        drawn = draw_boxes(
            np.asarray(image), boxes, [text for text, _ in marks], [colour for _, colour in marks]
        )
        return base64.b64encode(encode(drawn, "JPEG", 80)).decode()
