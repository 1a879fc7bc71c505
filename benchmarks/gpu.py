"""speed.py's rows for a GPU, with nothing to download. Without one, it rehearses them on the CPU."""

import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from timing import SSD, run

from ssdcli.zoo.locate import SAMPLES

ROWS = ["train300", "trainlite", "detect300", "latency", "nms"]
# NMS takes as long as the scores ask for, so the network must have learnt something.
QUICK_LEARNING = ["optimizer=adamw", "lr=2e-4", "warmup=0.1", "clip_norm=10", "validations=1"]


def model_labelled(folder: Path, count: int, rng: np.random.Generator) -> None:
    """Parts of the package's photos, with the built-in model's boxes."""
    folder.mkdir(parents=True)
    for n, photo in zip(range(count), itertools.cycle(map(Image.open, sorted(SAMPLES.glob("*.jpg"))))):
        window = (rng.uniform(0, 0.2, 4) + np.array([0, 0, 0.8, 0.8])) * (photo.size * 2)
        photo.resize((500, 375), box=tuple(window)).save(folder / f"{n}.jpg")
    run(*SSD, "detect", folder, "--weights=builtin", "--format=coco", "--out", folder / "labels.json")


on_gpu, rng = torch.cuda.is_available(), np.random.default_rng(0)
print(torch.cuda.get_device_name() if on_gpu else "No GPU: this is a rehearsal, and its times mean nothing.")
with tempfile.TemporaryDirectory() as scratch:
    data, weights = Path(scratch, "data"), Path(scratch, "run")
    model_labelled(data / "train", 500 if on_gpu else 16, rng)
    model_labelled(data / "val", 1000 if on_gpu else 2, rng)
    length = ["steps=300"] if on_gpu else ["steps=1", "batch_size=1"]
    settings = [f"--set=train.{setting}" for setting in QUICK_LEARNING + length]
    run(*SSD, "train", "--dataset", data, "--recipe=ssd300", "--weights=random", "--out", weights, *settings)
    speed = [sys.executable, Path(__file__).with_name("speed.py"), "--dataset", data, "--ssd300", weights]
    subprocess.run([*speed, "--rounds=1", *([] if on_gpu else ["--rehearse"]), "--rows", *ROWS], check=True)
