"""What the outputs of `ssd detect` need from a run, and the provenance that they add to its entries."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from ssdcli.core.threads import in_threads
from ssdcli.core.types import Notify
from ssdcli.formats.provenance import Provenance, read_digest
from ssdcli.formats.results import Entry
from ssdcli.inference.detector import Detector
from ssdcli.inference.provenance import create_provenance
from ssdcli.inference.urls import Url
from ssdcli.zoo.locate import locate

DIGEST_CHUNK_SIZE = 8  # images for each task of a thread


class Detection(Protocol):
    pictures: list[str]
    videos: list[Path | Url]
    classes: list[str]
    was_stopped: bool
    detector: Detector
    note: Notify

    @property
    def request(self) -> Any: ...
    @property
    def tally(self) -> Any: ...
    @property
    def read_nothing(self) -> bool: ...
    def of_pictures(self, pictures: Sequence[str]) -> Iterator[Entry]: ...
    def of_videos(self) -> Iterator[Entry]: ...
    def again(self, picture: str) -> Entry: ...
    def relative(self, source: str | Path) -> Path: ...


def create_run_provenance(run: Detection) -> Provenance:
    request = run.request
    weights = locate(request.weights)
    return create_provenance(
        run.detector, weights, run.tally.threshold, request.classes, request.agnostic_nms
    )


def read_digests(images: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yields (image, digest). Threads hash ahead, so that the thread that feeds the network does not wait."""
    chunks = itertools.batched(images, DIGEST_CHUNK_SIZE)
    for pairs in in_threads(lambda chunk: [(image, read_digest(image)) for image in chunk], chunks):
        yield from pairs


def detect_with_digests(run: Detection, images: Sequence[str]) -> Iterator[Entry]:
    digests = read_digests(images)
    for entry in run.of_pictures(images):  # in the order of `images`, without the unreadable ones
        digest = next((digest for image, digest in digests if image == entry.image), "")
        yield dataclasses.replace(entry, digest=digest)
