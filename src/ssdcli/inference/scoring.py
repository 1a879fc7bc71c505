"""Scores a detector on labelled pictures. Training, `eval` and the export check all come through here."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ssdcli.config.card import Card
from ssdcli.core.boxes import corners
from ssdcli.core.classes import join_classes
from ssdcli.core.detections import Detections
from ssdcli.core.errors import SsdError
from ssdcli.core.images import Source
from ssdcli.core.kinds import Metric
from ssdcli.core.types import Array, Progress, Sample, no_progress
from ssdcli.core.wording import counted
from ssdcli.data.dataset import Dataset
from ssdcli.data.repeats import count_repeats
from ssdcli.inference.detector import Detector
from ssdcli.metrics.scores import Scored, Taint, score


def detect_samples(
    detector: Detector,
    samples: Sequence[Sample],
    progress: Progress = no_progress,
    images: Sequence[Source] = (),
) -> list[Detections]:
    """Always at the low scoring threshold: AP needs the whole precision-recall curve.

    images: if given, they replace the samples' files, and may have other sizes.
    """
    detections = []
    results = detector.stream(images or [sample.path for sample in samples], detector.card.detect.min_score)
    for sample, result in zip(samples, results, strict=True):
        found, boxes = result.detections, result.detections.boxes
        if result.size_wh != sample.size_wh:
            boxes = boxes / corners(result.size_wh) * corners(sample.size_wh)
        detections.append(Detections(boxes, found.scores, found.labels))
        progress("Detecting", len(detections), len(samples))
    return detections


def score_detections(
    card: Card,
    samples: Sequence[Sample],
    detections: Sequence[Detections],
    classes: list[str],
    metric: Metric,
    seen: Array | None = None,
) -> Scored:
    """Joins the model's classes to the data's by name. A class-agnostic model is scored by recall too."""
    if card.model.class_agnostic:
        samples, classes = without_classes(samples), card.classes
    labels = require_shared_classes(card, classes)
    detections = [
        as_the_datas(found, labels, sample) for found, sample in zip(detections, samples, strict=True)
    ]
    return Scored(
        score(samples, detections, classes, metric, seen, card.model.class_agnostic), samples, detections
    )


def add_label_caveats(scored: Scored, dataset: Dataset) -> None:
    """Adds the warnings that follow from the dataset alone, whichever model is scored."""
    caveats = scored.scores.caveats
    if lost := [problem for problem in dataset.problems if problem.loses_labels]:
        example = f"{Path(lost[0].file).name}: {lost[0].kind.text}"  # caveats are stored in weights files
        caveats[Taint.LOST_LABELS] = (
            f"Left out {counted(len(lost), 'label')}, as in {example}. See `ssd check`."
        )
    if marked := [sample.path for sample in scored.samples if sample.path in dataset.model_labelled]:
        names = ", ".join(
            sorted({dataset.prelabels[path].weights for path in marked if path in dataset.prelabels})
        )
        origin = f" ({names})" if names else ""
        caveats[Taint.MODEL_LABELLED] = (
            f"The labels of {counted(len(marked), 'picture')} are marked as a model's{origin}. "
            "Unless someone has corrected them, this score is agreement with that model, and no mAP."
        )
    if repeat_count := count_repeats(scored.samples):
        caveats[Taint.REPEATED] = (
            f"{repeat_count:,} of the {len(scored.samples):,} scored images are exact copies of others, "
            "and are counted again. Remove the copies."
        )


def as_the_datas(found: Detections, labels: Array, sample: Sample) -> Detections:
    """Without the classes that the data lacks, or that are not labelled in this picture."""
    found = Detections(found.boxes, found.scores, labels[found.labels])[labels[found.labels] >= 0]
    return found if sample.unlabelled is None else found[~sample.unlabelled[found.labels]]


def require_shared_classes(card: Card, classes: list[str]) -> Array:
    labels = join_classes(card.classes, classes)
    if labels.max() < 0 and not card.model.class_agnostic:
        raise SsdError(
            f"The model knows none of the data's classes: it has {', '.join(card.classes[:5])}; the data "
            f"has {', '.join(classes[:5])}. Pass --weights of a model that was trained on them."
        )
    return labels


def without_classes(samples: Sequence[Sample]) -> list[Sample]:
    return [
        dataclasses.replace(sample, labels=np.zeros_like(sample.labels), unlabelled=None)
        for sample in samples
    ]
