import json
from pathlib import Path

import numpy as np
import pytest
from builders import TINY, TINY_SETTINGS, load, network, sample, voc_xml, write, write_labels
from PIL import Image

import ssdcli
from ssdcli.config.plan import fit_to_data
from ssdcli.config.recipe import load_recipe
from ssdcli.config.schema import DetectConfig
from ssdcli.core.boxes import area, pairwise_iou
from ssdcli.core.detections import Detections
from ssdcli.data.dataset import Dataset
from ssdcli.data.summary import training_facts
from ssdcli.inference.tiling import merge, tile_windows
from ssdcli.models.ssd.coverage import measure_coverage


def test_coverage_uses_the_real_matcher():
    on_a_prior, tiny = [20, 20, 52, 52], [60, 60, 64, 64]
    truth = sample([on_a_prior, on_a_prior, tiny], size_wh=(96, 96))
    model = network("lite", *TINY_SETTINGS)
    coverage = measure_coverage(model.card, model.levels, [truth])
    assert sorted(coverage.ious) == pytest.approx([16 / 1024, 0.6, 1])  # the twin gets the next cell's prior
    assert coverage.share() == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("small", "photo_side", "size"), [(100, 1000, 320), (77, 1000, 416), (20, 1000, 512), (9, 380, 384)]
)
def test_the_input_grows_for_a_rare_small_class(small, photo_side, size):
    boxes, labels = [[0, 0, 300, 300]] * 50 + [[0, 0, small, small]], [0] * 50 + [1]
    dataset = Dataset(["cell", "speck"], {"train": [sample(boxes, labels, size_wh=(photo_side, photo_side))]})
    assert fit_to_data(load_recipe("lite", ["augment.flip=true"]), training_facts(dataset, 0)).model.size == (
        size,
        size,
    )


@pytest.mark.parametrize(("settings", "is_warned"), [([], False), (["priors.shrink_below=0"], True)])
def test_retinanets_priors_follow_a_small_input_and_a_class_without_any_is_named(settings, is_warned):
    model = network("retinanet", TINY_SETTINGS[0], "model.size=256", "model.width=8", *settings)
    truth = sample([[80, 80, 140, 140]] * 9 + [[20, 20, 36, 36]], [0] * 9 + [1], size_wh=(256, 256))
    warning = f"Only 0% of the '{model.card.classes[1]}' objects"
    assert model.misfit([truth] * 10).startswith(warning) if is_warned else not model.misfit([truth] * 10)


def test_fitted_priors_cover_thin_objects(ssd):
    poles = {
        f"{n}.jpg": [("dog", 9 * k + n, 5 * n, 9 * k + n + 9, 5 * n + 45) for k in range(8)] for n in range(6)
    }
    arguments = ["--dataset", write_labels("coco", "data", poles), *TINY[2:], "--set=loss.matching=iou"]
    assert "--fit" in ssd("train", *arguments, "--dry-run").err
    aligned = ssd("train", *arguments[:-1], "--dry-run").err
    assert "have a prior" not in aligned
    shown = json.loads(ssd("priors", *arguments, "--fit", "--out=mine.toml", "--plot=c.png", "--json").out)
    assert shown["coverage"]["all"] < 0.2 and shown["fitted_coverage"]["class"]["dog"] > 0.8
    again = json.loads(ssd("priors", "--dataset=data", "--recipe=mine.toml", "--json").out)
    assert again["coverage"] == shown["fitted_coverage"]
    assert "--fit" not in ssd("train", "--dataset=data", "--recipe=mine.toml", TINY[0], "--epochs=1").err
    assert Path("c.png").exists()


@pytest.mark.parametrize("size", [(1000, 700), (401, 90), (400, 400)])
def test_tiles_cover_the_picture_and_overlap(size):
    whole, *tiles = tile_windows(size, 400)
    assert whole.tolist() == [0, 0, *size]
    assert bool(tiles) == (max(size) > 400)
    for axis in (0, 1) if tiles else ():
        starts = np.unique([tile[axis] for tile in tiles])
        assert (starts[0], max(tile[axis + 2] for tile in tiles)) == (0, size[axis])
        assert np.diff(starts).max(initial=0) <= 300


def test_objects_cut_by_seams_come_out_once():
    objects = np.array(
        [[380, 50, 420, 90], [250, 150, 480, 280], [20, 20, 60, 60], [100, 320, 950, 380]], float
    )
    windows, found = tile_windows((1000, 400), 400), []
    for window in windows:
        seen = objects.clip(np.tile(window[:2], 2), np.tile(window[2:], 2))
        seen = (seen[area(seen) > 0] - np.tile(window[:2], 2)) / np.tile(window[2:] - window[:2], 2)
        found.append(Detections.of(seen, [0.9] * len(seen), [0] * len(seen)))
    merged = merge(found, windows, DetectConfig())
    assert len(merged) == len(objects)
    assert pairwise_iou(objects, merged.boxes).max(axis=1).min() > 0.99


@pytest.fixture
def mosaics(shapes):
    """Pictures of 4x4 photos each."""
    dataset = load(shapes)
    for split, samples in ("train", dataset.splits["train"][:16]), ("val", dataset.splits["val"] * 2):
        image, objects = Image.new("RGB", (512, 384)), []
        for at, one in enumerate(samples):
            corner = (at % 4 * 128, at // 4 * 96)
            image.paste(Image.open(one.path), corner)
            objects += [
                (dataset.classes[k], *(box + corner * 2))
                for k, box in zip(one.labels, one.boxes, strict=True)
            ]
        write(f"big/{split}/a.xml", voc_xml(objects, size=image.size))
        image.save(f"big/{split}/a.png")
    return "big"


def test_tiles_find_what_the_whole_picture_loses(trained, mosaics):
    whole, tiled = (ssdcli.evaluate(mosaics, trained, tile=tile).map for tile in (0, 112))
    assert whole < 0.3 and tiled > 0.8


def test_a_runs_tile_is_stored_with_it(ssd, trained, mosaics):
    ssd(
        "train",
        "--dataset",
        mosaics,
        f"--weights={trained}",
        *TINY[1:],
        "--set=train.lr=1e-4",
        "--epochs=4",
        "--tile=112",
        "--out=run",
    )
    assert load_recipe("run/config.toml").detect.tile == ssdcli.Detector.load("run").card.detect.tile == 112
    assert (
        ssdcli.evaluate(mosaics, "run").map == json.loads(Path("run/result.json").read_text())["score"] > 0.8
    )
