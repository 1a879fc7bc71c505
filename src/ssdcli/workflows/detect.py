"""`ssd detect`: goes through pictures and videos, drawing and counting on the way."""

import contextlib
import json
import shutil
import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from PIL import Image

from ssdcli.core.atomic import atomic, is_stream, write_file
from ssdcli.core.drawing import draw_line, is_drawing, save_drawing
from ssdcli.core.errors import SsdError, Stopped, UsageError
from ssdcli.core.files import peek
from ssdcli.core.interrupts import stop_requests
from ssdcli.core.kinds import OutputFormat, Precision
from ssdcli.core.outputs import OutputGuard
from ssdcli.core.types import Notify, Progress, no_progress
from ssdcli.core.wording import counted
from ssdcli.formats import native
from ssdcli.formats.results import Entry
from ssdcli.inference.detector import Detector, Result
from ssdcli.inference.live import LiveVideo
from ssdcli.inference.sequences import is_numbered, split_sequences
from ssdcli.inference.sources import open_video
from ssdcli.inference.tracking import Counts, Tracker
from ssdcli.inference.urls import Url
from ssdcli.inference.video import Video
from ssdcli.workflows.detect_inputs import Inputs
from ssdcli.workflows.detect_outputs import open_output
from ssdcli.zoo.locate import Weights, locate

MAX_REMARKS = 5
STOPPED_WARNING = "The counts are partial: detection stopped before the last frame."


@dataclass(frozen=True)
class DetectRequest:
    sources: Sequence[str]
    weights: Weights | str | Path | None = None
    out: Path | None = None
    format: OutputFormat | None = None
    draw: Path | None = None
    resume: bool = False
    threshold: float | None = None
    classes: Sequence[str] = ()
    agnostic_nms: bool = False
    tile: int | None = None
    device: str = "auto"
    precision: Precision = Precision.AUTO
    iou: float | None = None
    every: int = 1
    track: bool = False
    lines: Sequence[str | Sequence[float]] = ()  # these two also ask for tracking
    counts: Path | None = None


@dataclass
class Tally:
    threshold: float
    counts: Counter[str] = field(default_factory=Counter)
    pictures: int = 0
    frames: int = 0
    skipped: list[SsdError] = field(default_factory=list)
    tracked: Counts | None = None


def detect(
    request: DetectRequest, stdout: IO[bytes] | None, note: Notify, progress: Progress = no_progress
) -> Tally:
    """Without `request.out`, results go to `stdout`. A stop keeps what is finished, and raises `Stopped`."""
    weights, inputs = locate(request.weights), Inputs(request.sources, note)
    tracker = _tracker(request, inputs)
    guard = OutputGuard([weights.path, *inputs.files])
    for path in (request.counts, _get_unfinished_path(request.counts)) if request.counts else ():
        guard.claim("--counts", path, _is_counts_file)
    detector = Detector.load(weights, request.device, request.precision, request.tile, request.iou)
    detector.labels_of(request.classes)  # a misspelt class must fail before anything is written
    run = _Detection(request, inputs, detector, tracker, note, progress)
    output = open_output(request.out, request.format, request.resume, stdout, run, guard)
    if request.draw:
        if inputs.videos:
            import ssdcli.report.video  # noqa: F401 (a missing PyAV must fail before the work)
        drawings = list(map(run.drawing_path, inputs.videos))
        drawings += [*map(_get_unfinished_path, drawings), *map(run.drawing_path, run.pictures)]
        guard.claim_all("--draw", drawings, is_drawing)
    with stop_requests() as run.stop:
        try:
            output.write()
        except (OSError, SsdError):  # such as a closed stdout: the other outputs still get the finished work
            run.was_stopped = True
            raise
        finally:
            run.finish_outputs()
    if run.remarks > MAX_REMARKS:
        note(f"Like remarks on {counted(run.remarks - MAX_REMARKS, 'more picture')} are left out.")
    if run.was_stopped:
        done = counted(run.tally.pictures + run.tally.frames, "picture")
        raise Stopped(f"Stopped after {done}. {output.how_to_go_on()}")
    for warning in run.tally.tracked.warnings if run.tally.tracked else ():
        note(warning)
    return run.tally


def _tracker(request: DetectRequest, inputs: Inputs) -> Tracker | None:
    is_tracked = bool(request.track or request.lines or request.counts)
    if request.every < 1 or (request.every > 1 and not (inputs.videos or is_tracked)):
        raise UsageError("--every takes each Nth frame, from 1. It needs a video, a camera or a stream.")
    if not is_tracked:
        return None
    if unnumbered := [path for path in inputs.pictures if not is_numbered(path)]:
        raise UsageError(f"Tracking needs a video or numbered frames, and {unnumbered[0]} is none.")
    if inputs.pictures and (request.resume or request.format not in (None, *native.WRITERS)):
        flag = "--resume" if request.resume else f"--format {request.format}"
        raise UsageError(f"{flag} cannot be combined with tracking of image frames. Remove one of the two.")
    return Tracker(request.lines)


def _get_unfinished_path(path: Path) -> Path:
    """Where a partial output goes if `path` exists: it must not replace a complete one."""
    return path if is_stream(path) else path.with_name(f"{path.stem}.unfinished{path.suffix}")


def _is_counts_file(path: Path) -> bool:
    return peek(path).startswith(b'{\n "tracks": {') and b'\n "lines": [' in peek(path)


class _Detection:
    """Gives an entry for each picture and frame, until it is asked to stop."""

    def __init__(
        self,
        request: DetectRequest,
        inputs: Inputs,
        detector: Detector,
        tracker: Tracker | None,
        note: Notify,
        progress: Progress,
    ) -> None:
        self.request, self.detector, self.note, self.progress = request, detector, note, progress
        self.pictures, self.videos, self.relative = inputs.pictures, inputs.videos, inputs.relative
        self.classes, card, self.tracker = detector.classes, detector.card, tracker
        self.tally = Tally(
            max(card.threshold if request.threshold is None else request.threshold, card.detect.min_score)
        )
        self.stop, self.was_stopped, self.remarks = threading.Event(), False, 0
        detector.note = self._remark
        self._video_entries: Generator[Entry, None, None] | None = None
        self._is_live = False
        self._sequences = split_sequences(self.pictures, request.every) if tracker else []
        if tracker:
            self.pictures = [str(path) for sequence in self._sequences for path in sequence]
        self._source_count = len(self._sequences) + len(self.videos)
        for error in inputs.errors:
            self._skip(error)

    @property
    def read_nothing(self) -> bool:
        return bool(self.tally.skipped) and not (self.tally.pictures or self.tally.frames)

    def of_pictures(self, pictures: Sequence[str]) -> Iterator[Entry]:
        results = self._track_sequences() if self.tracker else self._results(pictures)
        for done, result in enumerate(results, 1):
            name = str(result.source)
            if self.request.draw:
                with self._isolate_errors():
                    save_drawing(self.drawing_path(name), self._draw_result(result))
            self.tally.pictures += 1
            yield self._entry(name, result)
            self.progress("Detecting", done, len(pictures))
            if self.stop.is_set() and (name != pictures[-1] or self.videos):
                self.was_stopped = True
                return

    def of_videos(self) -> Iterator[Entry]:
        self._video_entries = self._detect_in_videos()
        return self._video_entries

    def finish_outputs(self) -> None:
        """Completes the drawn video and the counts, however the detection ended."""
        if self._video_entries:
            self._video_entries.close()
        if self.tracker and (self.tally.pictures or self.tally.frames):
            self.save_counts(self.tracker.counts)

    def _track_sequences(self) -> Iterator[Result]:
        for sequence in self._sequences:
            with self._isolate_errors(Path(sequence[0]).parent):
                yield from self._results(sequence)

    def _detect_in_videos(self) -> Generator[Entry, None, None]:
        for source in self.videos:
            if self.stop.is_set():
                self.was_stopped = True
                return
            try:
                video = open_video(source, self.request.every, self.note)
            except SsdError as error:
                self._skip(error)
                continue
            if isinstance(video, LiveVideo) and not self._accept_live_video(video):
                continue
            with self._isolate_errors(source):
                yield from self._of_video(video)
            if self.was_stopped:
                return

    def _accept_live_video(self, video: LiveVideo) -> bool:
        if self.request.resume:
            problem = "so --resume would lose its results. Choose a new --out"
        elif video.source != self.videos[-1]:
            problem = "and never ends. Give it a command of its own"
        else:
            video.stop, self._is_live = self.stop, True  # Ctrl-C is how it ends
            return True
        video.decoder.close()
        error = UsageError(f"{video.source} is live, {problem}.")
        if not (self.tally.pictures or self.tally.frames):
            raise error
        self._skip(error)
        return False

    @contextlib.contextmanager
    def _isolate_errors(self, source: Path | Url | None = None) -> Iterator[None]:
        """Reports an error of one source, so that the others keep their results."""
        try:
            yield
        except SsdError as error:
            has_results = self.tally.pictures or self.tally.frames
            if isinstance(error, UsageError) and self._source_count == 1 and not has_results:
                raise
            self._skip(SsdError(f"{source}: {error}") if source else error)

    def again(self, picture: str) -> Entry:
        """For comparing with an earlier result: nothing is counted or drawn."""
        (result,) = self.detector.stream([picture], **self._filters())
        return Entry.of(picture, result.size_wh, result.detections)

    def save_counts(self, counts: Counts) -> None:
        path = self.request.counts
        if self.was_stopped and not self._is_live:
            counts.warnings.append(STOPPED_WARNING)
            path = _get_unfinished_path(path) if path and path.exists() else path
        if path and counts != self.tally.tracked:
            write_file(path, json.dumps(counts.as_json(), indent=1))
            if not self.was_stopped and not is_stream(path):
                _get_unfinished_path(path).unlink(missing_ok=True)
        self.tally.tracked = counts

    def drawing_path(self, source: str | Path | Url) -> Path:
        path = (self.request.draw or Path()) / self.relative(source)
        if not isinstance(source, str):
            return path.with_name(f"{path.name}.detected.mp4")
        keeps_format = path.suffix.lower() in (".jpg", ".jpeg", ".png")
        return path if keeps_format else path.with_name(f"{path.name}.jpg")

    def _of_video(self, video: Video) -> Iterator[Entry]:
        with self._drawing(video) as draw:
            for done, result in enumerate(self._results(video), 1):
                draw(result)
                self.tally.frames += 1
                try:
                    yield self._entry(str(video.source), result, frame=result.frame, time=result.time)
                except GeneratorExit:  # raised into the writer, it would discard the drawn frames
                    self.was_stopped = True
                    return
                if self.tracker and video.is_live:  # there is no end to wait for
                    self.save_counts(self.tracker.counts)
                total = -(-video.length // video.every) or done + 1
                self.progress(f"Detecting in {video.source.name}", done, total)
                if self.stop.is_set():
                    self.was_stopped = not video.is_live
                    return

    @contextlib.contextmanager
    def _drawing(self, video: Video) -> Iterator[Callable[[Result], None]]:
        if not self.request.draw:
            yield lambda result: None
            return
        from ssdcli.report.video import video_writer

        path = self.drawing_path(video.source)
        unfinished_path = _get_unfinished_path(path)
        write_path = unfinished_path if path.exists() and not video.is_live else path
        add_frame = None

        def draw(result: Result) -> None:
            nonlocal add_frame
            if not add_frame:  # the first frame's orientation decides the sample aspect ratio
                writer = video_writer(write_path, video.rate, video.decoder.sample_aspect_ratio)
                add_frame = stack.enter_context(writer)
            add_frame(self._draw_result(result), result.time or 0)

        with contextlib.ExitStack() as stack:
            yield draw
        if add_frame and not self.was_stopped and path != unfinished_path:
            if write_path != path:
                with write_path.open("rb") as source, atomic(path) as target:  # `atomic` applies the guard
                    shutil.copyfileobj(source, target)
            unfinished_path.unlink(missing_ok=True)

    def _draw_result(self, result: Result) -> Image.Image:
        image = result.draw()
        for line in self.tracker.counts.lines if self.tracker else ():
            draw_line(image, line.line, _listed(line.forward), _listed(line.backward))
        return image

    def _results(self, sources: Sequence[str] | Video) -> Iterator[Result]:
        return self.detector.stream(
            sources, **self._filters(), tracker=self.tracker, on_unreadable=self._skip
        )

    def _filters(self) -> dict:
        return {name: getattr(self.request, name) for name in ("threshold", "classes", "agnostic_nms")}

    def _entry(self, name: str, result: Result, **frame: float | None) -> Entry:
        self.tally.counts.update(result.detections.names)
        return Entry.of(name, result.size_wh, result.detections, **frame)

    def _skip(self, error: SsdError) -> None:
        self.tally.skipped.append(error)
        self.note(str(error))

    def _remark(self, text: str) -> None:
        self.remarks += 1
        if self.remarks <= MAX_REMARKS:
            self.note(text)


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.most_common(3)) or "0"
