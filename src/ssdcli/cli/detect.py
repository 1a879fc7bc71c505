"""`ssd detect`."""

import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ssdcli.cli import options
from ssdcli.cli.process import tune_process
from ssdcli.cli.terminal import Meter, err, note, table
from ssdcli.core.errors import SsdError
from ssdcli.core.kinds import OutputFormat, Precision
from ssdcli.core.wording import counted

if TYPE_CHECKING:
    from ssdcli.inference.tracking import Counts


def command(
    sources: Annotated[
        list[str],
        Argument(
            help="Pictures, folders, videos, a camera's number, an RTSP or HTTP address, or `samples`.",
            metavar="SOURCE...",
        ),
    ],
    weights: options.Weights = None,
    out_path: Annotated[
        Path | None,
        Option("--out", help="Write here, not to stdout. A folder for voc and yolo.", metavar="FILE"),
    ] = None,
    format: Annotated[
        OutputFormat | None, Option(help="By default from --out; else json, or jsonl for video.")
    ] = None,
    draw: Annotated[
        Path | None, Option(help="Write annotated pictures and videos here.", metavar="DIR")
    ] = None,
    resume: Annotated[
        bool, options.switch("--resume", "Keep the pictures that --out has, and do the rest.")
    ] = False,
    threshold: Annotated[
        float | None,
        Option(min=0, max=1, help="The lowest score to keep. By default the model's own.", metavar="T"),
    ] = None,
    classes: options.Classes = None,
    agnostic_nms: Annotated[
        bool, options.switch("--agnostic-nms", "Let boxes of different classes suppress each other.")
    ] = False,
    iou: options.Iou = None,
    tile: options.Tile = None,
    every: Annotated[int, Option(min=1, help="Take only each Nth frame.", metavar="N")] = 1,
    track: Annotated[bool, options.switch("--track", "Follow objects through a video, with ids.")] = False,
    lines: Annotated[
        list[str] | None,
        Option("--line", help="Count the objects that cross it. May be repeated.", metavar="X1,Y1,X2,Y2"),
    ] = None,
    counts: Annotated[
        Path | None, Option(help="Write the numbers of objects and of crossings as JSON.", metavar="FILE")
    ] = None,
    device: options.Device = "auto",
    precision: options.Precision = Precision.AUTO,
) -> None:
    """Find objects in pictures and videos."""
    tune_process()
    from ssdcli.workflows.detect import DetectRequest, detect

    request = DetectRequest(
        sources,
        options.announced(weights),
        out_path,
        format,
        draw,
        resume,
        threshold,
        classes or (),
        agnostic_nms,
        tile,
        device,
        precision,
        iou,
        every,
        track,
        lines or (),
        counts,
    )
    # On one terminal, notes and a bar would land in the middle of the results. So notes wait for the end.
    shares_terminal = not out_path and sys.stdout.isatty() and sys.stderr.isatty()
    waiting: list[str] = []
    try:
        with Meter(is_shown=not shares_terminal) as meter:
            warn = waiting.append if shares_terminal else _ignore_closed_stderr(_warn)
            tally = detect(request, sys.stdout.buffer, warn, _ignore_closed_stderr(meter))
    finally:
        for text in waiting:
            _warn(text)
    if tally.tracked:
        _show_tracks(tally.tracked)
    elif tally.counts:
        table(["class", "detections" if tally.frames else "found"], tally.counts.most_common(), err)
    seen = [counted(tally.pictures, "picture")] * bool(tally.pictures or not tally.frames)
    seen += [counted(tally.frames, "frame")] * bool(tally.frames)
    found = counted(tally.counts.total(), "detection")
    if tally.tracked:
        found = counted(tally.tracked.tracks.total(), "object")
    note(f"{found} in {' and '.join(seen)}, at threshold {tally.threshold:.2g}")
    if tally.skipped:
        raise SsdError(
            f"{counted(len(tally.skipped), 'file')} could not be processed completely. The rest is written."
        )


def _show_tracks(counts: "Counts") -> None:
    columns = {"objects": counts.tracks}
    for number, line in enumerate(counts.lines, 1):
        columns |= {f"line {number} forward": line.forward, f"line {number} backward": line.backward}
    rows = [[name, *(column[name] for column in columns.values())] for name, _ in counts.tracks.most_common()]
    if rows:
        table(["class", *columns], rows, err)


def _ignore_closed_stderr[**Parameters](report: Callable[Parameters, None]) -> Callable[Parameters, None]:
    """A message to a closed terminal or pipe must not abort the run before its outputs are written."""

    def report_or_ignore(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> None:
        with suppress(OSError, SystemExit):  # Rich exits on a broken pipe
            report(*arguments, **keywords)

    return report_or_ignore


def _warn(text: str) -> None:
    note(text, "yellow")
