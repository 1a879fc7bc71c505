"""From the flags of a command to the recipe that they ask for."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ssdcli.config.card import Card
from ssdcli.config.effects import refuse_idle_settings
from ssdcli.config.recipe import apply_settings, load_recipe, recipe_names, setting_keys, typed_keys, update
from ssdcli.config.schema import Recipe
from ssdcli.core.errors import UsageError

OWN_DATA_RECIPE, PUBLISHED_RECIPE = "lite", "ssd300"


@dataclass(frozen=True)
class Overrides:
    """The flags that choose and change a recipe."""

    recipe: str | Path | None = None
    settings: Sequence[str] = ()
    epochs: int | None = None
    batch_size: int | None = None
    weights: str | Path | None = None
    seed: int | None = None
    minutes: float | None = None

    def names(self, key: str) -> bool:
        return key in setting_keys(self.settings)

    def applied_to(self, recipe: Recipe) -> Recipe:
        start = None if self.weights is None else str(self.weights)
        flags = {"start": start, "epochs": self.epochs, "seed": self.seed, "micro_batch": self.batch_size}
        if self.epochs and self.minutes:
            raise UsageError("Pass --epochs or --minutes, not both.")
        given: dict[str, object] = {key: value for key, value in flags.items() if value is not None}
        if self.epochs or self.minutes is not None:
            given["minutes"] = self.minutes or 0
        recipe = apply_settings(recipe, self.settings)
        if self.names("train.max_steps"):
            given["max_steps"] = recipe.train.max_steps
        return update(recipe, train=given)


def default_recipe(named_data: bool, start: Card | None = None) -> str:
    if start and start.training.recipe in recipe_names():
        return start.training.recipe
    is_published = start.model.neck == "paper" if start else named_data
    return PUBLISHED_RECIPE if is_published else OWN_DATA_RECIPE


def requested_recipe(
    overrides: Overrides, named_data: bool = False, on_coco: bool = False, start: Card | None = None
) -> Recipe:
    """Without `overrides.recipe`, the weights to start from bring their network."""
    default = default_recipe(named_data, start)
    base = load_recipe(overrides.recipe or default, default=default, coco=on_coco)
    if start and not overrides.recipe:
        base = _with_network_of(start, base, named_data)
    if overrides.weights == "random":  # there is nothing to preserve
        base = update(base, train={"freeze_stride": 0, "backbone_lr_factor": 1})
    recipe = overrides.applied_to(base)
    refuse_idle_settings(recipe, base, setting_keys(overrides.settings))
    packaged = load_recipe(base.name if base.name in recipe_names() else default, coco=on_coco)
    refuse_idle_settings(base, packaged, typed_keys(overrides.recipe))
    return recipe


def _with_network_of(start: Card, recipe: Recipe, named_data: bool) -> Recipe:
    sections = start.model_dump(include={"model", "priors"})
    sections |= start.training.model_dump(include={"loss", "augment"}, exclude_none=True)
    sections["model"]["value_range"] = ()  # it follows the data
    if start.training.augment and start.training.augment.flip:  # what suited that data may not suit this
        sections["augment"]["flip"] = recipe.augment.flip
    train = {"grow_to": recipe.train.grow_to}
    if not named_data:
        train["steps"] = 0  # the published 120,000 are no fine-tuning
    return update(recipe, **sections, detect={"tile": start.detect.tile}, train=train)
