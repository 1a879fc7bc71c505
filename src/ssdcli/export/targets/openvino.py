"""From the ONNX graph to OpenVINO's own files."""

import tempfile
from pathlib import Path

from ssdcli.core.errors import SsdError
from ssdcli.core.kinds import Target
from ssdcli.core.wording import first_line
from ssdcli.formats.exports import FILES, Files
from ssdcli.inference.backends.openvino import CORE, openvino


def convert(graph: bytes) -> Files:
    try:
        model = CORE.read_model(graph)
    except RuntimeError as error:
        raise SsdError(f"OpenVINO cannot take this network ({first_line(error)}). Export to ONNX.") from None
    with tempfile.TemporaryDirectory() as folder:
        openvino.save_model(model, Path(folder, "model.xml"), compress_to_fp16=False)
        return {name: Path(folder, name).read_bytes() for name in FILES[Target.OPENVINO]}
