"""The sidecar of a directory of pre-labels: which model wrote each label file, from which image."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from ssdcli.core.files import read_json
from ssdcli.formats.provenance import (
    DIRECTORY_SIDECAR,
    Provenance,
    create_sidecar_error,
    is_sidecar,
    write_sidecar,
)


class Prelabel(NamedTuple):
    provenance: Provenance
    image: str  # relative, like the label file's key
    image_digest: str = ""  # both digests are empty until `detect` ends, so also after a kill
    label_digest: str = ""


Manifest = dict[str, Prelabel]  # by the label file's POSIX path, relative to the directory


def read_manifest(directory: Path) -> Manifest:
    path = directory / DIRECTORY_SIDECAR
    if not is_sidecar(path):
        return {}
    manifest: Manifest = {}
    try:
        for batch in read_json(path).get("batches", ()):
            provenance = Provenance.from_json(batch["provenance"])
            manifest |= {name: Prelabel(provenance, **fields) for name, fields in batch["files"].items()}
    except (AttributeError, KeyError, TypeError, ValueError):
        raise create_sidecar_error(path) from None
    return manifest


def write_manifest(directory: Path, manifest: Manifest) -> None:
    batches: dict[Provenance, dict[str, dict[str, str]]] = defaultdict(dict)
    for name, (provenance, *values) in manifest.items():
        batches[provenance][name] = dict(zip(Prelabel._fields[1:], map(str, values), strict=True))
    items = [{"provenance": provenance.as_json(), "files": files} for provenance, files in batches.items()]
    write_sidecar(directory / DIRECTORY_SIDECAR, {"batches": items})
