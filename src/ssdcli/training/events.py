"""What training tells its caller. It prints nothing itself."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ssdcli.config.plan import Plan
from ssdcli.data.dataset import Dataset


@dataclass(frozen=True)
class Checked:
    dataset: Dataset


@dataclass(frozen=True)
class Planned:
    config: Plan
    folder: Path
    summary: dict[str, str]


@dataclass(frozen=True)
class Stepped:
    step: int
    steps: int
    loss: float
    pictures_per_second: float
    seconds_left: float


@dataclass(frozen=True)
class Validated:
    step: int
    score: float | None
    measure: str
    best: bool
    score_unseen: float | None = None  # on the pictures without a twin in training, if some have one


@dataclass(frozen=True)
class Note:
    text: str
    is_warning: bool = True


Event = Checked | Planned | Stepped | Validated | Note
Listener = Callable[[Event], None]
