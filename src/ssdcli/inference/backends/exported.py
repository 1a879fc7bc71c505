"""What the runtimes of our exports have in common. None of them needs torch."""

import json
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ssdcli.config.card import Card
from ssdcli.core import nms
from ssdcli.core.detections import Detections
from ssdcli.core.errors import SsdError
from ssdcli.core.threads import THREADS
from ssdcli.core.types import Array
from ssdcli.inference.backends import Backend

Shape = Sequence[int | None]  # None is any


def network_input(images: Array, is_float: bool) -> Array:
    """From uint8 (batch, height, width, 3). The float form is (batch, 3, height, width), from 0 to 1."""
    return images.transpose(0, 3, 1, 2).astype(np.float32, order="C") / 255 if is_float else images


class ExportBackend(Backend):
    # Pictures side by side, one to a core, keep the cores busier than one picture split over them.
    lanes = THREADS

    def __init__(self, path: Path, metadata: dict[str, str], input_shape: Shape, outputs: int) -> None:
        self.path, self.metadata, self.card = path, metadata, Card.from_metadata(metadata, path)
        self.fixed_batch, self.is_float, self.has_nms = input_shape[0], input_shape[1] == 3, outputs == 3
        self.batch_size = self.fixed_batch or 1
        height, width = input_shape[2:] if self.is_float else input_shape[1:3]
        try:
            classes = len(json.loads(metadata["classes"]))
        except (KeyError, ValueError, TypeError):
            raise self._misdescribed() from None
        if (width, height) != self.card.model.size or classes != len(self.card.classes):
            raise self._misdescribed()

    @abstractmethod
    def _run(self, images: Array) -> list[Array]:
        """One batch, in the network's own form."""

    def outputs(self, images: Array) -> list[Array]:
        """For any number of pictures, also if the graph's batch size is fixed."""
        images, size = network_input(images, self.is_float), self.fixed_batch
        if not size or size == len(images):
            return self._run(images)
        batches = (
            np.resize(images[at : at + size], (size, *images.shape[1:])) for at in range(0, len(images), size)
        )
        return [np.concatenate(parts)[: len(images)] for parts in zip(*map(self._run, batches), strict=True)]

    def __call__(self, images: Array, min_score: float) -> list[Detections]:
        outputs, classes = self.outputs(images), len(self.card.classes)
        if not np.isfinite(outputs[0]).all() or not np.isfinite(outputs[1]).all():
            raise SsdError(f"{self.path} gives numbers that are not finite. Export it again.")
        if outputs[2].max() >= classes if self.has_nms else outputs[1].shape[2] != classes:
            raise self._misdescribed()
        if self.has_nms:
            return [Detections.of(*columns)[columns[1] > min_score] for columns in zip(*outputs, strict=True)]
        limits = self.card.detect.model_copy(update={"min_score": min_score})
        return [nms.select(boxes, scores.T, limits) for boxes, scores in zip(*outputs, strict=True)]

    def _misdescribed(self) -> SsdError:
        return SsdError(
            f"The classes or the size that {self.path} lists do not fit its network. Export it again."
        )
