"""Needs OpenVINO and OpenCV.

ssd export --openvino
python with_openvino.py model-openvino photo.jpg
"""

import json
import sys
from pathlib import Path

import cv2

sys.modules["openvino_telemetry"] = None  # or importing OpenVINO reports to Intel
import openvino  # noqa: E402

folder, photo = Path(sys.argv[1]), cv2.imread(sys.argv[2], cv2.IMREAD_COLOR_RGB)
meta = json.loads((folder / "model.json").read_text())
if meta["tile"] or meta["keep_proportions"]:
    raise SystemExit(f"This model needs more: {meta['preprocessing']} {meta['tiling']}")
network = openvino.Core().compile_model(folder / "model.xml", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

found = network(cv2.resize(photo, (meta["input_width"], meta["input_height"]))[None])
for box, score, label in zip(found["boxes"][0], found["scores"][0], found["labels"][0], strict=True):
    if score >= meta["threshold"]:
        print(json.dumps([meta["classes"][label], float(score), *(box * (photo.shape[1::-1] * 2))]))
