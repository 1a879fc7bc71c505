"""Plots, drawn without pyplot so that no window system is needed."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from ssdcli.core.atomic import write_file
from ssdcli.core.drawing import MARK
from ssdcli.core.errors import UsageError
from ssdcli.core.types import Array
from ssdcli.models.ssd.priors import Level

# For each format, how `is_drawing` gets to find our mark in it.
MARKS: dict[str, dict[str, Any]] = {
    "png": {"metadata": {"Comment": MARK}},
    "svg": {"metadata": {"Description": MARK}},
    "pdf": {"metadata": {"Subject": MARK}},
    "jpg": {"pil_kwargs": {"comment": MARK}},
    "jpeg": {"pil_kwargs": {"comment": MARK}},
}


def plot_format(path: Path) -> str:
    if (kind := path.suffix.lower().lstrip(".")) not in MARKS:
        raise UsageError(f"Cannot tell a format from the name {path}. End it in .png, .svg or .pdf.")
    return kind


def save(figure: Figure, path: Path) -> None:
    buffer, kind = io.BytesIO(), plot_format(path)
    figure.savefig(buffer, format=kind, dpi=110, **MARKS[kind])
    write_file(path, buffer.getvalue())


def training_curves(rows: Sequence[Mapping[str, float | None]], measure: str, path: Path) -> None:
    figure = Figure((11, 3.4), layout="constrained")
    panels = {
        "training loss": [column for column in rows[0] if column.endswith("loss")],
        measure: ["map", "map_unseen", "agreement", "agreement_unseen", "recall100"],
        "learning rate": ["lr"],
    }
    for axes, (title, columns) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        for column in (column for column in columns if column in rows[-1]):
            points = [(row["step"], row[column]) for row in rows if row.get(column) is not None]
            axes.plot(*zip(*points, strict=True), marker=".", label=column)
        axes.set(title=title, xlabel="step")
        axes.set_ylim(bottom=0)
        axes.grid(alpha=0.3)
        if len(axes.lines) > 1:
            axes.legend()
    save(figure, path)


def prior_shapes(levels: Sequence[Level], size_wh: tuple[int, int], path: Path) -> None:
    """A panel for each level: the centres of its cells, and the shapes in the middle one."""
    columns = min(len(levels), 3 if len(levels) in (5, 6) else 4)
    rows = -(-len(levels) // columns)
    figure = Figure((3.2 * columns, 3.4 * rows), layout="constrained")
    for number, level in enumerate(levels, 1):
        axes = figure.add_subplot(rows, columns, number)
        xs, ys = (
            [(i + 0.5) * step for i in range(n)] for n, step in zip(level.grid[::-1], level.step, strict=True)
        )
        axes.add_patch(Rectangle((0, 0), 1, 1, color="0.94", zorder=0))
        axes.scatter(
            xs * len(ys), [y for y in ys for _ in xs], s=min(12, 60 / len(xs)), color="0.55", linewidths=0
        )
        x, y = xs[len(xs) // 2], ys[len(ys) // 2]
        for index, (w, h) in enumerate(level.shapes):
            axes.add_patch(
                Rectangle((x - w / 2, y - h / 2), w, h, fill=False, color=f"C{index}", linewidth=1.4)
            )
        grid = f"{level.grid[0]}x{level.grid[1]} cells, " if level.count > len(level.shapes) else ""
        axes.set(
            title=f"{grid}scale {level.scale:.3g}",
            xlim=(-0.2, 1.2),
            ylim=(1.2, -0.2),
            aspect=size_wh[1] / size_wh[0],
        )
        axes.axis("off")
    save(figure, path)


def prior_coverage(boxes: Array, ious: Mapping[str, Array], size_wh: tuple[int, int], path: Path) -> None:
    """Objects by width and height, coloured by their best prior's IoU. A panel for each set of priors."""
    figure = Figure((5 * len(ious) + 1, 4.8), layout="constrained")
    width, height = ((boxes[:, 2:] - boxes[:, :2]) * size_wh).clip(min=1).T
    for axes, (name, values) in zip(
        figure.subplots(1, len(ious), squeeze=False)[0], ious.items(), strict=True
    ):
        dots = axes.scatter(width, height, c=values, s=7, cmap="coolwarm_r", vmin=0.2, vmax=0.8, linewidths=0)
        axes.set(xscale="log", yscale="log", xlabel="width in input pixels", ylabel="height in input pixels")
        axes.set_title(f"{name}: {(values >= 0.5).mean():.0%} covered", parse_math=False)
    figure.colorbar(dots, ax=figure.axes, label="IoU with the best prior")
    save(figure, path)
