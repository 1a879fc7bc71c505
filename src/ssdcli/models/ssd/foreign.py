"""SSD checkpoints from torchvision, amdegroot/ssd.pytorch and lufficc/SSD."""

import re
from pathlib import Path

from torch import Tensor

from ssdcli.config.card import Card
from ssdcli.config.recipe import load_recipe, update
from ssdcli.core import classes
from ssdcli.core.errors import SsdError

# Their layer names, as patterns that capture a position, and ours.
TORCHVISION = {
    r"backbone\.features\.(\d+)": lambda n: f"features.backbone.{n}",
    r"backbone\.extra\.0\.(\d)": lambda n: f"features.backbone.{n + 23}",
    r"backbone\.extra\.0\.7\.(\d)": lambda n: f"features.backbone.{n + 30}",
    r"backbone\.extra\.([1-9])\.0": lambda n: f"features.extras.{n - 1}.0",
    r"backbone\.extra\.([1-9])\.2": lambda n: f"features.extras.{n - 1}.2",
    r"head\.regression_head\.module_list\.(\d)": lambda n: f"head.boxes.{n}.0",
    r"head\.classification_head\.module_list\.(\d)": lambda n: f"head.classes.{n}.0",
}
AMDEGROOT_AND_LUFFICC = {
    r"(?:backbone\.)?vgg\.(\d+)": lambda n: f"features.backbone.{n}",
    r"(?:backbone\.)?extras\.(\d)": lambda n: f"features.extras.{n // 2}.{n % 2 * 2}",
    r"(?:loc|box_head\.predictor\.reg_headers)\.(\d)": lambda n: f"head.boxes.{n}.0",
    r"(?:conf|box_head\.predictor\.cls_headers)\.(\d)": lambda n: f"head.classes.{n}.0",
}
L2_SCALES = {
    "backbone.scale_weight": "torchvision",
    "L2Norm.weight": "amdegroot",
    "backbone.l2_norm.weight": "lufficc",
}
MEAN = (123, 117, 104)
TORCHVISION_MEAN = (0.48235 * 255, 0.45882 * 255, 0.40784 * 255)


def convert_ssd(theirs: dict[str, Tensor], path: Path) -> tuple[dict[str, Tensor], Card]:
    l2_key = next((key for key in L2_SCALES if key in theirs), "")
    state = {ours: value for key, value in theirs.items() if (ours := our_name(key))}
    if not l2_key or "head.classes.0.0.bias" not in state:
        raise SsdError(
            f"{path} is no checkpoint of ours, of torchvision's, or of amdegroot's or lufficc's VGG-16 SSD."
        )
    project = L2_SCALES[l2_key]
    state["features.l2_norm.weight"] = theirs[l2_key]
    outputs = len(state["head.classes.0.0.bias"]) // 4

    recipe = "ssd512" if "head.classes.6.0.bias" in state else "ssd300"
    is_torchvision = project == "torchvision"
    has_coco_priors = {"torchvision": True, "amdegroot": outputs != 21, "lufficc": outputs == 81}[project]
    config = update(
        load_recipe(recipe, coco=has_coco_priors),
        priors={"clip": "sizes" if is_torchvision else "all"},
        detect={"clip_before_nms": is_torchvision},
    )
    names = name_classes(outputs, state, ("head.classes.",), rows_first=False)
    mean = TORCHVISION_MEAN if is_torchvision else MEAN
    return state, Card.of(config, names, mean=mean, std=(1, 1, 1), spare_outputs=outputs - 1 - len(names))


def name_classes(
    outputs: int, state: dict[str, Tensor], layers: tuple[str, ...], rows_first: bool
) -> list[str]:
    """91 outputs are indexed by COCO's ids: the unused move to the end of `layers`, still in the softmax.

    rows_first: whether a layer's rows go by class and then by something else, or the other way round.
    """
    if outputs == 91:
        order = [n for n in range(outputs) if n not in classes.COCO_UNUSED_IDS] + classes.COCO_UNUSED_IDS
        for key in (key for key in state if key.startswith(layers)):
            table = state[key].unflatten(0, (outputs, -1) if rows_first else (-1, outputs))
            state[key] = (table[order] if rows_first else table[:, order]).flatten(0, 1)
    names = {21: classes.VOC, 81: classes.COCO, 91: classes.COCO}.get(outputs)
    return names or [f"class {number}" for number in range(1, outputs)]


def our_name(key: str) -> str | None:
    layer, _, kind = key.rpartition(".")
    for pattern, ours in (TORCHVISION | AMDEGROOT_AND_LUFFICC).items():
        if match := re.fullmatch(pattern, layer):
            return f"{ours(int(match[1]))}.{kind}"
    return None
