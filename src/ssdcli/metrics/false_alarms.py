"""What a model finds in photos that show none of its classes. mAP cannot tell: its photos nearly all do."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from ssdcli.core.detections import Detections

WORST = 10


@dataclass
class FalseAlarms:
    threshold: float
    pictures: int = 0
    per_class: Counter[str] = field(default_factory=Counter)
    best_scores: dict[str, float] = field(default_factory=dict)  # of each picture that has any

    def add(self, picture: str, found: Detections) -> None:
        self.pictures += 1
        self.per_class.update(found.names)
        if len(found):
            self.best_scores[picture] = float(found.scores.max())

    @property
    def per_picture(self) -> float:
        return self.per_class.total() / self.pictures

    @property
    def worst(self) -> list[str]:
        return sorted(self.best_scores, key=lambda picture: -self.best_scores[picture])[:WORST]

    def describe(self) -> str:
        return (
            f"{self.per_picture:.3f} false alarms a picture at the model's threshold, {self.threshold:.2f}: "
            f"it fires on {len(self.best_scores):,} of the {self.pictures:,} negatives"
        )

    def as_json(self) -> dict[str, Any]:
        return {
            "images": self.pictures,
            "threshold": self.threshold,
            "false_alarms_per_image": self.per_picture,
            "images_with_false_alarms": len(self.best_scores),
            "per_class": dict(self.per_class.most_common()),
            "worst": self.worst,
        }
