"""Picks the engine for a weights file, importing only that engine."""

import functools
import hashlib
import importlib.util
import shutil
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING

from ssdcli.config.card import Card
from ssdcli.core.detections import Detections
from ssdcli.core.errors import SsdError, UsageError
from ssdcli.core.kinds import Precision, Target
from ssdcli.core.resizing import letterbox, resize
from ssdcli.core.types import Array, Size
from ssdcli.formats.exports import Files, description_of, is_exported, read_folder
from ssdcli.zoo.locate import Weights, read_card

if TYPE_CHECKING:
    from ssdcli.inference.backends.exported import ExportBackend

COPY_OF = "copy_of_sha256"  # in an ONNX file's metadata: the weights file that it may stand in for
SOURCE_NAME, SOURCE_DIGEST = "source_weights", "source_weights_sha256"  # in every export's metadata


def to_input(pixels: Array, card: Card) -> tuple[Array, Size]:
    if card.model.keep_proportions:
        return letterbox(pixels, card.model.size, card.mean)
    return resize(pixels, card.model.size), card.model.size


class Backend(ABC):
    card: Card
    batch_size: int
    lanes: int  # how many batches to run side by side
    has_nms = False  # inside its graph, at the IoU that it was exported with

    @property
    def on_all_cores(self) -> "Backend":
        """For a picture that comes alone."""
        return self

    def to_input(self, pixels: Array) -> tuple[Array, Size]:
        """The network's input, and the picture's size in it. If inputs differ in size, a batch has one."""
        return to_input(pixels, self.card)

    @abstractmethod
    def __call__(self, images: Array, min_score: float) -> list[Detections]:
        """From uint8 (batch, height, width, 3) to detections with boxes from 0 to 1."""


def file_digest(path: Path) -> str:
    """Cached, since both the ONNX copy and the provenance record need that of the weights."""
    status = path.stat()
    return _hash_file(
        path.absolute(), (status.st_ino, status.st_size, status.st_ctime_ns, status.st_mtime_ns)
    )


@functools.lru_cache(maxsize=16)
def _hash_file(path: Path, signature: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def load_backend(weights: Weights, device: str, precision: Precision, iou: float | None = None) -> Backend:
    backend = _engine(weights, device, precision, iou)
    if iou is not None and iou != backend.card.detect.nms_iou:
        if weights.hub_name:
            raise UsageError(f"--iou has no effect on {weights.description}: it does without our NMS.")
        if backend.has_nms:
            raise UsageError(f"{weights.path} has its NMS built in. For --iou, pass the run folder.")
        backend.card = backend.card.with_detect(nms_iou=iou)
    return backend


def open_folder(path: Path, target: Target, files: Files, metadata: dict[str, str]) -> "ExportBackend":
    if target is Target.OPENVINO:
        from ssdcli.inference.backends.openvino import OpenVinoBackend

        return OpenVinoBackend(path, files, metadata)
    from ssdcli.inference.backends.ncnn import NcnnBackend

    return NcnnBackend(path, files, metadata)


def _engine(weights: Weights, device: str, precision: Precision, iou: float | None) -> Backend:
    path = weights.path
    if weights.hub_name:
        from ssdcli.inference.backends.hub import HubBackend
        from ssdcli.models.device import pick_device

        return HubBackend(weights.hub_name, pick_device(device), precision)
    if is_exported(path):
        if device not in ("auto", "cpu"):
            raise UsageError(f"Exports run on the CPU. For --device {device}, pass the run folder.")
        if precision not in (Precision.AUTO, Precision.FLOAT32):
            raise UsageError(
                f"An export has its own precision. For --precision {precision}, pass the run folder."
            )
        if description_of(path):
            return open_folder(path.parent, *read_folder(path))
        from ssdcli.inference.backends.onnx import OnnxBackend

        return OnnxBackend(path)
    copy = _onnx_copy(path) if _is_for_cpu(device) and precision == Precision.AUTO else None
    if copy and (iou is None or not copy.has_nms):
        return copy

    from ssdcli.inference.backends.torch import TorchBackend
    from ssdcli.models.device import pick_device
    from ssdcli.models.weights import load_model

    return TorchBackend(load_model(path), pick_device(device), precision)


def _is_for_cpu(device: str) -> bool:
    """Asking torch about GPUs would cost the very import that an ONNX copy spares."""
    may_have_gpu = shutil.which("nvidia-smi") and importlib.util.find_spec("torch")
    return device == "cpu" or (device == "auto" and not may_have_gpu)


def _onnx_copy(path: Path) -> Backend | None:
    """The ONNX file beside the weights, if it was made from these very bytes."""
    if not path.with_suffix(".onnx").is_file():
        return None
    from ssdcli.inference.backends.onnx import OnnxBackend

    try:
        copy = OnnxBackend(path.with_suffix(".onnx"))
    except SsdError:  # the weights themselves may be fine
        return None
    if copy.metadata.get(COPY_OF) != file_digest(path):
        return None
    copy.card = read_card(path)  # only the weights know which photos they were trained on
    return copy
