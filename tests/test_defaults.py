"""The default recipe as users get it: with mosaics, frozen layers and the built-in start."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
from builders import TINY_SETTINGS, blotches, load, plan_for, voc_xml, write
from PIL import ImageDraw

import ssdcli
from ssdcli import SsdError
from ssdcli.data.mirroring import is_mirror_safe


def arrows(names, count=40):
    rng = np.random.default_rng(0)
    for number in range(count):
        image, objects = blotches(number, (128, 96)), []
        for left in (0, 64):
            kind, side = rng.integers(2), rng.integers(28, 56)
            x, y = left + rng.integers(64 - side), rng.integers(96 - side)
            tip, base = (x + side, x) if kind else (x, x + side)
            ImageDraw.Draw(image).polygon([(tip, y + side // 2), (base, y), (base, y + side)], "yellow")
            objects.append((names[kind] if names else rng.choice(["p", "q"]), x, y, x + side, y + side))
        write(f"data/{number}.xml", voc_xml(objects, size=None))
        image.save(f"data/{number}.jpg")
    return load("data")


def test_it_learns_a_small_set(ssd, shapes):
    ssd(
        "train", "--dataset", shapes, "--epochs=60", "--set=model.size=160", "--out=run"
    )  # smaller, for speed
    config = tomllib.loads(Path("run/config.toml").read_text())
    assert (config["train"]["start"], config["train"]["freeze_stride"]) == ("builtin", 8)
    assert (config["augment"]["mosaic"], config["augment"]["flip"]) == (0.5, True)
    ssd("eval", "--dataset", shapes, "--weights=run", "--out=scores.json")
    assert json.loads(Path("scores.json").read_text())["map"] > 0.9
    assert Path("run/best.onnx").exists()


def test_a_run_that_improves_gets_longer_also_across_a_resume(ssd, shapes, trained):
    def stop(event):
        if getattr(event, "steps", 0) > 6:
            raise KeyboardInterrupt

    settings = [*TINY_SETTINGS, "train.max_steps=8", "train.steps=6", "train.validations=10"]
    with pytest.raises(KeyboardInterrupt):
        ssdcli.train(shapes, settings=settings, weights=trained, out="run", listen=stop)
    assert "up to 8 steps while it improves" in ssd("train", "--resume=run").err
    assert json.loads(Path("run/result.json").read_text())["steps"] == 8
    assert plan_for("lite").train.max_steps and not plan_for("run/config.toml", epochs=3).train.max_steps


def test_classes_that_are_each_others_mirror_image_are_not_flipped(ssd):
    assert is_mirror_safe(arrows(None))
    assert not is_mirror_safe(arrows(["p", "q"]))
    for weights in "auto", "builtin":
        ran = ssd("train", "--dataset=data", "--dry-run", f"--weights={weights}")
        assert tomllib.loads(ran.out)["augment"]["flip"] is False and "not flipped" in ran.err
    assert not is_mirror_safe(arrows(["Left hand", "Right hand"], count=2))


def test_a_larger_batch_sees_as_many_pictures():
    usual, large = (plan_for("lite", pictures=205, batch_size=size).train for size in (None, 64))
    assert (usual.steps * usual.batch_size, large.steps, large.batch_size) == (4000, 63, 64)


@pytest.mark.parametrize(
    ("recipe", "setting"),
    [("lite", "loss.positive_iou=0.6"), ("lite", "train.milestones=[0.5]"), ("ssd300", "model.width=64")],
)
def test_a_setting_without_effect_is_refused(recipe, setting):
    key, _, value = setting.partition("=")
    with pytest.raises(SsdError, match=f"{key} would have no effect"):
        plan_for(recipe, settings=[setting])
    with pytest.raises(SsdError, match=f"{key} would have no effect"):
        plan_for(write("mine.toml", f'base = "{recipe}"\n{key} = {value}'))


def test_no_repeated_value_is_dropped_silently(ssd, shapes):
    assert "a and b" in ssd("export", "--weights=a", "--weights", "b", code=2).err
    assert "a and b" in ssd("priors", "--recipe", "a", "--recipe=b", code=2).err
    assert "The last counts: 4" in ssd("priors", "--m=3", "--m=4").err


def test_a_named_set_gets_its_plan_before_the_download(ssd):
    told = ssd("train", "--dataset=voc07+12", "--data-root=root", "--dry-run").err
    assert "120,000 steps (232 epochs) of 32 pictures" in told and "26,285,486 parameters" in told


@pytest.mark.parametrize("command", ["train", "eval", "detect", "export", "priors", "check"])
def test_switches_show_no_value(ssd, command):
    assert "bool" not in ssd(command, "--help").out
