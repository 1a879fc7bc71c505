import math
from types import SimpleNamespace

import pytest
import torch
import torchvision
from builders import TINY_SETTINGS, network
from torchvision.models.detection._utils import BoxCoder, Matcher

from ssdcli.config.schema import LossConfig
from ssdcli.core.boxes import pairwise_iou
from ssdcli.models.ops import boxes as geometry
from ssdcli.models.ops import coder, matcher, mining
from ssdcli.models.ops.losses import focal_loss, quality_loss
from ssdcli.models.ops.matcher import IGNORED, NEGATIVE, Suitability, match_aligned, match_by_iou
from ssdcli.models.protocol import PADDING, Batch
from ssdcli.models.ssd.loss import multibox_loss

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def random_boxes(count, seed=0):
    corner, size = torch.rand(2, count, 2, generator=torch.Generator().manual_seed(seed))
    return torch.cat([corner * 0.5, corner * 0.5 + size * 0.45 + 0.05], dim=1)


def match(rows, positive=0.5, negative=0.5):
    return match_by_iou([torch.tensor([rows])], positive, negative)[0].tolist()


def test_coder_against_torchvision():
    boxes, priors = random_boxes(50), random_boxes(50, 1)
    cxcywh = torchvision.ops.box_convert(priors, "xyxy", "cxcywh")
    offsets = coder.encode(boxes, cxcywh, (0.1, 0.2))
    torch.testing.assert_close(
        offsets, BoxCoder((10, 10, 5, 5)).encode_single(boxes, priors), atol=1e-4, rtol=1e-4
    )
    torch.testing.assert_close(coder.decode(offsets, cxcywh, (0.1, 0.2)), boxes)
    assert coder.decode(offsets + 1e4, cxcywh, (0.1, 0.2)).isfinite().all()


def test_overlaps_against_torchvision():
    a, b = random_boxes(20), random_boxes(30, 1)
    torch.testing.assert_close(geometry.iou(a[:, None], b), torchvision.ops.box_iou(a, b))
    torch.testing.assert_close(
        geometry.generalised_iou(a[:, None], b), torchvision.ops.generalized_box_iou(a, b)
    )


def test_two_objects_that_want_one_prior_both_get_one():
    assert match([[0.9, 0.1, 0.5, 0.0], [0.8, 0.3, 0.2, 0.1], [0.0, 0.2, 0.0, 0.15]]) == [0, 1, 0, 2]


def test_the_band_between_the_thresholds_is_ignored():
    assert match([[0.9, 0.5, 0.45, 0.4, 0.39]], 0.5, 0.4) == [0, 0, IGNORED, IGNORED, NEGATIVE]


@pytest.mark.parametrize("seed", range(5))
def test_tied_priors_are_the_positives_of_torchvisions_rpn(seed):
    torch.manual_seed(seed)
    corners = torch.cartesian_prod(*[torch.arange(0.0, 200, 16)] * 2)
    priors = torch.cat([corners, corners + 51], dim=1)
    corners = torch.tensor([[10, 10], [110, 20], [30, 120]]) + torch.randint(20, (3, 2))
    boxes = torch.cat([corners, corners + torch.tensor([[12], [19], [48]])], dim=1).float()
    expected = Matcher(0.7, 0.3, allow_low_quality_matches=True)(torchvision.ops.box_iou(boxes, priors))
    overlaps = geometry.iou(boxes[None, :, None] / 251, priors / 251)  # fractions, which round
    padded = torch.cat([overlaps, torch.full_like(overlaps[:, :1], -1)], dim=1)
    assert match_by_iou(padded.split(2, dim=1), 0.7, 0.3, ties=True)[0].tolist() == expected.tolist()
    assert (expected == 1).sum() > 1 == (match_by_iou([overlaps], 0.7, 0.3) == 1).sum()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(20))
def test_batched_matching_is_greedy_matching(seed, device):
    torch.manual_seed(seed)
    overlaps = torch.rand(3, 1, 14) * 0.8 + torch.rand(3, 9, 14) * 0.1  # all want the same priors
    real = torch.arange(9) < torch.tensor([[9], [4], [0]])
    matches = match_by_iou(
        overlaps.masked_fill(~real[..., None], -1).to(device).split(1 + seed, dim=1), 0.5, 0.5
    )
    for table, count, ours in zip(overlaps, real.sum(dim=1), matches, strict=True):
        table = table[:count].clone()
        expected = [int(c.argmax()) if count and c.max() >= 0.5 else NEGATIVE for c in table.T]
        for _ in range(count):
            owner, prior = divmod(int(table.argmax()), 14)
            expected[prior] = owner
            table[owner], table[:, prior] = -1, -1
        assert ours.tolist() == expected


def test_aligned_matching_by_hand():
    overlaps = torch.tensor([[[0.8, 0.4, 0.9, 0.5], [0.1, 0.2, 0.1, 0.6]]])
    scores = torch.tensor([[[0.25, 1.0, 1.0, 1.0], [1.0, 1.0, 1.0, 1.0]]])
    eligible = torch.tensor([[[True, True, False, True], [False, False, False, True]]])
    matches, quality = match_aligned(
        map(Suitability, *(x.split(1, dim=1) for x in (overlaps, scores, eligible)))
    )
    assert matches.tolist() == [[0, 0, NEGATIVE, 1]]
    assert quality[0].tolist() == pytest.approx([0.8, 0.8 * 0.4**6 / (0.5 * 0.8**6), 0, 0.6])


def test_mining_by_hand():
    loss = torch.tensor([[0.0, 5, 4, 9, 3, 2, 1]] * 2)
    positive = torch.tensor([[1, 0, 0, 0, 0, 0, 0], [0] * 7]) > 0
    negative = ~positive & (loss != 9)  # that one is ignored
    assert mining.hard_negatives(loss, positive, negative, 3, 2).int().tolist() == [
        [1, 1, 1, 0, 1, 0, 0],
        [0, 1, 1, 0, 0, 0, 0],
    ]
    assert mining.hardest_examples(loss, positive, negative, 2)[0].int().tolist() == [0, 1, 1, 0, 0, 0, 0]


def test_random_sampling_is_at_most_half_positive():
    positive = torch.arange(1000) < torch.tensor([[500], [10]])
    chosen = mining.random_sample(positive, ~positive, 256)
    assert chosen.sum(dim=1).tolist() == [256, 256]
    assert (chosen & positive).sum(dim=1).tolist() == [128, 10]


def test_focal_losses():
    torch.manual_seed(0)
    logits, targets = torch.randn(40) * 4, (torch.rand(40) > 0.7).float()
    torch.testing.assert_close(
        focal_loss(logits, targets, 0.25, 2), torchvision.ops.sigmoid_focal_loss(logits, targets)
    )
    assert quality_loss(torch.zeros(1), torch.tensor([0.8]), 2).item() == pytest.approx(math.log(2) * 0.3**2)


def sums_of(config, outputs, boxes, labels, crowds):
    terms = multibox_loss(config, outputs, Batch(None, boxes, labels, crowds))
    assert terms["class"].normaliser == terms["box"].normaliser
    return SimpleNamespace(classes=terms["class"].total, boxes=terms["box"].total, n=terms["box"].normaliser)


def test_multibox_loss_is_torchvisions():
    model = network("ssd300")
    theirs = torchvision.models.detection.ssd300_vgg16(weights_backbone=None, num_classes=3)
    logits, offsets = torch.randn(2, 8732, 3), torch.randn(2, 8732, 4)
    boxes, labels = random_boxes(4, 3).view(2, 2, 4), torch.tensor([[0, 1], [1, 1]])
    priors = geometry.from_cxcywh(model.priors_cxcywh)
    boxes[..., 2:] += 0.2  # a small box ties between the priors around it, and either may be taken
    expected = theirs.compute_loss(
        [{"boxes": b, "labels": k + 1} for b, k in zip(boxes, labels, strict=True)],
        {"cls_logits": logits, "bbox_regression": offsets},
        [priors, priors],
        [theirs.proposal_matcher(torchvision.ops.box_iou(b, priors)) for b in boxes],
    )
    sums = sums_of(LossConfig(), model.outputs(logits, offsets), boxes, labels, boxes[:, :0])
    torch.testing.assert_close(sums.classes / sums.n, expected["classification"])
    torch.testing.assert_close(sums.boxes / sums.n, expected["bbox_regression"])


@pytest.fixture(scope="module")
def tiny():
    return network("lite", *TINY_SETTINGS)


def run_loss(model, boxes, labels, crowds=(), **settings):
    """On logits and offsets of zero. Returns the sums and the logits' gradient."""
    config, priors = LossConfig(**settings), len(model.priors_cxcywh)
    logits = torch.zeros(1, priors, 2 + config.background, requires_grad=True)
    outputs, crowds = (
        model.outputs(logits, torch.zeros(1, priors, 4)),
        torch.tensor(crowds).view(1, len(crowds), 4),
    )
    sums = sums_of(config, outputs, torch.tensor([boxes]), torch.tensor([labels]), crowds)
    return sums, torch.autograd.grad(sums.classes, logits)[0][0]


def test_normalisers_and_lambda(tiny):
    arguments = tiny, [[0.2, 0.2, 0.6, 0.7]], [0]
    everything = {"mining": "random", "samples": 100}
    positives, _ = run_loss(*arguments, **everything)
    samples, _ = run_loss(*arguments, **everything, normaliser="samples")
    locations, _ = run_loss(*arguments, **everything, normaliser="locations", box_weight=10)
    overlaps = geometry.iou(torch.tensor(arguments[1]), geometry.from_cxcywh(tiny.priors_cxcywh))
    assert positives.n == (overlaps >= 0.5).sum() > 0
    assert (samples.classes / samples.n).item() == pytest.approx(math.log(3))
    cells = 12 * 12 + 6 * 6 + 3 * 3 + 2 * 2
    assert (locations.boxes / locations.n).item() == pytest.approx(10 * positives.boxes.item() / cells)


QUALITY = {"matching": "aligned", "mining": "none", "classification": "quality", "regression": "giou"}


@pytest.mark.parametrize("settings", [{}, QUALITY, {"mining": "none", "classification": "focal"}])
def test_background_pictures_lower_false_positives(tiny, settings):
    config = LossConfig(**settings)
    sums, gradient = run_loss(tiny, [[0.0, 0, 1, 1]], [PADDING], **settings)
    stepped = -gradient
    before, after = (
        x.softmax(1)[:, 1:] if config.background else x.sigmoid() for x in (stepped * 0, stepped)
    )
    assert sums.boxes == 0
    assert (after <= before).all()
    assert (after < before).all(dim=1).sum() >= config.min_negatives


@pytest.mark.parametrize("settings", [{"mining": "none"}, QUALITY])
def test_priors_on_a_crowd_are_no_negatives(tiny, settings):
    _, gradient = run_loss(tiny, [[0.0, 0, 1, 1]], [PADDING], [[0.0, 0, 0.5, 1]], **settings)
    priors = geometry.from_cxcywh(tiny.priors_cxcywh)
    inside = (priors >= 0).all(dim=1) & (priors[:, 2] <= 0.5) & (priors[:, 3] <= 1)
    assert inside.any()
    assert not gradient[inside].any()
    assert gradient[priors[:, 0] >= 0.5].all()


def test_priors_across_the_border_can_be_ignored(tiny):
    _, gradient = run_loss(tiny, [[0.0, 0, 0.3, 0.3]], [0], mining="none", border="ignore")
    priors = geometry.from_cxcywh(tiny.priors_cxcywh)
    assert torch.equal(gradient.any(dim=1), ((priors >= 0) & (priors <= 1)).all(dim=1))


@pytest.mark.parametrize("settings", [{}, QUALITY])
def test_an_object_between_the_centres_is_learnt(tiny, settings):
    sums, _ = run_loss(tiny, [[0.495, 0.495, 0.505, 0.505]], [1], **settings)
    assert 0 < sums.boxes < math.inf


@pytest.mark.parametrize("settings", [{}, QUALITY])
def test_matching_in_parts_changes_nothing(tiny, settings, monkeypatch):
    arguments = tiny, random_boxes(40).tolist(), [0, 1] * 20, random_boxes(5, 1).div(3).tolist()
    whole = run_loss(*arguments, **settings)
    monkeypatch.setattr(matcher, "CPU_PAIRS", 3 * len(tiny.priors_cxcywh))
    parted = run_loss(*arguments, **settings)
    torch.testing.assert_close((vars(parted[0]), parted[1]), (vars(whole[0]), whole[1]))


def test_numpy_and_torch_agree_on_overlaps():
    a, b = random_boxes(20), random_boxes(30, 1)
    torch.testing.assert_close(
        torch.from_numpy(pairwise_iou(a.numpy(), b.numpy())), geometry.iou(a[:, None], b)
    )
