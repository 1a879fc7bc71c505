"""Runs an exported folder with OpenVINO, on the CPU. No other module imports that library."""

import threading
from pathlib import Path

from ssdcli.core.borrowed import hidden_module
from ssdcli.core.types import Array
from ssdcli.formats.exports import Files
from ssdcli.inference.backends.exported import ExportBackend

with hidden_module("openvino_telemetry"):  # or the import itself reports to Intel
    import openvino

__all__ = ["CORE", "OpenVinoBackend", "openvino"]

# Only ever one. Each core swaps the stack that signals are handled on, and if two are freed out of order,
# the next signal kills the process.
CORE = openvino.Core()


class OpenVinoBackend(ExportBackend):
    def __init__(self, path: Path, files: Files, metadata: dict[str, str]) -> None:
        model = CORE.read_model(files["model.xml"], files["model.bin"])
        shape = [side.get_length() if side.is_static else None for side in model.inputs[0].partial_shape]
        super().__init__(path, metadata, shape, len(model.outputs))
        # Left to itself it takes bfloat16 where the CPU has that, and the scores drift.
        settings = {"INFERENCE_PRECISION_HINT": "f32", "NUM_STREAMS": self.lanes}
        settings |= {"INFERENCE_NUM_THREADS": self.lanes, "ENABLE_CPU_PINNING": False}
        self.compiled, self.own = CORE.compile_model(model, "CPU", settings), threading.local()

    def _run(self, images: Array) -> list[Array]:
        if not hasattr(self.own, "request"):  # one for each thread
            self.own.request = self.compiled.create_infer_request()
        return list(self.own.request.infer(images).to_tuple())
