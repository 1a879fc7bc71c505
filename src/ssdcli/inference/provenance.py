"""Creates the provenance record of a detector, and finds the weights that a record names."""

import hashlib
from collections.abc import Collection
from pathlib import Path

from ssdcli.formats.provenance import Provenance
from ssdcli.inference.backends import file_digest
from ssdcli.inference.detector import Detector
from ssdcli.zoo.locate import BUILTIN, BUILTIN_LARGE, RUNS, Weights, locate


def create_provenance(
    detector: Detector,
    weights: Weights,
    threshold: float,
    classes: Collection[str] = (),
    agnostic_nms: bool = False,
) -> Provenance:
    is_selected, settings = detector.labels_of(classes), detector.card.detect
    return Provenance(
        get_portable_name(weights),
        _compute_weights_digest(weights),
        tuple(name for name, selected in zip(detector.classes, is_selected, strict=True) if selected),
        not is_selected.all(),
        float(threshold),
        settings.nms_iou,
        agnostic_nms,
        settings.tile,
    )


def get_portable_name(weights: Weights) -> str:
    """The file's name, preceded by that of its run directory. It never has other directories."""
    if weights.hub_name:
        directory = Path(weights.hub_name)
        return f"hf:{directory.resolve().name}" if directory.is_dir() else weights.name
    if weights.path in (BUILTIN, BUILTIN_LARGE):
        return weights.name
    return "/".join(weights.path.resolve().parts[-2:]) if weights.run_folder else weights.path.name


def find_weights(name: str, sha256: str, referrer: Path) -> Weights | None:
    """Searches the built-in models, ./runs, the working directory and the surroundings of `referrer`."""
    directory = referrer.absolute().parent
    bases = [Path(), RUNS, *RUNS.glob("*/"), directory, directory / RUNS, directory.parent]
    builtins = [path for path in (BUILTIN, BUILTIN_LARGE) if path.stem == name]
    for path in [*builtins, *(base / name for base in bases)]:
        if path.suffix in (".safetensors", ".onnx") and path.is_file() and file_digest(path) == sha256:
            return locate(path)
    return None


def _compute_weights_digest(weights: Weights) -> str:
    """A model on the hub has no file of ours, and is identified by its name."""
    if not weights.hub_name:
        return file_digest(weights.path)
    digests = [file_digest(path) for path in sorted(Path(weights.hub_name).glob("*.safetensors"))]
    return hashlib.sha256(("".join(digests) or weights.hub_name).encode()).hexdigest()
