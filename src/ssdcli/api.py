"""Each function does what its command does, and prints nothing. Its notes are `SsdWarning`s here."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ssdcli.config.overrides import Overrides
from ssdcli.core.errors import SsdWarning, UsageError, user_errors
from ssdcli.core.kinds import Metric, OutputFormat, Precision, Target, choose
from ssdcli.core.parameter_names import rename_flags, use_parameter_names
from ssdcli.core.problems import grouped
from ssdcli.data import source
from ssdcli.data.source import DataSource

# Each workflow is imported when it is called: some need torch, which is slow to load and may be missing.
if TYPE_CHECKING:
    from ssdcli.metrics.scores import Scores
    from ssdcli.training.events import Event, Listener
    from ssdcli.workflows.check import Check
    from ssdcli.workflows.detect import Tally
    from ssdcli.workflows.evaluation import Comparison
    from ssdcli.workflows.export import Export
    from ssdcli.workflows.priors import Priors

Name = str | Path
Data = Name | DataSource | Sequence[Name | DataSource]


@use_parameter_names()
@user_errors()
def train(
    dataset: Data | None = None,
    *,
    recipe: Name | None = None,
    settings: Sequence[str] = (),
    classes: Sequence[str] = (),
    keep: Sequence[str] = (),
    teacher: Name | None = None,
    extra_photos: Name | Sequence[Name] = (),
    epochs: int | None = None,
    minutes: float | None = None,
    batch_size: int | None = None,
    weights: Name | None = None,
    out: Name | None = None,
    resume: Name | None = None,
    seed: int | None = None,
    device: str = "auto",
    dry_run: bool = False,
    listen: "Listener" = lambda event: None,
) -> Path:
    """Returns the run's folder. `settings` are texts as for `--set`; `listen` gets each event."""
    from ssdcli.training import events
    from ssdcli.workflows import train as workflow

    def warn_and_listen(event: "Event") -> None:
        if isinstance(event, events.Checked):
            for heading, problems in grouped(event.dataset.problems).items():
                _warn(f"{heading} (as in {problems[0].place})")
        elif isinstance(event, events.Note) and event.is_warning:
            _warn(event.text)
        listen(event)

    overrides = Overrides(recipe, _texts(settings), epochs, batch_size, weights, seed, minutes)
    sources = () if dataset is None else _source(dataset).sources
    data = source.Data(
        sources,
        _texts(classes),
        _text(teacher) if teacher else None,
        list(map(Path, _texts(extra_photos))),
        _texts(keep),
    )
    request = workflow.TrainRequest(data, overrides, _path(out), _path(resume), str(device), dry_run)
    return workflow.train(request, warn_and_listen).folder


@use_parameter_names()
@user_errors()
def evaluate(
    dataset: Data,
    weights: Name | Sequence[Name] | None = None,
    *,
    detections: Name | None = None,
    classes: Sequence[str] = (),
    split: str | None = None,
    metric: str | None = None,
    tile: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    out: Name | None = None,
    report: Name | None = None,
    save_results: Name | None = None,
    min_precision: float = 0.9,
    min_recall: float = 0.9,
    negatives: Name | None = None,
    iou: float | None = None,
) -> "Scores | Comparison":
    """Returns `Scores`; for a list of weights, a `Comparison` with `models` and `differences`."""
    from ssdcli.workflows import evaluate as workflow

    request = workflow.EvalRequest(
        _source(dataset, classes),
        () if weights is None else _texts(weights),
        _path(detections),
        split,
        choose(Metric, metric) if metric else None,
        tile,
        str(device),
        choose(Precision, precision),
        _path(out),
        _path(report),
        _path(save_results),
        min_precision,
        min_recall,
        _path(negatives),
        iou,
    )
    comparison = workflow.evaluate(request, _warn)
    return comparison if isinstance(weights, list | tuple) else comparison.models[0]


@use_parameter_names()
@user_errors()
def detect(
    sources: Name | Sequence[Name],
    weights: Name | None = None,
    *,
    out: Name | None = None,
    format: str | None = None,
    draw: Name | None = None,
    resume: bool = False,
    threshold: float | None = None,
    classes: Sequence[str] = (),
    agnostic_nms: bool = False,
    tile: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    iou: float | None = None,
    every: int = 1,
    track: bool = False,
    lines: Sequence[str | Sequence[float]] = (),
    counts: Name | None = None,
) -> "Tally":
    """Writes results, labels and drawings, and returns the counts. For the detections, use a `Detector`."""
    from ssdcli.workflows import detect as workflow

    request = workflow.DetectRequest(
        _texts(sources),
        weights,
        _path(out),
        choose(OutputFormat, format) if format else None,
        _path(draw),
        resume,
        threshold,
        _texts(classes),
        agnostic_nms,
        tile,
        str(device),
        choose(Precision, precision),
        iou,
        every,
        track,
        lines,
        _path(counts),
    )
    return workflow.detect(request, None, _warn)


@use_parameter_names()
@user_errors()
def export_model(
    weights: Name | None = None,
    out: Name | None = None,
    *,
    target: str = "onnx",
    float_input: bool = False,
    nms: bool = True,
    int8: bool = False,
    dataset: Data | None = None,
    max_drift: float | None = None,
    batch: int | None = None,
    opset: int = 18,
) -> "Export":
    from ssdcli.workflows import export as workflow

    data = None if dataset is None else _source(dataset)
    request = workflow.ExportRequest(
        weights, _path(out), nms, int8, data, max_drift, batch, opset, choose(Target, target), float_input
    )
    return workflow.export(request, _warn)


@use_parameter_names()
@user_errors()
def check(
    dataset: Data,
    *,
    weights: Name | None = None,
    draw: Name | None = None,
    recipe: Name | None = None,
    device: str = "auto",
) -> "Check":
    """Problems, also those that stop training, are in the result."""
    from ssdcli.workflows import check as workflow

    return workflow.check(_source(dataset), _path(draw), recipe, weights, str(device))


@use_parameter_names()
@user_errors()
def priors(
    dataset: Data | None = None,
    *,
    recipe: Name | None = None,
    settings: Sequence[str] = (),
    smin: float | None = None,
    smax: float | None = None,
    m: int | None = None,
    fit: Name | None = None,
    plot: Name | None = None,
) -> "Priors":
    """`fit` names the file for a recipe with fitted priors."""
    from ssdcli.workflows import priors as workflow

    data = None if dataset is None else _source(dataset)
    return workflow.priors(
        workflow.PriorsRequest(smin, smax, m, recipe, _texts(settings), data, _path(fit), _path(plot))
    )


def _warn(text: str) -> None:
    warnings.warn(rename_flags(text), SsdWarning, stacklevel=2)


def _source(dataset: Data, classes: Sequence[str] = ()) -> source.Data:
    several = dataset if isinstance(dataset, list | tuple) and dataset else [dataset]
    return source.Data(
        [x if isinstance(x, DataSource) else DataSource(_text(x)) for x in several], _texts(classes)
    )


def _path(name: Name | None) -> Path | None:
    return None if name is None else Path(_text(name))


def _texts(values: Name | Sequence[Name]) -> list[str]:
    return list(map(_text, values)) if isinstance(values, list | tuple | set) else [_text(values)]


def _text(value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"A text or a path is needed here, not {type(value).__name__}: {str(value)[:80]}.")
    return str(os.fspath(value))
