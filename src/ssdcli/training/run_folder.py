"""A run's folder. Every file is written atomically, and the checkpoint to resume from is written last."""

import csv
import dataclasses
import hashlib
import io
import itertools
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from filelock import FileLock, Timeout

from ssdcli.config.card import METADATA_KEY, Card, from_newer_release
from ssdcli.config.recipe import load_recipe, to_toml
from ssdcli.config.schema import Recipe
from ssdcli.core.atomic import remove_partials, write_file
from ssdcli.core.errors import SsdError
from ssdcli.core.files import RUN_FILE, read_json
from ssdcli.core.outputs import OutputGuard, never
from ssdcli.data.dataset import Dataset
from ssdcli.data.source import Data
from ssdcli.data.splits import save_split
from ssdcli.models.weights import read_torch_file
from ssdcli.zoo.locate import FINISHED, RUNS

FORMAT = 2
LOADER_VERSION = 2  # increases when a release reads the same files into other samples
CONFIG, CHECKPOINT, METRICS, CURVES, IMAGE_STORE = (
    "config.toml",
    "resume.pt",
    "metrics.csv",
    "curves.png",
    ".image-store",
)
Row = dict[str, Any]


@dataclasses.dataclass
class History:
    steps: int  # in all. With `train.minutes` it follows the pace
    step: int = 0
    seconds: float = 0
    rows: list[Row] = dataclasses.field(default_factory=list)  # one for each validation
    losses: list[dict[str, float]] = dataclasses.field(default_factory=list)  # since the last row
    best: dict[str, Any] = dataclasses.field(default_factory=dict)


class Checkpoint(NamedTuple):
    card: Card
    trainer: dict[str, Any]
    history: History


class Origin(NamedTuple):
    """What a run began with."""

    recipe: Recipe
    data: Data
    fingerprint: str
    format: int
    loader_version: int


def new_folder(out: Path | None, data: Data, recipe: str) -> Path:
    """Where a new run will go. Nothing is created yet."""
    if out is None:
        name = f"{data.name}-{Path(recipe).name}"
        folders = (RUNS / (f"{name}-{number}" if number > 1 else name) for number in itertools.count(1))
        out = next(folder for folder in folders if not folder.exists())
    if (out / RUN_FILE).exists():
        raise SsdError(f"{out} already holds a run. Go on with --resume {out}, or choose another --out.")
    if out.exists() and (not out.is_dir() or any(not item.name.startswith(".") for item in out.iterdir())):
        raise SsdError(f"{out} exists and is not an empty folder. Choose another --out.")
    OutputGuard().claim("--out", out / RUN_FILE, never)
    return out


def fingerprint(dataset: Dataset) -> str:
    """Changes when the photos or labels of the training split do."""
    digest = hashlib.sha256(json.dumps(dataset.classes).encode())
    for sample in dataset.splits["train"]:
        digest.update(sample.digest.encode() + sample.boxes.tobytes() + sample.labels.tobytes())
    return digest.hexdigest()


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self.path / ".ssd-lock", timeout=0):
                remove_partials(self.path)
                yield
        except Timeout:
            raise SsdError(
                f"Another process is training in {self.path}. Stop it, or choose another --out."
            ) from None

    def create(self, recipe: Recipe, data: Data, dataset: Dataset) -> None:
        new_folder(self.path, data, recipe.name)  # another run may have taken it meanwhile
        write_file(self.path / CONFIG, to_toml(recipe))
        save_split(dataset, self.path)
        facts = {
            "format": FORMAT,
            "data": data.as_json(),
            "fingerprint": fingerprint(dataset),
            "loader_version": LOADER_VERSION,
        }
        write_file(self.path / RUN_FILE, json.dumps(facts, indent=1))

    def origin(self) -> Origin:
        if not (self.path / RUN_FILE).is_file():
            raise SsdError(f"--resume: {self.path} is not a run folder: it has no {RUN_FILE}.")
        with self._reading(RUN_FILE):
            facts = read_json(self.path / RUN_FILE)
            if facts["format"] > FORMAT:
                raise from_newer_release(self.path, f"format {facts['format']}")
            if facts["format"] == 1:  # it had one data set
                source = {key: facts[key] for key in ("dataset", "images", "data_root", "unlabelled")}
                facts["data"] = Data([]).as_json() | {"sources": [source]}
            data = Data.from_json(facts["data"])
            versions = facts["format"], facts.get("loader_version", 1)
            return Origin(load_recipe(self.path / CONFIG), data, facts["fingerprint"], *versions)

    def result(self) -> dict[str, Any] | None:
        """None until the run has finished."""
        if not (self.path / FINISHED).exists():
            return None
        with self._reading(FINISHED):
            result = read_json(self.path / FINISHED)
            return result | {key: result[key] for key in ("step", "split", "measure", "score", "seconds")}

    def save_result(self, result: dict[str, Any]) -> None:
        write_file(self.path / FINISHED, json.dumps(result, indent=1))

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        card, trainer, history = checkpoint
        buffer = io.BytesIO()  # torch.save's own error for a full disk does not say so
        torch.save(
            {"format": FORMAT, "card": card.model_dump_json(), "trainer": trainer, **vars(history)}, buffer
        )
        write_file(self.path / CHECKPOINT, buffer.getvalue())

    def checkpoint(self, steps: int) -> Checkpoint | None:
        """`steps` is the length in the run's recipe."""
        path = self.path / CHECKPOINT
        if not path.exists():
            return None
        with self._reading(CHECKPOINT):
            saved: Any = read_torch_file(path)
            saved = _from_format_1(saved, steps) if "format" not in saved else saved
            if saved["format"] > FORMAT:
                raise from_newer_release(path, f"format {saved['format']}")
            history = History(**{field.name: saved[field.name] for field in dataclasses.fields(History)})
            return Checkpoint(
                Card.from_metadata({METADATA_KEY: saved["card"]}, path), saved["trainer"], history
            )

    def save_metrics(self, rows: list[Row]) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(
            text, list(dict.fromkeys(itertools.chain(*reversed(rows)))), lineterminator="\n"
        )
        writer.writeheader()
        writer.writerows(rows)
        write_file(self.path / METRICS, text.getvalue())

    def save_curves(self, rows: list[Row], measure: str) -> None:
        from ssdcli.report.plots import training_curves

        training_curves(rows, measure, self.path / CURVES)

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except (KeyError, TypeError, AttributeError):
            raise SsdError(
                f"{self.path / name} is damaged. Copy it again, or start anew with --weights {self.path}."
            ) from None


def _from_format_1(saved: dict[str, Any], steps: int) -> dict[str, Any]:
    old = saved["learner"]
    trainer = {
        "model": old["network"],
        "averaged": old["result"],
        "optimiser": old["optimiser"],
        "scaler": old["scaler"],
    }
    losses = [{"class": classes, "box": boxes} for classes, boxes in saved["losses"]]
    return saved | {
        "format": 2,
        "steps": steps,
        "trainer": trainer,
        "rows": saved["history"],
        "losses": losses,
    }
