"""The results of `ssd detect`, as JSON, JSON Lines and CSV. They are written as they come."""

import csv
import dataclasses
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from ssdcli.core.errors import SsdError
from ssdcli.core.files import peek, read_json, read_lines, read_text
from ssdcli.core.kinds import OutputFormat
from ssdcli.formats.provenance import Provenance, read_result_sidecar
from ssdcli.formats.results import Entry, Found

COLUMNS = ["image", "frame", "width", "height", "label", "score", "x1", "y1", "x2", "y2"]
CSV_START = ("\ufeff" + ",".join(COLUMNS)).encode()  # Excel needs the mark
_FIRST_ENTRY = re.compile(
    rb'(\[\n)?\{"image": "(\\.|[^"\\])*", ("frame": \d+, "time": [^,]+, )?"width": \d+, "height": \d+, '
    rb'"detections": \[(\]|\{"label": "(\\.|[^"\\])*", "score": [^,]+, "box": )|\[\n\]\n\Z'
)


def is_result(path: Path) -> bool:
    """Whether it begins exactly as we write it, down to the spaces."""
    return is_csv(path) or bool(_FIRST_ENTRY.match(peek(path)))


def is_csv(path: Path) -> bool:
    return peek(path).startswith((CSV_START + b"\r\n", CSV_START + b",track\r\n"))


def write_json(entries: Iterable[Entry], file: IO[bytes]) -> None:
    file.write(b"[")
    for count, entry in enumerate(_omit_repeated_provenance(entries)):
        file.write((b",\n" if count else b"\n") + _as_json(entry))
        if entry.frame:
            file.flush()
    file.write(b"\n]\n")


def write_json_lines(entries: Iterable[Entry], file: IO[bytes]) -> None:
    for entry in _omit_repeated_provenance(entries):
        file.write(_as_json(entry) + b"\n")
        file.flush()  # a program may be following a camera


def write_csv(entries: Iterable[Entry], file: IO[bytes]) -> None:
    entries = iter(entries)
    first = list(itertools.islice(entries, 1))
    track = int(any(entry.is_tracked for entry in first))  # one more column, or none
    file.write(CSV_START + b",track" * track + b"\r\n")
    text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
    try:
        rows = csv.writer(text)
        for entry in itertools.chain(first, entries):
            picture = [_cell(entry.image), entry.frame.get("frame", ""), *entry.size_wh]
            found = [
                [_cell(one.label), one.score, *one.box, *[one.track] * track] for one in entry.detections
            ]
            rows.writerows(picture + row for row in found or [[""] * (6 + track)])
            if entry.frame:
                text.flush()
    finally:
        text.detach()


WRITERS = {OutputFormat.JSON: write_json, OutputFormat.JSONL: write_json_lines, OutputFormat.CSV: write_csv}


def read_entries(path: Path) -> Iterator[Entry]:
    """From a file that `is_result`."""
    provenance = None
    for entry in _csv_entries(path) if is_csv(path) else map(entry_from_json, json_items(path)):
        provenance = entry.provenance or provenance
        yield dataclasses.replace(entry, provenance=provenance)


def entry_from_json(item: dict[str, Any]) -> Entry:
    found = [
        Found(str(x["label"]), float(x["score"]), list(map(float, x["box"]))) for x in item["detections"]
    ]
    frame: dict[str, Any] = {key: item[key] for key in ("frame", "time") if key in item}
    size_wh, digest = (item.get("width", 0), item.get("height", 0)), str(item.get("digest", ""))
    provenance = Provenance.from_json(item["provenance"]) if "provenance" in item else None
    return Entry(str(item["image"]), size_wh, found, frame, digest=digest, provenance=provenance)


def json_items(path: Path) -> Iterator[Any]:
    """The items of a JSON list, or of JSON Lines."""
    if path.suffix.lower() != ".jsonl" and not peek(path).startswith(b'{"image": '):
        document = read_json(path)
        yield from document if isinstance(document, list) else [document]
        return
    for number, line in enumerate(read_lines(path), 1):
        try:
            yield json.loads(line)
        except ValueError as error:
            raise SsdError(
                f"{path}: entry {number} is not valid JSON ({error}). Mend or remove it."
            ) from None


def _omit_repeated_provenance(entries: Iterable[Entry]) -> Iterator[Entry]:
    previous = None
    for entry in entries:
        is_repeated = entry.provenance and entry.provenance == previous
        previous = entry.provenance or previous
        yield dataclasses.replace(entry, provenance=None) if is_repeated else entry


def _as_json(entry: Entry) -> bytes:
    width, height = entry.size_wh
    found = [
        {"label": label, "score": score, "box": box} | ({} if track is None else {"track": track})
        for label, score, box, track in entry.detections
    ]
    item = {"image": entry.image, **entry.frame, "width": width, "height": height, "detections": found}
    if entry.digest:
        item["digest"] = entry.digest
    if entry.provenance:
        item["provenance"] = entry.provenance.as_json()
    return json.dumps(item).encode()


def _csv_entries(path: Path) -> Iterator[Entry]:
    provenance, digests = read_result_sidecar(path)
    rows = itertools.islice(csv.reader(io.StringIO(read_text(path))), 1, None)
    for (image, frame, width, height), own in itertools.groupby(filter(None, rows), lambda row: row[:4]):
        found = [Found(_text(row[4]), float(row[5]), list(map(float, row[6:10]))) for row in own if row[5]]
        entry = Entry(_text(image), (int(width), int(height)), found, {"frame": int(frame)} if frame else {})
        yield dataclasses.replace(entry, digest=digests.get(entry.image, ""), provenance=provenance)


def _cell(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _text(cell: str) -> str:
    return cell[1:] if _cell(cell[1:]) == cell else cell
