"""What describes an export: the card for us, and its main facts in plain words for other programs."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ssdcli.core.errors import SsdError
from ssdcli.core.files import peek, read_json
from ssdcli.core.kinds import Target

DESCRIPTION = "model.json"  # in the folder of a target that has several files
FILES = {Target.OPENVINO: ("model.xml", "model.bin"), Target.NCNN: ("model.param", "model.bin")}
Files = dict[str, bytes]  # by name
Facts = Mapping[str, Any]


def as_metadata(facts: Facts) -> dict[str, str]:
    """ONNX holds only texts."""
    return {key: x if isinstance(x, str) else json.dumps(x, ensure_ascii=False) for key, x in facts.items()}


def description_file(target: Target, facts: Facts, files: Files) -> bytes:
    """With the files' checksums, since a folder cannot be replaced at one stroke."""
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    return json.dumps({"ssd_export": target, **facts, "sha256": checksums}, indent=1).encode()


def beside(file: Path) -> Path:
    """An ONNX file's description."""
    return file.with_name(f"{file.name}.json")


def read_onnx_description(path: Path) -> dict[str, str]:
    """For an ONNX file without metadata. Its checksum is not compared, since a tool has rewritten it."""
    description = beside(path)
    if b'"ssd_export"' not in peek(description):
        raise SsdError(
            f"{path} has no ssd metadata: it was not written by ssd, or a graph optimizer removed it. "
            f"Copy the export's JSON file to {description}, or pass a run folder."
        )
    if not isinstance(facts := read_json(description), dict):
        raise SsdError(f"{description} is damaged. Copy or export it again.")
    return as_metadata(facts)


def is_description(path: Path, target: Target) -> bool:
    return peek(path).startswith(b'{\n "ssd_export": "%s",' % target.encode())


def description_of(path: Path) -> Path | None:
    """For an export's folder, or any file in it."""
    is_inside = any(path.name in (*names, DESCRIPTION) for names in FILES.values())
    description = path / DESCRIPTION if path.is_dir() else path.with_name(DESCRIPTION) if is_inside else None
    return description if description and b'"ssd_export"' in peek(description) else None


def is_exported(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" or bool(description_of(path))


def read_folder(description: Path) -> tuple[Target, Files, dict[str, str]]:
    try:
        facts = read_json(description)
        target = Target(facts["ssd_export"])
        files = {name: description.with_name(name).read_bytes() for name in FILES[target]}
        changed = [
            name for name, x in files.items() if hashlib.sha256(x).hexdigest() != facts["sha256"][name]
        ]
    except (KeyError, TypeError, ValueError):
        raise SsdError(f"{description} is damaged. Copy or export it again.") from None
    if changed:
        raise SsdError(
            f"{description.with_name(changed[0])} is not the file that was exported. Copy or export it again."
        )
    return target, files, as_metadata(facts)


def is_part(path: Path, target: Target) -> bool:
    """Whether the file is of such a folder, and as we wrote it."""
    description = path.with_name(DESCRIPTION)
    if not is_description(description, target):
        return False
    return (
        path == description
        or hashlib.sha256(path.read_bytes()).hexdigest().encode() in description.read_bytes()
    )
