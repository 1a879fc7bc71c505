import re
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from builders import TINY, network, plan_for

from ssdcli import Detector, SsdError, evaluate
from ssdcli.core import classes
from ssdcli.core.images import read_picture
from ssdcli.core.resizing import resize
from ssdcli.models.backbones import timm_models
from ssdcli.models.protocol import Batch
from ssdcli.models.rcnn import pooling
from ssdcli.models.rcnn.loss import hardest_apart
from ssdcli.models.ssd.loss import Targets
from ssdcli.zoo.locate import SAMPLES

PAGE = (Path(__file__).parents[1] / "docs/reproduce.md").read_text()
ROWS = re.findall(r"\| `--recipe ([\w-]+)(.*)` \|", PAGE.partition("## Two-stage")[2])


def test_position_sensitive_pooling_by_hand():
    # One value, in 2x2 groups of maps. Each group is 0 but for the quarter of the region that is its own.
    maps = torch.zeros(1, 4, 4, 4)
    maps[0, 0, :2, :2], maps[0, 1, :2, 2:], maps[0, 2, 2:, :2], maps[0, 3, 2:, 2:] = 1, 2, 3, 6
    regions = torch.tensor([[[0, 0, 64, 64], [0, 0, 32, 32], [0, 32, 64, 64.0]]])
    votes = pooling.position_sensitive_pool(maps, regions, 2, 16)
    assert votes.flatten().tolist() == [(1 + 2 + 3 + 6) / 4, 1 / 4, (3 + 6) / 4]


@pytest.mark.parametrize("k", [1, 3, 7])
def test_position_sensitive_pooling_is_torchvisions(k):
    torch.manual_seed(k)
    maps, corners = torch.randn(2, 5 * k * k, 12, 15), torch.rand(2, 9, 2) * 90
    boxes = torch.cat([corners, corners + 5 + torch.rand(2, 9, 2) * 90], dim=2)
    theirs = torchvision.ops.ps_roi_align(maps, list(boxes), k, 1 / 16).mean(dim=(2, 3))
    torch.testing.assert_close(pooling.position_sensitive_pool(maps, boxes, k, 16).flatten(0, 1), theirs)


def test_the_rpn_ignores_what_the_second_stage_takes_for_an_unlabeled_class(monkeypatch):
    model = network("faster-rcnn-fpn", "model.backbone=resnet18", "model.size=96", "loss.mining=none").train()
    images, boxes = (
        torch.randint(256, (2, 96, 96, 3), dtype=torch.uint8),
        torch.tensor([[[0, 0, 0.3, 0.3]]] * 2),
    )
    batch = Batch(images, boxes, torch.zeros(2, 1).long(), boxes[:, :0])

    def count_rpn_examples(logits, unlabeled):
        def classify_regions(boxes):
            return torch.tensor(logits).expand(*boxes.shape[:2], 3), torch.zeros(*boxes.shape[:2], 1, 4)

        monkeypatch.setattr(model.head, "forward", lambda *_: classify_regions)
        return model.loss_terms(batch._replace(unlabelled=torch.tensor([unlabeled] * 2)))[
            "rpn_class"
        ].normaliser

    all_examples = count_rpn_examples([0, 0, 5.0], [False, False])
    assert count_rpn_examples([0, 0, 5.0], [False, True]) < all_examples / 2
    assert count_rpn_examples([5.0, 0, 0], [False, True]) == all_examples  # background stays a negative


def test_ohem_by_hand():
    boxes = torch.tensor(
        [[[0, 0, 10, 10], [0, 0, 10, 9], [20, 0, 30, 10], [40, 0, 50, 10], [60, 0, 70, 10.0]]]
    )
    loss = torch.tensor([[4, 5, 1, 2, 9.0]])
    positive, negative = torch.tensor([[[1, 0, 1, 0, 0]], [[0, 1, 0, 1, 0]]], dtype=torch.bool)
    targets = Targets(positive, negative, *[None] * 4)
    # The first is hard, but lies on the second. The last is ignored, however hard.
    assert hardest_apart(boxes, loss, targets, 2).tolist() == [[False, True, False, True, False]]
    assert hardest_apart(boxes, loss, targets, 9).tolist() == [[False, True, True, True, False]]


def test_a_torchvision_checkpoint_gives_torchvisions_detections():
    torch.manual_seed(0)
    theirs = torchvision.models.detection.fasterrcnn_resnet50_fpn(
        weights_backbone=None, min_size=230, rpn_post_nms_top_n_test=100, rpn_pre_nms_top_n_test=100
    ).eval()
    for name, parameter in theirs.named_parameters():
        if name.endswith("bn3.weight"):
            parameter.data.fill_(0.2)  # or the signal grows with each block
    predictor = theirs.roi_heads.box_predictor
    predictor.cls_score.weight.data *= 100  # scores that differ
    predictor.cls_score.bias.data[classes.COCO_UNUSED_IDS] = -20
    torch.save(theirs.state_dict(), "theirs.pth")
    detector = Detector.load("theirs.pth", "cpu", "float32")
    small = {
        "short_side": 230,
        "model": detector.card.model.model_copy(update={"proposals": 100}),
    }  # for speed
    detector.backend.card = detector.backend.model.card = detector.card.model_copy(update=small)
    pixels = resize(read_picture(SAMPLES / "cat.jpg").pixels, (345, 230))
    with torch.no_grad():
        (wanted,) = theirs([torch.from_numpy(pixels).permute(2, 0, 1) / 255])
    ours, ids = detector(pixels, threshold=0.05), np.setdiff1d(np.arange(1, 91), classes.COCO_UNUSED_IDS)
    assert len(ours) == len(wanted["scores"]) > 50
    rows = np.column_stack([ours.boxes, 10 * ours.scores, ids[ours.labels]])
    table = np.column_stack([wanted["boxes"], 10 * wanted["scores"], wanted["labels"]])
    assert np.abs(rows[:, None] - table).max(axis=2).min(axis=1).max() < 0.01


@pytest.mark.parametrize(("recipe", "flags"), ROWS)
def test_each_row_of_the_table_has_its_own_settings_and_gradients(recipe, flags):
    settings = [x for x in flags.split() if x != "--set" and not x.startswith("model.backbone")]
    settings += ["model.backbone=test_resnet", "model.size=192"]
    plan_for(recipe, settings=settings)  # refuses a setting without effect
    model, box = network(recipe, *settings).train(), torch.tensor([[[0.2, 0.2, 0.7, 0.8]], [[0, 0, 1, 1]]])
    images = torch.randint(256, (2, 192, 192, 3), dtype=torch.uint8)
    terms = model.loss_terms(Batch(images, box, torch.tensor([[1], [-1]]), box[:, :0]))
    sum(total / count for total, count in terms.values()).backward()
    assert all(x.grad.isfinite().all() and x.grad.any() for x in model.head.parameters() if x.ndim > 1)


def test_two_stages_learn(ssd, shapes):
    settings = (
        "train.steps=200",
        "model.roi_size=3",
        "train.schedule=hold",
        "train.optimizer=adamw",
        "train.lr=0.003",
        "train.freeze_norm=false",
    )
    settings += "model.proposals=30", "loss.roi_proposals=50", "loss.roi_samples=32", "train.batch_size=4"
    flags = [*(x for x in TINY if "width" not in x), *(f"--set={setting}" for setting in settings)]
    ssd("train", "--dataset", shapes, "--recipe=r-fcn", *flags, "--set=priors.shrink_below=300", "--out=run")
    assert evaluate(shapes, "run").map > 0.9
    assert "only to ONNX" in ssd("export", "--weights=run", "--int8", "--dataset", shapes, code=2).err
    assert "it knows 2 of" in ssd("train", "--dataset", shapes, "--weights=run", "--dry-run").err


def test_what_does_not_fit_two_stages():
    for setting in "model.neck=pan", "loss.classification=focal", "model.head_convs=2":
        with pytest.raises(SsdError, match=setting.split("=")[0]):
            plan_for("r-fcn", settings=[setting])
    with pytest.raises(SsdError, match="ResNet"):
        network("faster-rcnn", "model.backbone=test_efficientnet")


def test_long_filters_are_shortened_and_the_maps_stay_the_same():
    config = plan_for("r-fcn", settings=["model.backbone=test_resnet"]).model
    torch.manual_seed(0)
    whole = timm.create_model("test_resnet")
    for layer in whole.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.weight.data *= 10
        elif isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
            layer.weight.data.uniform_(0.5, 1)
    x = torch.randn(4, 3, 64, 64)
    whole(x)  # for BatchNorm's statistics
    torch.save(whole.state_dict(), "long.pt")
    before, after = (timm_models.create_backbone(config).eval() for _ in range(2))
    before.load_state_dict(whole.state_dict(), strict=False)
    after.load_state_dict(timm_models.imagenet_backbone(config, "long.pt"))
    torch.testing.assert_close(after(x), before(x), atol=1e-3, rtol=1e-3)
    filters = [weight.flatten(1) for weight in after.parameters() if weight.ndim == 4]
    assert max(weight.norm(dim=1).median() for weight in filters) < 1.5
