"""What a model was trained on, whether it is given as a run, an export or the record in a result file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ssdcli.config.card import Card
from ssdcli.core.classes import join_classes
from ssdcli.core.types import Array, Sample
from ssdcli.data.dataset import Dataset
from ssdcli.formats.provenance import Provenance
from ssdcli.inference.backends import SOURCE_DIGEST, SOURCE_NAME
from ssdcli.inference.detector import Detector
from ssdcli.inference.provenance import find_weights
from ssdcli.zoo.locate import Weights, read_card


@dataclass(frozen=True)
class TrainingHistory:
    card: Card
    run_directory: Path | None = None

    @classmethod
    def from_detector(cls, detector: Detector, weights: Weights) -> Self:
        """An export stores no training images, so the weights that it was made from are consulted."""
        metadata = getattr(detector.backend, "metadata", {})
        if not detector.card.training.trained_on and SOURCE_DIGEST in metadata:
            source = find_weights(metadata.get(SOURCE_NAME, ""), metadata[SOURCE_DIGEST], weights.path)
            if source:
                return cls(read_card(source.path), source.run_folder)
        return cls(detector.card, weights.run_folder)

    @classmethod
    def from_provenance(cls, provenance: Provenance, result_path: Path) -> Self | None:
        """None if the weights that the record names are not found."""
        if not (weights := find_weights(provenance.weights, provenance.weights_sha256, result_path)):
            return None
        if weights.path.suffix == ".onnx":
            return cls.from_detector(Detector.load(weights), weights)
        return cls(read_card(weights.path), weights.run_folder)

    @property
    def is_unknown(self) -> bool:
        """Whether we trained the model, but its training images are not recorded."""
        return bool(self.card.training.step and not self.card.training.trained_on)

    def assumes_training_split(self, dataset: Dataset) -> bool:
        """Without a record, a model whose classes and kind of split fit `dataset` is taken to be from it."""
        if not self.is_unknown or self.card.training.made_split != dataset.made_split:
            return False
        is_shared = join_classes(self.card.own.classes, (dataset.unfiltered or dataset).classes) >= 0
        return bool(
            is_shared.all() or self.card.model.class_agnostic or (dataset.made_split and is_shared.any())
        )

    def find_seen(self, dataset: Dataset, samples: list[Sample]) -> Array:
        """For each sample, whether the model trained on it or on a near-duplicate."""
        if self.assumes_training_split(dataset):
            return dataset.seen(samples, dataset.training_digests)
        return dataset.seen(samples, self.card.training.digests, self.card.training.perceptual_hashes)
