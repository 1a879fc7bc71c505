"""`ssd check --weights`: asks a model which labels are probably wrong."""

from typing import Any

import numpy as np
from PIL import Image

from ssdcli.core.boxes import corners
from ssdcli.core.drawing import draw_boxes, with_legend
from ssdcli.core.images import read_picture
from ssdcli.core.resizing import fitted
from ssdcli.core.types import Progress
from ssdcli.data.dataset import Dataset
from ssdcli.inference.detector import Detector
from ssdcli.inference.scoring import as_the_datas, detect_samples, require_shared_classes
from ssdcli.metrics.suspects import Suspect, find_suspects

SIDE = 800
MODEL, DISPUTED, OTHERS = (255, 90, 90), (255, 215, 0), (235, 235, 235)


def suspects_in(dataset: Dataset, detector: Detector, progress: Progress) -> list[Suspect]:
    samples, labels = dataset.split("all"), require_shared_classes(detector.card, dataset.classes)
    detector.note = lambda text: None  # the data's own check tells of odd pictures
    found = detect_samples(detector, samples, progress)
    found = [as_the_datas(own, labels, sample) for own, sample in zip(found, samples, strict=True)]
    return [
        suspect
        for suspect in find_suspects(samples, found, detector.card.threshold)
        if suspect.labelled is None or suspect.sample.labels[suspect.labelled] in labels
    ]  # a model cannot dispute a class that it lacks


def as_json(suspect: Suspect, classes: list[str]) -> dict[str, Any]:
    sample, at = suspect.sample, suspect.labelled
    entry = {
        "file": str(sample.path),
        "kind": suspect.kind,
        "box": suspect.box.astype(float).round(2).tolist(),
    }
    entry |= {"score": round(suspect.score, 4), "label": classes[suspect.label]}
    if at is not None:
        box = sample.boxes[at].astype(float).round(2).tolist()
        entry["labelled"] = {"label": classes[sample.labels[at]], "box": box}
    return entry


def draw_suspect(suspect: Suspect, dataset: Dataset) -> Image.Image:
    sample = suspect.sample
    image = Image.fromarray(read_picture(sample.path, (SIDE // 2, SIDE // 2), dataset.value_range).pixels)
    image = image.resize(fitted(image.size, (SIDE, SIDE)))
    disputed = [] if suspect.labelled is None else [suspect.labelled]
    order = [*disputed, *(at for at in range(len(sample.boxes)) if at not in disputed)]
    boxes = np.vstack([suspect.box, sample.boxes[order]]) / corners(sample.size_wh) * corners(image.size)
    colours = [MODEL, *(DISPUTED if at in disputed else OTHERS for at in order)]
    legend = {f"the model: {dataset.classes[suspect.label]}": MODEL}
    legend |= {f"the label: {dataset.classes[sample.labels[at]]}": DISPUTED for at in disputed}
    drawn = draw_boxes(np.asarray(image), boxes, [""] * len(boxes), colours)
    return with_legend(drawn, legend | {"other labels": OTHERS})
