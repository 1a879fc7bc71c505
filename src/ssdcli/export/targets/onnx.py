"""Builds the ONNX graph: normalisation, network, decoding and NMS."""

import mmap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import onnx.parser
import torch
from torch import Tensor, nn

from ssdcli.core.borrowed import quiet
from ssdcli.core.errors import SsdError, UsageError
from ssdcli.core.wording import first_line
from ssdcli.export.targets.onnx_operators import translations
from ssdcli.export.targets.onnx_opset import lower_opset
from ssdcli.models.device import blank_input
from ssdcli.models.protocol import Model

OPSET = 18
TENSORRT_TOP_K = 3840


@dataclass(frozen=True)
class Form:
    nms: bool = True
    float_input: bool = False  # channels first, from 0 to 1; and all else as TensorRT wants it
    batch: int | None = None
    opset: int = OPSET


# ONNX's NMS gives a ragged list of (picture, class, prior) and does not rank across classes. So the
# survivors are scattered back into a table of zeros, whose best entries are the result.
NMS = """
nms (float[batch, {priors}, 4] all_boxes, float[batch, {priors}, {classes}] all_scores)
    => (float[{batch}, {most}, 4] boxes, float[{batch}, {most}] scores, int64[{batch}, {most}] labels)
<
    int64[1] nms_k = {{{per_class}}}, int64[1] nms_most = {{{most}}}, int64[1] nms_priors = {{{priors}}},
    int64[1] nms_last = {{-1}}, int64[2] nms_flat = {{0, -1}}, int64[1] nms_two = {{2}},
    float nms_iou = {{{nms_iou:.9f}}}, float nms_floor = {{{min_score:.9f}}},
    float nms_zero = {{0.0}}, float nms_one = {{1.0}}
>
{{
    by_class = Transpose <perm = [0, 2, 1]> (all_scores)
    class_best, class_priors = TopK (by_class, nms_k)
    class_floor = Gather <axis = 2> (class_best, nms_last)
    among_best = GreaterOrEqual (by_class, class_floor)
    candidates = Where (among_best, by_class, nms_zero)
    nms_kept = NonMaxSuppression (all_boxes, candidates, nms_most, nms_iou, nms_floor)
    survivor_scores = GatherND (candidates, nms_kept)
    empty_table = Mul (candidates, nms_zero)
    table = ScatterND (empty_table, nms_kept, survivor_scores)
    flat_table = Reshape (table, nms_flat)
    scores, places = TopK (flat_table, nms_most)
    labels = Div (places, nms_priors)
    best_priors = Mod (places, nms_priors)
    best_rows = Unsqueeze (best_priors, nms_two)
    best_boxes = GatherND <batch_dims = 1> (all_boxes, best_rows)
    boxes = Clip (best_boxes, nms_zero, nms_one)
}}
"""


def is_export(path: Path) -> bool:
    """Whether its metadata has the entries that we write."""
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return all(content.rfind(key) >= 0 for key in (b"\n\x03ssd\x12", b"\n\x0binput_width\x12"))


def network_graph(model: Model, form: Form) -> onnx.ModelProto:
    """From pictures to every candidate's box and scores."""
    batch, opset, pictures = form.batch, form.opset, blank_input(model, form.batch or 2)
    with warnings.catch_warnings(action="ignore"), quiet("torch.onnx"), _one_error(model):
        program = torch.onnx.export(
            Predictions(model, form).eval(),
            (pictures.permute(0, 3, 1, 2).contiguous().float() if form.float_input else pictures,),
            input_names=["images"],
            output_names=["all_boxes", "all_scores"] if form.nms else ["boxes", "scores"],
            dynamic_shapes=None if batch else {"images": {0: "batch"}},
            opset_version=max(opset, OPSET),
            custom_translation_table=translations(),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    graph = proto.graph
    items: list[Any] = [proto, graph, *graph.node, *graph.initializer]
    for item in (*items, *graph.input, *graph.output, *graph.value_info):
        item.ClearField("metadata_props")  # the exporter notes source paths of this machine in them
    return lower_opset(proto, opset) if opset < OPSET else proto


class Predictions(nn.Module):
    """The exporter traces `forward`."""

    def __init__(self, model: Model, form: Form) -> None:
        super().__init__()
        self.model, self.form = model, form

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        boxes, scores = self.model.predict(
            (255 * images).permute(0, 2, 3, 1) if self.form.float_input else images
        )
        return boxes if self.form.nms else boxes.clamp(0, 1), scores


@contextmanager
def _one_error(model: Model) -> Iterator[None]:
    try:
        yield
    except torch.onnx.OnnxExporterError as error:
        reason = first_line(error.__cause__ or error)
        raise SsdError(
            f"torch cannot export {model.card.model.backbone}: {reason}. Try another backbone."
        ) from None


def append_nms(proto: onnx.ModelProto, model: Model, form: Form) -> None:
    card, classes = model.card, len(model.card.classes)
    with torch.inference_mode():
        priors = model.predict(blank_input(model))[0].shape[1]
    values: dict[str, Any] = card.detect.model_dump() | {
        "priors": priors,
        "classes": classes,
        "batch": form.batch or "batch",
    }
    values["per_class"] = min(card.detect.per_class, priors)
    values["most"] = min(card.detect.max_detections, priors * classes)
    if form.float_input and max(values["per_class"], values["most"]) > TENSORRT_TOP_K:
        raise UsageError(f"This model keeps over {TENSORRT_TOP_K} boxes, TensorRT's limit. Add --no-nms.")
    tail = onnx.parser.parse_graph(NMS.format(**values))
    proto.graph.node.extend(tail.node)
    proto.graph.initializer.extend(tail.initializer)
    del proto.graph.output[:]
    proto.graph.output.extend(tail.output)
