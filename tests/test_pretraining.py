"""The script that makes the built-in models, and the weights format of `builtin-large`."""

import runpy
import sys
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
from builders import plan_for

from ssdcli import Detector, SsdError
from ssdcli.config.plan import BUILTIN_BY_BACKBONE
from ssdcli.models.backbones import timm_models
from ssdcli.models.low_rank import add_low_rank_updates, merge_low_rank_updates
from ssdcli.models.weights import BACKBONE_PREFIX_KEY, read_weights
from ssdcli.zoo.locate import BUILTIN, BUILTIN_LARGE, SAMPLES, locate, read_card

SCRIPT = Path(__file__).parents[1] / "scripts/pretrain.py"


def test_merged_updates_give_the_adapted_outputs():
    torch.manual_seed(0)
    adapted, plain = (timm.create_model("test_vit", img_size=32).eval() for _ in range(2))
    add_low_rank_updates(adapted, rank=2, first_block=4)
    trainable = {name: parameter for name, parameter in adapted.named_parameters() if parameter.requires_grad}
    assert {name.split(".")[1] for name in trainable if name.startswith("blocks")} == {"4", "5"}
    for parameter in trainable.values():
        parameter.data.normal_(std=0.3)
    plain.load_state_dict(merge_low_rank_updates(adapted.state_dict()))
    images = torch.rand(2, 3, 32, 32)
    torch.testing.assert_close(plain(images), adapted(images))


@pytest.mark.parametrize(("flags", "run_suffix"), [([], ""), (["--cpu"], "-cpu-2")])
def test_a_packed_transformer_needs_only_its_timm_backbone(shapes, monkeypatch, flags, run_suffix):
    def create_pretrained(config, *_):
        torch.manual_seed(1)
        return timm_models.create_backbone(config).state_dict()

    monkeypatch.setattr(timm_models, "imagenet_backbone", create_pretrained)
    settings = ["model.backbone=test_vit", "model.size=64", "model.width=16", "train.steps=4"]
    settings += ["train.batch_size=4", "train.compile=false", "train.precision=float32"]
    arguments = ["builtin-large", f"--dataset={shapes}", "--out=.", *(f"--set={item}" for item in settings)]
    monkeypatch.setattr(sys, "argv", [str(SCRIPT), *arguments, *flags])
    runpy.run_path(str(SCRIPT), run_name="__main__")
    path = Path("builtin-large.safetensors")
    stored = [name for name in safetensors.torch.load_file(path) if name.startswith("features.backbone")]
    assert bool(stored) == (not flags) and not [
        name for name in stored if name.endswith(("qkv.weight", "pos_embed"))
    ]
    with pytest.raises(SsdError, match="do not fit"):  # only the built-in backbones may be downloaded
        read_weights(path)
    monkeypatch.setitem(BUILTIN_BY_BACKBONE, "test_vit", "builtin-large")
    expected = read_weights(Path(f"runs/pretrain-builtin-large{run_suffix}/last.safetensors"))[0]
    torch.testing.assert_close(read_weights(path)[0], expected, atol=2e-3, rtol=2e-3, check_dtype=False)


@pytest.mark.parametrize(("recipe", "name"), [("lite", "builtin"), ("large", "builtin-large")])
def test_each_recipe_starts_from_a_built_in_model_with_its_network(recipe, name):
    plan, path = plan_for(recipe), locate(name).path
    assert (plan.train.start, plan.model, plan.priors) == (
        name,
        read_card(path).model,
        read_card(path).priors,
    )
    assert path.stat().st_size < 10_000_000 and locate(name).name == name


@pytest.mark.backbone("vit_small_patch14_dinov2.lvd142m")
def test_the_large_built_in_model_detects():
    assert Detector.load("builtin-large", "cpu")(SAMPLES / "cat.jpg").names == ["cat"]


def test_the_small_built_in_model_needs_no_download():
    with safetensors.safe_open(BUILTIN, "pt") as file:
        assert BACKBONE_PREFIX_KEY not in file.metadata()


def test_a_missing_backbone_names_the_remedy(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(SsdError, match="builtin-large needs them once"):
        read_weights(BUILTIN_LARGE)
