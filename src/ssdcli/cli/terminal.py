"""Everything that is shown. Users' text is never read as markup, nor passed on as control codes."""

import re
import time
from collections.abc import Iterable, Sequence
from typing import Self

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn
from rich.table import Table
from rich.text import Text

PLAIN_SECONDS = 10  # between progress lines when stderr is no terminal
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def text(value: object, style: str = "") -> Text:
    return Text(_CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(value)), style)


def note(message: str, style: str = "", console: Console = err) -> None:
    console.print(text(message, style), soft_wrap=True)


def table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], console: Console = out, left: int = 1
) -> None:
    """The first `left` columns hold words, and the others numbers."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for at, heading in enumerate(headings):
        grid.add_column(text(heading), justify="left" if at < left else "right", overflow="fold")
    for row in rows:
        grid.add_row(*map(text, row))
    console.print(grid)


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


class Meter:
    """A `Progress` callback: a live bar in a terminal, else a plain line now and then."""

    def __init__(self, is_shown: bool = True) -> None:
        self.is_shown = is_shown
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(20),
            TextColumn("{task.fields[status]}"),
        )
        self.bar = Progress(
            *columns, console=err, transient=True, redirect_stdout=False, refresh_per_second=4
        )
        self.task: TaskID | None = None
        self.shown = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._clear()

    def __call__(self, task: str, done: int, total: int, detail: str = "") -> None:
        if not self.is_shown:
            return
        status = f"{done:,}/{total:,}  {detail}".strip()
        if not err.is_terminal:
            if time.monotonic() - self.shown >= PLAIN_SECONDS or (detail and done in (1, total)):
                self.shown = time.monotonic()
                note(f"{task} {status}")
        elif done >= total:
            self._clear()
        else:
            if self.task is None:
                self.task = self.bar.add_task(task, status=status)
                self.bar.start()
            self.bar.update(self.task, description=task, completed=done, total=total, status=status)

    def _clear(self) -> None:
        if self.task is not None:
            self.bar.stop()
            self.bar.remove_task(self.task)
            self.task = None
