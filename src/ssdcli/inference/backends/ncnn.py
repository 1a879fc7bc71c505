"""Runs an exported folder with ncnn, on the CPU."""

import tempfile
from pathlib import Path

import ncnn
import numpy as np

from ssdcli.config.card import Card
from ssdcli.core.errors import SsdError
from ssdcli.core.types import Array
from ssdcli.formats.exports import Files
from ssdcli.inference.backends.exported import ExportBackend


class NcnnBackend(ExportBackend):
    def __init__(self, path: Path, files: Files, metadata: dict[str, str]) -> None:
        width, height = Card.from_metadata(metadata, path).model.size
        super().__init__(path, metadata, (1, 3, height, width), outputs=2)
        self.net = ncnn.Net()
        options = self.net.opt
        options.num_threads, options.use_vulkan_compute = 1, False
        options.use_fp16_storage = options.use_fp16_packed = options.use_fp16_arithmetic = False
        with tempfile.TemporaryDirectory() as folder:
            for name, content in files.items():
                Path(folder, name).write_bytes(content)
            if self.net.load_param(f"{folder}/model.param") or self.net.load_model(f"{folder}/model.bin"):
                raise SsdError(f"This release of ncnn cannot read {path}. Upgrade it, or export again.")

    def _run(self, images: Array) -> list[Array]:
        with self.net.create_extractor() as extractor:
            picture = images[0]
            extractor.input("images", ncnn.Mat(picture).clone())  # it crashes on memory that it does not own
            results = [extractor.extract(name) for name in ("boxes", "scores")]
            if any(failure for failure, _ in results):
                raise SsdError(f"ncnn cannot run {self.path}. Export to ONNX or OpenVINO instead.")
            return [np.array(values)[None] for _, values in results]
