"""From the ONNX graph to ncnn's own files, by its converter pnnx."""

import re
import subprocess
import tempfile
from pathlib import Path

import pnnx

from ssdcli.core.errors import SsdError
from ssdcli.formats.exports import Files

NAMES = {"in0": "images", "out0": "boxes", "out1": "scores"}


def convert(graph: bytes) -> Files:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "x.onnx").write_bytes(graph)
        ran = subprocess.run([pnnx.EXEC_PATH, "x.onnx", "fp16=0"], cwd=folder, capture_output=True)
        if ran.returncode or not Path(folder, "x.ncnn.param").exists():
            raise _refused("pnnx failed")
        layers, weights = Path(folder, "x.ncnn.param").read_text(), Path(folder, "x.ncnn.bin").read_bytes()
    if lacking := re.search(r"^\w+[.:]\S+", layers, re.M):  # pnnx leaves those under torch's names
        raise _refused(f"it has no {lacking[0]}")
    layers = re.sub(r"(?<= )(in0|out0|out1)\b", lambda name: NAMES[name[0]], layers)
    return {"model.param": layers.encode(), "model.bin": weights}


def _refused(reason: str) -> SsdError:
    return SsdError(f"ncnn cannot take this network ({reason}). Export to ONNX or OpenVINO.")
