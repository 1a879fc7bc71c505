"""`ssd eval`: picks the pictures, gets detections for them, scores those, and writes what is asked for."""

import contextlib
import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ssdcli.core.atomic import write_file
from ssdcli.core.classes import join_classes
from ssdcli.core.errors import SsdError, UsageError
from ssdcli.core.kinds import Metric, Precision
from ssdcli.core.outputs import OutputGuard
from ssdcli.core.problems import Fault
from ssdcli.core.types import Notify, Progress, no_progress
from ssdcli.core.wording import counted
from ssdcli.data.dataset import Dataset
from ssdcli.data.load import HELD_OUT, load_dataset
from ssdcli.data.pairing import PhotosMissing
from ssdcli.data.photo_folders import inspect_images
from ssdcli.data.source import Data
from ssdcli.formats import coco, voc, yolo
from ssdcli.formats.provenance import (
    DIRECTORY_SIDECAR,
    Provenance,
    get_sidecar_path,
    is_sidecar,
    write_result_sidecar,
)
from ssdcli.inference.detector import Detector
from ssdcli.inference.provenance import create_provenance
from ssdcli.inference.scoring import add_label_caveats
from ssdcli.inference.sources import pictures_in
from ssdcli.metrics.scores import Scored
from ssdcli.report.evaluation import Section, is_report, write_report
from ssdcli.workflows.evaluation import Comparison, Evaluation, is_scores_file
from ssdcli.workflows.held_out import add_negatives_caveat, choose_split, false_alarms, score_model
from ssdcli.workflows.result_scoring import score_results
from ssdcli.workflows.training_history import TrainingHistory
from ssdcli.zoo.locate import Weights, locate


@dataclass(frozen=True)
class EvalRequest:
    data: Data
    weights: Sequence[Weights | str | Path] = ()
    detections: Path | None = None  # scored in place of a model
    split: str | None = None
    metric: Metric | None = None
    tile: int | None = None
    device: str = "auto"
    precision: Precision = Precision.AUTO
    out: Path | None = None
    report: Path | None = None
    save_results: Path | None = None
    min_precision: float = 0.9
    min_recall: float = 0.9
    negatives: Path | None = None
    iou: float | None = None


def evaluate(request: EvalRequest, note: Notify, progress: Progress = no_progress) -> Comparison:
    """`note` is told what a reader of the scores must know. The scores keep that too, as `caveats`."""
    _check(request)
    models = [] if request.detections else list(map(locate, request.weights)) or [locate(None)]
    results = voc.find_results(request.detections) if request.detections else []
    guard = OutputGuard([*request.data.places, *(one.path for one in models), request.detections, *results])
    guard.claim("--out", request.out, is_scores_file)
    guard.claim("--report", request.report, is_report)
    negatives = pictures_in(request.negatives, note) if request.negatives else []

    detectors = [
        Detector.load(x, request.device, request.precision, request.tile, request.iou) for x in models
    ]
    dataset = _load(request, progress)
    histories = [TrainingHistory.from_detector(*pair) for pair in zip(detectors, models, strict=True)]
    split = choose_split(dataset, request.split, histories)
    result_files = _claim_result_files(request.save_results, guard, dataset, split)
    evaluations = []

    def add_evaluation(name: str, scored: Scored, provenance: Provenance | None) -> None:
        add_label_caveats(scored, dataset)
        evaluations.append(
            Evaluation(name, scored, split, request.min_precision, request.min_recall, provenance)
        )

    if request.detections:
        scored, provenance = score_results(request.detections, dataset, split, request.metric, note)
        add_evaluation(str(request.detections), scored, provenance)
    load_negatives = functools.cache(lambda: inspect_images(list(map(Path, negatives)), progress))
    for weights, detector, history in zip(models, detectors, histories, strict=True):
        scored = score_model(detector, history, dataset, split, request.metric, progress)
        if negatives:
            scored.scores.negatives = false_alarms(detector, negatives, dataset, note, progress)
            add_negatives_caveat(scored, history, load_negatives())
        names = [
            x
            for x, label in zip(
                detector.classes, join_classes(detector.classes, dataset.classes), strict=True
            )
            if label >= 0
        ]
        add_evaluation(
            weights.name, scored, create_provenance(detector, weights, detector.card.detect.min_score, names)
        )
    for evaluation in evaluations:
        for caveat in evaluation.scored.scores.caveats.values():
            note(f"{evaluation.name}: {caveat}" if len(evaluations) > 1 else caveat)
    comparison = Comparison(evaluations)
    _write(request, comparison, dataset, result_files)
    return comparison


def _check(request: EvalRequest) -> None:
    if request.detections and (request.weights or request.negatives or request.iou is not None):
        raise UsageError("--detections stands in for a model. Leave out --weights, --negatives and --iou.")
    if len(request.data.sources) > 1 and (request.detections or request.save_results):
        raise UsageError("Result files go by one data set's ids. Pass one --dataset.")
    if len(request.weights) > 1 and request.save_results:
        raise UsageError("--save-results writes one model's. Pass one --weights.")


def _load(request: EvalRequest, progress: Progress) -> Dataset:
    """Results can be scored without photos. But those can move boxes and decide splits, so they are used."""
    source, dataset = request.data, None
    load = functools.partial(load_dataset, source, scored=request.split or HELD_OUT, progress=progress)
    if not request.detections:
        dataset = load()
    elif request.report or not source.is_named:
        with contextlib.suppress(PhotosMissing):
            dataset = load()
        # YOLO's boxes cannot be read without the images.
        problems = dataset.problems if dataset and dataset.format != yolo.NAME else []
        if any(problem.kind is Fault.PHOTO_NOT_FOUND for problem in problems):
            dataset = None
    dataset = dataset or load(photos=False)
    dataset.require_usable(despite=[Fault.NOTHING_TO_TRAIN_ON])
    if not dataset.splits:
        first = f" {dataset.problems[0].file}: {dataset.problems[0].kind.text}." if dataset.problems else ""
        raise SsdError(f"{source.name} has no usable picture.{first} Run `ssd check` on it.")
    return dataset


def _claim_result_files(path: Path | None, guard: OutputGuard, dataset: Dataset, split: str) -> list[Path]:
    """COCO's format for a .json file; else the devkit's, a file for each class in the folder `path`."""
    if not path:
        return []
    is_coco = path.suffix.lower() == ".json"
    paths = [path] if is_coco else voc.result_paths(path, split, dataset.classes)
    guard.claim_all("--save-results", paths, coco.is_result if is_coco else voc.is_result)
    guard.claim("--save-results", _get_sidecar_path(path, paths), is_sidecar)
    return paths


def _get_sidecar_path(path: Path, result_files: list[Path]) -> Path:
    """Other programs fix the shape of these results, so their record is a file of its own."""
    return get_sidecar_path(path) if result_files == [path] else path / DIRECTORY_SIDECAR


def _write(request: EvalRequest, comparison: Comparison, dataset: Dataset, result_files: list[Path]) -> None:
    split, (scores, samples, found) = comparison.evaluations[0].split, comparison.evaluations[0].scored
    if result_files == [request.save_results]:
        write_file(result_files[0], coco.result_file(samples, found, dataset.result_ids(split)))
    elif result_files:
        for path, content in zip(
            result_files, voc.result_files(samples, found, len(result_files)), strict=True
        ):
            write_file(path, content)
    if request.save_results and (provenance := comparison.evaluations[0].provenance):
        sidecar_path = _get_sidecar_path(request.save_results, result_files)
        write_result_sidecar(sidecar_path, result_files, provenance, {str(x.id): x.digest for x in samples})
    if scores.map is None:
        if not result_files or request.out or request.report:
            raise SsdError(
                f"Split '{split}' has no labelled objects to score. It can only get --save-results."
            )
        return
    if request.out:
        write_file(request.out, json.dumps(comparison.as_json(), indent=1))
    if request.report:
        title = f"{request.data.name}, {split}: {counted(len(samples), 'picture')}"
        sections = [Section(one.name, one.scored, one.costs) for one in comparison.evaluations]
        write_report(request.report, title, sections, comparison.differences, dataset.value_range)
