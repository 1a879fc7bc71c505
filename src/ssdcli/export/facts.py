"""What a program must know to use an export. Nothing in it tells of the training photos."""

from typing import Any

from ssdcli.config.card import METADATA_KEY, Card
from ssdcli.core.resizing import describe_preprocessing
from ssdcli.export.targets.onnx import Form
from ssdcli.inference.tiling import describe_tiling

BYTES_INPUT = "uint8 RGB, batch x height x width x 3"
FLOAT_INPUT = "float32 RGB from 0 to 1, batch x 3 x height x width"


def describe(card: Card, form: Form) -> dict[str, Any]:
    return {
        "classes": card.classes,
        "input_width": card.model.size[0],
        "input_height": card.model.size[1],
        "input": FLOAT_INPUT if form.float_input else BYTES_INPUT,
        "threshold": card.threshold,
        "nms": form.nms,
        "nms_iou": card.detect.nms_iou,
        "preprocessing": describe_preprocessing(
            card.model.value_range, card.mean if card.model.keep_proportions else None
        ),
        "keep_proportions": card.model.keep_proportions,
        "value_range": card.model.value_range,
        "tile": card.detect.tile,
        "tiling": describe_tiling(card.detect.tile) if card.detect.tile else "",
        METADATA_KEY: card.with_training(trained_on="", perceptual_hashes="").model_dump(
            mode="json"
        ),  # for us
    }
