"""`ssd check`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich.console import Console
from typer import Argument, Option

from ssdcli.cli import options
from ssdcli.cli.process import tune_process
from ssdcli.cli.terminal import Meter, note, out, table
from ssdcli.core.errors import UsageError
from ssdcli.core.problems import grouped
from ssdcli.core.wording import counted

if TYPE_CHECKING:
    from ssdcli.data.dataset import Dataset

EXAMPLES, SUSPECTS = 3, 10  # of each kind of problem; of all labels


def command(
    datasets: Annotated[list[str] | None, Argument(help="The same as --dataset.", metavar="[D]...")] = None,
    dataset: options.OptionalDataset = None,
    images: options.Images = None,
    data_root: options.DataRoot = None,
    unlabelled: options.Unlabelled = None,
    weights: Annotated[
        str | None, Option(help="Rank the labels that this model takes for mistakes.", metavar="W")
    ] = None,
    draw: Annotated[
        Path | None, Option(help="Draw samples here; with --weights, the worst suspects.", metavar="DIR")
    ] = None,
    recipe: options.Recipe = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Count a data set's objects and list its problems. Exits with 1 only if it cannot be trained on."""
    names = [*(datasets or ()), *(dataset or ())]
    if not names:
        raise UsageError("No dataset was given. Run `ssd check D` or `ssd check --dataset D`.")
    tune_process()
    from ssdcli.workflows.check import check

    with Meter() as meter:
        checked = check(
            options.data(names, images, data_root, unlabelled),
            draw,
            recipe,
            weights and options.announced(weights),
            device,
            meter,
        )
    if as_json:
        print(json.dumps(checked.as_json(), indent=1))
    else:
        show_splits(checked.dataset, out)
        out.print()
        _show_classes(summary := checked.as_json())
        out.print()
        show_problems(checked.dataset, out)
        if not checked.problems:
            note("No problems.", console=out)
        if checked.suspects is not None:
            _show_suspects(summary["suspects"])
    if draw and checked.dataset.splits:
        note(f"Drew {'suspects' if weights else 'samples'} in {draw}")
    checked.dataset.require_usable()


def show_splits(data: "Dataset", console: Console) -> None:
    note(f"{data.format}, {counted(len(data.classes), 'class')}", console=console)
    for name, samples in data.splits.items():
        objects = data.count_objects(name).sum()
        line = f"  {name}: {counted(len(samples), 'picture')}, {counted(objects, 'object')}"
        if background := sum(not len(sample.boxes) for sample in samples):
            line += f", {counted(background, 'background picture')}"
        note(line + (" (set aside from train)" if name == "val" and data.made_split else ""), console=console)
    if data.value_range:
        note(
            "  Pictures of over 8 bits are read from {:g} to {:g}".format(*data.value_range), console=console
        )


def show_problems(data: "Dataset", console: Console) -> None:
    for heading, problems in grouped(data.problems).items():
        note(heading, "red" if problems[0].fatal else "yellow", console)
        for problem in problems[:EXAMPLES]:
            note(f"    {problem.place}", console=console)
        if len(problems) > EXAMPLES:
            note(f"    and {len(problems) - EXAMPLES:,} more; `ssd check --json` lists all", "dim", console)


def _show_suspects(suspects: list[dict[str, Any]]) -> None:
    out.print()
    note(f"{counted(len(suspects), 'suspect')}; --json lists all, and --draw shows the worst", "bold", out)
    rows = [
        [
            Path(x["file"]).name,
            x["kind"],
            x.get("labelled", {}).get("label", ""),
            x["label"],
            f"{x['score']:.2f}",
        ]
        for x in suspects[:SUSPECTS]
    ]
    if rows:
        table(["photo", "kind", "labelled", "the model sees", "score"], rows, left=4)


def _show_classes(summary: dict[str, Any]) -> None:
    splits = summary["splits"]
    rows = (
        [
            name,
            *(split["per_class"][name] for split in splits.values()),
            " / ".join(f"{x:.0f}" for x in sides),
        ]
        for name, sides in summary["box_sides"].items()
    )
    table(["class", *splits, "box side in pixels: least / median / most"], rows)
