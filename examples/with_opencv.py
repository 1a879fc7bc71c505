"""Needs nothing but OpenCV.

ssd export --float-input --no-nms --batch 1
python with_opencv.py model.onnx photo.jpg
"""

import json
import sys
from pathlib import Path

import cv2
import numpy as np

meta = json.loads(Path(f"{sys.argv[1]}.json").read_text())
if meta["tile"] or meta["keep_proportions"]:
    raise SystemExit(f"This model needs more: {meta['preprocessing']} {meta['tiling']}")
network, photo = cv2.dnn.readNetFromONNX(sys.argv[1]), cv2.imread(sys.argv[2])
size = meta["input_width"], meta["input_height"]

network.setInput(cv2.dnn.blobFromImage(photo, 1 / 255, size, swapRB=True))
(boxes,), (scores,) = network.forward(["boxes", "scores"])

rows, labels = np.nonzero(scores >= meta["threshold"])
boxes, scores = boxes[rows] * (photo.shape[1::-1] * 2), scores[rows, labels]
boxes_xywh = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
for at in cv2.dnn.NMSBoxesBatched(boxes_xywh, scores, labels, 0, meta["nms_iou"]):
    print(json.dumps([meta["classes"][labels[at]], float(scores[at]), *boxes[at]]))
