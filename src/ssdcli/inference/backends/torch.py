"""Runs a model with torch, on the CPU, CUDA or MPS."""

import torch
from torch import Tensor

from ssdcli.core.detections import Detections
from ssdcli.core.kinds import Precision
from ssdcli.core.resizing import resize
from ssdcli.core.types import Array, Size
from ssdcli.inference.backends import Backend
from ssdcli.models.cuda_graph import GraphedFunction
from ssdcli.models.device import autocast, detection_precision, pictures_that_fit, place
from ssdcli.models.ops.nms import read_shortlist, select, shortlist
from ssdcli.models.protocol import Model

CPU_BATCH, GPU_BATCH = 4, 32
MAX_GRAPHS = 8  # one for each batch size in use


class TorchBackend(Backend):
    lanes = 1

    def __init__(
        self, model: Model, device: torch.device, precision: Precision = Precision.AUTO, at_most: int = 0
    ) -> None:
        """at_most: pictures in a batch; without it, what fits the device."""
        place(model, device)
        self.model, self.card, self.device = model.eval(), model.card, device
        self.precision = detection_precision(model, device, precision)
        self.detect_on_device = GraphedFunction(self._detect_on_device, device, MAX_GRAPHS)
        self.batch_size = CPU_BATCH if device.type == "cpu" else GPU_BATCH
        if self.card.short_side:
            self.batch_size = 1
        elif at_most or device.type != "cpu":
            self.batch_size = min(
                self.batch_size, at_most or pictures_that_fit(model, device, self.precision)
            )

    def to_input(self, pixels: Array) -> tuple[Array, Size]:
        if not self.card.short_side:
            return super().to_input(pixels)
        height, width = pixels.shape[:2]
        scale = min(self.card.short_side / min(height, width), self.card.long_side / max(height, width))
        size = max(int(width * scale), 1), max(int(height * scale), 1)
        return resize(pixels, size), size

    def __call__(self, images: Array, min_score: float) -> list[Detections]:
        pixels, limits = (
            torch.from_numpy(images),
            self.card.detect.model_copy(update={"min_score": min_score}),
        )
        if self.device.type == "cpu":
            with torch.inference_mode():
                return select(*self._predict(pixels), limits)
        with torch.inference_mode(False), torch.no_grad():  # a graph's buffers outlive the caller's mode
            table, boxes, scores = self.detect_on_device(pixels, torch.tensor(min_score, dtype=torch.float32))
        return read_shortlist(table, boxes, scores, limits)

    def _predict(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        with autocast(self.device, self.precision):
            boxes, scores = self.model.predict(pixels)
        return boxes.float(), scores.float()

    def _detect_on_device(self, pixels: Tensor, min_score: Tensor) -> list[Tensor]:
        boxes, scores = self._predict(pixels)
        return [shortlist(boxes, scores, self.card.detect, min_score), boxes, scores]
