"""Runs an exported file with ONNX Runtime, on the CPU."""

import copy
import functools
from pathlib import Path

from ssdcli.config.card import METADATA_KEY
from ssdcli.core.borrowed import environment
from ssdcli.core.errors import SsdError
from ssdcli.core.threads import THREADS
from ssdcli.core.types import Array
from ssdcli.formats.exports import read_onnx_description
from ssdcli.inference.backends import COPY_OF
from ssdcli.inference.backends.exported import ExportBackend

# The import creates the runtime's environment, which otherwise writes a device id and contacts a collector.
with environment(ORT_DISABLE_TELEMETRY="1"):
    import onnxruntime

__all__ = ["OnnxBackend", "onnxruntime"]


class OnnxBackend(ExportBackend):
    def __init__(self, path: Path, content: bytes | None = None) -> None:
        onnxruntime.disable_telemetry_events()
        self.content = content or path.read_bytes()
        try:
            self.session = self._session(threads=1)
        except Exception:  # ONNX Runtime's errors share no base class
            raise SsdError(f"{path} is not a whole ONNX file. Copy or export it again.") from None
        inputs, metadata = self.session.get_inputs(), self.session.get_modelmeta().custom_metadata_map
        if METADATA_KEY not in metadata:
            metadata = read_onnx_description(path)
            metadata.pop(COPY_OF, None)  # a rewritten graph is unverified, and must not replace the weights
        shape = [side if isinstance(side, int) else None for first in inputs[:1] for side in first.shape]
        super().__init__(path, metadata, shape, len(self.session.get_outputs()))

    @functools.cached_property
    def on_all_cores(self) -> "OnnxBackend":
        twin = copy.copy(self)
        twin.session = self._session(THREADS) if THREADS > 1 else self.session
        return twin

    def _session(self, threads: int) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, threads
        options.add_session_config_entry("session.force_spinning_stop", "1")  # idle between pictures
        return onnxruntime.InferenceSession(self.content, options, providers=["CPUExecutionProvider"])

    def _run(self, images: Array) -> list[Array]:
        return self.session.run(None, {"images": images})
