"""Bounded reads and folder walks."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ssdcli.core.errors import LimitError, SsdError

MAX_TEXT_BYTES = 2**30  # COCO's own train2017 file has 0.45 GB
MAX_NESTING = 100
PEEK_BYTES = 2**15
RUN_FILE = "run.json"  # marks a run folder, whose plots are nobody's photos


def check_size(path: Path, limit: int = MAX_TEXT_BYTES) -> None:
    size = path.stat().st_size
    if size > limit:
        raise LimitError(
            f"{path} has {size >> 20} MiB; the limit for such a file is {limit >> 20} MiB. Split it."
        )


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    check_size(path, limit)
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise SsdError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None


def read_lines(path: Path) -> list[str]:
    """Stripped, without the blank ones."""
    return [stripped for line in read_text(path).splitlines() if (stripped := line.strip())]


def read_json(path: Path, **options: Any) -> Any:
    check_size(path)
    try:
        return json.loads(path.read_bytes(), **options)
    except RecursionError:
        raise too_deep(path) from None
    except ValueError as error:
        raise SsdError(f"{path} is not valid UTF-8 JSON: {error}. Mend it or export it again.") from None


def too_deep(path: Path) -> LimitError:
    return LimitError(f"{path} is nested more than {MAX_NESTING} levels deep. Export it again.")


def peek(path: Path) -> bytes:
    """Both ends of a file: enough to tell its format without parsing it."""
    try:
        with path.open("rb") as file:
            head = file.read(PEEK_BYTES)
            file.seek(max(file.seek(0, 2) - PEEK_BYTES, len(head)))
            return (head + file.read()).replace(b"\0", b"")  # UTF-16 pads its ASCII with zeros
    except OSError:
        return b""


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ssd"


def absolute(path: Path | str) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (it folds ".." without following links)


def walk(folder: Path) -> Iterator[Path]:
    """Files under `folder`, sorted. Hidden ones and run folders are left out."""
    seen = set()  # links are followed, so a folder can come round again
    for parent, folders, names in os.walk(folder, followlinks=True):
        base = Path(parent)
        real = base.resolve()
        if real in seen or RUN_FILE in names:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX", "@eaDir")))
        yield from (base / name for name in sorted(names) if not name.startswith("."))
