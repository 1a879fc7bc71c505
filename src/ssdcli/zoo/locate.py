"""Turns what the user gave as `--weights` into a file. Needs no torch."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

import safetensors

from ssdcli.config.card import Card
from ssdcli.core.atomic import write_file
from ssdcli.core.errors import SsdError, UsageError
from ssdcli.core.files import RUN_FILE, cache_folder
from ssdcli.core.wording import suggest
from ssdcli.formats.exports import description_of

BUILTIN = Path(__file__).parent / "builtin.safetensors"
BUILTIN_LARGE = BUILTIN.with_stem("builtin-large")
SAMPLES = Path(__file__).parent / "samples"
BEST, LAST, FINISHED = "best.safetensors", "last.safetensors", "result.json"
RUNS = Path("runs")
HUB = "hf:"
COCO_URL = "https://download.pytorch.org/models/ssd300_vgg16_coco-b556d3b4.pth"  # it ends in its checksum


class Weights(NamedTuple):
    path: Path
    description: str
    hub_name: str | None = None  # for "hf:NAME", which has no file of ours

    @property
    def name(self) -> str:
        """As `--weights` would take it."""
        if self.path in (BUILTIN, BUILTIN_LARGE):
            return self.path.stem
        return self.description if self.hub_name else str(self.path)

    @property
    def run_folder(self) -> Path | None:
        return self.path.parent if (self.path.parent / RUN_FILE).exists() else None


def locate(weights: Weights | str | Path | None) -> Weights:
    """Without `weights`: the newest finished run under ./runs, else the built-in model."""
    if isinstance(weights, Weights):
        return weights
    if not isinstance(weights, str | Path | None):
        raise UsageError(f"Weights are a path or a name, not {type(weights).__name__}.")
    if weights is None:
        finished = [*RUNS.glob(f"*/{FINISHED}"), *RUNS.glob(f"*/*/{FINISHED}")]
        finished = [marker for marker in finished if (marker.parent / BEST).exists()]
        if not finished:
            return locate("builtin")
        best = max(finished, key=lambda marker: marker.stat().st_mtime_ns).parent / BEST
        return Weights(best, f"{best} (the newest finished run)")
    path = Path(weights)
    if str(weights).startswith(HUB):
        return Weights(path, str(weights), str(weights).removeprefix(HUB))
    if weights == "builtin":
        return Weights(BUILTIN, "the built-in model")
    if weights == "builtin-large":
        return Weights(BUILTIN_LARGE, "the large built-in model")
    if weights == "coco":
        return Weights(_fetch_coco(), "torchvision's SSD300, trained on COCO")
    if not (path / BEST).exists() and (description := description_of(path)):
        return Weights(description, str(description.parent))
    if path.is_dir():
        for name in BEST, LAST:
            if (path / name).exists():
                return Weights(
                    path / name, f"{path / name}{'' if (path / FINISHED).exists() else ' (unfinished run)'}"
                )
        raise SsdError(
            f"{path} holds no {BEST}. Pass a run folder that has saved weights, or a weights file."
        )
    if not path.exists():
        hint = suggest(str(weights), ["builtin", "builtin-large", "coco", *map(str, sorted(RUNS.glob("*")))])
        raise SsdError(f"--weights: there is no file or run folder {path}. {hint}")
    return Weights(path, str(path))


def read_card(path: Path) -> Card:
    """Of one of our weights files, without its tensors."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return Card.from_metadata(file.metadata(), path)
    except safetensors.SafetensorError:
        raise SsdError(f"{path} is not a whole weights file. Copy it again.") from None


def _fetch_coco() -> Path:
    import urllib.request
    from http.client import HTTPException

    torch_home = os.environ.get("TORCH_HOME") or cache_folder().with_name("torch")
    folder = Path(torch_home, "hub/checkpoints")  # where torchvision keeps it too
    path = folder / COCO_URL.rsplit("/", 1)[1]
    if not path.exists():
        try:
            with urllib.request.urlopen(COCO_URL, timeout=60) as response:
                content = response.read()
            if not hashlib.sha256(content).hexdigest().startswith(path.stem.rsplit("-", 1)[1]):
                raise HTTPException("its checksum is wrong")
        except (OSError, HTTPException) as error:
            raise SsdError(
                f"Cannot download {COCO_URL}: {error}. Fetch it elsewhere and pass the file."
            ) from None
        write_file(path, content)
    return path
