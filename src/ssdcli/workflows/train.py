"""`ssd train`: sets a run up, new or resumed, and hands it to the loop."""

import dataclasses
import functools
import os
from collections import Counter
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ssdcli.config.overrides import Overrides
from ssdcli.config.plan import Plan
from ssdcli.core.errors import SsdError, Stopped
from ssdcli.core.types import Progress, no_progress
from ssdcli.data.dataset import Dataset
from ssdcli.data.source import Data
from ssdcli.training.distributed import World
from ssdcli.training.events import Listener, Note, Planned
from ssdcli.training.fitting import fit_model
from ssdcli.training.run_folder import RunFolder
from ssdcli.workflows import train_setup
from ssdcli.workflows.train_summary import summary, warnings
from ssdcli.zoo.locate import BEST


@dataclass(frozen=True)
class TrainRequest:
    data: Data | None = None
    overrides: Overrides = field(default_factory=Overrides)
    out: Path | None = None
    resume: Path | None = None
    device: str = "auto"
    dry_run: bool = False


@dataclass(frozen=True)
class Outcome:
    folder: Path
    plan: Plan
    result: dict[str, Any] | None  # as in the run's result.json; None after a dry run
    is_main: bool = True  # under torchrun, only the main process has something to say


def train(
    request: TrainRequest,
    listen: Listener = lambda event: None,
    progress: Progress = no_progress,
    prepare_process: Callable[[], None] | None = None,
) -> Outcome:
    """`prepare_process` runs first in each process that we start for several devices."""
    if "," not in request.device or "RANK" in os.environ:
        return _train_here(request, listen, progress)
    from ssdcli.training.launch import launch

    def receive(message: Any) -> None:
        progress(*message) if isinstance(message, tuple) else listen(message)

    work = functools.partial(_train_and_send, request, prepare_process)
    return launch(work, request.device.count(",") + 1, receive)


def _train_and_send(
    request: TrainRequest, prepare_process: Callable[[], None] | None, send: Callable[[Any], None]
) -> Outcome:
    if prepare_process:
        prepare_process()
    return _train_here(request, send, lambda *state: send(state))


def _train_here(request: TrainRequest, listen: Listener, progress: Progress) -> Outcome:
    with closing(World(request.device)) as world:
        if world.is_main:
            return _run(request, world, listen, progress)
        try:
            return dataclasses.replace(_run(request, world, lambda event: None, no_progress), is_main=False)
        except Stopped:  # the main process tells of it
            raise SystemExit(1) from None


def _run(request: TrainRequest, world: World, listen: Listener, progress: Progress) -> Outcome:
    if request.resume:
        setup = train_setup.resumed(
            request.resume, request.data, request.overrides, request.out, world, listen, progress
        )
    else:
        setup = train_setup.new(
            request.data, request.overrides, request.out, request.dry_run, world, listen, progress
        )
    run, plan, dataset = setup.run, setup.plan, setup.dataset
    if result := run.result():
        listen(Note(f"{run.path} has finished already.", is_warning=False))
        return Outcome(run.path, plan, result)
    listen(Planned(plan, run.path, summary(setup, world)))
    for text in warnings(setup, world, request.device):
        listen(Note(text))
    if request.dry_run or not dataset:
        return Outcome(run.path, plan, None)

    with run.locked() if world.is_main else nullcontext():
        if world.is_main and not request.resume:
            run.create(plan.portable, setup.data, dataset)
        world.barrier()  # the folder must still be empty when the main process looks at it
        result = fit_model(setup.model, plan, dataset, run, world, setup.checkpoint, listen, progress)
        if world.is_main:
            if plan.train.onnx_copy:
                _write_onnx_copy(run, listen)
            result["prelabels"] = _summarize_prelabels(dataset)
            run.save_result(result)
    return Outcome(run.path, plan, result)


def _summarize_prelabels(dataset: Dataset) -> list[dict[str, Any]]:
    """The number of model-labeled images for each split and provenance record, which may be None."""
    counts = Counter(
        (split, dataset.prelabels.get(sample.path))
        for split, samples in dataset.splits.items()
        for sample in samples
        if sample.path in dataset.model_labelled
    )
    return [
        {"split": split, "images": count, "provenance": provenance and provenance.as_json()}
        for (split, provenance), count in counts.items()
    ]


def _write_onnx_copy(run: RunFolder, listen: Listener) -> None:
    from ssdcli.workflows.export import ExportRequest, export

    listen(Note("Writing an ONNX copy, for fast detection on a CPU", is_warning=False))
    try:
        copy = (run.path / BEST).with_suffix(".onnx")
        export(ExportRequest(run.path, copy, with_description=False), note=lambda text: None)
    except SsdError as error:  # the weights are what matters
        listen(Note(f"No ONNX copy. {error}"))
