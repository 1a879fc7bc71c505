"""`ssd priors`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ssdcli.cli import options
from ssdcli.cli.process import tune_process
from ssdcli.cli.terminal import Meter, figure, note, out, table
from ssdcli.core.errors import UsageError

if TYPE_CHECKING:
    from ssdcli.workflows.priors import Priors


def command(
    smin: Annotated[float | None, Option(help="The first map's scale. By default 0.2.", metavar="A")] = None,
    smax: Annotated[float | None, Option(help="The last map's scale. By default 0.9.", metavar="B")] = None,
    m: Annotated[
        int | None, Option("--m", min=2, max=64, help="The number of maps. By default 6.", metavar="N")
    ] = None,
    recipe: options.Recipe = None,
    settings: options.Settings = None,
    dataset: options.OptionalDataset = None,
    fit: Annotated[bool, options.switch("--fit", "Write a recipe with priors fitted to --dataset.")] = False,
    out_file: Annotated[
        Path | None, Option("--out", help="Where --fit writes. By default fitted.toml.", metavar="FILE")
    ] = None,
    images: options.Images = None,
    data_root: options.DataRoot = None,
    unlabelled: options.Unlabelled = None,
    plot: Annotated[
        Path | None, Option(help="Draw the shapes, or the coverage: PNG, SVG or PDF.", metavar="FILE")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Show default boxes: by the paper's rule, those of a recipe, or how they cover a data set."""
    tune_process()
    from ssdcli.workflows.priors import PriorsRequest, priors

    if out_file and not fit:
        raise UsageError("--out is where --fit writes. Pass --fit, or leave it out.")
    data = options.data(dataset, images, data_root, unlabelled) if dataset else None
    fitted = (out_file or Path("fitted.toml")) if fit else None
    with Meter() as meter:
        found = priors(PriorsRequest(smin, smax, m, recipe, settings or (), data, fitted, plot), meter)
    if fitted:
        note(f"Wrote {fitted}. Train with --recipe {fitted}, and compare the mAP: coverage is no promise.")
    if as_json:
        print(json.dumps(found.as_json()))
    elif found.coverages:
        _show_coverage(found)
    elif found.size_wh:
        _show_maps(found)
    else:
        _show_rule(found)


def _show_rule(found: "Priors") -> None:
    rows = (
        [k, f"{x.scale:.4f}", f"{x.shapes[1][0]:.4f}", _shapes(x.shapes[2::2])]
        for k, x in enumerate(found.levels, 1)
    )
    table(["k", "s_k", "s'_k", "width x height at ratios 2 and 3"], rows)
    note("A cell has the squares s_k and s'_k, these two shapes, and both turned upright.", console=out)


def _show_maps(found: "Priors") -> None:
    rows = (
        [k, "{}x{}".format(*x.grid), f"{x.scale:.4f}", f"{x.count:,}", _shapes(x.shapes)]
        for k, x in enumerate(found.levels, 1)
    )
    table(["k", "grid", "scale", "priors", "width x height"], rows, left=5)
    note(f"{found.total:,} priors", "bold", out)


def _show_coverage(found: "Priors") -> None:
    note(
        "Share of the objects with a prior at IoU 0.5, at {}x{} input pixels".format(*found.size_wh or ()),
        console=out,
    )
    coverages = found.coverages.values()
    everything = {"(all)": next(iter(coverages)).labels >= 0}
    for kind, masks in found.groups.items():
        masks = everything | masks if kind == "class" else masks
        out.print()
        rows = (
            [name, mask.sum(), *(figure(x.share(mask)) for x in coverages)] for name, mask in masks.items()
        )
        table([kind, "objects", *found.coverages], rows)


def _shapes(shapes: list[tuple[float, float]]) -> str:
    return "  ".join(f"{w:.4f}x{h:.4f}" for w, h in shapes)
