"""Checkpoints of torchvision's `fasterrcnn_resnet50_fpn`."""

import math
import re
from pathlib import Path

import torch

from ssdcli.config.card import Card
from ssdcli.config.recipe import load_recipe, update
from ssdcli.core.errors import SsdError
from ssdcli.models.protocol import State
from ssdcli.models.ssd.foreign import name_classes

SIGN = "roi_heads.box_predictor.cls_score.bias"
PUBLISHED_SIGN = "rpn.head.conv.weight"  # later releases save that layer under another name
# Their layer names, and ours.
LAYERS = {
    r"backbone\.body\.(.+)": r"features.backbone.\1",
    r"backbone\.fpn\.inner_blocks\.(\d)(\.0)?": r"features.lateral.\1",
    r"backbone\.fpn\.layer_blocks\.(\d)(\.0)?": r"features.smooth.\1",
    r"rpn\.head\.conv(\.0\.0)?": "rpn.conv",
    r"rpn\.head\.cls_logits": "rpn.objects",
    r"rpn\.head\.bbox_pred": "rpn.boxes",
    r"roi_heads\.box_head\.fc6": "head.hidden.0",
    r"roi_heads\.box_head\.fc7": "head.hidden.3",
    r"roi_heads\.box_predictor\.cls_score": "head.classes",
    r"roi_heads\.box_predictor\.bbox_pred": "head.boxes",
}
SHORT_SIDE, LONG_SIDE = 800, 1333
FIXED_SIZE = 1088  # for an export: a photo of 4 to 3 then has about that short side


def convert_faster_rcnn(theirs: State, path: Path) -> tuple[State, Card]:
    state: State = {}
    for key, value in theirs.items():
        layer, _, kind = key.rpartition(".")
        names = [
            match.expand(ours) for pattern, ours in LAYERS.items() if (match := re.fullmatch(pattern, layer))
        ]
        if not names:
            raise SsdError(
                f"{path} has {key}. Of torchvision's Faster R-CNNs, only resnet50_fpn's first loads."
            )
        if kind == "running_var":
            value = value - 1e-5 * (PUBLISHED_SIGN in theirs)  # it was trained without BatchNorm's epsilon
            state.setdefault(f"{names[0]}.num_batches_tracked", torch.tensor(0))
        state[f"{names[0]}.{kind}"] = value
    outputs = len(theirs[SIGN])
    classes = name_classes(outputs, state, ("head.classes.", "head.boxes."), rows_first=True)
    roots = [math.sqrt(ratio) for ratio in (0.5, 1, 2)]
    shapes = [[(2 * round(s / r / 2), 2 * round(s * r / 2)) for r in roots] for s in (32, 64, 128, 256, 512)]
    recipe = update(
        load_recipe("faster-rcnn-fpn"),
        model={"backbone": "resnet50.tv_in1k", "size": FIXED_SIZE, "proposals": 1000},
        priors={"shapes": shapes, "centres": "corner"},
        detect={"min_score": 0.05, "per_class": 1000, "nms_iou": 0.5, "max_detections": 100},
    )
    spare = outputs - 1 - len(classes)
    return state, Card.of(recipe, classes, spare_outputs=spare, short_side=SHORT_SIDE, long_side=LONG_SIDE)
