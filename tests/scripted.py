"""A model whose detections are a function of the pixels, for tests that need no network or training."""

import json
import zlib
from pathlib import Path

import numpy as np
import safetensors.numpy

from ssdcli.config.card import Card
from ssdcli.core.detections import Detections
from ssdcli.inference import detector
from ssdcli.inference.backends import Backend
from ssdcli.zoo.locate import BUILTIN, read_card

CLASSES = ["dog", "cat", "bird"]
BOXES = np.array([[0.05, 0.1, 0.3, 0.6], [0.35, 0.2, 0.6, 0.9], [0.65, 0.1, 0.95, 0.5]])


class ScriptedBackend(Backend):
    batch_size = lanes = 1

    def __init__(self, card):
        self.card = card

    def __call__(self, images, min_score):
        rng = np.random.default_rng(zlib.crc32(images.tobytes()))
        scores = np.sort(rng.uniform([0.6, 0.3, 0.1], 1))[::-1]
        return [Detections.of(BOXES, scores, rng.integers(len(CLASSES), size=3))[scores > min_score]]


def install_scripted_model(monkeypatch):
    """Makes every weights file run as `ScriptedBackend`, and writes model.safetensors."""
    monkeypatch.setattr(
        detector, "load_backend", lambda weights, *_: ScriptedBackend(read_card(weights.path))
    )
    write_weights("model.safetensors")


def write_weights(path, **training):
    builtin = read_card(BUILTIN)
    model = builtin.model.model_copy(update={"size": (64, 64), "keep_proportions": False})
    card = Card(classes=CLASSES, model=model, priors=builtin.priors, detect=builtin.detect, background=False)
    safetensors.numpy.save_file({}, path, card.with_training(**training).metadata())


def read_json(path):
    return json.loads(Path(path).read_text())
