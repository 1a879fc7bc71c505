"""From a model to a proven export, in memory. Every target starts from the ONNX graph."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from ssdcli.core.errors import UsageError
from ssdcli.core.kinds import Target
from ssdcli.core.types import Sample
from ssdcli.export.facts import describe
from ssdcli.export.targets.onnx import Form, append_nms, network_graph
from ssdcli.export.verify import verify_detections, verify_predictions
from ssdcli.formats.exports import DESCRIPTION, as_metadata, beside, description_file
from ssdcli.inference.backends import open_folder
from ssdcli.inference.backends.exported import ExportBackend
from ssdcli.inference.backends.onnx import OnnxBackend
from ssdcli.models.protocol import Model


@dataclass(frozen=True)
class Built:
    files: dict[Path, bytes]  # the description comes last
    backend: ExportBackend
    largest_gap: float | None = None  # from the torch model on the sample photos; None for int8


def build_export(
    model: Model,
    out: Path,
    target: Target = Target.ONNX,
    form: Form | None = None,
    calibration: Sequence[Sample] = (),
    metadata: dict[str, str] | None = None,
) -> Built:
    """With `calibration` pictures it is quantised. Only its mAP can prove that, which is the caller's job."""
    form = form or Form()
    if model.selects_candidates and (target is not Target.ONNX or calibration):
        raise UsageError(
            "A two-stage model can be exported only to ONNX, in floats. Use --onnx, without --int8."
        )
    graph, facts = network_graph(model.eval(), form), describe(model.card, form) | (metadata or {})
    if calibration:
        from ssdcli.export.targets.onnx_int8 import quantize

        graph = quantize(graph, calibration, model.card, form)
    else:
        built = _convert(graph, facts, out, target)
        gap = verify_predictions(model, built.backend.outputs)
    if form.nms:
        append_nms(graph, model, form)
    if form.nms or calibration:
        built = _convert(graph, facts, out, target)
    if calibration:
        return built
    gap = max(gap, verify_detections(model, built.backend, clips_first=not form.nms))
    return Built(built.files, built.backend, gap)


def _convert(graph: onnx.ModelProto, facts: dict[str, Any], out: Path, target: Target) -> Built:
    if target is Target.ONNX:
        onnx.helper.set_model_props(graph, as_metadata(facts))
        content = graph.SerializeToString()
        description = description_file(target, facts, {out.name: content})
        return Built({out: content, beside(out): description}, OnnxBackend(out, content))
    files = importlib.import_module(f"ssdcli.export.targets.{target}").convert(graph.SerializeToString())
    backend = open_folder(out, target, files, as_metadata(facts))
    files |= {DESCRIPTION: description_file(target, facts, files)}
    return Built({out / name: content for name, content in files.items()}, backend)
