"""What a user is told before a run begins."""

from collections.abc import Iterator

from ssdcli.core.wording import counted
from ssdcli.metrics.scores import seen_caveat
from ssdcli.models.device import idle_gpu
from ssdcli.training.distributed import World
from ssdcli.training.optimiser import find_batch_norms
from ssdcli.workflows.train_setup import Setup

LONG_STEPS, MANY_EPOCHS = 10_000, 1000  # a published schedule, on far less data than it was made for


def summary(setup: Setup, world: World) -> dict[str, str]:
    plan, train, outline = setup.plan, setup.plan.train, setup.outline
    width, height = plan.model.size
    epochs = round(train.steps * train.batch_size / outline.pictures)
    parts = f", {train.micro_batch} at a time" if train.micro_batch < train.batch_size else ""
    tiles = f", in tiles of {plan.detect.tile}" if plan.detect.tile else ""
    values = ", values from {:g} to {:g}".format(*plan.model.value_range) if plan.model.value_range else ""
    validation = {
        "val": f"val, {outline.metric} metric; the best weights are kept",
        "test": f"test, {outline.metric} metric; only watched, so the last weights are the result",
    }
    steps = f"{counted(train.steps, 'step')} ({counted(epochs, 'epoch')})"
    steps = f"{train.minutes:g} min, in steps" if train.minutes else steps
    longer = ""
    if train.max_steps > train.steps and outline.held_out == "val" and not train.minutes:
        longer = f"; up to {train.max_steps:,} steps while it improves"
    if setup.dataset and setup.dataset.judged_by_teacher:
        validation["val"] = "val, by agreement with the teacher; the best weights are kept"
    return {
        "Recipe": f"{plan.name}: {plan.model.backbone} at {width}x{height}{tiles}{values}",
        "Network": setup.model.describe(),
        "Start": setup.start,
        "Schedule": f"{steps} of {counted(train.batch_size, 'picture')}{parts}{longer}",
        "Optimiser": f"{train.optimizer} at {train.lr:g}, {train.schedule} schedule",
        "Validation": validation.get(outline.held_out or "", "none; the last weights are the result"),
        "Device": f"{world.device}, {train.precision}" + f", {world.size} processes" * (world.size > 1),
    }


def warnings(setup: Setup, world: World, device: str) -> Iterator[str]:
    train, dataset, pictures = setup.plan.train, setup.dataset, setup.outline.pictures
    if device == "auto" and (reason := idle_gpu()):
        yield f"Training on the {world.device.type.upper()}. {reason}"
    has_norms = bool(find_batch_norms(setup.model.modules()))
    if train.micro_batch == 1 and has_norms and not train.freeze_norm:
        yield "BatchNorm is frozen, because each forward pass has 1 image. It needs at least 2."
    is_long = train.steps > LONG_STEPS and train.steps * train.batch_size > MANY_EPOCHS * pictures
    if is_long and not train.minutes:
        yield f"That is a very long run for {counted(pictures, 'picture')}. --epochs shortens it."
    if not dataset:
        return
    if misfit := setup.model.misfit(dataset.splits["train"]):
        yield misfit
    samples, training = dataset.splits.get(dataset.held_out or "", []), setup.model.card.training
    seen = dataset.seen(samples, training.digests, training.perceptual_hashes)
    if seen.any():
        yield seen_caveat(seen)
