"""The `Detector`: pictures in, detections out, whichever engine runs the network."""

import dataclasses
import itertools
import warnings
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from ssdcli.config.card import Card
from ssdcli.config.schema import MIN_TILE
from ssdcli.core.boxes import area, corners
from ssdcli.core.classes import find_class
from ssdcli.core.detections import Detections
from ssdcli.core.errors import SsdError, SsdWarning, UsageError, user_errors
from ssdcli.core.images import Picture, PictureError, Source, to_picture
from ssdcli.core.kinds import Precision, choose
from ssdcli.core.nms import suppress
from ssdcli.core.parameter_names import use_parameter_names
from ssdcli.core.resizing import reduce
from ssdcli.core.threads import THREADS, in_threads
from ssdcli.core.types import Array, Notify, Size
from ssdcli.core.wording import suggest
from ssdcli.inference.backends import Backend, load_backend
from ssdcli.inference.sequences import FramePath
from ssdcli.inference.sources import each_picture
from ssdcli.inference.tiling import merge, tile_windows
from ssdcli.inference.tracking import WEAK_SHARE, Tracker
from ssdcli.inference.urls import is_url
from ssdcli.inference.video import Frame, Video
from ssdcli.zoo.locate import Weights, locate

MAX_AHEAD = 64  # pictures decoded before the network needs them


@dataclass(frozen=True, eq=False)
class Result:
    source: Source  # for a video's frame, its pixels
    size_wh: Size
    detections: Detections
    frame: int | None = None  # in a video, from 0
    time: float | None = None  # in seconds

    def draw(self) -> Image.Image:
        return self.detections.draw()

    def _repr_jpeg_(self) -> bytes | None:
        return self.detections._repr_jpeg_()


class _Prepared(NamedTuple):
    source: Source | Frame
    size_wh: Size
    windows: Array
    inputs: list[Array]  # one for each window
    filled: list[Size]  # how much of each input its window takes
    remarks: list[str]


class _Filter(NamedTuple):
    threshold: float
    floor: float  # back ends keep the scores above this
    wanted: Array  # for each class
    agnostic_nms: bool
    tracker: Tracker | None


class Detector:
    def __init__(self, backend: Backend, card: Card | None = None) -> None:
        self.backend, self.card = backend, card or backend.card
        self.note: Notify = lambda text: warnings.warn(text, SsdWarning, stacklevel=2)

    @classmethod
    def load(
        cls,
        weights: Weights | str | Path | None = None,
        device: str = "auto",
        precision: str = "auto",
        tile: int | None = None,
        iou: float | None = None,
    ) -> "Detector":
        """`weights` is anything that `--weights` takes. `tile` (0 is none) and `iou` replace its own."""
        if tile and not (isinstance(tile, int) and tile >= MIN_TILE):
            raise UsageError(f"A tile cannot be {tile!r}. Pass at least {MIN_TILE} pixels, or 0 for none.")
        if iou is not None and not _is_fraction(iou):
            raise UsageError(f"The IoU must be a number from 0 to 1, not {iou!r}.")
        with use_parameter_names(), user_errors():
            backend = load_backend(locate(weights), str(device), choose(Precision, precision), iou)
        return cls(backend, backend.card if tile is None else backend.card.with_detect(tile=tile))

    @property
    def classes(self) -> list[str]:
        return self.card.classes

    def __call__(
        self,
        picture: Source,
        threshold: float | None = None,
        *,
        classes: Collection[str] = (),
        agnostic_nms: bool = False,
    ) -> Detections:
        """Detections in a file, its bytes, a Pillow image or a uint8 RGB array, in upright pixels."""
        if is_url(picture):
            raise UsageError("An address may give many pictures. Pass it to Detector.stream.")
        return self._detect(picture, self._filter(threshold, classes, agnostic_nms)).detections

    def stream(
        self,
        pictures: Iterable[Source] | Source | Video,
        threshold: float | None = None,
        *,
        classes: Collection[str] = (),
        agnostic_nms: bool = False,
        every: int = 1,
        tracker: Tracker | None = None,
        on_unreadable: Callable[[SsdError], None] | None = None,
    ) -> Iterator[Result]:
        """A result for each picture or video frame, in order, holding only a few batches at a time.

        threshold: the lowest score to keep; by default the model's own. Never under `detect.min_score`.
        classes: keep only these. agnostic_nms: let boxes of different classes suppress each other.
        every: take only each Nth frame of a video. tracker: adds a track id to each detection.
        on_unreadable: told of each file that is skipped or ends early. Without it, such a file raises.
        """
        wanted = self._filter(threshold, classes, agnostic_nms, tracker)
        runs = itertools.groupby(each_picture(pictures, self.note, every, bool(tracker)), _is_live)
        return (
            result
            for is_live, run in runs
            for result in (  # reading ahead would only make a live source's results late
                (self._detect(frame, wanted) for frame in run if isinstance(frame, Frame))
                if is_live
                else self._stream(run, wanted, on_unreadable)
            )
        )

    def labels_of(self, classes: Collection[str]) -> Array:
        """For each of the model's classes, whether it is among `classes`. None given means all."""
        names = [classes] if isinstance(classes, str) else list(classes or ())
        wanted = np.full(len(self.classes), not names)
        for name in map(str, names):
            if (label := find_class(name, self.classes)) < 0:
                raise UsageError(f"The model has no class '{name}'. {suggest(name, self.classes)}")
            wanted[label] = True
        return wanted

    def _filter(
        self,
        threshold: float | None,
        classes: Collection[str],
        agnostic: bool,
        tracker: Tracker | None = None,
    ) -> _Filter:
        threshold = self.card.threshold if threshold is None else threshold
        if not _is_fraction(threshold):
            raise UsageError(f"The threshold must be a number from 0 to 1, not {threshold!r}.")
        if tracker:  # it follows an object through weak scores, and does not return those boxes
            tracker.begin(threshold, self.classes)
            threshold *= WEAK_SHARE
        # Tiles need every piece, whatever is shown in the end.
        floor = max(self.card.detect.min_score, 0 if self.card.detect.tile else threshold * (1 - 1e-6))
        return _Filter(threshold, floor, self.labels_of(classes), agnostic, tracker)

    def _detect(self, picture: Source | Frame, wanted: _Filter) -> Result:
        item = self._prepare(picture)
        return self._result(item, list(self._run(item.inputs, wanted.floor, len(item.inputs) > 1)), wanted)

    def _stream(
        self,
        pictures: Iterator[Source | Frame | SsdError],
        wanted: _Filter,
        on_unreadable: Callable[[SsdError], None] | None,
    ) -> Iterator[Result]:
        waiting: deque[_Prepared] = deque()
        failure: SsdError | None = None

        def inputs() -> Iterator[Array]:
            nonlocal failure
            in_flight = self.backend.batch_size * self.backend.lanes
            ahead = 2 if self.card.detect.tile else min(2 * in_flight, MAX_AHEAD)
            for item in in_threads(self._try_to_prepare, pictures, THREADS, ahead):
                if isinstance(item, _Prepared):
                    waiting.append(item)
                    yield from item.inputs
                elif on_unreadable:
                    on_unreadable(item)
                else:
                    failure = item  # raised once the pictures before it have their results
                    return

        found = self._run(inputs(), wanted.floor, side_by_side=True)
        for first in found:
            item = waiting.popleft()
            yield self._result(item, [first, *itertools.islice(found, len(item.inputs) - 1)], wanted)
        if failure:
            raise failure

    def _run(self, inputs: Iterable[Array], floor: float, side_by_side: bool) -> Iterator[Detections]:
        backend = self.backend if side_by_side else self.backend.on_all_cores

        def run(batch: tuple[Array, ...]) -> list[Detections]:
            return backend(np.stack(batch), floor)

        batches, lanes = itertools.batched(inputs, self.backend.batch_size), self.backend.lanes
        if side_by_side and lanes > 1:
            return itertools.chain.from_iterable(in_threads(run, batches, lanes, 2 * lanes))
        return itertools.chain.from_iterable(map(run, batches))

    def _try_to_prepare(self, source: Source | Frame | SsdError) -> _Prepared | SsdError:
        try:
            return source if isinstance(source, SsdError) else self._prepare(source)
        except PictureError as error:
            return error

    def _prepare(self, source: Source | Frame) -> _Prepared:
        input_wh, tile = self.card.model.size, self.card.detect.tile
        pixels = source.pixels if isinstance(source, Frame) else source
        picture = to_picture(pixels, None if tile else input_wh, self.card.model.value_range)
        windows = tile_windows(picture.size_wh, tile)
        parts = [picture.pixels]
        if tile:
            parts = [reduce(picture.pixels[y1:y2, x1:x2], input_wh) for x1, y1, x2, y2 in windows]
        inputs, filled = zip(*map(self.backend.to_input, parts), strict=True)
        return _Prepared(
            source, picture.size_wh, windows, list(inputs), list(filled), _remarks(picture, source)
        )

    def _result(self, item: _Prepared, by_window: list[Detections], wanted: _Filter) -> Result:
        found = merge(
            list(map(_without_margin, by_window, item.inputs, item.filled)), item.windows, self.card.detect
        )
        found = found[(found.scores >= wanted.threshold) & wanted.wanted[found.labels]]
        if wanted.agnostic_nms:
            found = suppress(found, self.card.detect.nms_iou, len(found), by_class=False)
        for remark in item.remarks:
            self.note(remark)
        frame = item.source if isinstance(item.source, Frame) else None
        source = item.source.pixels if isinstance(item.source, Frame) else item.source
        found = dataclasses.replace(
            found, classes=self.classes, source=source, value_range=self.card.model.value_range
        )
        if wanted.tracker:
            found = wanted.tracker.update(
                found, item.size_wh, source if isinstance(source, FramePath) else frame
            )
        return Result(source, item.size_wh, found, *((frame.number, frame.time) if frame else ()))


def _without_margin(found: Detections, pixels: Array, filled: Size) -> Detections:
    """From fractions of an input to fractions of the picture in it."""
    if pixels.shape[1::-1] == filled:
        return found
    boxes = (found.boxes * corners(pixels.shape[1::-1]) / corners(filled)).clip(0, 1)
    return Detections(boxes, found.scores, found.labels)[area(boxes) > 0]


def _is_live(picture: object) -> bool:
    return isinstance(picture, Frame) and picture.is_live


def _is_fraction(value: object) -> bool:
    return isinstance(value, int | float | np.floating) and bool(0 <= value <= 1)


def _remarks(picture: Picture, source: Source | Frame) -> list[str]:
    name = source if isinstance(source, str | Path) else "A picture"
    remarks = []
    if picture.pages > 1:
        remarks.append(f"{name} holds {picture.pages} pictures. Only the first is looked at.")
    if picture.lost_its_contrast:
        remarks.append(
            f"{name} has over 8 bits, and looks almost blank by this model's range of values. "
            "Train on such pictures, or convert them to 8 bits."
        )
    return remarks
