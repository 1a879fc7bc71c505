"""`ssd train`."""

import dataclasses
from pathlib import Path
from typing import Annotated

from typer import Option

from ssdcli.cli import options
from ssdcli.cli.check import show_problems, show_splits
from ssdcli.cli.process import tune_process
from ssdcli.cli.terminal import Meter, duration, err, figure, note, out


def command(
    dataset: options.OptionalDataset = None,
    classes: options.Classes = None,
    keep: Annotated[
        list[str] | None,
        Option(help="Also keep this class of the starting model. May be repeated.", metavar="NAME"),
    ] = None,
    teacher: Annotated[
        str | None, Option(help="Weights that label the photos and classes that lack labels.", metavar="W")
    ] = None,
    extra_photos: Annotated[
        list[Path] | None, Option(help="Unlabelled photos, for the teacher. May be repeated.", metavar="DIR")
    ] = None,
    recipe: options.Recipe = None,
    settings: options.Settings = None,
    epochs: Annotated[
        int | None, Option(min=1, help="Rescale the schedule to this many epochs.", metavar="N")
    ] = None,
    minutes: Annotated[
        float | None, Option(min=0.001, help="Rescale the schedule to this much time.", metavar="N")
    ] = None,
    batch_size: Annotated[
        int | None,
        Option(min=1, help="Pictures at a time. Gradients add up to the recipe's batch.", metavar="N"),
    ] = None,
    weights: Annotated[
        str | None, Option(help="Where to start: a model to fine-tune, imagenet or random.", metavar="W")
    ] = None,
    out_folder: Annotated[Path | None, Option("--out", help="The run's folder.", metavar="DIR")] = None,
    resume: Annotated[Path | None, Option(help="Go on with this run.", metavar="DIR")] = None,
    seed: Annotated[
        int | None, Option(min=0, help="Seeds the new layers and the batches.", metavar="N")
    ] = None,
    tile: options.Tile = None,
    device: Annotated[
        str, Option(help="auto, cpu, cuda or mps. Several, as in 0,1, train together.", metavar="NAME")
    ] = "auto",
    images: options.Images = None,
    data_root: options.DataRoot = None,
    unlabelled: options.Unlabelled = None,
    dry_run: Annotated[
        bool, options.switch("--dry-run", "Print the plan and every setting, then stop.")
    ] = False,
) -> None:
    """Train a detector. Named data sets get the paper's recipe, and your own data gets `lite`."""
    tune_process()
    from ssdcli.config.overrides import Overrides
    from ssdcli.config.recipe import to_toml
    from ssdcli.training import events
    from ssdcli.workflows.train import TrainRequest, train

    settings = [*(settings or ()), *([] if tile is None else [f"detect.tile={tile}"])]
    source = options.data(dataset, images, data_root, unlabelled, classes)
    source = dataclasses.replace(source, teacher=teacher, extra_photos=extra_photos or (), keep=keep or ())
    overrides = Overrides(recipe, settings, epochs, batch_size, weights, seed, minutes)

    def listen(event: events.Event) -> None:
        match event:
            case events.Checked(data):
                show_splits(data, err)
                show_problems(data, err)
            case events.Planned(_, folder, summary):
                for name, value in {**summary, "Folder": folder}.items():
                    note(f"{name:<11}{value}")
            case events.Stepped(step, steps, loss, speed, left):
                meter("Training", step, steps, f"loss {loss:.3f}  {speed:.1f} img/s  {duration(left)} left")
            case events.Validated(step, score, measure, best, unseen) if score is not None:
                note(f"Step {step:,}: {measure} {_scores(score, unseen)}{'  (best so far)' if best else ''}")
            case events.Note(message, is_warning):
                note(message, "yellow" if is_warning else "")

    with Meter() as meter:
        outcome = train(
            TrainRequest(source, overrides, out_folder, resume, device, dry_run), listen, meter, tune_process
        )
    if not outcome.is_main:
        return
    if not (result := outcome.result):
        print(to_toml(outcome.plan.portable), end="")
        return
    line = f"{outcome.folder}: trained in {duration(result['seconds'])}"
    if result["split"]:
        scores = _scores(result["score"], result.get("score_unseen"))
        line += f"; {result['split']} {result['measure']} {scores} at step {result['step']:,}"
    note(line, console=out)


def _scores(score: float | None, unseen: float | None) -> str:
    return figure(score) + (f" ({figure(unseen)} unseen)" if unseen is not None else "")
