"""What `ssd eval` finds out, for one model or for several."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ssdcli.core.files import peek
from ssdcli.core.types import Array
from ssdcli.formats.provenance import Provenance
from ssdcli.metrics import thresholds
from ssdcli.metrics.comparison import Difference, compare
from ssdcli.metrics.errors import Cost, error_costs
from ssdcli.metrics.scores import Scored, Scores


@dataclass(frozen=True)
class Evaluation:
    name: str  # of the weights, or of the file of detections
    scored: Scored
    split: str
    min_precision: float
    min_recall: float
    provenance: Provenance | None = None  # None for a file of detections without a record

    @functools.cached_property
    def costs(self) -> list[Cost]:
        return error_costs(self.scored)

    @functools.cached_property
    def operating_points(self) -> Array:
        return thresholds.operating_points(self.scored.scores.curves.values())

    @functools.cached_property
    def thresholds(self) -> dict[str, thresholds.OperatingPoint | None]:
        points = self.operating_points
        return {
            "best F1": thresholds.best_f1(points),
            f"precision {self.min_precision:g}": thresholds.for_precision(points, self.min_precision),
            f"recall {self.min_recall:g}": thresholds.for_recall(points, self.min_recall),
        }

    def as_json(self) -> dict[str, Any]:
        scores = self.scored.scores
        return {
            "split": self.split,
            "images": len(self.scored.samples),
            **scores.as_json(),
            "model": self.name,
            "provenance": self.provenance and self.provenance.as_json(),
            "interval": scores.interval,
            "errors": {kind.text: gain for kind, gain in self.costs},
            "thresholds": {name: point and point._asdict() for name, point in self.thresholds.items()},
            "class_thresholds": {name: x and x._asdict() for name, x in scores.class_thresholds.items()},
            **({"negatives": scores.negatives.as_json()} if scores.negatives else {}),
        }


@dataclass(frozen=True)
class Comparison:
    evaluations: list[Evaluation]

    @property
    def models(self) -> list[Scores]:
        return [one.scored.scores for one in self.evaluations]

    @functools.cached_property
    def differences(self) -> list[Difference]:
        """Of each later model from the first."""
        return [compare(self.evaluations[0].scored, one.scored) for one in self.evaluations[1:]]

    def as_json(self) -> dict[str, Any]:
        first, *others = self.evaluations
        if not others:
            return first.as_json()
        differences = [
            {"model": other.name, "against": first.name, "map": difference.map}
            | {"interval": difference.interval, "pictures": self._pictures(difference)}
            for other, difference in zip(others, self.differences, strict=True)
        ]
        return {"models": [one.as_json() for one in self.evaluations], "differences": differences}

    def _pictures(self, difference: Difference) -> list[dict[str, Any]]:
        samples = self.evaluations[0].scored.samples
        return [{"file": str(samples[at].path), "mistakes": mistakes} for at, mistakes in difference.gaps]


def is_scores_file(path: Path) -> bool:
    start = (
        rb'\{\n( "models": \[\n  \{\n)? +"split": ".*",\n +"images": \d+,\n +"metric": "\w+",\n +"protocol": '
    )
    return bool(re.match(start, peek(path)))
