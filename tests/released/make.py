"""Writes a release's fixtures into an empty working folder, with that release and its tests/ on the path."""

import contextlib
from pathlib import Path

import micro_backbone  # noqa: F401
from builders import shapes_dataset

import ssdcli
from ssdcli.cli.app import main

SETTINGS = ["model.backbone=micro_resnet", "model.size=96", "model.width=16", "train.lr=0.01"]
SETTINGS += ["train.steps=160", "train.validations=4", "train.checkpoint_seconds=0"]


def stop(event):
    if getattr(event, "step", 0) == 150:
        raise KeyboardInterrupt


def ssd(command):
    with contextlib.suppress(SystemExit):
        main(command.split())


data = shapes_dataset(Path("shapes"), (("train", 12), ("val", 4)))
ssdcli.train(data, settings=SETTINGS, weights="random", out="finished")
with contextlib.suppress(KeyboardInterrupt):
    ssdcli.train(data, settings=SETTINGS, weights="random", out="stopped", listen=stop)
ssd("detect shapes/JPEGImages/val00.jpg --weights finished --out detections.json")
ssd("eval --dataset shapes --weights finished --out scores.json")
ssd("priors --dataset shapes --recipe finished/config.toml --fit --out fitted.toml")
for name in ("finished/resume.pt", "finished/last.safetensors", "*/curves.png", "*/.lock"):
    for path in Path().glob(name):
        path.unlink()
