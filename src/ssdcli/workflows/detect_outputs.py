"""Where the results of `detect` go, and how it goes on after a stop."""

import dataclasses
import heapq
import itertools
import shutil
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from ssdcli.core.atomic import atomic, cannot_write, is_stream, write_file
from ssdcli.core.errors import SsdError, UsageError
from ssdcli.core.kinds import OutputFormat
from ssdcli.core.outputs import OutputGuard, never
from ssdcli.core.wording import counted
from ssdcli.formats import native
from ssdcli.formats.provenance import Provenance, get_sidecar_path, is_sidecar, write_result_sidecar
from ssdcli.formats.results import Entry
from ssdcli.workflows.detect_run import Detection, create_run_provenance, detect_with_digests, read_digests

if TYPE_CHECKING:
    from ssdcli.workflows.detect_labels import LabelFolder

LABEL_FOLDERS = OutputFormat.VOC, OutputFormat.YOLO


def open_output(
    out: Path | None,
    format: OutputFormat | None,
    resume: bool,
    stdout: IO[bytes] | None,
    run: Detection,
    guard: OutputGuard,
) -> "Stream | OneFile | LabelFolder":
    by_suffix = [kind for kind in native.WRITERS if out and out.suffix.lower() == f".{kind}"]
    format = format or next(iter(by_suffix), OutputFormat.JSONL if run.videos else OutputFormat.JSON)
    if format not in native.WRITERS and run.videos:
        raise UsageError(f"--format {format} writes labels for pictures, and {run.videos[0]} is a video.")
    if not out and (resume or format not in native.WRITERS):
        raise UsageError(f"{'--resume' if resume else f'--format {format}'} needs --out.")
    if not out or (is_stream(out) and format in native.WRITERS):
        return Stream(out or stdout, format, run)
    if format in LABEL_FOLDERS:
        from ssdcli.workflows.detect_labels import LabelFolder  # its imports would delay every first result

        return LabelFolder(out, format, run, guard)
    return OneFile(out, format, resume, run, guard)


@dataclasses.dataclass
class Stream:
    target: Path | IO[bytes] | None
    format: OutputFormat
    run: Detection

    def write(self) -> None:
        provenance = create_run_provenance(self.run)
        entries = _attach_provenance(detect_with_digests(self.run, self.run.pictures), self.run, provenance)
        if isinstance(self.target, Path):
            with atomic(self.target) as file:
                native.WRITERS[self.format](entries, file)
        elif self.target:
            native.WRITERS[self.format](entries, self.target)
            self.target.flush()
        else:
            deque(entries, maxlen=0)

    def how_to_go_on(self) -> str:
        return "With --out, it could go on from there."


class OneFile:
    """Unfinished results never replace earlier ones, nor pass for labels: then they get their own name."""

    def __init__(
        self, out: Path, format: OutputFormat, resume: bool, run: Detection, guard: OutputGuard
    ) -> None:
        self.out, self.format, self.run = out, format, run
        self.is_labels = format is OutputFormat.COCO
        if self.is_labels and out.suffix.lower() != ".json":
            raise UsageError(f"--format coco writes one file. Pass --out {out}.json.")
        self.aside = out.with_name(f"{out.stem}.unfinished{out.suffix}")
        guard.claim("--out", out, never if self.is_labels else native.is_result)
        guard.claim("--out", self.aside, native.is_result)
        self.provenance = create_run_provenance(run)
        self.image_digests: dict[str, str] = {}
        if format is OutputFormat.CSV:  # more columns would break the programs that read it
            guard.claim_all("--out", map(get_sidecar_path, (out, self.aside)), is_sidecar)
        earlier = [path for path in (self.aside, out) if path.exists() and path.stat().st_size]
        self.resumed = earlier[0] if resume and earlier else None
        self.unfinished = self.aside if self.is_labels or (earlier and self.resumed != out) else out

    def write(self) -> None:
        entries = self._entries()
        if self.is_labels:
            self._write_labels(list(entries))
        else:
            self._write_results(entries)
        if not self.run.was_stopped:
            for path, is_ours in (self.aside, native.is_result), (get_sidecar_path(self.aside), is_sidecar):
                if is_ours(path):
                    path.unlink(missing_ok=True)

    def how_to_go_on(self) -> str:
        return f"They are in {self.unfinished}. To go on, repeat the command with --resume."

    def _entries(self) -> Iterator[Entry]:
        kept = self._kept() if self.resumed else {}
        new = detect_with_digests(self.run, [image for image in self.run.pictures if image not in kept])
        indices = {image: index for index, image in enumerate(self.run.pictures)}
        merged = heapq.merge(kept.values(), new, key=lambda entry: indices[entry.image])
        for entry in _attach_provenance(merged, self.run, self.provenance):
            if entry.digest:
                self.image_digests[entry.image] = entry.digest
            yield entry

    def _kept(self) -> dict[str, Entry]:
        """The earlier entries that this run would reproduce."""
        assert self.resumed
        try:
            earlier = {entry.image: entry for entry in native.read_entries(self.resumed)}
        except (KeyError, TypeError, ValueError, IndexError):
            raise SsdError(f"{self.resumed} is damaged. Leave out --resume to begin again.") from None
        kept = {picture: earlier[picture] for picture in self.run.pictures if picture in earlier}
        if strangers := sorted(set(earlier) - set(kept) - set(map(str, self.run.videos))):
            remedy = "Pass the same sources"
            if not Path(strangers[0]).exists():
                remedy = "That file is not there any more: put it back, or choose another --out"
            raise UsageError(f"{self.resumed} also has {strangers[0]}, which would be lost. {remedy}.")
        for provenance in {entry.provenance for entry in kept.values() if entry.provenance}:
            if difference := provenance.describe_difference(self.provenance):
                raise self._create_mismatch_error(difference)
        valid = {
            image: kept[image]
            for image, digest in read_digests(list(kept))
            if kept[image].provenance and digest in (kept[image].digest, "")  # "": the file is gone
        }
        if count := len(kept) - len(valid):
            self.run.note(f"Detecting again in {counted(count, 'image')}: changed, or without provenance.")
        # The record cannot show another precision, or a new revision of a model on the hub.
        fullest = max(valid.values(), key=lambda entry: len(entry.detections), default=None)
        if fullest and not _agree(fullest, self.run.again(fullest.image)):
            raise self._create_mismatch_error(f"the scores for {fullest.image} differ")
        return valid

    def _create_mismatch_error(self, difference: str) -> UsageError:
        return UsageError(
            f"{self.resumed} was made with other weights or flags ({difference}). "
            "Pass those, or leave out --resume."
        )

    def _write_results(self, entries: Iterator[Entry]) -> None:
        try:
            self.out.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=self.out.parent) as spool:  # its name is known only at the end
                native.WRITERS[self.format](entries, spool)
                self._require_some()
                spool.seek(0)
                path = self.unfinished if self.run.was_stopped else self.out
                with atomic(path) as file:
                    shutil.copyfileobj(spool, file)
        except OSError as error:
            raise cannot_write(self.out, error) from None
        if self.format is OutputFormat.CSV:
            write_result_sidecar(get_sidecar_path(path), [path], self.provenance, self.image_digests)

    def _write_labels(self, entries: list[Entry]) -> None:
        from ssdcli.formats.prelabels import format_coco

        self._require_some()
        if self.run.was_stopped:
            with atomic(self.unfinished) as file:
                native.write_json(entries, file)
        else:
            named = (dataclasses.replace(x, image=self.run.relative(x.image).as_posix()) for x in entries)
            write_file(self.out, format_coco(named, self.provenance))

    def _require_some(self) -> None:
        if self.run.read_nothing and not self.resumed and (self.out.exists() or self.is_labels):
            raise SsdError(f"Nothing could be read, so {self.out} is left as it was.")


def _attach_provenance(entries: Iterable[Entry], run: Detection, provenance: Provenance) -> Iterator[Entry]:
    """Yields `entries`, and then those of the run's videos."""
    for entry in itertools.chain(entries, run.of_videos()):
        yield dataclasses.replace(entry, provenance=provenance)


def _agree(a: Entry, b: Entry) -> bool:
    ours, theirs = ([found.score for found in entry.detections] for entry in (a, b))
    return len(ours) == len(theirs) and np.allclose(ours, theirs, atol=1e-3)
