"""The sparse ways to compare boxes, against dense ones and against pycocotools."""

import dataclasses

import numpy as np
import pytest
from builders import sample
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ssdcli.core.boxes import area, pairwise_iou, to_xywh
from ssdcli.core.detections import Detections
from ssdcli.core.overlaps import pairs_between
from ssdcli.metrics.scores import score


def boxes_on_a_grid(rng, count, step=16):
    """Equal overlaps, and overlaps and areas right on a limit, are common here."""
    corners = rng.integers(0, 4, (count, 2))
    return (np.hstack([corners, corners + rng.integers(1, 9, (count, 2))]) * step).astype(np.float32)


@pytest.mark.parametrize("least", [0, 0.1, 0.5])
def test_sparse_pairs_are_the_dense_ones(least):
    rng = np.random.default_rng(0)
    a, b = (boxes_on_a_grid(rng, n) + rng.integers(-9, 9, (n, 1)) * 16 for n in (300, 200))
    a[:3] = [-1e30, 0, 1e30, 9], [50, 0, 20, 40], [5, 5, 5, 5]  # as a file of results may have them
    ours, theirs = rng.integers(3, size=300) * 10**9, rng.integers(3, size=200) * 10**9
    dense = pairwise_iou(a, b) * (ours[:, None] == theirs)
    dense *= dense >= least
    pairs = pairs_between(a, ours, b, theirs, least)
    assert sorted(zip(pairs.firsts, pairs.seconds, strict=True)) == list(zip(*dense.nonzero(), strict=True))
    assert (pairs.best(300) == np.where(dense.any(axis=1), dense.argmax(axis=1), -1)).all()


def index(pictures, classes):
    """`pictures` has boxes, labels and other columns for each."""
    rows = [
        {"image_id": image, "bbox": box, "category_id": int(labels[at])} | {k: v[at] for k, v in more.items()}
        for image, (boxes, labels, more) in enumerate(pictures)
        for at, box in enumerate(to_xywh(boxes).tolist())
    ]
    coco = COCO()
    coco.dataset = {
        "images": [{"id": n} for n in range(len(pictures))],
        "categories": [{"id": n} for n in range(classes)],
        "annotations": [row | {"id": n} for n, row in enumerate(rows, 1)],
    }
    coco.createIndex()
    return coco


@pytest.mark.parametrize("seed", range(6))
def test_cocos_metrics_are_pycocotools(seed):
    rng, samples, detections = np.random.default_rng(seed), [], []
    for n in range(6):
        objects, count = rng.integers(30), rng.choice([0, 40, 230])
        one = sample(boxes_on_a_grid(rng, objects), rng.integers(2, size=objects).tolist())
        samples.append(dataclasses.replace(one, id=n, crowd=rng.random(objects) < 0.05 * seed))
        scores = rng.random(count).round(1)
        detections.append(Detections.of(boxes_on_a_grid(rng, count), scores, rng.integers(2, size=count)))
    truth = index([(s.boxes, s.labels, {"area": s.areas, "iscrowd": s.crowd}) for s in samples], 3)
    found = index([(x.boxes, x.labels, {"area": area(x.boxes), "score": x.scores}) for x in detections], 3)
    judge = COCOeval(truth, found, "bbox")
    judge.evaluate(), judge.accumulate(), judge.summarize()
    ours = score(samples[::-1], detections[::-1], ["a", "b", "c"], "coco")
    figures = [-1 if value is None else value for value in (ours.map, *ours.extra.values())]
    assert figures == pytest.approx(judge.stats, abs=1e-12)
