"""The peer's side of beside_yolo.py. It runs in an environment of its own, offline, on random weights.

python yolo.py DEVICE JOB [ARGUMENTS], in a scratch directory. Some jobs write their time per image to the
file `seconds`. On a CPU it detects through ONNX Runtime, and on a GPU through torch in float16.
"""

import json
import os
import sys
import time
from pathlib import Path

os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(Path.cwd()))
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import cv2
import torch
from ultralytics import YOLO, settings
from ultralytics.engine import trainer as yolo_trainer

DEVICE = sys.argv[1]
ON_GPU = DEVICE != "cpu"
WEIGHTS = "yolo26n.yaml" if ON_GPU else "yolo26n.onnx"
OPTIONS = {"imgsz": 320, "device": DEVICE, "verbose": False} | ({"quantize": 16} if ON_GPU else {})


def write_seconds(seconds: float) -> None:
    Path("seconds").write_text(str(seconds))


def export_onnx() -> None:
    YOLO("yolo26n.yaml").export(format="onnx", imgsz=OPTIONS["imgsz"], simplify=False)


def detect_source(source: str, batch_size: str, model: YOLO | None = None) -> int:
    results = (model or YOLO(WEIGHTS, task="detect")).predict(
        source, stream=True, batch=int(batch_size), **OPTIONS
    )
    boxes = [result.boxes.data.tolist() for result in results]
    Path("peer.json").write_text(json.dumps(boxes))
    return len(boxes)


def time_directory(warmup_directory: str, directory: str, batch_size: str) -> None:
    model = YOLO(WEIGHTS, task="detect")
    detect_source(warmup_directory, batch_size, model)
    start_time = time.perf_counter()
    image_count = detect_source(directory, batch_size, model)
    write_seconds((time.perf_counter() - start_time) / image_count)


def time_arrays(directory: str) -> None:
    model = YOLO(WEIGHTS, task="detect")
    images = [cv2.imread(str(path)) for path in sorted(Path(directory).iterdir())[:100]]
    for _ in range(2):  # the first pass warms up each of its input shapes
        start_time = time.perf_counter()
        for image in images:
            model.predict(image, **OPTIONS)[0].boxes.data.cpu()
    write_seconds((time.perf_counter() - start_time) / len(images))


def time_training(data: str, *counts: str) -> None:
    batch_size, warmup_steps, timed_steps = map(int, counts)
    model, times = YOLO("yolo26n.yaml"), []

    def record_step(trainer: object) -> None:
        if not ON_GPU:
            torch.set_num_threads(len(os.sched_getaffinity(0)))  # it would leave a core idle
        times.append(time.perf_counter())
        if len(times) > warmup_steps + timed_steps:
            write_seconds((times[-1] - times[warmup_steps]) / timed_steps / batch_size)
            sys.exit()

    yolo_trainer.check_amp = lambda *_, **__: True  # the check downloads weights
    model.add_callback("on_train_batch_end", record_step)
    model.train(
        data=data,
        imgsz=OPTIONS["imgsz"],
        batch=batch_size,
        device=DEVICE,
        plots=False,
        amp=ON_GPU,
        project="peer",
    )


if __name__ == "__main__":
    settings.update({"sync": False})
    globals()[sys.argv[2]](*sys.argv[3:])
