import numpy as np
import pytest
import torch
from torchvision.ops import nms

from ssdcli.config.schema import DetectConfig
from ssdcli.core.detections import Detections
from ssdcli.core.nms import suppress
from ssdcli.models.ops import nms as batched
from ssdcli.models.ops.nms import select, select_at_once


def plain(boxes, scores, config):
    rows = []
    for label, column in enumerate(scores.T):
        best = column.argsort(descending=True)[: config.per_class]
        best = best[column[best] > config.min_score]
        rows += [
            (column[i].item(), label, i)
            for i in best[nms(boxes[best], column[best], config.nms_iou)].tolist()
        ]
    rows = sorted(rows, reverse=True)[: config.max_detections]
    return Detections.of(
        boxes[[r[2] for r in rows]].clamp(0, 1).numpy(), [r[0] for r in rows], [r[1] for r in rows]
    )


def scene(seed):
    torch.manual_seed(seed)
    corner = torch.rand(3, 300, 2) - 0.1
    scores = torch.rand(3, 300, 4) ** 8
    scores[1] = 0  # a picture with nothing in it
    scores[2, :, 1] = 0
    return torch.cat([corner, corner + 0.1 + torch.rand(3, 300, 2) * 0.4], dim=2), scores


def assert_same(ours, expected):
    for field in ("boxes", "scores", "labels"):
        np.testing.assert_array_equal(getattr(ours, field), getattr(expected, field))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("method", [select, select_at_once])
@pytest.mark.parametrize("config", [DetectConfig(), DetectConfig(per_class=40, max_detections=60)])
@pytest.mark.parametrize("seed", range(4))
def test_batched_nms_is_the_plain_one(seed, config, method, device):
    boxes, scores = scene(seed)
    for at, ours in enumerate(method(boxes.to(device), scores.to(device), config)):
        assert_same(ours, plain(boxes[at], scores[at], config))


@pytest.mark.parametrize(("limit", "value"), [("CANDIDATES", 100), ("ROUNDS", 1)])
def test_what_the_fixed_work_cannot_settle_is_done_again(monkeypatch, limit, value):
    (boxes, scores), config = scene(0), DetectConfig()
    assert batched.shortlist(boxes, scores, config, config.min_score)[..., 6].all()
    monkeypatch.setattr(batched, limit, value)
    assert batched.shortlist(boxes, scores, config, config.min_score)[:, 0, 6].tolist() == [0, 1, 0]
    for at, ours in enumerate(select_at_once(boxes, scores, config)):
        assert_same(ours, plain(boxes[at], scores[at], config))


def test_numpy_nms_is_the_plain_one():
    boxes, scores = (x[0] for x in scene(0))
    boxes = boxes.clamp(0, 1)
    priors, labels = (scores > 0.01).nonzero(as_tuple=True)
    candidates = Detections.of(boxes[priors].numpy(), scores[priors, labels].numpy(), labels.numpy())
    assert_same(suppress(candidates, 0.45, 200), plain(boxes, scores, DetectConfig()))
