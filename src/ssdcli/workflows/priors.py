"""`ssd priors`: by the paper's rule, those of a recipe, or how they cover a data set."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ssdcli.config.card import Card
from ssdcli.config.overrides import Overrides, requested_recipe
from ssdcli.config.plan import fit_to_data
from ssdcli.config.recipe import to_toml, update
from ssdcli.config.schema import Recipe
from ssdcli.core import classes
from ssdcli.core.atomic import write_file
from ssdcli.core.drawing import is_drawing
from ssdcli.core.errors import UsageError
from ssdcli.core.outputs import OutputGuard
from ssdcli.core.types import Array, Progress, Size, no_progress
from ssdcli.data.load import load_dataset
from ssdcli.data.source import Data
from ssdcli.data.summary import training_facts
from ssdcli.models.ssd.priors import Level, cell_shapes, paper_scales

if TYPE_CHECKING:
    from ssdcli.models.ssd.coverage import Coverage


@dataclass(frozen=True)
class PriorsRequest:
    smin: float | None = None
    smax: float | None = None
    m: int | None = None
    recipe: str | Path | None = None
    settings: Sequence[str] = ()
    data: Data | None = None
    fit: Path | None = None  # where a recipe with fitted priors goes
    plot: Path | None = None


@dataclass(frozen=True)
class Priors:
    levels: list[Level]
    size_wh: Size | None = None  # None for the rule alone, which says nothing of the maps' sizes
    coverages: "dict[str, Coverage]" = field(default_factory=dict)  # of the recipe, then of the fitted one
    groups: dict[str, dict[str, Array]] = field(default_factory=dict)  # masks, by class and by size

    @property
    def total(self) -> int | None:
        return sum(level.count for level in self.levels) if self.size_wh else None

    def as_json(self) -> dict[str, Any]:
        levels = [
            {"grid": self.size_wh and x.grid, "scale": x.scale, "shapes": x.shapes} for x in self.levels
        ]
        report: dict[str, Any] = {"total": self.total, "levels": levels}
        for key, coverage in zip(("coverage", "fitted_coverage"), self.coverages.values(), strict=False):
            report[key] = {"all": coverage.share()}
            for kind, masks in self.groups.items():
                report[key][kind] = {name: coverage.share(mask) for name, mask in masks.items()}
        return report


def priors(request: PriorsRequest, progress: Progress = no_progress) -> Priors:
    on_maps = bool(request.recipe or request.settings or request.data)
    if on_maps and (request.smin, request.smax, request.m) != (None, None, None):
        raise UsageError("Pass either --smin, --smax and --m, or a recipe or data set.")
    if request.fit and not request.data:
        raise UsageError("--fit needs --dataset.")
    guard = OutputGuard([request.recipe, *(request.data.places if request.data else ())])
    guard.claim("--out", request.fit, _is_unedited)
    if request.plot:
        from ssdcli.report import plots

        plots.plot_format(request.plot)
        guard.claim("--plot", request.plot, is_drawing)

    overrides = Overrides(request.recipe, request.settings)
    if request.data:
        found = _on_data(request.data, overrides, request.fit, progress)
    elif on_maps:
        recipe = requested_recipe(overrides)
        found = Priors(_levels(recipe), recipe.model.size)
    else:
        found = _by_rule(request)
    if request.plot and found.coverages and found.size_wh:
        ious = {name: coverage.ious for name, coverage in found.coverages.items()}
        plots.prior_coverage(next(iter(found.coverages.values())).boxes, ious, found.size_wh, request.plot)
    elif request.plot:
        plots.prior_shapes(found.levels, found.size_wh or (1, 1), request.plot)
    return found


def _by_rule(request: PriorsRequest) -> Priors:
    smin, smax = 0.2 if request.smin is None else request.smin, 0.9 if request.smax is None else request.smax
    m = 6 if request.m is None else request.m
    if not 0 < smin <= smax < math.inf:
        raise UsageError(f"--smin {smin:g} must be above 0 and at most --smax {smax:g}.")
    if not 2 <= m <= 64:
        raise UsageError(f"--m runs from 2 to 64, not {m}.")
    scales = paper_scales(smin, smax, m)
    return Priors(
        [Level((1, 1), scales[k], cell_shapes(scales[k], scales[k + 1], (2, 3)), (1, 1)) for k in range(m)]
    )


def _on_data(source: Data, overrides: Overrides, fit: Path | None, progress: Progress) -> Priors:
    from ssdcli.models.ssd.coverage import measure_coverage
    from ssdcli.models.ssd.fitting import fit_shapes

    dataset = load_dataset(source, progress=progress)
    dataset.require_usable()
    wished = requested_recipe(overrides, source.is_named, classes.are_cocos(dataset.classes))
    recipe = fit_to_data(wished, training_facts(dataset, wished.detect.tile))  # as `train` would
    samples, levels = dataset.splits["train"], _levels(recipe)
    coverage = measure_coverage(Card.of(recipe, dataset.classes), levels, samples)
    coverages = {recipe.name: coverage}
    if fit:
        shapes = [[(1.0, 1.0)]] * recipe.model.skip_levels + fit_shapes(
            levels, recipe.model.size, coverage.boxes
        )
        fitted = update(recipe, priors={"shapes": shapes})
        coverages["fitted"] = measure_coverage(Card.of(fitted, dataset.classes), _levels(fitted), samples)
        text = to_toml(fitted).encode()
        write_file(fit, _heading(text) + text)
    by_class = {name: coverage.labels == label for label, name in enumerate(dataset.classes)}
    return Priors(levels, recipe.model.size, coverages, {"class": by_class, "size": coverage.by_size()})


def _levels(recipe: Recipe) -> list[Level]:
    """The maps' sizes are measured, by running the network."""
    from ssdcli.models.build import build_model

    model: Any = build_model(Card.of(recipe, ["object"]))
    return model.levels


def _heading(text: bytes) -> bytes:
    return b"# By `ssd priors --fit`, which replaces it only while unedited (%08x).\n" % zlib.crc32(text)


def _is_unedited(path: Path) -> bool:
    with path.open("rb") as file:
        return file.readline(200) == _heading(file.read(2**20))
