"""`ssd export`: builds the file, proves it, and only then writes it."""

import functools
import importlib
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

from ssdcli.core.atomic import write_file
from ssdcli.core.errors import SsdError, UsageError
from ssdcli.core.kinds import Target
from ssdcli.core.outputs import OutputGuard
from ssdcli.core.problems import Fault
from ssdcli.core.types import Notify, Progress, no_progress
from ssdcli.data.dataset import Dataset
from ssdcli.data.load import load_dataset
from ssdcli.data.source import Data
from ssdcli.export.build import build_export
from ssdcli.export.targets.onnx import OPSET, Form, is_export
from ssdcli.export.verify import probe_pictures
from ssdcli.formats import exports
from ssdcli.inference.backends import COPY_OF, SOURCE_DIGEST, SOURCE_NAME, Backend, file_digest
from ssdcli.inference.detector import Detector
from ssdcli.inference.provenance import get_portable_name
from ssdcli.inference.scoring import add_label_caveats, require_shared_classes
from ssdcli.inference.tiling import describe_tiling
from ssdcli.models.weights import load_model
from ssdcli.workflows.held_out import choose_split, score_model
from ssdcli.workflows.training_history import TrainingHistory
from ssdcli.zoo.locate import Weights, locate

MAX_DRIFT, MAX_INT8_DRIFT = 0.002, 0.03


@dataclass(frozen=True)
class ExportRequest:
    weights: Weights | str | Path | None = None
    out: Path | None = None
    nms: bool = True
    int8: bool = False
    data: Data | None = None
    max_drift: float | None = None
    batch: int | None = None
    opset: int = OPSET
    target: Target = Target.ONNX
    float_input: bool = False
    with_description: bool = True  # an ONNX file can do without


@dataclass(frozen=True)
class Export:
    path: Path
    megabytes: float
    milliseconds: float  # for one picture on one core of this machine
    largest_gap: float | None  # from the torch model on the sample photos; None for int8
    maps: tuple[float, float] | None  # of the torch model and of the file


def export(request: ExportRequest, note: Notify, progress: Progress = no_progress) -> Export:
    out, form, weights = _place(request), _form(request), locate(request.weights)
    _claim(OutputGuard([weights.path]), out, request)
    importlib.import_module(f"ssdcli.export.targets.{request.target}")  # a missing extra must fail at once
    model, dataset = load_model(weights.path), None
    if request.data:
        dataset = load_dataset(request.data, progress=progress)
        dataset.require_usable(despite=[] if request.int8 else [Fault.NOTHING_TO_TRAIN_ON])
        require_shared_classes(model.card, dataset.classes)
        split = choose_split(dataset, None, [TrainingHistory(model.card, weights.run_folder)])

    same_boxes = form.nms or model.card.detect.clip_before_nms
    stands_in = same_boxes and not request.int8 and not request.batch
    digest = file_digest(weights.path)
    metadata = {SOURCE_NAME: get_portable_name(weights), SOURCE_DIGEST: digest}
    built = build_export(
        model,
        out,
        request.target,
        form,
        calibration=dataset.split("train") if dataset and request.int8 else (),
        metadata=metadata | ({COPY_OF: digest} if stands_in else {}),
    )
    maps = _compare_maps(request, weights, built.backend, dataset, split, note, progress) if dataset else None
    for path, content in built.files.items():
        if request.with_description or path != exports.beside(out):
            write_file(path, content)
    if tile := model.card.detect.tile:
        note(f"{describe_tiling(tile)} `ssd detect` does that; other programs must do it themselves.")
    if model.card.model.keep_proportions:
        note("The model keeps a picture's proportions. Other programs must pad it, as `preprocessing` says.")
    if values := model.card.model.value_range:
        note(
            "The file takes 8 bits. Other programs must scale {:g} to 0 and {:g} to 255 themselves.".format(
                *values
            )
        )
    megabytes = sum(map(len, built.files.values())) / 1e6
    return Export(out, megabytes, _latency(built.backend), built.largest_gap, maps)


def _place(request: ExportRequest) -> Path:
    is_file = request.target is Target.ONNX
    out = request.out or Path("model.onnx" if is_file else f"model-{request.target}")
    if is_file and out.suffix.lower() != ".onnx":
        raise UsageError(f"--out {out} must end in .onnx.")
    if not is_file and out.suffix.lower() in (".onnx", ".xml", ".param", ".bin"):
        raise UsageError(f"--{request.target} writes a folder. Pass --out {out.with_suffix('')}.")
    return out


def _claim(guard: OutputGuard, out: Path, request: ExportRequest) -> None:
    target = request.target
    if target is not Target.ONNX:
        paths = [out / name for name in (*exports.FILES[target], exports.DESCRIPTION)]
        guard.claim_all("--out", paths, functools.partial(exports.is_part, target=target))
        return
    guard.claim("--out", out, is_export)
    if request.with_description:
        guard.claim("--out", exports.beside(out), functools.partial(exports.is_description, target=target))


def _form(request: ExportRequest) -> Form:
    if request.int8 and not request.data:
        raise UsageError("--int8 calibrates on real photos. Pass --dataset.")
    if request.max_drift is not None and not request.data:
        raise UsageError("--max-drift is measured on labelled photos. Pass --dataset.")
    if not 13 <= request.opset <= 21 or not 1 <= (1 if request.batch is None else request.batch) <= 256:
        raise UsageError("--opset runs from 13 to 21, and --batch from 1 to 256.")
    if request.target is not Target.ONNX and request.opset != OPSET:
        raise UsageError(f"--opset is for ONNX, not for --{request.target}. Leave it out.")
    if request.target is not Target.NCNN:
        return Form(request.nms, request.float_input, request.batch, request.opset)
    if request.int8 or request.batch not in (None, 1):
        raise UsageError("--ncnn takes one picture at a time, in floats. Leave out --int8 and --batch.")
    return Form(nms=False, float_input=True, batch=1)


def _compare_maps(
    request: ExportRequest,
    weights: Weights,
    exported: Backend,
    dataset: Dataset,
    split: str,
    note: Notify,
    progress: Progress,
) -> tuple[float, float]:
    detectors = Detector.load(weights, "cpu", "float32"), Detector(exported)
    history = TrainingHistory(detectors[0].card)
    scored = [score_model(one, history, dataset, split, None, progress) for one in detectors]
    before, after = (one.scores.map or 0 for one in scored)
    add_label_caveats(scored[0], dataset)
    for caveat in scored[0].scores.caveats.values():
        note(caveat)
    usual = MAX_INT8_DRIFT if request.int8 else MAX_DRIFT
    limit = usual if request.max_drift is None else request.max_drift
    if before - after > limit:
        raise SsdError(
            f"The export scores {after:.4f} and the model {before:.4f}. That is more than {limit:g} lower, "
            "so it was not kept. Accept the loss with --max-drift, or export in floats."
        )
    return before, after


def _latency(backend: Backend) -> float:
    picture = probe_pictures(backend.card.model.size)[:1]
    times: list[float] = []
    while len(times) < 3 or (len(times) < 30 and sum(times) < 1):
        began = time.perf_counter()
        backend(picture, backend.card.detect.min_score)
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times) / backend.batch_size
