"""Train, score, run and export SSD object detectors."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ssdcli.api import check, detect, evaluate, export_model, priors, train
    from ssdcli.core.detections import Detections
    from ssdcli.core.errors import SsdError, SsdWarning
    from ssdcli.data.source import DataSource
    from ssdcli.inference.detector import Detector
    from ssdcli.inference.tracking import Tracker

__all__ = ["DataSource", "Detections", "Detector", "SsdError", "SsdWarning", "Tracker"]
__all__ += ["check", "detect", "evaluate", "export_model", "priors", "train"]

_HOMES = {
    "DataSource": "data.source",
    "Detections": "core.detections",
    "Detector": "inference.detector",
    "SsdError": "core.errors",
    "SsdWarning": "core.errors",
    "Tracker": "inference.tracking",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that the command starts without NumPy or torch."""
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("ssdcli")
    if name not in __all__:
        raise AttributeError(f"module 'ssdcli' has no attribute {name!r}")
    return getattr(importlib.import_module(f"ssdcli.{_HOMES.get(name, 'api')}"), name)
