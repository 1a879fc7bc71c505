"""Pictures of over 8 bits, or with a fourth band."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
from builders import TINY, blotches, load
from PIL import Image

from ssdcli import Detector, SsdWarning
from ssdcli.core.images import read_picture

KINDS = {
    "12 bits": lambda rgb: (rgb[..., 0] * 16).astype(np.uint16),
    "thermal": lambda rgb: (7600 + rgb[..., 0] * 2).astype(np.uint16),
    "celsius": lambda rgb: rgb[..., 0] / 10 - 5,
    "12 bits in colour": lambda rgb: (rgb[..., ::-1] * 16).astype(np.uint16),
}


def deepen(shapes, kind):
    shutil.copytree(shapes, "data")
    for path in sorted(Path("data/JPEGImages").iterdir()):
        cv2.imwrite(str(path.with_suffix(".tif")), KINDS[kind](np.asarray(Image.open(path), np.float32)))
        path.unlink()
    return load("data")


@pytest.mark.parametrize("kind", KINDS)
def test_the_data_sets_range_gives_the_8_bit_picture_back(shapes, kind):
    dataset = deepen(shapes, kind)
    ours = read_picture(dataset.splits["val"][0].path, value_range=dataset.value_range).pixels
    original = np.asarray(Image.open(shapes / "JPEGImages/val00.jpg"), int)
    assert np.abs(ours - (original if "colour" in kind else original[..., :1])).max() <= 3


def test_weights_and_export_carry_the_range_and_older_weights_keep_their_rule(ssd, shapes, trained):
    dataset = deepen(shapes, "12 bits in colour")
    ssd(
        "train",
        "--dataset=data",
        f"--weights={trained}",
        *TINY[1:],
        "--set=train.lr=1e-4",
        "--epochs=2",
        "--out=run",
    )
    assert json.loads(Path("run/result.json").read_text())["map"] > 0.9
    assert "must scale 0 to 0" in ssd("export", "--weights=run").err
    metadata = onnxruntime.InferenceSession("model.onnx").get_modelmeta().custom_metadata_map
    assert tuple(json.loads(metadata["value_range"])) == dataset.value_range
    path = dataset.splits["val"][0].path
    for source in path, read_picture(path).deep:
        assert set(Detector.load("model.onnx")(source).names) == {"red", "blue"}
    with pytest.warns(SsdWarning, match="almost blank"):
        assert not len(Detector.load(trained)(path))


@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_an_infrared_band_is_no_transparency(suffix):
    rgb, infrared = np.asarray(blotches(0)), np.asarray(blotches(1))[..., 0].copy()
    infrared[:8, :8], infrared[-30:] = 255, 0
    Image.fromarray(np.dstack([rgb, infrared])).save(f"a.{suffix}")
    np.testing.assert_array_equal(read_picture(Path(f"a.{suffix}")).pixels, rgb)


def test_gaps_and_one_hot_photo_do_not_set_the_range(shapes):
    dataset = deepen(shapes, "celsius")
    for number, sample in enumerate(dataset.splits["train"][:10]):
        values = read_picture(sample.path).deep.copy()
        values[:4], values[-9:] = -9999, 900 if not number else values[-9:]
        cv2.imwrite(str(sample.path), values)
    assert load("data").value_range == pytest.approx(dataset.value_range, abs=0.5)
