"""The one guard on every output of every command.

Outputs are claimed before the work begins, and `atomic` checks each claim again when it replaces the file.
"""

import functools
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from ssdcli.core.atomic import cannot_write, is_stream, register_claim, remove_partials
from ssdcli.core.errors import UsageError

Recogniser = Callable[[Path], bool]  # whether ssd wrote this file, as an output of the same kind


class OutputGuard:
    """Lets an output replace only an earlier one of its kind: never an input, nor another output."""

    def __init__(self, inputs: Iterable[Path | str | None] = ()) -> None:
        self._inputs = inputs
        self._flags: dict[str, str] = {}  # for each claimed file, who claimed it
        self._folders: dict[str, str] = {}  # the same for the folders above them

    def claim(self, flag: str, path: Path | None, is_ours: Recogniser) -> None:
        self.claim_all(flag, [path] if path else [], is_ours)

    def claim_all(self, flag: str, paths: Iterable[Path], is_ours: Recogniser) -> None:
        """Raises unless each of `paths` can be written, and nothing is lost by that."""
        by_folder = defaultdict(list)
        for path in paths:
            try:
                if not is_stream(path):
                    real = Path(os.path.realpath(path))
                    self._check_unshared(flag, path, real)
                    self._check_replaceable(flag, path, is_ours)
                    register_claim(real, is_ours)
                    by_folder[real.parent].append(path)
            except OSError as error:
                raise cannot_write(path, error) from None
        for folder, own in by_folder.items():
            _check_writable(folder, own[0])
            remove_partials(folder, {path.name for path in own})

    def _check_unshared(self, flag: str, path: Path, real: Path) -> None:
        key, above = os.path.normcase(real), [os.path.normcase(folder) for folder in real.parents]
        rivals = [self._flags.get(key), self._folders.get(key), *map(self._flags.get, above)]
        if rival := next(filter(None, rivals), None):
            who = f"Two outputs of {flag}" if rival == flag else f"{rival} and {flag}"
            raise UsageError(f"{who} would share {path}. Give each its own name.")
        self._flags[key] = flag
        self._folders.update(dict.fromkeys(above, flag))

    def _check_replaceable(self, flag: str, path: Path, is_ours: Recogniser) -> None:
        if not path.exists():
            return
        if path.is_dir():
            raise UsageError(f"{flag}: {path} is a folder. Name a file to write.")
        if _identity(path) in self._input_files:
            raise UsageError(f"{flag}: {path} is also an input, and would be lost. Choose another name.")
        if not is_ours(path) and not _is_placeholder(path):
            raise UsageError(
                f"{flag}: {path} exists and is no earlier result of ssd, so it is never overwritten. "
                "Choose another name, or delete it."
            )

    @functools.cached_property
    def _input_files(self) -> set[tuple[int, int]]:
        return {_identity(Path(path)) for path in self._inputs if path and Path(path).exists()}


def never(path: Path) -> bool:
    """The recogniser for labels. People correct them, so even our own are not replaced."""
    return False


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _is_placeholder(path: Path) -> bool:
    """As `mktemp` makes them. An empty .txt file is a label: it says that a picture shows nothing."""
    return not path.stat().st_size and path.suffix.lower() != ".txt"


def _check_writable(folder: Path, path: Path) -> None:
    try:
        existing = next(above for above in (folder, *folder.parents) if above.exists())
        with tempfile.TemporaryFile(dir=existing):
            pass
    except OSError as error:
        raise cannot_write(path, error) from None
