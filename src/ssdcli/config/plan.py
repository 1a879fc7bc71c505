"""Settles a recipe's wishes, once, from the data and the machine."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol

from pydantic import Field

from ssdcli.config.overrides import Overrides, default_recipe
from ssdcli.config.recipe import load_recipe, recipe_names, update
from ssdcli.config.schema import AugmentConfig, Count, Natural, Recipe, TrainConfig
from ssdcli.core.errors import UsageError
from ssdcli.core.kinds import Precision
from ssdcli.core.types import Size, ValueRange

# A schedule that fits the data: this many epochs, within these bounds on the steps.
AUTO_EPOCHS, AUTO_MIN_STEPS, AUTO_MAX_STEPS = 24, 500, 100_000
HOLD_EPOCHS = 12, 44  # a run that holds its rate starts with the first, and may grow to the second
MIN_NORM_BATCH = 4  # images per process
SMALL_OBJECT = 32  # input pixels: the input grows until most classes' median object is this large
BUILTIN_BY_BACKBONE = {
    "mobilenetv4_conv_small.e2400_r224_in1k": "builtin",
    "vit_small_patch14_dinov2.lvd142m": "builtin-large",
}
MAY_CHANGE_ON_RESUME = {"train": {"micro_batch", "workers", "checkpoint_seconds", "batch_source", "compile"}}


@dataclass(frozen=True)
class DataFacts:
    """What a plan needs to know of the training data. The defaults ask for no change."""

    pictures: int
    has_val: bool = True
    most_objects: int = 0  # in one picture
    small_side: float = 1  # the small classes' median object, as a share of what the network sees
    photo_side: float = math.inf  # the median photo's longer side
    value_range: ValueRange = ()
    is_mirror_safe: Callable[[], bool] = lambda: True  # it reads photos, so it is asked only if need be


class Machine(Protocol):
    processes: int
    has_cuda: bool

    def precision(self, wish: Precision) -> Precision:
        """Never AUTO."""

    def pictures_at_once(self, recipe: Recipe, precision: Precision) -> int:
        """How many fit one forward pass."""

    def workers(self) -> int:
        """How many processes should load pictures."""


class AugmentPlan(AugmentConfig):
    flip: Literal[True, False]


class TrainPlan(TrainConfig):
    steps: Count
    micro_batch: Count
    workers: Natural
    batch_source: Literal["loader", "store"]
    grow_to: Literal[0]


class Plan(Recipe):
    """A recipe in which nothing is left to choose."""

    augment: AugmentPlan
    train: TrainPlan
    # What a run folder keeps: as the plan, but `precision`, `workers` and `batch_source` are left to
    # the next machine.
    portable: Annotated[Recipe, Field(exclude=True)]


def make_plan(recipe: Recipe, overrides: Overrides, data: DataFacts, machine: Machine) -> Plan:
    """`recipe` is what `overrides` asked for."""
    train = {
        **_length(recipe.train, overrides, data, _get_min_batch(recipe, overrides, machine)),
        "start": _start(recipe),
    }
    caps = _caps(recipe, overrides, data.most_objects)
    return _on_machine(update(fit_to_data(recipe, data), train=train, detect=caps), machine)


def fit_to_data(recipe: Recipe, data: DataFacts) -> Recipe:
    """The part of a plan that says how pictures reach the network."""
    return update(
        recipe,
        model={
            "size": _input_size(recipe, data),
            "value_range": recipe.model.value_range or data.value_range,
        },
        augment={"flip": data.is_mirror_safe() if recipe.augment.flip == "auto" else recipe.augment.flip},
        train={"grow_to": 0},
    )


def resume_plan(saved: Recipe, overrides: Overrides, pictures: int, machine: Machine, folder: Path) -> Plan:
    """The first command may be repeated with `--resume`, but only the use of the machine may change."""
    asked = overrides.applied_to(saved)
    asked = update(asked, **_settled_as_before(asked, saved, overrides, pictures))
    base = saved.name if saved.name in recipe_names() else default_recipe(named_data=False)
    same_recipe = not overrides.recipe or load_recipe(overrides.recipe, default=base).name == saved.name
    if not same_recipe or _fixed_part(asked) != _fixed_part(saved):
        raise UsageError(
            "--resume goes on with the run's own settings, and these flags change them. To train further "
            f"with new ones, start a run with --weights {folder}."
        )
    return _on_machine(update(asked, train={"grow_to": 0}), machine)


def _settled_as_before(asked: Recipe, saved: Recipe, overrides: Overrides, pictures: int) -> dict[str, Any]:
    """Wishes that a repeated command states again, as the run settled them when it began."""
    batch = _batch_size(asked.train, overrides, pictures)
    if saved.train.batch_size == asked.train.batch_size:  # then --batch-size only splits it
        batch = saved.train.batch_size
    steps = asked.train.steps or saved.train.steps
    if asked.train.epochs:
        steps = math.ceil(asked.train.epochs * pictures / batch)
    start = saved.train.start if asked.train.start == "auto" else asked.train.start
    return {
        "train": {"batch_size": batch, "steps": steps, "start": start, "grow_to": saved.train.grow_to}
        | {"max_steps": asked.train.max_steps or saved.train.max_steps},
        "augment": {"flip": saved.augment.flip if asked.augment.flip == "auto" else asked.augment.flip},
    }


def _batch_size(train: TrainConfig, overrides: Overrides, pictures: int) -> int:
    return min(max(train.batch_size, overrides.batch_size or 0), pictures)


def _input_size(recipe: Recipe, data: DataFacts) -> Size:
    """The recipe's size, grown for small objects as far as `train.grow_to` allows."""
    width, height = recipe.model.size
    wanted = SMALL_OBJECT / data.small_side / math.sqrt(width * height)
    most = min(recipe.train.grow_to, data.photo_side) / max(width, height)  # enlarging adds no detail
    growth = min(wanted, most)
    if growth <= 1:
        return width, height
    step = 112 if recipe.model.neck == "vit" else 32  # whole patches, of 14 or of 16 pixels
    return max(width, round(width * growth / step) * step), max(height, round(height * growth / step) * step)


def _get_min_batch(recipe: Recipe, overrides: Overrides, machine: Machine) -> int:
    """Each process computes its own BatchNorm statistics, so the batch grows with the processes."""
    if machine.processes == 1 or overrides.names("train.batch_size"):
        return 1
    trains_norms = recipe.model.neck not in ("paper", "none") and not recipe.train.freeze_norm
    return machine.processes * (MIN_NORM_BATCH if trains_norms else 1)


def _length(train: TrainConfig, overrides: Overrides, data: DataFacts, min_batch: int) -> dict[str, int]:
    """A `--batch-size` above the recipe's enlarges the batch, and the run sees as many pictures as before."""
    pictures = data.pictures
    usual = min(train.batch_size, pictures)
    batch = max(_batch_size(train, overrides, pictures), min(min_batch, pictures))
    most = 0
    if train.epochs:
        seen = train.epochs * pictures
    elif train.steps:
        seen = train.steps * (batch if overrides.names("train.steps") else usual)
    else:
        may_grow = train.schedule == "hold" and data.has_val and not train.minutes
        epochs = HOLD_EPOCHS if may_grow else (AUTO_EPOCHS, 0)
        seen, most = (min(max(n * pictures, AUTO_MIN_STEPS * usual), AUTO_MAX_STEPS * usual) for n in epochs)
        most = most if most > seen else 0
    # In a run of fewer epochs than uses, some photos would never be shown.
    reuse = train.reuse if overrides.names("train.reuse") else min(train.reuse, max(seen // pictures, 1))
    return {
        "reuse": reuse,
        "steps": math.ceil(seen / batch),
        "max_steps": train.max_steps or math.ceil(most / batch),
        "batch_size": batch,
    }


def _start(recipe: Recipe) -> str:
    if recipe.train.start != "auto":
        return recipe.train.start
    return (
        "imagenet"
        if recipe.train.backbone_file
        else BUILTIN_BY_BACKBONE.get(recipe.model.backbone, "imagenet")
    )


def _caps(recipe: Recipe, overrides: Overrides, most_objects: int) -> dict[str, int]:
    if 2 * most_objects <= recipe.detect.max_detections:
        return {}
    caps = {"max_detections": 2 * most_objects, "per_class": max(recipe.detect.per_class, 6 * most_objects)}
    return {key: cap for key, cap in caps.items() if not overrides.names(f"detect.{key}")}


def _on_machine(recipe: Recipe, machine: Machine) -> Plan:
    train = recipe.train
    share = train.batch_size // machine.processes
    if not share:
        raise UsageError(f"A batch of {train.batch_size} cannot be shared by {machine.processes} processes.")
    precision = machine.precision(train.precision)
    micro_batch = train.micro_batch
    if not micro_batch:
        parts = math.ceil(train.batch_size / machine.pictures_at_once(recipe, precision))
        micro_batch = math.ceil(train.batch_size / parts)
    portable = update(recipe, train={"micro_batch": min(micro_batch, share)})
    workers = train.workers if train.workers >= 0 else machine.workers()
    table = portable.model_dump()
    table["train"] |= {"precision": precision, "workers": workers}
    if train.batch_source == "auto":
        table["train"]["batch_source"] = "store" if machine.has_cuda and not recipe.detect.tile else "loader"
    return Plan.model_validate(table | {"portable": portable})


def _fixed_part(recipe: Recipe) -> dict[str, Any]:
    return recipe.model_dump(exclude=MAY_CHANGE_ON_RESUME)
