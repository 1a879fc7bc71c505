"""A frozen backbone's maps are used several times."""

from collections import Counter
from pathlib import Path

import pytest
import torch
from builders import plan_for

import ssdcli
from ssdcli.models.backbones.timm_models import LastBlocks
from ssdcli.models.weights import read_weights
from ssdcli.training import reuse
from ssdcli.training.events import Stepped

SETTINGS = ["model.backbone=test_vit", "model.size=64", "model.width=16", "train.steps=12"]
SETTINGS += [
    "train.validations=1",
    "train.checkpoint_seconds=0",
    "augment.plain_end=0",
    "train.freeze_stride=32",
]


def test_every_input_is_used_equally_often_and_while_its_maps_are_kept():
    shown = [reuse.fresh_position(at, 4) for at in range(8000)]
    assert shown[::4] == list(range(2000))
    assert {Counter(shown)[n] for n in range(400, 1600)} == {4}
    assert max(at // 4 - n for at, n in enumerate(shown)) < reuse.KeptMaps(None, 4).room


def test_kept_maps_are_the_backbones_and_few(monkeypatch):
    monkeypatch.setattr(reuse, "GAP", 1)
    kept, inputs = reuse.KeptMaps(lambda x: [x + 1, 2 * x], 2), torch.arange(60.0).view(5, 3, 2, 2)
    for order in [0, 1, 0], [4, 3, 2, 1, 0]:
        torch.testing.assert_close(kept(inputs[order]), [inputs[order] + 1, 2 * inputs[order]])
    assert len(kept.maps) == 3


def test_a_quarter_of_the_inputs_pass_the_backbone_and_resuming_changes_nothing(ssd, shapes, monkeypatch):
    def interrupt(event):
        if isinstance(event, Stepped) and event.step == 7:
            raise KeyboardInterrupt

    def counting(self, x, forward=LastBlocks.forward):
        passes.append(len(x) * self.training)
        return forward(self, x)

    passes, run = [], {"recipe": "large", "settings": SETTINGS, "weights": "random", "device": "cpu"}
    monkeypatch.setattr(LastBlocks, "forward", counting)
    ssdcli.train(shapes, out="whole", **run)
    assert sum(passes) == 12 * 8 // 4
    with pytest.raises(KeyboardInterrupt):
        ssdcli.train(shapes, out="parts", listen=interrupt, **run)
    ssd("train", "--resume", "parts", "--device=cpu")
    whole, parts = (read_weights(Path(name, "last.safetensors"))[0] for name in ("whole", "parts"))
    torch.testing.assert_close(parts, whole, atol=0, rtol=0)


def test_kept_maps_join_in_half_precision():
    inputs = torch.ones(2, 3, 2, 2)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(reuse.KeptMaps(lambda x: [x], 2)(inputs), [inputs])


@pytest.mark.parametrize(("epochs", "uses"), [(1, 1), (3, 3), (9, 4)])
def test_a_short_run_still_shows_every_photo(epochs, uses):
    assert plan_for("large", settings=[f"train.epochs={epochs}"]).train.reuse == uses
