"""`ssd check`: reads a data set as training would, and shows what the network will see."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from ssdcli.config.card import Card
from ssdcli.config.overrides import Overrides, requested_recipe
from ssdcli.config.plan import fit_to_data
from ssdcli.config.schema import Recipe
from ssdcli.core.boxes import corners
from ssdcli.core.drawing import class_colour, draw_boxes, is_drawing, save_drawing, with_legend
from ssdcli.core.errors import UsageError
from ssdcli.core.images import read_picture
from ssdcli.core.outputs import OutputGuard
from ssdcli.core.problems import Problem
from ssdcli.core.types import Array, Progress, Sample, no_progress
from ssdcli.data.dataset import Dataset
from ssdcli.data.load import load_dataset
from ssdcli.data.source import Data
from ssdcli.data.summary import summarise, training_facts
from ssdcli.inference.detector import Detector
from ssdcli.metrics.suspects import Suspect
from ssdcli.workflows import check_labels
from ssdcli.zoo.locate import Weights

SHOWN = 12  # of each split
SUSPECTS_SHOWN = 24
SIDE = 800  # smaller pictures are enlarged by a whole factor to about this, so that small boxes can be seen
CROWD_COLOUR = (170, 170, 170)
Drawing = tuple[str, Callable[[], Image.Image]]  # its file's name, and how to make it


@dataclass(frozen=True)
class Check:
    dataset: Dataset
    suspects: list[Suspect] | None = None  # the worst first, if a model was asked

    @property
    def classes(self) -> list[str]:
        return self.dataset.classes

    @property
    def problems(self) -> list[Problem]:
        return self.dataset.problems

    @property
    def usable(self) -> bool:
        """Whether training can go ahead."""
        return not any(problem.fatal for problem in self.problems)

    def as_json(self) -> dict[str, Any]:
        summary = summarise(self.dataset)
        if self.suspects is not None:
            summary["suspects"] = [check_labels.as_json(one, self.classes) for one in self.suspects]
        return summary


def check(
    data: Data,
    draw: Path | None = None,
    recipe: str | Path | None = None,
    weights: Weights | str | Path | None = None,
    device: str = "auto",
    progress: Progress = no_progress,
) -> Check:
    wished = requested_recipe(Overrides(recipe), data.is_named)
    detector = Detector.load(weights, device) if weights else None
    dataset = load_dataset(data, progress=progress)
    places = {*data.places, *(path.parent for path in dataset.photos)} if draw else set()
    if draw and any(draw.resolve().is_relative_to(place.resolve()) for place in places):
        raise UsageError(
            f"--draw {draw} is in the data set, where drawings would pass for photos. Choose another."
        )
    suspects = check_labels.suspects_in(dataset, detector, progress) if detector and dataset.splits else None
    if draw:
        named = _drawings(dataset, wished) if suspects is None else _suspect_drawings(dataset, suspects)
        drawings = {draw / name: make for name, make in named}
        OutputGuard(sample.path for sample in dataset.split("all")).claim_all("--draw", drawings, is_drawing)
        for path, make in drawings.items():
            save_drawing(path, make())
        for path in set(draw.glob("suspect-*.jpg")) - set(drawings) if detector else ():
            if is_drawing(path):  # of an earlier check, and probably mended since
                path.unlink()
    return Check(dataset, suspects)


def _suspect_drawings(dataset: Dataset, suspects: list[Suspect]) -> Iterator[Drawing]:
    for number, suspect in enumerate(suspects[:SUSPECTS_SHOWN], 1):
        name = f"suspect-{number:02}-{suspect.kind}-{suspect.sample.path.stem[:100]}.jpg"
        yield name, partial(check_labels.draw_suspect, suspect, dataset)


def _drawings(dataset: Dataset, recipe: Recipe) -> Iterator[Drawing]:
    for split, samples in dataset.splits.items():
        shown = samples[:: max(len(samples) // SHOWN, 1)][:SHOWN]
        for number, sample in enumerate(shown):
            yield f"{split}-{number:02}-{sample.path.stem[:100]}.jpg", partial(_as_read, sample, dataset)
        if split == "train" and dataset.count_objects(split).any():
            augmented = _augmenter(shown, dataset, recipe)
            for number, sample in enumerate(shown):
                yield f"augmented-{number:02}-{sample.path.stem[:100]}.jpg", partial(augmented, number)


def _as_read(sample: Sample, dataset: Dataset) -> Image.Image:
    pixels = read_picture(sample.path, (SIDE // 2, SIDE // 2), dataset.value_range).pixels
    return _draw(
        pixels, sample.boxes / corners(sample.size_wh), np.where(sample.crowd, -1, sample.labels), dataset
    )


def _augmenter(samples: list[Sample], dataset: Dataset, recipe: Recipe) -> Callable[[int], Image.Image]:
    from ssdcli.training.augment import Augmenter  # it imports torch
    from ssdcli.training.batches import TrainingSet
    from ssdcli.training.image_store import ImageStore

    recipe = fit_to_data(recipe, training_facts(dataset, recipe.detect.tile))
    augmenter = Augmenter(
        recipe.augment,
        recipe.model.size,
        Card.of(recipe, dataset.classes).mean,
        recipe.model.keep_proportions,
    )
    store = ImageStore.for_recipe(samples, recipe, is_training=True)
    data = TrainingSet(samples, augmenter, recipe.train.seed, recipe.detect.tile, store)

    def draw(index: int) -> Image.Image:
        pixels, rows, _ = data.picture(0, index)
        return _draw(pixels, rows[:, :4], rows[:, 4].astype(int), dataset)

    return draw


def _draw(pixels: Array, fractions: Array, labels: Array, dataset: Dataset) -> Image.Image:
    """A label under 0 is a crowd region."""
    zoom = max(round(SIDE / max(pixels.shape)), 1)
    pixels = cv2.resize(pixels, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_NEAREST)
    colours = {
        label: class_colour(label) if label >= 0 else CROWD_COLOUR for label in sorted(labels.tolist())
    }
    boxes = fractions * corners((pixels.shape[1], pixels.shape[0]))
    image = draw_boxes(pixels, boxes, [""] * len(boxes), [colours[label] for label in labels])
    return with_legend(
        image, {dataset.classes[k] if k >= 0 else "(ignored)": colour for k, colour in colours.items()}
    )
