from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from builders import shapes_dataset

import ssdcli
from ssdcli.config.recipe import load_recipe, recipe_names
from ssdcli.export.verify import probe_pictures
from ssdcli.models.backbones import vgg
from ssdcli.models.weights import load_model, read_weights, save_weights
from ssdcli.training.events import Validated

# The paper's network shrinks its maps without padding, so it cannot be made much smaller.
SIZES = {"ssd300": 272, "ssd300-v1": 272, "ssd512": 392}
SMALL_BACKBONES = {"paper": "vgg16", "vit": "test_vit"}


@pytest.fixture(autouse=True)
def _thin_vgg(monkeypatch):
    """An eighth of the channels. Other tests hold the whole network to the paper and to torchvision."""

    class Thin(torch.nn.Conv2d):
        def __init__(self, inputs, outputs, *shape, **options):
            super().__init__(max(inputs // 8, 3), outputs // 8, *shape, **options)

    monkeypatch.setattr(vgg, "nn", SimpleNamespace(**vars(torch.nn) | {"Conv2d": Thin}))
    monkeypatch.setattr(vgg, "L2Norm", lambda channels, whole=vgg.L2Norm: whole(channels // 8))


def interrupt(event):
    if getattr(event, "step", 0) == 2 and not isinstance(event, Validated):
        raise KeyboardInterrupt


@pytest.mark.parametrize("recipe", recipe_names())
def test_trains_resumes_detects_and_exports(ssd, recipe):
    data = shapes_dataset(Path("data"), (("train", 2), ("val", 1)))
    config = load_recipe(recipe).model
    settings = [
        f"model.size={SIZES.get(recipe, 160 if recipe == 'large' else 96)}",
        "train.steps=2",
        "train.lr=1e-5",
        "train.onnx_copy=false",
        "train.checkpoint_seconds=0",
        "train.validations=1",
        "detect.min_score=0.001",
        "train.average=0",
        "train.precision=bfloat16",  # what newer CPUs choose, and older ones can imitate
        f"model.backbone={SMALL_BACKBONES.get(config.neck, 'test_resnet')}",
        *["model.width=32"] * (config.neck not in ("paper", "none")),
        *["model.proposals=20", "loss.roi_samples=16", "loss.roi_proposals=40"] * (config.roi_head != "none"),
    ]
    with pytest.raises(KeyboardInterrupt):
        ssdcli.train(data, recipe=recipe, settings=settings, weights="random", out="run", listen=interrupt)
    assert read_weights(Path("run/last.safetensors"))[1].training.step == 1
    assert "step 1 of this run" in ssd("train", "--resume", "run").err
    assert len(ssdcli.Detector.load("run")(data / "JPEGImages/val00.jpg", threshold=0))
    if recipe in ("ssd300-v1", "ssd512"):
        return  # an export takes seconds, and theirs have no operator that ssd300's lacks

    # A floor between two pictures' best scores gives a batch with an empty result in it.
    network = load_model(Path("run/best.safetensors"))
    for classes, _ in (
        [(network.head.classes, None)] if network.selects_candidates else network.head.predictors()
    ):
        classes.weight.data *= 0.3 if config.neck == "paper" else 3  # scores that differ, and are not all 1
    save_weights(Path("w.safetensors"), network.state_dict(), network.card)
    pictures = probe_pictures(network.card.model.size)
    plain = ssdcli.Detector.load("w.safetensors", "cpu", "float32").backend
    best = np.array([found.scores[0] for found in plain(pictures, 0)])
    floor = float(np.sort(best)[[0, -1]].mean())
    detect = network.card.detect.model_copy(update={"min_score": floor})
    save_weights(
        Path("w.safetensors"), network.state_dict(), network.card.model_copy(update={"detect": detect})
    )
    ssd("export", "--onnx", "--weights", "w.safetensors")  # compares batches of 1 and 3 with torch
    scores = onnxruntime.InferenceSession("model.onnx").run(["scores"], {"images": pictures})[0]
    assert 0 < (scores[:, 0] > 0).sum() < 3
    torch.testing.assert_close(scores[:, 0], (best * (best > floor)).astype(np.float32), atol=1e-4, rtol=0)
