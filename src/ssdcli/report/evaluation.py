"""The evaluation report: one HTML file that needs no other, and runs no script."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from ssdcli.core.atomic import write_file
from ssdcli.core.boxes import area
from ssdcli.core.files import peek
from ssdcli.core.types import Array, ValueRange
from ssdcli.metrics import errors
from ssdcli.metrics.comparison import Difference, shown
from ssdcli.metrics.errors import NO_ERROR, Cost, ErrorKind
from ssdcli.metrics.pool import Pool
from ssdcli.metrics.scores import Scored
from ssdcli.metrics.voc import Curve, class_curves, mean_ap
from ssdcli.report.gallery import Figure, Gallery

MAX_CONFUSED = 25
SIZES = {"small (under 32 px)": (0, 32), "medium": (32, 96), "large (over 96 px)": (96, np.inf)}
ADVICE = {
    ErrorKind.WRONG_CLASS: "Right place, wrong name. Find wrong labels with `ssd check --weights`.",
    ErrorKind.POOR_BOX: "Right name, IoU from 0.1 to 0.5. Try more --epochs; check that boxes are tight.",
    ErrorKind.DUPLICATE: "An object found twice. Detect with a lower --iou.",
    ErrorKind.BACKGROUND: "Nothing is labelled there. See the missing labels below, or add empty pictures.",
    ErrorKind.MISSED: "No detection came near. For small objects, try --tile or a larger --set model.size.",
}


class Section(NamedTuple):
    """One model's part of the page."""

    name: str
    scored: Scored
    costs: Sequence[Cost]


def is_report(path: Path) -> bool:
    start = peek(path).lstrip()
    signs = b'<meta name="generator" content="ssd">', b"<h2>What the errors cost</h2>"
    return start.startswith(b'<!doctype html><html lang="en"><head>') and any(sign in start for sign in signs)


def write_report(
    path: Path, title: str, sections: Sequence[Section], differences: Sequence[Difference], values: ValueRange
) -> None:
    """`differences` are those of each later section from the first."""
    galleries = [
        Gallery(scored.samples, shown(scored), list(scored.scores.per_class), values)
        for _, scored, _ in sections
    ]
    compared = [
        (sections[at].name, difference, _side_by_side(difference, sections, galleries, at))
        for at, difference in enumerate(differences, 1)
    ]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("ssdcli.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    models = list(map(_facts, sections, galleries))
    page = templates.get_template("evaluation.html")
    write_file(path, page.render(title=title, advice=ADVICE, models=models, compared=compared))


def _side_by_side(
    difference: Difference, sections: Sequence[Section], galleries: Sequence[Gallery], other: int
) -> list[Figure]:
    figures = [(at, galleries[at].judged(gap.picture)) for gap in difference.gaps for at in (0, other)]
    return [one._replace(caption=f"{one.caption} by {sections[at].name}") for at, one in figures]


def _facts(section: Section, gallery: Gallery) -> dict[str, Any]:
    scores = section.scored.scores
    counts, classes = errors.count_confusion(section.scored)
    confused = _most_confused(counts)
    kept = [*confused, len(classes)]
    return {
        "model": section.name,
        "scores": scores,
        "costs": section.costs,
        "outlines": {name: _outline(curve) for name, curve in scores.curves.items() if curve.objects},
        "confused": [classes[label] for label in confused],
        "confusion": [[(n, n / max(counts[row].sum(), 1)) for n in counts[row, kept]] for row in kept],
        "by_size": _by_size(section.scored),
        "worst": gallery.worst(),
        "unlabelled": gallery.unlabelled(),
    }


def _outline(curve: Curve) -> str:
    """The area under the curve, as the corners of a polygon in a square of 100."""
    points = np.column_stack([curve.recall, 1 - curve.precision])[np.flatnonzero(curve.hits)] * 100
    points = np.vstack([points[:: len(points) // 200 + 1], points[-1:]])
    corners = [(0, 100), (0, points[0, 1]), *points, (points[-1, 0], 100)] if len(points) else []
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in corners)


def _most_confused(counts: Array) -> list[int]:
    mistakes = (counts.sum(axis=0) + counts.sum(axis=1) - 2 * counts.diagonal())[:-1]
    return sorted(np.argsort(-mistakes, kind="stable")[:MAX_CONFUSED].tolist())


def _by_size(scored: Scored) -> dict[str, tuple[int, float | None]]:
    """Each size's objects and mAP. Objects and false detections of other sizes are ignored."""
    pool, scores = Pool.of(scored.samples, scored.detections), scored.scores
    not_false, rows = errors.diagnose(pool).kinds == NO_ERROR, {}
    for name, sides in SIZES.items():
        objects = pool.objects._replace(
            difficult=pool.objects.difficult | ~_has_size(pool.objects.boxes, sides)
        )
        found = pool.found.where(_has_size(pool.found.boxes, sides) | not_false)
        curves = class_curves(Pool(pool.pictures, objects, found), len(scores.per_class))
        aps = (curve.average_precision(errors.at_half(scores.metric)) for curve in curves)
        rows[name] = int(objects.scored.sum()), mean_ap(aps)
    return rows


def _has_size(boxes: Array, sides: tuple[float, float]) -> Array:
    return (area(boxes) >= sides[0] ** 2) & (area(boxes) < sides[1] ** 2)
