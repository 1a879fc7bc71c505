"""The same detections as `ssd detect`, without ssd.

ssd export
python with_onnxruntime.py model.onnx photo.jpg
"""

import json
import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before the import, which otherwise contacts Microsoft

import cv2
import numpy as np
import onnxruntime
from PIL import Image, ImageOps

session = onnxruntime.InferenceSession(sys.argv[1])
meta = session.get_modelmeta().custom_metadata_map
size = int(meta["input_width"]), int(meta["input_height"])
if meta["tile"] != "0" or meta["keep_proportions"] == "true":
    raise SystemExit(f"This model needs more: {meta['preprocessing']} {meta['tiling']}")

photo = Image.open(sys.argv[2])
is_turned = photo.getexif().get(0x0112, 1) > 4
full_size = photo.size[::-1] if is_turned else photo.size
factor = next((n for n in (8, 4, 2) if min(photo.size) >= 2 * n * max(size)), 1)
if photo.draft("RGB", (photo.width // factor, photo.height // factor)):  # a JPEG shrinks as it is decoded
    factor = 1
photo = ImageOps.exif_transpose(photo).convert("RGB").reduce(factor)
pixels = cv2.resize(np.asarray(photo), size, interpolation=cv2.INTER_LINEAR)  # Pillow's would antialias

boxes, scores, labels = session.run(None, {"images": pixels[None]})
for box, score, label in zip(boxes[0], scores[0], labels[0], strict=True):
    if score >= float(meta["threshold"]):
        print(json.dumps([json.loads(meta["classes"])[label], float(score), *(box * (full_size * 2))]))
