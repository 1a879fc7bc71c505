import dataclasses

import numpy as np
import pytest
from builders import photo, sample

from ssdcli.config.schema import AugmentConfig
from ssdcli.core.boxes import area, pairwise_iou
from ssdcli.core.images import read_picture
from ssdcli.core.resizing import resize
from ssdcli.training.augment import Augmenter, sample_patch, zoom_out
from ssdcli.training.batch_source import select_batch_keys
from ssdcli.training.batches import TrainingSet
from ssdcli.training.loader import load_batches

WHOLE = np.array([0.0, 0, 1, 1])
FILL = (0, 0, 255)


def marked():
    pixels = np.zeros((150, 200, 3), np.uint8)
    pixels[30:90, 20:100, 0] = 255
    return pixels, np.array([[0.1, 0.2, 0.5, 0.6, 7]], np.float32)


def outputs(config, count=150):
    augment = Augmenter(config, (96, 64), FILL)
    return [augment(marked(), marked, np.random.default_rng(seed)) for seed in range(count)]


@pytest.mark.parametrize("min_iou", [0, 0.1, 0.3, 0.5, 0.7, 0.9])
def test_patches_keep_the_papers_rules(min_iou):
    rng, boxes = np.random.default_rng(0), np.array([[0.05, 0.05, 0.95, 0.95], [0, 0, 0.01, 0.01]])
    patches = np.array(
        [p for _ in range(200) if (p := sample_patch(rng, WHOLE, boxes, min_iou, 0.3)) is not None]
    )
    ratios = (patches[:, 2] - patches[:, 0]) / (patches[:, 3] - patches[:, 1])
    assert len(patches) > 20
    assert pairwise_iou(patches, boxes).max(axis=1).min() >= min_iou
    assert 0.09 <= area(patches).min() <= area(patches).max() <= 1
    assert 0.5 - 1e-9 <= ratios.min() <= ratios.max() <= 2 + 1e-9
    assert -1e-9 <= patches.min() <= patches.max() <= 1 + 1e-9


def test_zoom_out_holds_the_picture():
    rng = np.random.default_rng(0)
    canvases = np.array([zoom_out(rng, 4) for _ in range(1000)])
    widths = canvases[:, 2] - canvases[:, 0]
    assert (canvases[:, :2] <= 0).all() and (canvases[:, 2:] >= 1).all()
    assert (widths == 1).mean() == pytest.approx(0.5, abs=0.05)
    assert 3.9 < widths.max() <= 4


def test_boxes_follow_the_pixels():
    results = outputs(AugmentConfig(colour=False))
    assert 0 < sum(not len(rows) for _, rows in results) < 75  # a centre outside the patch drops the object
    assert any((pixels == FILL).all(axis=2).any() for pixels, _ in results)
    for pixels, rows in results:
        assert (pixels.shape, pixels.dtype) == ((64, 96, 3), np.uint8)
        for row in rows:
            ys, xs = np.nonzero(pixels[..., 0] > 127)
            seen = [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]
            assert [*(row[:4] * [96, 64, 96, 64]), row[4]] == pytest.approx([*seen, 7], abs=1.6)


def test_a_mosaics_boxes_cover_its_objects():
    results = outputs(AugmentConfig(colour=False, patch=False, mosaic=1), 10)
    for pixels, rows in results:
        covered = np.zeros((64, 96), bool)
        for x1, y1, x2, y2 in (rows[:, :4] * [96, 64, 96, 64]).round().astype(int):
            covered[y1:y2, x1:x2] = True
        assert len(rows) == 4
        assert (covered == (pixels[..., 0] > 127)).mean() > 0.98


@pytest.mark.parametrize(("flip", "share"), [(True, 0.5), (False, 0)])
def test_flip_can_be_switched_off(flip, share):
    results = outputs(AugmentConfig(flip=flip, patch=False, zoom_out=1, colour=False))
    assert np.mean([rows[0, 0] > 0.4 for _, rows in results]) == pytest.approx(share, rel=0.25)


def test_coin_tosses_are_independent():
    results = outputs(AugmentConfig(patch=False, zoom_out=1))
    assert len({(rows[0, 0] > 0.4, pixels[0, 0].any()) for pixels, rows in results}) == 4


def test_each_epoch_holds_each_picture_once():
    keys = [key for step in range(10) for key in select_batch_keys(10, 3, 0, step)]
    keys = [key[:2] for key in keys]
    assert sorted(keys) == [(epoch, index) for epoch in range(3) for index in range(10)]
    assert [index for _, index in keys[:10]] != [index for _, index in keys[10:20]]


def test_the_plain_end_of_a_run_changes_nothing():
    samples = [dataclasses.replace(sample([[12, 8, 48, 40]], size_wh=(120, 80)), path=photo("a.jpg"))]
    augmenter = Augmenter(AugmentConfig(mosaic=1, plain_end=0.25), (64, 64), FILL)
    data = TrainingSet(samples, augmenter, seed=0)
    whole = resize(read_picture(samples[0].path).pixels, (64, 64))
    plain = [whole.tobytes()]
    seen = [data.picture(epoch, 0, is_plain=epoch >= 30)[0].tobytes() for epoch in range(40)]
    assert not set(seen[:30]) & set(plain)
    assert set(seen[30:]) == set(plain)


def test_batches_differ_by_epoch_but_not_by_workers():
    samples = [dataclasses.replace(sample([[10, 10, 90, 70]], size_wh=(120, 80)), path=photo("a.jpg"))]
    data = TrainingSet(samples, Augmenter(AugmentConfig(), (64, 64), FILL), seed=0)
    alone, shared = (
        [b.images.numpy().tobytes() for b in load_batches(data, ([(e, 0)] for e in range(4)), workers, False)]
        for workers in (0, 2)
    )
    assert alone == shared
    assert len(set(alone)) == 4
