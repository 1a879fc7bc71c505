"""The record of what a result or label file was derived from, and the sidecar files that store it."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from ssdcli.core.atomic import write_file
from ssdcli.core.errors import SsdError
from ssdcli.core.files import peek, read_json
from ssdcli.core.types import DIGEST_LENGTH

SIDECAR_SUFFIX = ".provenance.json"
DIRECTORY_SIDECAR = f"ssd{SIDECAR_SUFFIX}"
SIDECAR_KEY = "ssd_provenance"  # the first key of a sidecar; its value is the format version


class Provenance(NamedTuple):
    """The model and settings behind detections. The digests of the source images are stored beside it."""

    weights: str  # a name, without this machine's directories
    weights_sha256: str
    classes: tuple[str, ...]  # those that were searched for
    is_filtered: bool  # `classes` is a subset of the model's
    threshold: float
    nms_iou: float
    agnostic_nms: bool
    tile: int

    @classmethod
    def from_json(cls, item: Mapping[str, Any]) -> Self:
        """Ignores unknown keys. Raises KeyError, TypeError or ValueError for a damaged record."""
        return cls(
            str(item["weights"]),
            str(item["weights_sha256"]),
            tuple(map(str, item["classes"])),
            bool(item["is_filtered"]),
            float(item["threshold"]),
            float(item["nms_iou"]),
            bool(item["agnostic_nms"]),
            int(item["tile"]),
        )

    def as_json(self) -> dict[str, Any]:
        return self._asdict() | {"classes": list(self.classes)}

    def describe_difference(self, other: "Provenance") -> str:
        """Names the first field that changes detections; empty if there is none. Weights may be renamed."""
        if self.weights_sha256 != other.weights_sha256:
            return f"weights {self.weights}, sha256 {self.weights_sha256[:DIGEST_LENGTH]}"
        if self.classes != other.classes:
            return f"classes {', '.join(self.classes[:8])}{', ...' * (len(self.classes) > 8)}"
        names = ("threshold", "nms_iou", "agnostic_nms", "tile")
        return next((f"{x} {getattr(self, x)}" for x in names if getattr(self, x) != getattr(other, x)), "")


def compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]


def read_digest(path: str | Path) -> str:
    """Equals `Sample.digest` for an image. Empty if `path` is no readable regular file."""
    try:
        if not Path(path).is_file():  # reading a pipe would consume it
            return ""
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]
    except OSError:
        return ""


def is_sidecar(path: Path) -> bool:
    return peek(path).startswith(b'{"%s": ' % SIDECAR_KEY.encode())


def write_sidecar(path: Path, fields: Mapping[str, Any]) -> None:
    write_file(path, json.dumps({SIDECAR_KEY: 1, **fields}) + "\n")


def create_sidecar_error(path: Path) -> SsdError:
    return SsdError(f"The provenance record in {path} is damaged. Restore the file, or delete it.")


def get_sidecar_path(result_path: Path) -> Path:
    """For a result file whose format has no field for the record."""
    return result_path.with_name(result_path.name + SIDECAR_SUFFIX)


def write_result_sidecar(
    path: Path, result_paths: Iterable[Path], provenance: Provenance, image_digests: Mapping[str, str]
) -> None:
    """Stores the digests of `result_paths` too, so that the record never describes other content."""
    files = {result_path.name: read_digest(result_path) for result_path in result_paths}
    write_sidecar(path, {"provenance": provenance.as_json(), "files": files, "image_digests": image_digests})


def read_result_sidecar(result_path: Path) -> tuple[Provenance | None, dict[str, str]]:
    """The record and image digests of a result file or directory; (None, {}) if absent or outdated."""
    path = result_path / DIRECTORY_SIDECAR if result_path.is_dir() else get_sidecar_path(result_path)
    if not is_sidecar(path):
        return None, {}
    try:
        fields = read_json(path)
        if any(read_digest(path.with_name(name)) != digest for name, digest in fields["files"].items()):
            return None, {}
        return Provenance.from_json(fields["provenance"]), dict(fields["image_digests"])
    except (AttributeError, KeyError, TypeError, ValueError):
        raise create_sidecar_error(path) from None
