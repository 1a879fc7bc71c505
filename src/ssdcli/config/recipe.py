"""Builds a `Recipe` from layers: a packaged recipe, a user's file, then single settings."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import ValidationError

from ssdcli.config.schema import Recipe
from ssdcli.core.errors import UsageError
from ssdcli.core.files import read_text, too_deep
from ssdcli.core.wording import nearest, suggest

Table = dict[str, Any]
RECIPES = Path(__file__).parent / "recipes"
SCHEDULES = RECIPES / "schedules"
SHAPES = "step", "cosine", "hold"  # the other values of train.schedule name a published one
MAX_RECIPE_BYTES = 2**20
# Earlier runs lack these keys. The schema's default for each is what those runs did.
LATER_KEYS = {
    *(f"model.{key}" for key in ("keep_proportions", "dilate_conv5", "shortcut", "value_range", "proposals")),
    *(f"model.{key}" for key in ("roi_head", "roi_map", "roi_size", "class_boxes")),
    *(f"loss.roi_{key}" for key in ("proposals", "samples", "mining", "box_weight")),
    *(
        "priors.shrink_below",
        "priors.centres",
        "loss.ties",
        "train.max_steps",
        "train.minutes",
        "train.reuse",
        "train.batch_source",
        "train.compile",
    ),
}


def recipe_names() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.toml"))


def load_recipe(
    recipe: str | Path, settings: Iterable[str] = (), *, default: str = "lite", coco: bool = False
) -> Recipe:
    """`recipe` is a name or a TOML file; a file that names no `base` builds on `default`."""
    return apply_settings(_validate(_layers(str(recipe), default, coco), str(recipe)), settings)


def apply_settings(recipe: Recipe, settings: Iterable[str]) -> Recipe:
    """`recipe` changed by texts such as "train.lr=0.01"."""
    table = recipe.model_dump()
    for setting in sorted(settings, key=lambda text: "max_steps" in text):  # a length would clear it
        table = _merge(table, _parse_setting(setting))
    return _validate(table, "--set")


def setting_keys(settings: Iterable[str]) -> set[str]:
    return {setting.partition("=")[0].strip() for setting in settings}


def typed_keys(recipe: str | Path | None) -> set[str]:
    """The keys in a file that a person wrote. One that we wrote has them all, and so means none."""
    table = _read(Path(recipe)) if recipe and str(recipe) not in recipe_names() else {}
    return set() if set(table) >= set(Recipe.model_fields) else _keys_in(table)


def update(recipe: Recipe, **sections: Table) -> Recipe:
    return _validate(_merge(recipe.model_dump(), sections), "The settings")


def to_toml(recipe: Recipe) -> str:
    return tomli_w.dumps(recipe.model_dump(mode="json"))


def _layers(recipe: str, default: str, coco: bool) -> Table:
    if recipe in recipe_names():
        table = _read(RECIPES / f"{recipe}.toml")
        base = table.pop("base", None)
    elif Path(recipe).is_file():
        table = _read(Path(recipe))
        if "base" not in table and _keys_in(table) | LATER_KEYS == set(_keys()):
            return _merge({}, table)  # a run's own takes nothing from a recipe that may have changed since
        base = table.pop("base", default)
        if base not in recipe_names():
            raise UsageError(
                f"{recipe}: no recipe '{base}' to build on. {suggest(str(base), recipe_names())}"
            )
    else:
        raise UsageError(f"'{recipe}' is neither a recipe nor a file. {suggest(recipe, recipe_names())}")
    on_coco = table.pop("on_coco", {})
    table = _merge(_layers(base, default, coco) if base else {}, table)
    return _merge(table, on_coco) if coco and isinstance(on_coco, dict) else table


def _read(path: Path) -> Table:
    try:
        return tomllib.loads(read_text(path, MAX_RECIPE_BYTES))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f'{path} is not valid TOML: {error}. Write key = 1 or key = "text".') from None
    except RecursionError:
        raise too_deep(path) from None


def _merge(below: Table, above: Table) -> Table:
    merged = dict(below)
    if isinstance(above.get("model"), dict) and "size" in above["model"] and "train" in merged:
        merged["train"] = {**merged["train"], "grow_to": 0}  # a size that is given is meant
    for key, value in above.items():
        if key == "train" and isinstance(value, dict):
            value = _expand_train(value)
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = {**merged[key], **value} if both_tables else value
    return merged


def _expand_train(train: Table) -> Table:
    """Spells out a named schedule. A length replaces whatever length a lower layer has."""
    if train.get("schedule") not in (None, *SHAPES):
        name, names = str(train["schedule"]), sorted(path.stem for path in SCHEDULES.glob("*.toml"))
        if name not in names:
            raise UsageError(f"train.schedule cannot be '{name}'. {suggest(name, [*SHAPES, *names])}")
        train = {**_read(SCHEDULES / f"{name}.toml"), **train, "schedule": "step"}
    if "steps" in train or train.get("epochs"):
        train = {"max_steps": 0, **train}
    return {"epochs": 0, **train} if "steps" in train else train


def _parse_setting(setting: str) -> Table:
    key, equals, text = (part.strip() for part in setting.partition("="))
    if not equals:
        raise UsageError(f"--set takes KEY=VALUE, such as train.lr=0.01, not '{setting}'.")
    if key not in _keys():
        raise UsageError(f"--set: {_unknown_key(key)}")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        value = text  # text needs no quotes on the command line
    section, name = key.split(".")
    return {section: {name: value}}


def _keys() -> list[str]:
    sections = Recipe().model_dump(exclude={"name"})
    return [f"{section}.{key}" for section, table in sections.items() for key in table]


def _keys_in(table: Table) -> set[str]:
    return {f"{section}.{key}" for section, keys in table.items() if isinstance(keys, dict) for key in keys}


def _unknown_key(key: str) -> str:
    if elsewhere := [known for known in _keys() if known.split(".")[1] == key.split(".")[-1]]:
        return f"there is no setting '{key}'. Did you mean '{elsewhere[0]}'?"
    full_names = {known: known for known in _keys()}
    if "." not in key:
        full_names = {known.split(".")[1]: known for known in _keys()} | {n: n for n in Recipe.model_fields}
    if match := nearest(key, full_names):
        return f"there is no setting '{key}'. Did you mean '{full_names[match]}'?"
    return f"there is no setting '{key}'. `ssd train --dry-run` lists them all; a newer ssd may have more."


def _validate(table: Table, origin: str) -> Recipe:
    try:
        return Recipe.model_validate(table)
    except ValidationError as failure:
        error = failure.errors()[0]
    key = ".".join(str(part) for part in error["loc"][:2])
    if error["type"] == "extra_forbidden":
        message = _unknown_key(key)
    elif error["type"] in ("literal_error", "enum"):
        choices = error["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        message = f"{key} cannot be {error['input']!r}. {suggest(str(error['input']), choices)}"
    elif error["type"] == "value_error":
        message = f"{key}: {error['ctx']['error']}.".removeprefix(": ")
    else:
        message = f"{key} cannot be {error['input']!r}. {error['msg']}."
    raise UsageError(f"{origin}: {message}")
