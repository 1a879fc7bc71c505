"""`ssd eval`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ssdcli.cli import options
from ssdcli.cli.process import tune_process
from ssdcli.cli.terminal import Meter, figure, note, out, table
from ssdcli.core.kinds import Metric, Precision
from ssdcli.core.wording import counted

if TYPE_CHECKING:
    from ssdcli.workflows.evaluation import Comparison, Evaluation


def command(
    dataset: options.Dataset,
    split: Annotated[
        str | None, Option(help="train, val, test or all. By default the held-out one.", metavar="NAME")
    ] = None,
    weights: Annotated[
        list[str] | None, Option(help=f"{options.WEIGHTS_HELP} Several are compared.", metavar="W")
    ] = None,
    detections: Annotated[
        Path | None,
        Option(
            help="Score results instead: the VOC devkit's, COCO's or those of `ssd detect`.", metavar="PATH"
        ),
    ] = None,
    metric: Annotated[Metric | None, Option(help="By default the data's own.")] = None,
    out_file: Annotated[
        Path | None, Option("--out", help="Write the scores as JSON.", metavar="FILE")
    ] = None,
    report: Annotated[Path | None, Option(help="Write an HTML report on the errors.", metavar="FILE")] = None,
    save_results: Annotated[
        Path | None,
        Option(help="Write COCO results (a .json file) or the VOC devkit's (a folder).", metavar="PATH"),
    ] = None,
    min_precision: Annotated[
        float, Option(min=0, max=1, help="Show the threshold for this precision.", metavar="P")
    ] = 0.9,
    min_recall: Annotated[
        float, Option(min=0, max=1, help="Show the threshold for this recall.", metavar="R")
    ] = 0.9,
    negatives: Annotated[
        Path | None, Option(help="Count false alarms on these photos, with nothing to find.", metavar="DIR")
    ] = None,
    iou: options.Iou = None,
    classes: options.Classes = None,
    tile: options.Tile = None,
    images: options.Images = None,
    data_root: options.DataRoot = None,
    unlabelled: options.Unlabelled = None,
    device: options.Device = "auto",
    precision: options.Precision = Precision.AUTO,
) -> None:
    """Score a model, or a file of detections, class by class."""
    tune_process()
    from ssdcli.workflows.evaluate import EvalRequest, evaluate

    source = options.data(dataset, images, data_root, unlabelled, classes)
    located = (
        weights or []
        if detections
        else list(map(options.announced, weights or [])) or [options.announced(None)]
    )
    request = EvalRequest(
        source,
        located,
        detections,
        split,
        metric,
        tile,
        device,
        precision,
        out_file,
        report,
        save_results,
        min_precision,
        min_recall,
        negatives,
        iou,
    )
    with Meter() as meter:
        comparison = evaluate(request, note, meter)
    first, *others = comparison.evaluations
    if save_results:
        note(f"Wrote results for {counted(len(first.scored.samples), 'picture')} to {save_results}")
    if others:
        _show_comparison(comparison)
    elif first.scored.scores.map is not None:
        _show(first)


def _show_comparison(comparison: "Comparison") -> None:
    first, *others = comparison.evaluations
    models, samples = comparison.models, first.scored.samples
    rows = [[name, *(figure(one.per_class.get(name)) for one in models)] for name in models[0].per_class]
    rows += [["mAP", *(figure(one.map) for one in models)]]
    if alarms := [figure(one.negatives.per_picture) for one in models if one.negatives]:
        rows += [["false alarms a negative", *alarms]]
    table(["class", *(one.name for one in comparison.evaluations)], rows)
    note(f"On {first.split}, {counted(len(samples), 'picture')} ({models[0].protocol})", console=out)
    for other, (gain, (low, high), gaps) in zip(others, comparison.differences, strict=True):
        verdict = "; these pictures cannot tell them apart" * (low <= 0 <= high)
        out.print()
        note(f"{other.name}: {gain:+.4f} mAP, 95% interval {low:+.4f} to {high:+.4f}{verdict}", "bold", out)
        if gaps:
            headings = ["they differ most on", "mistakes of the first", "of this one"]
            table(headings, ([samples[at].path.name, *mistakes] for at, mistakes in gaps))


def _show(evaluation: "Evaluation") -> None:
    scores, samples, _ = evaluation.scored
    table(
        ["class", "objects", "AP", "threshold", "precision", "recall"],
        (
            [
                name,
                scores.curves[name].objects,
                *map(figure, [ap, *(scores.class_thresholds[name] or [None] * 3)]),
            ]
            for name, ap in scores.per_class.items()
        ),
    )
    pictures = counted(len(samples), "picture")
    note(f"mAP {figure(scores.map)} on {evaluation.split}, {pictures} ({scores.protocol})", "bold", out)
    note("95% interval {:.4f} to {:.4f}".format(*scores.interval or (0, 0)), console=out)
    if scores.unseen:
        unseen = counted(len(samples) - scores.seen, "picture")
        note(
            f"map_unseen {figure(scores.map_unseen)} on the {unseen} without a twin in training", "bold", out
        )
    if scores.negatives:
        note(scores.negatives.describe(), "bold", out)
    if scores.extra:
        note("  ".join(f"{name} {figure(value)}" for name, value in scores.extra.items()), console=out)
    out.print()
    table(
        ["error", "costs, in mAP at IoU 0.5"], ([kind.text, figure(gain)] for kind, gain in evaluation.costs)
    )
    out.print()
    points = evaluation.thresholds.items()
    table(
        ["for", "threshold", "precision", "recall"],
        ([name, *(map(figure, x) if x else ["out of reach"])] for name, x in points),
    )
    _, max_precision, max_recall = evaluation.operating_points.max(axis=0, initial=0)
    if max_precision < evaluation.min_precision:
        note(f"The highest precision at any threshold is {figure(max_precision)}.", console=out)
    if max_recall < evaluation.min_recall:
        note(f"The highest recall at any threshold is {figure(max_recall)}.", console=out)
