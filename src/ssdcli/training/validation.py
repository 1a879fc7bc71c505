"""Scores the model while it trains, and says what its weights should be chosen by."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ssdcli.config.plan import Plan
from ssdcli.data.dataset import Dataset
from ssdcli.inference.backends.torch import TorchBackend
from ssdcli.inference.detector import Detector
from ssdcli.inference.scoring import add_label_caveats, detect_samples, score_detections
from ssdcli.metrics.scores import Scores
from ssdcli.metrics.thresholds import best_f1, operating_points
from ssdcli.models.protocol import Model
from ssdcli.training.distributed import World
from ssdcli.training.image_store import ImageStore

MIN_UNSEEN = 5  # labelled pictures. With fewer, as from a fixed camera, the whole split chooses


@dataclass(frozen=True)
class Validation:
    split: str
    scores: Scores
    by_unseen: bool  # whether choices go by the pictures without a twin in training
    is_agreement: bool  # the labels are a teacher's, so nothing here is called mAP

    @property
    def score(self) -> float | None:
        return _headline(self.scores)

    @property
    def score_unseen(self) -> float | None:
        return _headline(self.scores.unseen) if self.scores.unseen else None

    @property
    def named(self) -> dict[str, float | None]:
        name = "agreement" if self.is_agreement else "map"
        return {name: self.scores.map, f"{name}_unseen": self.scores.map_unseen}

    def for_card(self) -> dict[str, Any]:
        whole = {key: value for key, value in self.scores.as_json().items() if not key.startswith("map")}
        return {"split": self.split, **whole, **self.named}

    def as_result(self) -> dict[str, Any]:
        caveats = {str(kind): text for kind, text in self.scores.caveats.items()}
        return {"score": self.score, "score_unseen": self.score_unseen, **self.named, "caveats": caveats}

    def beats(self, best: dict[str, Any]) -> bool:
        """Nothing is chosen on a test split: there, the last weights are the result."""
        key = "score_unseen" if self.by_unseen else "score"
        own = self.as_result()[key]
        return self.split != "val" or own is None or own >= (best.get(key) or 0)

    @property
    def threshold(self) -> float | None:
        scores = self.scores.unseen if self.by_unseen and self.scores.unseen else self.scores
        point = best_f1(operating_points(scores.curves.values())) if self.split == "val" else None
        return point.threshold if point else None


class Validator:
    def __init__(self, model: Model, dataset: Dataset, store: ImageStore, plan: Plan, world: World) -> None:
        """`store` has the held-out images. `model` is updated in place, so its CUDA graphs stay valid."""
        self.model, self.dataset, self.store, self.world = model, dataset, store, world
        self.split = dataset.held_out
        self.samples = samples = dataset.splits.get(self.split or "", [])
        self.column, self.measure = "map", f"mAP ({dataset.metric})"
        if plan.model.class_agnostic:
            self.column, self.measure = "recall100", "recall at 100"
        elif dataset.judged_by_teacher:
            self.column, self.measure = "agreement", "agreement with the teacher"
        precision = plan.portable.train.precision
        self.detector = Detector(TorchBackend(model, world.device, precision, plan.train.micro_batch))
        self.detector.note = lambda text: None  # the data's check has told of these
        self.seen = dataset.seen(samples, model.card.training.digests, model.card.training.perceptual_hashes)
        labelled = np.array([len(sample.boxes) > 0 for sample in samples], bool)
        self.by_unseen = bool(
            self.seen.any() and (labelled & ~self.seen).sum() >= min(MIN_UNSEEN, len(samples) / 2)
        )

    def __call__(self) -> Validation | None:
        """Every process must call it. Only the main one gets a result, and only if pictures are held out."""
        model, world, samples, store = self.model.eval(), self.world, self.samples, self.store
        if not samples:
            return None
        world.broadcast(list(model.buffers()))  # BatchNorm's statistics
        indices = range(world.rank, len(samples), world.size)
        images = [store.read_image(i) if store.is_stored(i) else samples[i].path for i in indices]
        shares = world.gather(detect_samples(self.detector, samples[world.rank :: world.size], images=images))
        if not world.is_main:
            return None
        found = [shares[at % world.size][at // world.size] for at in range(len(samples))]
        scored = score_detections(
            model.card, samples, found, self.dataset.classes, self.dataset.metric, self.seen
        )
        add_label_caveats(scored, self.dataset)
        return Validation(
            self.dataset.held_out or "", scored.scores, self.by_unseen, self.dataset.judged_by_teacher
        )


def _headline(scores: Scores) -> float | None:
    return scores.extra.get("recall100", scores.map)
