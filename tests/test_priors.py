import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from builders import network
from PIL import Image
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator

from ssdcli.config.recipe import load_recipe, update
from ssdcli.core import classes
from ssdcli.models.ssd.priors import make_levels, prior_boxes


def test_the_papers_table(ssd):
    levels = json.loads(ssd("priors", "--smin", 0.2, "--smax", 0.9, "--m", 6, "--json").out)["levels"]
    assert [level["scale"] for level in levels] == pytest.approx([0.2, 0.34, 0.48, 0.62, 0.76, 0.9])
    squares = [0.2608, 0.4040, 0.5455, 0.6864, 0.8270, 0.9675]
    assert [level["shapes"][1][0] for level in levels] == pytest.approx(squares, abs=5e-5)
    assert levels[0]["shapes"][2] == pytest.approx([0.2 * 2**0.5, 0.2 / 2**0.5])
    assert "0.9675" in ssd("priors").out


def test_a_recipes_grids_total_and_plot(ssd):
    shown = json.loads(ssd("priors", "--recipe", "ssd300", "--json", "--plot", "p.png").out)
    assert shown["total"] == 8732
    assert [level["grid"] for level in shown["levels"]] == [[n, n] for n in (38, 19, 10, 5, 3, 1)]
    assert shown["levels"][0]["shapes"][0] == pytest.approx([0.1, 0.1])
    assert np.asarray(Image.open("p.png")).std() > 0


def test_ssd300_has_the_published_parameters():
    assert sum(p.numel() for p in network("ssd300", classes=classes.VOC).parameters()) == 26_285_486


@pytest.mark.parametrize(
    ("recipe", "settings", "total"),
    [
        ("ssd512", [], 24564),
        ("ssd300-v1", [], 7308),
        ("ssd300-v1", ["model.skip_levels=1"], 7308 - 38 * 38 * 3),
        ("ssd300-v1", ["priors.max_ratio=2"], 38 * 38 * 3 + 496 * 4),
        ("ssd300-v1", ["priors.max_ratio=1"], 38 * 38 + 496 * 2),
        ("ssd300-v1", ["model.atrous=false"], 7308),
    ],
)
def test_totals(recipe, settings, total):
    assert len(network(recipe, *settings).priors_cxcywh) == total


def test_without_conv4_3_the_other_priors_stay():
    whole, cut = network("ssd300-v1"), network("ssd300-v1", "model.skip_levels=1")
    assert torch.equal(whole.priors_cxcywh[38 * 38 * 3 :], cut.priors_cxcywh)


def test_coco_priors_are_torchvisions():
    config = update(load_recipe("ssd300", coco=True), priors={"clip": "sizes"})
    grids = [(n, n) for n in (38, 19, 10, 5, 3, 1)]
    scales, steps = [0.07, 0.15, 0.33, 0.51, 0.69, 0.87, 1.05], [8, 16, 32, 64, 100, 300]
    theirs = DefaultBoxGenerator([[2], [2, 3], [2, 3], [2, 3], [2], [2]], scales=scales, steps=steps)
    ours = prior_boxes(make_levels(config.priors, config.model, grids), config.priors.clip)
    np.testing.assert_allclose(ours, theirs._grid_default_boxes(grids, [300, 300]), atol=1e-6)


@pytest.mark.parametrize("size", ["200x136", "97x333"])
@pytest.mark.parametrize("neck", ["pan", "fpn", "extras"])
def test_any_input_size(size, neck):
    model = network("lite", f"model.size={size}", f"model.neck={neck}")
    width, height = model.card.model.size
    logits, offsets = model(torch.zeros(1, height, width, 3, dtype=torch.uint8))
    assert logits.shape[1] == offsets.shape[1] == len(model.priors_cxcywh)
    assert model.levels[0].grid == (-(-height // 8), -(-width // 8))
    w, h = model.levels[0].shapes[0]
    assert w * width == pytest.approx(h * height)


def test_measuring_the_maps_leaves_batchnorm_alone():
    norms = [m for m in network("lite").modules() if isinstance(m, torch.nn.BatchNorm2d)]
    assert {int(norm.num_batches_tracked) for norm in norms} == {0}


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["priors", "--smin", "0.2"]])
def test_quick_commands_import_no_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "ssdcli", *arguments]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rsplit("|", 1)[-1].strip() for line in ran.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "albumentations", "torchvision"}


def test_wrong_scales(ssd):
    assert "--smin 0.9" in ssd("priors", "--smin", 0.9, "--smax", 0.2, code=2).err
